"""Where the build put programs/, and what they print on this machine."""

import math
import os
import struct
from functools import cache
from pathlib import Path

from commands import run

BUILD = Path(os.environ["BUILD"])
KERNELS = BUILD / "kernels"
OPTIMC = BUILD / "compiler/optimc"
NATIVE = BUILD / "tests/targets/programs"


def parse_sweep(text):
    return {name: words for name, *words in map(str.split, text.splitlines())}


@cache
def reference_sweep():
    """Of the kernels that every x86 runs, and the conformance suite holds to the f64 reference."""
    return parse_sweep(run(NATIVE / "target_sweep", "sse41"))


@cache
def reference_training():
    """A line for each rule."""
    kernels, *digests = run(NATIVE / "target_minimal", LIBOPTIM_KERNELS="sse41").splitlines()
    assert kernels == "sse41" and len(digests) >= 4
    return digests


def totals(words):
    """The sums of squares in a line of a sweep, from their eight parts each."""
    parts = [struct.unpack(">d", bytes.fromhex(word))[0] for word in words]
    return [math.fsum(parts[i : i + 8]) for i in range(0, len(parts), 8)]
