"""Runs clang-tidy over the build's batches of files, since most of its time goes into headers.

A batch is checked as its files' text joined into one, because some checks ignore included files.
One with findings is checked again a file at a time, which gives the verdict and the true lines.
What has passed is not checked again until its command, or a file that it read, changes.
"""

import json
import os
import re
import shlex
import tempfile
from concurrent.futures import ThreadPoolExecutor
from hashlib import sha256
from pathlib import Path
from typing import Any

from tools.shell import ROOT, Argument, capture, output

CONFIG = ROOT / ".clang-tidy"

# readability-duplicate-include forgets the earlier includes when a macro changes.
SEPARATOR = b"\n#undef LIBOPTIM_NEXT_FILE\n"


def compile_commands(build: Path) -> dict[Path, list[Any]]:
    """The entries of each file, which may be in several targets."""
    commands: dict[Path, list[Any]] = {}
    for entry in json.loads((build / "compile_commands.json").read_text("utf-8")):
        commands.setdefault(Path(entry["file"]).resolve(), []).append(entry)
    return commands


def _digest(file: Path) -> str | None:
    return sha256(file.read_bytes()).hexdigest() if file.is_file() else None


class Tidy:
    """clang-tidy, with a record in the build folder of what it has passed."""

    def __init__(self, build: Path) -> None:
        self.build = build.resolve()
        self.commands = compile_commands(build)
        self.tool = [output("clang-tidy", "--version"), *map(_digest, (CONFIG, Path(__file__)))]
        self.runs: list[Path] = []
        (build / "tidy").mkdir(exist_ok=True)

    def findings(self, unit: Path, members: list[Path], *arguments: Argument) -> str | None:
        """Checks a source of the build, which stands for the text of `members`."""
        key = repr([self.tool, self.commands.get(unit), unit, members])
        record = self.build / "tidy" / sha256(key.encode()).hexdigest()
        if record.exists():
            passed = json.loads(record.read_text())
            if all(_digest(Path(name)) == digest for name, digest in passed.items()):
                return None

        self.runs.append(unit)
        with tempfile.TemporaryDirectory(dir=record.parent) as folder:
            start, rule = Path(folder).stat().st_mtime_ns, Path(folder, "inputs")
            done = capture(
                *("clang-tidy", "--quiet", f"--config-file={CONFIG}", "-p", self.build),
                *(f"--extra-arg=-Wp,-MD,{rule}", *arguments, unit),
            )
            if done.returncode != 0:
                return done.stdout + done.stderr
            # A rule of make: the target, the source, then its headers.
            headers = shlex.split(rule.read_text("utf-8").replace("\\\n", ""))[2:]
            inputs = [*members, *map(Path, headers)]
            passed = {str(file): _digest(file) for file in inputs}
            # A file that was edited meanwhile may not be the one that passed.
            if all(file.is_file() and file.stat().st_mtime_ns <= start for file in inputs):
                rule.write_text(json.dumps(passed))
                rule.replace(record)
        return None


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
    for unit in compile_commands(build):
        if unit.parent.name == "Unity":
            included = re.findall(r'^#include "(.*)"', unit.read_text("utf-8"), re.MULTILINE)
            members = [file for name in included if (file := Path(name).resolve()) in joinable]
            if len(members) > 1:
                found[unit] = members
    return found


def batch_is_clean(unit: Path, members: list[Path], tidy: Tidy) -> bool:
    with tempfile.TemporaryDirectory() as folder:
        joined, overlay = Path(folder, "joined"), Path(folder, "overlay.json")
        joined.write_bytes(SEPARATOR.join(member.read_bytes() for member in members))
        # In the place of the generated source, the text gets that source's compiler flags.
        swap = {"type": "file", "name": str(unit), "external-contents": str(joined)}
        overlay.write_text(json.dumps({"version": 0, "roots": [swap]}))
        neighbours = f"--extra-arg=-iquote{members[0].parent}"
        return tidy.findings(unit, members, f"--vfsoverlay={overlay}", neighbours) is None


def file_is_clean(file: Path, tidy: Tidy) -> bool:
    findings = tidy.findings(file, [file])
    if findings is not None:
        print(findings, flush=True)
    return findings is None


def clang_tidy(names: list[str], build: Path) -> bool:
    files = [(ROOT / name).resolve() for name in names]
    tidy, units = Tidy(build), batches(files, build)
    batched = {file for members in units.values() for file in members}
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        clean = pool.map(lambda unit: batch_is_clean(unit, units[unit], tidy), units)
        suspects = {
            file for unit, ok in zip(units, clean, strict=True) if not ok for file in units[unit]
        }
        alone = [file for file in files if file in suspects or file not in batched]
        failures = list(pool.map(lambda file: file_is_clean(file, tidy), alone)).count(False)
    print(f"clang-tidy: {failures} of {len(files)} files have findings; runs: {len(tidy.runs)}")
    return failures == 0
