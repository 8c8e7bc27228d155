import os
import re
import subprocess

import pytest


def optimc(*arguments):
    return subprocess.run([os.environ["OPTIMC"], *arguments], capture_output=True, text=True)


def test_generates_vector_kernels_and_their_table(tmp_path):
    done = optimc("--target", "x86-64-linux-sse41", "--name", "old", "-o", tmp_path / "new", "-S")
    assert done.returncode == 0, done.stderr
    assert sorted(path.name for path in (tmp_path / "new").iterdir()) == [
        "old.cpp",
        "old.o",
        "old.s",
    ]
    table = (tmp_path / "new/old.cpp").read_text()
    assert all(f'"{rule}"' in table for rule in ("sgd", "adam", "adamw", "rmsprop"))
    assembly = (tmp_path / "new/old.s").read_text()
    assert "sqrtps" in assembly
    assert not re.search(r"%[yz]mm|\tv[a-z]+p[sd]\t", assembly), "AVX in SSE4.1 kernels"
    assert not re.search(r"(call|jmp)q?\t+halide_", assembly), "kernels need Halide's runtime"


@pytest.mark.parametrize(
    ("target", "name", "cause"),
    [
        ("x86-64-linux-warp9", "a", "x86-64-linux-warp9"),
        ("x86-64-linux-cuda", "a", "no schedule"),
        ("x86-64-linux", 'a"; int x', "identifier"),
        ("x86-64-linux", "../a", "identifier"),
    ],
)
def test_a_bad_request_names_the_cause_and_writes_nothing(tmp_path, target, name, cause):
    done = optimc("--target", target, "--name", name, "-o", tmp_path)
    assert done.returncode == 1
    assert cause in done.stderr
    assert not list(tmp_path.iterdir())


def test_usage_is_shown_when_asked_for_or_needed():
    assert "--target" in optimc("--help").stdout
    done = optimc("--name", "a")
    assert done.returncode == 2
    assert "Usage" in done.stderr
