import numpy as np
import pytest


@pytest.fixture
def normal():
    """Seeded, non-zero arrays."""
    rng = np.random.default_rng(0)
    return lambda *shape, dtype=np.float32: rng.standard_normal(shape).astype(dtype)
