"""What the suites of packs share."""

import sys

import numpy as np

import liboptim
from commands import run

COUNT = 4096 + 67  # Enough for low-bit state, with a ragged end.


QUICK = ("--formats", "f32", "--gpus", "none")


def in_new_process(program, *arguments, **variables):
    """What it prints. A pack that it loads stays out of this process."""
    return run(sys.executable, "-c", f"import liboptim, sys\n{program}", *arguments, **variables)


def load_mlir(folder, text, *flags):
    (folder / "rules.mlir").write_text(text)
    run("optimc", "rules.mlir", "--rules-only", "-o", ".", *flags, cwd=folder)
    liboptim.load_pack(folder)


def data(steps, dtype=np.float32):
    """Weights, and a gradient for each step."""
    values = np.random.default_rng(0).standard_normal((steps + 1, COUNT)).astype(dtype)
    return values[0], values[1:]


def train(rule, steps=5, dtype=np.float32, **options):
    weights, grads = data(steps, dtype)
    opt = liboptim.Optimizer(rule, {"w": weights}, **options)
    for grad in grads:
        opt.step({"w": grad})
    return weights, opt
