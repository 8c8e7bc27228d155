"""Runs ctest in a build folder, and accounts for every test that did not run."""

import json
import os
from dataclasses import dataclass
from xml.etree import ElementTree

from tools.builds import Build
from tools.prerequisites import SystemPackage, remedy
from tools.shell import ROOT, output, succeeds

# What no installation can provide, so that even CI may go without.
OPTIONAL_LABELS = {"hardware", "download"}

# The label of the tests that only `./dev test --all` runs.
EXTENDED = "extended"

TEST_ENVIRONMENT = {
    # Tests share the cores, so PyTorch's idle threads must not spin.
    "OMP_WAIT_POLICY": "passive",
    # uv installs no bytecode. Without this cache, each process would compile all that it imports.
    "PYTHONDONTWRITEBYTECODE": "",
}


@dataclass(frozen=True)
class Outcome:
    build: str
    passed: bool
    ran: int
    skipped: dict[str, set[str]]  # Each test's labels.
    left_out: int  # Extended tests.


def select(build: Build, arguments: list[str]) -> dict[str, set[str]]:
    """The tests that ctest's arguments choose, each with its labels."""
    listing = output("ctest", "--test-dir", build.folder, *arguments, "--show-only=json-v1")
    return {
        test["name"]: {
            label
            for entry in test.get("properties", [])
            if entry["name"] == "LABELS"
            for label in entry["value"]
        }
        for test in json.loads(listing)["tests"]
    }


def all_extended(build: Build, arguments: list[str]) -> bool:
    """Whether the arguments choose extended tests and, but for their fixtures, no others."""
    chosen = select(build, [*arguments, "--fixture-exclude-any", ".*"])
    return bool(chosen) and all(EXTENDED in labels for labels in chosen.values())


def run_tests(build: Build, arguments: list[str], *, extended: bool) -> Outcome:
    labels = select(build, arguments)
    left_out = [name for name in labels if EXTENDED in labels[name] and not extended]
    # By name, since ctest would join an -LE of ours and the user's with "and".
    exclusions = build.folder / "left_out.txt"
    exclusions.write_text("".join(f"{name}\n" for name in left_out))
    report = build.folder / "ctest.xml"
    report.unlink(missing_ok=True)
    passed = succeeds(
        *("ctest", "--test-dir", build.folder, "--output-junit", report),
        *("--output-on-failure", "--no-tests=error", "--parallel", str(os.cpu_count() or 1)),
        *("--exclude-from-file", exclusions),
        *arguments,
        cwd=ROOT,
        **TEST_ENVIRONMENT,
    )
    cases = ElementTree.parse(report).findall("testcase") if report.exists() else []
    skipped = [case.attrib["name"] for case in cases if case.get("status") not in ("run", "fail")]
    ran = len(cases) - len(skipped)
    return Outcome(build.name, passed, ran, {name: labels[name] for name in skipped}, len(left_out))


def summarize(outcomes: list[Outcome], missing: list[SystemPackage], *, strict: bool) -> bool:
    """Prints what ran and what did not, and says whether that is a success."""
    print()
    incomplete = bool(missing)
    for outcome in outcomes:
        verdict = "passed" if outcome.passed else "FAILED"
        counts = f"{outcome.ran} ran, {len(outcome.skipped)} skipped"
        if outcome.left_out:
            counts += f", {outcome.left_out} left to --all"
        print(f"build/{outcome.build}: {verdict}, {counts}")
        for name, labels in outcome.skipped.items():
            print(f"  skipped: {name}")
            incomplete |= not labels & OPTIONAL_LABELS
    for package in missing:
        print(f"skipped: {package.needed_by}, for want of {package.name}")
    if missing:
        print("To have them,", remedy(missing))
    if strict and incomplete:
        print("FAILED: with CI=true, only", " and ".join(sorted(OPTIONAL_LABELS)), "tests may skip")
        return False
    return all(outcome.passed for outcome in outcomes)
