"""Runs clang-tidy over the build's batches of files, since most of its time goes into headers.

A batch is checked as its files' text joined into one, because some checks ignore included files.
One with findings is checked again a file at a time, which gives the verdict and the true lines.
"""

import json
import os
import re
import subprocess
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from tools.shell import ROOT, Argument, capture

# readability-duplicate-include forgets the earlier includes when a macro changes.
SEPARATOR = b"\n#undef LIBOPTIM_NEXT_FILE\n"


def _clang_tidy(build: Path, *arguments: Argument) -> subprocess.CompletedProcess[str]:
    return capture("clang-tidy", "--quiet", "--config-file=.clang-tidy", "-p", build, *arguments)


def _needs_own_run(file: Path) -> bool:
    """In a batch, a later file's use of a name would hide that its declaration here is idle."""
    code = re.sub(r'//.*|"(?:\\.|[^"\\\n])*"', "", file.read_text("utf-8"))
    if re.search(r"^(using [\w:]+,|(class|struct) \w+;)", code, re.MULTILINE):
        return True
    borrowed = re.findall(r"^using [\w:]+::(\w+);", code, re.MULTILINE)
    return not all(re.search(rf"(?<![\w:.>]){name}\b", code) for name in borrowed)


def batches(files: list[Path], build: Path) -> dict[Path, list[Path]]:
    """The sources that cmake/Batches.cmake generated, each with the files it can stand for."""
    joinable = {file for file in files if not _needs_own_run(file)}
    found = {}
    for entry in json.loads((build / "compile_commands.json").read_text("utf-8")):
        unit = Path(entry["file"])
        if unit.parent.name == "Unity":
            included = re.findall(r'^#include "(.*)"', unit.read_text("utf-8"), re.MULTILINE)
            members = [file for name in included if (file := Path(name).resolve()) in joinable]
            if len(members) > 1:
                found[unit] = members
    return found


def batch_is_clean(unit: Path, members: list[Path], build: Path) -> bool:
    with tempfile.TemporaryDirectory() as folder:
        joined, overlay = Path(folder, "joined"), Path(folder, "overlay.json")
        joined.write_bytes(SEPARATOR.join(member.read_bytes() for member in members))
        # In the place of the generated source, the text gets that source's compiler flags.
        swap = {"type": "file", "name": str(unit), "external-contents": str(joined)}
        overlay.write_text(json.dumps({"version": 0, "roots": [swap]}))
        neighbours = f"--extra-arg=-iquote{members[0].parent}"
        return _clang_tidy(build, f"--vfsoverlay={overlay}", neighbours, unit).returncode == 0


def file_is_clean(file: Path, build: Path) -> bool:
    done = _clang_tidy(build, file)
    if done.returncode != 0:
        print(done.stdout + done.stderr, flush=True)
    return done.returncode == 0


def clang_tidy(names: list[str], build: Path) -> bool:
    files = [(ROOT / name).resolve() for name in names]
    units = batches(files, build)
    batched = {file for members in units.values() for file in members}
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        clean = pool.map(lambda unit: batch_is_clean(unit, units[unit], build), units)
        suspects = {
            file for unit, ok in zip(units, clean, strict=True) if not ok for file in units[unit]
        }
        alone = [file for file in files if file in suspects or file not in batched]
        failures = list(pool.map(lambda file: file_is_clean(file, build), alone)).count(False)
    print(f"clang-tidy: {failures} of {len(files)} files have findings; {len(alone)} ran alone")
    return failures == 0
