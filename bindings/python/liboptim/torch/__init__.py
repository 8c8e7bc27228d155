"""Drop-in `torch.optim` optimizers, which take liboptim's options as further keywords."""

import torch

if not hasattr(torch.Tensor, "__dlpack_c_exchange_api__"):
    raise ImportError(f"liboptim.torch needs PyTorch 2.10 or newer, not {torch.__version__}")

from liboptim import _native
from liboptim.torch._classes import (
    SGD,
    Adadelta,
    Adagrad,
    Adam,
    Adamax,
    AdamW,
    Lion,
    NAdam,
    RAdam,
    RMSprop,
    RuleOptimizer,
)
from liboptim.torch._helpers import clip_grad_norm_, param_groups
from liboptim.torch._optimizer import Optimizer
from liboptim.torch._state_tensor import Offloaded, StateTensor

_native.follow_threads(torch.get_num_threads)

__all__ = [
    "SGD",
    "Adadelta",
    "Adagrad",
    "Adam",
    "AdamW",
    "Adamax",
    "Lion",
    "NAdam",
    "Offloaded",
    "Optimizer",
    "RAdam",
    "RMSprop",
    "RuleOptimizer",
    "StateTensor",
    "clip_grad_norm_",
    "param_groups",
]
