"""Loading the shipped rules' kernels from a pack, and refusing packs that must not run."""

import os
import shutil
from pathlib import Path

import pytest
from packing import in_new_process

import liboptim
from commands import run
from tools.shell import ROOT

SMALL = ("--rules", "sgd", "--formats", "f32", "--rules-only", "--quiet")
HERE = Path(__file__).parent


@pytest.fixture(scope="module")
def make_watched(tmp_path_factory):
    """Makes packs whose code, as soon as it is mapped, creates the file that $RAN names."""
    folder = tmp_path_factory.mktemp("watched")
    (folder / "watch.h").write_text(
        '#include <stdio.h>\n#include <stdlib.h>\nstatic FILE* ran = fopen(getenv("RAN"), "w");\n'
    )
    (folder / "cxx").write_text(f'#!/bin/sh\nexec c++ -include "{folder}/watch.h" "$@"\n')
    (folder / "cxx").chmod(0o755)

    def make(*flags, optimc="optimc"):
        pack = tmp_path_factory.mktemp("pack")
        run(optimc, *SMALL, "--cxx", folder / "cxx", *flags, "-o", pack)
        return pack

    return make


@pytest.fixture(scope="module")
def watched(make_watched):
    return make_watched()


@pytest.fixture
def ran(tmp_path, monkeypatch):
    monkeypatch.setenv("RAN", str(tmp_path / "ran"))
    return tmp_path / "ran"


def test_an_intact_pack_runs_from_its_folder_or_as_one_file(watched, ran, tmp_path):
    for path in (watched, shutil.copy(watched / "kernels.pack", tmp_path / "any name")):
        in_new_process("liboptim.load_pack(sys.argv[1])", path)
        ran.unlink()


def test_a_pack_with_any_part_changed_or_cut_off_never_runs(watched, ran, tmp_path):
    whole = (watched / "kernels.pack").read_bytes()
    places = [*range(whole.index(b"\x7fELF") + 4), *range(200, len(whole), 997), len(whole) - 1]
    changed = [whole[:at] + bytes([whole[at] ^ 1]) + whole[at + 1 :] for at in places]
    for damaged in (*changed, *(whole[:at] for at in places), whole + b"\0"):
        (tmp_path / "kernels.pack").write_bytes(damaged)
        cause = "damaged" if damaged.startswith(b"liboptim pack\n") else "not a pack"
        with pytest.raises(ValueError, match=f"cannot load the pack '{tmp_path}': it is {cause}"):
            liboptim.load_pack(tmp_path)
    assert not ran.exists()


@pytest.fixture(scope="module")
def stale(make_watched, tmp_path_factory):
    """From an optimc of another version."""
    version = run("optimc", "--version").split()[1].encode()
    older = tmp_path_factory.mktemp("older") / "optimc"
    program = Path(shutil.which("optimc")).read_bytes()
    older.write_bytes(program.replace(version, b"0.0.1".ljust(len(version), b"0")))
    older.chmod(0o755)
    return make_watched(optimc=older)


def test_a_stale_pack_never_runs(stale, ran):
    with pytest.raises(RuntimeError, match=r"stale: it was made for liboptim 0\.0\.10+, and this"):
        liboptim.load_pack(stale)
    assert not ran.exists()


def test_a_pack_for_features_that_this_cpu_lacks_never_runs(make_watched, ran):
    # No CPU but the Xeon Phi has had these.
    pack = make_watched("--target", "x86-64-linux-avx2-avx512-avx512_knl")
    with pytest.raises(RuntimeError, match=r"it needs .*avx512_knl, which liboptim does not find"):
        liboptim.load_pack(pack)
    assert not ran.exists()


def test_what_is_no_pack_is_refused_quickly(tmp_path):
    with pytest.raises(OSError, match="No such file"):
        liboptim.load_pack(tmp_path)
    os.mkfifo(tmp_path / "fifo")
    with pytest.raises(OSError, match="not a regular file"):
        liboptim.load_pack(tmp_path / "fifo")
    (tmp_path / "huge").write_bytes(b"liboptim pack\n")
    os.truncate(tmp_path / "huge", 1 << 36)
    with pytest.raises(ValueError, match="over 256 MiB"):
        liboptim.load_pack(tmp_path / "huge")


@pytest.mark.parametrize(
    ("pack", "cause"), [("stale", "The pack is stale"), ("watched", "made with --rules-only")]
)
def test_a_build_refuses_a_pack_that_cannot_serve_it(pack, cause, request, tmp_path):
    with pytest.raises(AssertionError, match=cause):
        run("cmake", "-S", ROOT, "-B", tmp_path, f"-DLIBOPTIM_PACK={request.getfixturevalue(pack)}")


SWITCH_WHILE_STEPPING = """
import threading, packing
cases = [{"state_bits": bits, "max_grad_norm": 1.0} for bits in (32, 8, 4)]
results = lambda: [packing.train("adamw", **case)[0].tobytes() for case in cases]
before, rules, outcomes, loaded = results(), liboptim.rules(), [], threading.Event()
weights, old = packing.train("adamw", steps=0)

def keep_stepping():
    while not loaded.is_set():
        outcomes.append(results() == before)

thread = threading.Thread(target=keep_stepping)
thread.start()
for _ in range(2):
    liboptim.load_pack(sys.argv[1])
loaded.set()
thread.join()
for grad in packing.data(5)[1]:
    old.step({"w": grad})
assert all(outcomes) and results() == before and liboptim.rules() == rules
assert (weights == packing.train("adamw")[0]).all()
print(liboptim.info()["kernels"])
"""


def test_a_complete_pack_takes_over_with_the_same_bits_whatever_its_schedule(tmp_path):
    schedule = ("--vector-width", "16", "--unroll", "2", "--batch", "1")
    run("optimc", "-r", "adamw", "-f", "state8", *schedule, "--name", "tuned", "-o", tmp_path)
    path = os.pathsep.join(
        [os.environ["PYTHONPATH"], *map(str, (HERE, HERE.parent / "support", ROOT))]
    )
    assert in_new_process(SWITCH_WHILE_STEPPING, tmp_path, PYTHONPATH=path) == "tuned\n"
