"""Importing this makes liboptim use PyTorch's thread count, unless it is given its own."""

import torch

from liboptim import _native as native

native.follow_threads(torch.get_num_threads)
