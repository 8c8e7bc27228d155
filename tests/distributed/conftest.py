import pytest
import torch

import liboptim

pytest.register_assert_rewrite("jobs")


@pytest.fixture(autouse=True)
def one_thread():
    """Ranks are forked, and share the cores."""
    torch.set_num_threads(1)
    liboptim.set_num_threads(1)
