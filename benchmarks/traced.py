"""AdamW as a user would write it, against the one that is shipped."""

import argparse
import tempfile
from functools import partial

import numpy as np

import liboptim
from benchmarks import ROOT, results
from benchmarks.harness import interleave
from benchmarks.workloads import gpt2_shapes
from liboptim.compiler import Value, number, rule, sqrt, state


@rule
def traced_adamw(
    param: Value,
    grad: Value,
    step: Value,
    m: Value = state(),
    v: Value = state(non_negative=True),
    lr: Value = number(1e-3),
    beta1: Value = number(0.9),
    beta2: Value = number(0.999),
    eps: Value = number(1e-8),
    weight_decay: Value = number(1e-2),
) -> tuple[Value, dict[str, Value]]:
    m = beta1 * m + (1 - beta1) * grad
    v = beta2 * v + (1 - beta2) * grad * grad
    m_hat, v_hat = m / (1 - beta1**step), v / (1 - beta2**step)
    return param * (1 - lr * weight_decay) - lr * m_hat / (sqrt(v_hat) + eps), {"m": m, "v": v}


def race(small: bool, bits: int, rounds: int) -> results.Result:
    rng = np.random.default_rng(0)
    weights, grads = (
        [rng.standard_normal(shape, np.float32) for shape in gpt2_shapes(small)] for _ in range(2)
    )
    steps = {
        name: partial(liboptim.Optimizer(name, weights, state_bits=bits).step, grads)
        for name in ("traced_adamw", "adamw")
    }
    times = interleave(steps, rounds)
    title = f"AdamW from Python, {bits}-bit state"
    return results.speedup(title, times["traced_adamw"], "the shipped AdamW", times["adamw"], 0.95)


def main() -> None:
    parser = argparse.ArgumentParser(prog="./dev bench traced", description=__doc__)
    add = parser.add_argument
    add("--rounds", type=int, default=21, help="timings behind each median (default: 21)")
    add("--small", action="store_true", help="tiny shapes, which only check the harness")
    add("--optimc", default=ROOT / "build/dev/compiler/optimc", help="the one to compile with")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        liboptim.load_pack(
            traced_adamw.compile(folder, "-f", "f32,state8", "-g", "none", optimc=args.optimc)
        )
    liboptim.set_num_threads(2)
    print(results.markdown_head(results.COLUMNS))
    for bits in (32, 8):
        print(results.describe("traced", race(args.small, bits, args.rounds)), flush=True)


if __name__ == "__main__":
    main()
