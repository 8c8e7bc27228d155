"""The .crate files, linked with the C archive."""

import shutil

from commands import run
from tools.header import VERSION
from tools.shell import ROOT


def test_the_crates_train(dist, lib, tmp_path):
    consumer = shutil.copytree(ROOT / "tests/rust/consumer", tmp_path / "consumer")
    shutil.copy(ROOT / "bindings/rust/Cargo.lock", consumer)
    for name in ("liboptim-sys", "liboptim"):
        unpacked = consumer / "crates" / name
        unpacked.mkdir(parents=True)
        # With the archive's fixed dates, cargo would take an earlier build for a fresh one.
        crate = dist / f"{name}-{VERSION}.crate"
        run("tar", "-xf", crate, "--touch", "--strip-components=1", cwd=unpacked)
    weights = run("cargo", "run", "--bin", "train", cwd=consumer, LIBOPTIM_LIB_DIR=lib)
    assert weights == "[-0.5, -2.0]\n"
