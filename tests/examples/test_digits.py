import re
import sys

import liboptim


def test_learns_to_read_digits_without_pytorch(run):
    printed = run("examples/python/digits.py")

    epochs = [tuple(map(float, row)) for row in re.findall(r"(\d\.\d{4}) +([\d.]+)%", printed)]
    (first_loss, _), *_, (last_loss, accuracy) = epochs
    assert last_loss < first_loss / 10
    assert accuracy > 96
    assert "µs" in printed
    assert liboptim.info()["kernels"] in printed
    assert "torch" not in sys.modules
