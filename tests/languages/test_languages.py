"""C, Python, Java and Rust give the same bits, and resume one another's runs.

A driver takes `RULE DTYPE [KEY TYPE VALUE]...`, and without options loads the file `checkpoint`.
`weights` holds "w" of shape (65, 67) and then "b" of shape (65,); `grads` holds the same for each
micro-batch, whose weight is its place in the window plus a half. The driver prints each one's
outcome and the bits of its norm and loss scale, and then writes `weights` and `checkpoint`.
Last, it writes the weights to `evaluated` after eval(), and to `restored` after train().

Before all that, it loads the pack that $PACK names, if any. If $SPARSE is set, the gradient of "w"
is sparse: row i of its values belongs to row (65 - i) * 3 // 4. Under Muon, "b" is in a group
of its own, with the rule "adamw" and a beta1 of 0.5.
"""

import json
import os
import runpy
import shutil
import sys
from dataclasses import dataclass
from pathlib import Path

import ml_dtypes  # noqa: F401 (it teaches NumPy "bfloat16")
import numpy as np
import pytest
import safetensors

from commands import run
from tools.shell import ROOT

DRIVERS = {
    "c": [os.environ["C_DRIVER"]],
    "python": [sys.executable, Path(__file__).with_name("driver.py")],
    "java": [os.environ["JAVA"], "--enable-native-access=ALL-UNNAMED", "Driver"],
    "rust": [Path(os.environ["CARGO_TARGET_DIR"]) / "debug/driver"],
}

ELEMENTS = 65 * 67 + 65  # "w" is large enough for low-bit state, and "b" is not.
BATCHES = 18
SAVED_AFTER = 7  # Inside a window of 2 or 3, and after the overflow.
OVERFLOW = 4

SCALED = {"loss_scale": "dynamic", "init_scale": 8.0, "growth_interval": 2, "accumulation_steps": 3}
PAIRS = {"accumulation_steps": 2}
SEED = 2**53 + 1  # A double would lose its last bit.
VECTORS = [
    ("adamw", "float32", {"lr": 0.01}),
    ("sgd", "float32", PAIRS | {"momentum": 0.9, "nesterov": True, "max_grad_value": 0.5}),
    ("rmsprop", "bfloat16", PAIRS | {"centered": True, "state_bits": 16, "loss_scale": 4.0}),
    ("adamw", "bfloat16", SCALED | {"state_bits": 8, "master_bits": 24, "max_grad_norm": 1.0}),
    ("adam", "bfloat16", SCALED | {"state_bits": 4, "master_bits": 16, "seed": SEED}),
    ("adafactor", "float32", PAIRS | {"max_grad_norm": 1.0}),
    ("adamw_schedule_free", "bfloat16", PAIRS | {"lr": 0.01}),
    ("muon", "bfloat16", SCALED | {"lr": 0.02, "state_bits": 8, "ns_coefficients": "[3,-4,2]"}),
    ("rowwise_adagrad", "float32", {"loss_scale": 4.0, "max_grad_norm": 1.0}),
]
SPARSE = "rowwise_adagrad"
if "OPTIMC" in os.environ:  # This build compiles users' rules.
    VECTORS.append(("adabelief", "bfloat16", SCALED | {"state_bits": 8, "max_grad_norm": 1.0}))


@dataclass
class Run:
    steps: list[str]
    weights: bytes
    evaluated: bytes
    restored: bytes
    state: dict
    metadata: dict


def drive(language, folder, rule, grads, options):
    grads.tofile(folder / "grads")
    words = [word for key, v in options.items() for word in (key, type(v).__name__, str(v))]
    steps = run(*DRIVERS[language], rule, grads.dtype.name, *words, cwd=folder).splitlines()
    weights = [(folder / name).read_bytes() for name in ("weights", "evaluated", "restored")]
    return Run(steps, *weights, *read_checkpoint(folder / "checkpoint"))


def read_checkpoint(path):
    """All of it but what depends on the clock."""
    with safetensors.safe_open(path, "numpy") as file:
        metadata = file.metadata()
    metadata["progress"] = json.loads(metadata["progress"])
    state = dict(safetensors.deserialize(path.read_bytes()))
    del state["checksums"]
    return state, metadata


class Vector:
    def __init__(self, rule, dtype, options):
        self.rule, self.options = rule, options
        rng = np.random.default_rng(0)
        self.weights = rng.normal(scale=0.01, size=ELEMENTS).astype(dtype)
        self.grads = rng.standard_normal((BATCHES, ELEMENTS)).astype(dtype)
        if "loss_scale" in options:
            self.grads[OVERFLOW, -1] = np.inf

    def start(self, language, folder, batches=BATCHES):
        self.weights.tofile(folder / "weights")
        return drive(language, folder, self.rule, self.grads[:batches], self.options)

    def resume(self, language, folder):
        return drive(language, folder, self.rule, self.grads[SAVED_AFTER:], {})


@pytest.fixture(scope="module", autouse=True)
def rust_driver():
    run("cargo", "build")


@pytest.fixture(scope="module", params=VECTORS, ids=lambda case: "-".join(case[:2]))
def vector(request, tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        if request.param[0] == "adabelief":
            rule = runpy.run_path(ROOT / "examples/python/adabelief.py")["adabelief"]
            pack = tmp_path_factory.mktemp("pack")
            patch.setenv("PACK", str(rule.compile(pack, "-f", "f32", optimc=os.environ["OPTIMC"])))
        if request.param[0] == SPARSE:
            patch.setenv("SPARSE", "1")
        yield Vector(*request.param)


@pytest.fixture(scope="module")
def from_c(vector, tmp_path_factory):
    return vector.start("c", tmp_path_factory.mktemp("c"))


@pytest.fixture(scope="module")
def saved_by_c(vector, tmp_path_factory):
    folder = tmp_path_factory.mktemp("saved")
    return folder, vector.start("c", folder, SAVED_AFTER)


def test_the_vector_exercises_its_options(vector, from_c):
    outcomes = [line.split()[0] for line in from_c.steps]
    assert len(outcomes) == BATCHES
    assert ("skipped" in outcomes[:SAVED_AFTER]) == ("loss_scale" in vector.options)
    assert (outcomes[SAVED_AFTER - 1] == "accumulated") == ("accumulation_steps" in vector.options)
    assert "applied" in outcomes[:SAVED_AFTER] and "applied" in outcomes[SAVED_AFTER:]
    weights = np.frombuffer(from_c.weights, vector.weights.dtype)
    assert np.isfinite(weights).all() and np.mean(weights != vector.weights) > 0.5
    last_row = slice(64 * 67, 65 * 67)
    assert (weights == vector.weights)[last_row].all() == (vector.rule == SPARSE)
    has_modes = vector.rule == "adamw_schedule_free"
    assert (from_c.evaluated != from_c.weights) == has_modes
    assert (from_c.restored != from_c.evaluated) == has_modes


@pytest.mark.parametrize("language", [language for language in DRIVERS if language != "c"])
def test_a_run_gives_the_bits_of_c(vector, from_c, language, tmp_path):
    assert vector.start(language, tmp_path) == from_c


@pytest.mark.parametrize("language", DRIVERS)
def test_each_language_saves_what_c_does_and_resumes_that(
    vector, from_c, saved_by_c, language, tmp_path
):
    folder, before = saved_by_c
    assert vector.start(language, tmp_path, SAVED_AFTER) == before
    shutil.copytree(folder, tmp_path, dirs_exist_ok=True)
    resumed = vector.resume(language, tmp_path)
    resumed.steps[:0] = before.steps
    assert resumed == from_c
