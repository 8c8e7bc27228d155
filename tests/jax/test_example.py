import re
import sys

from commands import run
from tools.shell import ROOT


def test_the_transformer_learns():
    printed = run(sys.executable, ROOT / "examples/python/jax_transformer.py", "--steps", "20")
    first, _, held_out = map(float, re.findall(r"\d\.\d{4}", printed))
    assert "On 2 cpu devices" in printed
    assert first > 5  # A guess among 256 bytes costs 5.5.
    assert held_out < 3.5
