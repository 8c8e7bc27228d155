"""Runs liboptim's suites and benchmarks on this machine's GPU, within 8 minutes, and reports.

It needs Python 3.10 or newer with PyTorch and NumPy, and neither a compiler nor a network.
"""

# This is the __main__.py of the bundle, so it imports nothing of the repository's.

import argparse
import os
import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path
from zipfile import ZipFile

LAST_DEADLINE = 465  # Seconds; it leaves time to report.
QUOTED_LINES = 40

KERNEL_SETS = "import liboptim; print(*liboptim.info()['available_kernels'])"
# The line in which GoogleTest or pytest sums up.
TOTALS = re.compile(r"^\[  (?:PASSED |SKIPPED|FAILED ) \] \d+ tests?|\d+ (?:passed|failed).*", re.M)


@dataclass(frozen=True)
class Job:
    title: str
    command: Sequence[str]
    deadline: int  # Seconds from the start: a job inherits the time that earlier ones left over.
    variables: Mapping[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class Outcome:
    job: Job
    verdict: str
    seconds: float
    output: str

    @property
    def passed(self) -> bool:
        return self.verdict == "passed"


@dataclass(frozen=True)
class Runner:
    folder: Path  # The unpacked bundle.
    start: float

    def run(self, job: Job) -> Outcome:
        began = time.monotonic()
        # A file keeps what a job printed before it was stopped.
        with tempfile.TemporaryFile("w+", errors="replace") as log:
            try:
                status = subprocess.run(
                    job.command,
                    cwd=self.folder,
                    env=self._environment() | dict(job.variables),
                    stdout=log,
                    stderr=log,
                    timeout=self.start + job.deadline - began,
                    check=False,
                ).returncode
                verdict = "passed" if status == 0 else f"FAILED with status {status}"
            except subprocess.TimeoutExpired:
                verdict = "FAILED: out of time"
            log.seek(0)
            print(f"{job.title}: {verdict}", flush=True)
            return Outcome(job, verdict, time.monotonic() - began, log.read())

    def _environment(self) -> dict[str, str]:
        def first(variable: str, folder: Path) -> dict[str, str]:
            return {variable: os.pathsep.join(filter(None, (str(folder), os.getenv(variable))))}

        return {
            **{key: value for key, value in os.environ.items() if not key.startswith("LIBOPTIM_")},
            **first("LD_LIBRARY_PATH", self.folder / "bin"),
            **first("PYTHONPATH", self.folder / "site"),
            "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1",
            "PYTHONUNBUFFERED": "1",
        }


def unpack(bundle: Path, folder: Path) -> None:
    with ZipFile(bundle) as archive:
        archive.extractall(folder)
    for program in (folder / "bin").iterdir():
        program.chmod(0o755)


def conformance(small: bool) -> list[str]:
    chosen = ["--gtest_filter=Clip.*"] if small else []
    return ["bin/optim_conformance", "--gtest_brief=1", *chosen]


def benchmarks(device: str, small: bool) -> Job:
    sizes = ["--small", "--rounds=1"] if small else []
    return Job("Benchmarks", [sys.executable, "-m", "benchmarks.gpu", device, *sizes], 130)


def device_suites(device: str, small: bool) -> list[Job]:
    on = {"LIBOPTIM_TEST_DEVICE": device}
    pytest = [sys.executable, "-m", "pytest", "-q", "--tb=short"]
    chosen = ["-k", "test_outcomes or guide"] if small else []
    jobs = [Job(f"Conformance, {device}", conformance(small), 260, on)]
    if device == "cuda":
        runtime = ["bin/optim_gpu_tests", "--gtest_brief=1", "--gtest_filter=-OpenCl.*:NoDriver.*"]
        jobs.append(Job("GPU runtime", runtime, 310, on))
        jobs.append(Job("CuPy", [*pytest, "tests/python"], 350, on))
    return [*jobs, Job(f"PyTorch, {device}", [*pytest, "tests/torch", *chosen], LAST_DEADLINE, on)]


def cpu_suites(kernel_sets: list[str], small: bool) -> list[Job]:
    return [
        Job(f"Conformance, {name}", conformance(small), LAST_DEADLINE, {"LIBOPTIM_KERNELS": name})
        for name in kernel_sets
    ]


def check(runner: Runner, device: str, small: bool) -> tuple[Outcome, list[Outcome]]:
    """The benchmarks have the machine to themselves. Then the CPU's suites run beside the GPU's."""
    loaded = runner.run(Job("Loading liboptim", [sys.executable, "-c", KERNEL_SETS], 30))
    if not loaded.passed:
        raise SystemExit(f"{loaded.output}gpu-check: liboptim does not load on this machine")
    kernel_sets = loaded.output.splitlines()[-1].split()

    timed = runner.run(benchmarks(device, small))
    with ThreadPoolExecutor() as pool:
        on_cpu = pool.map(runner.run, cpu_suites(kernel_sets, small))
        return timed, [*map(runner.run, device_suites(device, small)), *on_cpu]


def report(timed: Outcome, suites: list[Outcome]) -> str:
    lines = ["# liboptim: GPU check", "", timed.output if timed.passed else ""]
    lines += ["| Part | Verdict | Tests | Seconds |", "|---|---|---|---|"]
    for each in (timed, *suites):
        totals = ", ".join(" ".join(total.split()) for total in TOTALS.findall(each.output))
        lines.append(f"| {each.job.title} | {each.verdict} | {totals} | {each.seconds:.0f} |")
    for each in (timed, *suites):
        if not each.passed:
            ending = each.output.splitlines()[-QUOTED_LINES:]
            lines += ["", f"## {each.job.title}", "", "```", *ending, "```"]
    return "\n".join(lines) + "\n"


def main() -> int:
    start, bundle = time.monotonic(), Path(sys.argv[0]).resolve()
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--out", type=Path, default=bundle.parent, help="the folder of report.md and log.txt")
    add("--device", choices=("cuda", "cpu"), default="cuda", help="cpu only checks the bundle")
    add("--small", action="store_true", help="tiny shapes and a few tests, likewise")
    args = parser.parse_args()
    args.out.mkdir(parents=True, exist_ok=True)

    with tempfile.TemporaryDirectory() as folder:
        unpack(bundle, Path(folder))
        timed, suites = check(Runner(Path(folder), start), args.device, args.small)

    text = report(timed, suites)
    logs = (f"==== {each.job.title}\n{each.output}\n" for each in (timed, *suites))
    (args.out / "report.md").write_text(text, encoding="utf-8")
    (args.out / "log.txt").write_text("".join(logs), encoding="utf-8")
    print(f"\n{text}\nSaved report.md and log.txt in {args.out}")
    return 0 if all(each.passed for each in (timed, *suites)) else 1


if __name__ == "__main__":
    sys.exit(main())
