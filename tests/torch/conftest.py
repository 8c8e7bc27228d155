"""With LIBOPTIM_TEST_DEVICE set, tensors are made on that device unless a test names another."""

import os

import pytest
import torch
from twins import DEVICE

# The first runs only when named, with the driver that it needs.
collect_ignore = [
    "test_stand_in.py",
    *([] if DEVICE == "cuda" else ["test_cuda.py", "test_graphs.py"]),
]

if "LIBOPTIM_TEST_DEVICE" in os.environ:  # Otherwise it would only slow every operator down.
    torch.set_default_device(DEVICE)


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)
    torch.set_num_threads(1)
