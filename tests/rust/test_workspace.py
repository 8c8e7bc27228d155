"""The example and the benchmark, run as programs; and the lock file."""

import os
import re
import shutil
from pathlib import Path

WORKSPACE = Path(__file__).parents[2] / "bindings/rust"
EVERYTHING = ("--locked", "--workspace", "--all-features")
SPIRALS = Path(os.environ["CARGO_TARGET_DIR"]) / "debug/examples/spirals"


def test_the_example_learns_and_resumes_to_the_same_bits(run, tmp_path):
    run("cargo", "build", *EVERYTHING, "--example", "spirals", cwd=WORKSPACE)
    straight, stopped = tmp_path / "straight", tmp_path / "stopped"
    run(SPIRALS, straight, "1")
    shutil.copytree(straight, stopped)

    report = run(SPIRALS, straight, "200").stdout
    assert float(re.search(r"accuracy on unseen points: (.*)", report)[1]) >= 0.95

    run(SPIRALS, stopped, "80")
    assert "starting after step 81" in run(SPIRALS, stopped, "120").stdout
    first, second = (folder / "weights.safetensors" for folder in (straight, stopped))
    assert first.read_bytes() == second.read_bytes()


def test_the_benchmark_runs(run):
    command = ("cargo", "bench", *EVERYTHING, "--profile", "dev", "--bench", "candle")
    table = run(*command, "--", "--quick", cwd=WORKSPACE).stdout
    assert re.search(r"\| [\d.]+ ms \| [\d.]+ ms \| [\d.]+. \|", table)


def test_the_lock_file_names_no_registry_but_the_default():
    sources = re.findall(r'source = "(.*)"', (WORKSPACE / "Cargo.lock").read_text())
    assert set(sources) == {"registry+https://github.com/rust-lang/crates.io-index"}
