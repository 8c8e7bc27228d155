"""Runs ctest in a build folder, and accounts for every test that did not run."""

import json
import os
from dataclasses import dataclass
from xml.etree import ElementTree

from tools.builds import Build
from tools.prerequisites import SystemPackage
from tools.shell import ROOT, output, succeeds

# What no installation can provide, so that even CI may go without.
OPTIONAL_LABELS = {"hardware", "download"}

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


def run_tests(build: Build, arguments: list[str]) -> Outcome:
    labels = select(build, arguments)
    report = build.folder / "ctest.xml"
    report.unlink(missing_ok=True)
    passed = succeeds(
        *("ctest", "--test-dir", build.folder, "--output-junit", report),
        *("--output-on-failure", "--no-tests=error", "--parallel", str(os.cpu_count() or 1)),
        *arguments,
        cwd=ROOT,
        **TEST_ENVIRONMENT,
    )
    cases = ElementTree.parse(report).findall("testcase") if report.exists() else []
    skipped = [case.attrib["name"] for case in cases if case.get("status") not in ("run", "fail")]
    return Outcome(
        build.name, passed, len(cases) - len(skipped), {name: labels[name] for name in skipped}
    )


def summarize(outcomes: list[Outcome], missing: list[SystemPackage], *, strict: bool) -> bool:
    """Prints what ran and what did not, and says whether that is a success."""
    print()
    incomplete = bool(missing)
    for outcome in outcomes:
        verdict = "passed" if outcome.passed else "FAILED"
        counts = f"{outcome.ran} ran, {len(outcome.skipped)} skipped"
        print(f"build/{outcome.build}: {verdict}, {counts}")
        for name, labels in outcome.skipped.items():
            print(f"  skipped: {name}")
            incomplete |= not labels & OPTIONAL_LABELS
    for package in missing:
        print(f"skipped: {package.needed_by}, for want of {package.name}")
    if missing:
        print("To run them: sudo apt-get install", *(package.name for package in missing))
    if strict and incomplete:
        print("FAILED: with CI=true, only", " and ".join(sorted(OPTIONAL_LABELS)), "tests may skip")
        return False
    return all(outcome.passed for outcome in outcomes)
