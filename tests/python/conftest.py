import os

import numpy as np
import pytest

collect_ignore = [] if os.environ.get("LIBOPTIM_TEST_DEVICE") == "cuda" else ["test_cuda.py"]


@pytest.fixture
def normal():
    """Seeded, non-zero arrays."""
    rng = np.random.default_rng(0)
    return lambda *shape, dtype=np.float32: rng.standard_normal(shape).astype(dtype)
