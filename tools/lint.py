"""The linters and formatters, over the files that git knows or would add.

ctest runs each linter as `python -m tools.lint NAME BUILD_FOLDER [FILE...]`.
"""

import argparse
import shutil
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from tools.shell import ROOT, output, run, succeeds
from tools.tidy import clang_tidy, compile_commands

C_UNITS = ("*.c", "*.cc", "*.cpp")
C_FILES = (*C_UNITS, "*.h")
PYTHON_FILES = ("*.py", "*.pyi", "dev")
RUST_FILES = ("*.rs", ":!*/src/bindings.rs")  # That one is generated.


def sources(pathspecs: tuple[str, ...]) -> list[str]:
    listing = output("git", "ls-files", "-z", "-co", "--exclude-standard", "--", *pathspecs)
    return sorted(name for name in listing.split("\0") if (ROOT / name).is_file())


def clang_format(files: list[str], _build: Path) -> bool:
    return succeeds("clang-format", "--dry-run", "--Werror", *files)


def ruff(files: list[str], _build: Path) -> bool:
    checked = succeeds("ruff", "check", *files)
    return succeeds("ruff", "format", "--check", *files) and checked


def mypy(files: list[str], _build: Path) -> bool:
    return succeeds("mypy", *files)


@dataclass(frozen=True)
class Linter:
    check: Callable[[list[str], Path], bool]
    pathspecs: tuple[str, ...]


LINTERS = {
    "clang-format": Linter(clang_format, C_FILES),
    "clang-tidy": Linter(clang_tidy, C_UNITS),  # Headers are checked where they are included.
    "ruff": Linter(ruff, PYTHON_FILES),
    "mypy": Linter(mypy, (*PYTHON_FILES, ":!tests")),
}


def format_all() -> None:
    run("clang-format", "-i", *sources(C_FILES))
    run("ruff", "check", "--select", "I", "--fix", *sources(PYTHON_FILES))
    run("ruff", "format", *sources(PYTHON_FILES))
    if shutil.which("rustfmt"):
        run("rustfmt", "--edition", "2024", *sources(RUST_FILES))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("name", choices=LINTERS)
    parser.add_argument("build", type=Path, help="the folder of compile_commands.json")
    parser.add_argument("files", nargs="*", help="instead of all the files of its language")
    parser.add_argument("--built", action="store_true", help="only files that the build compiles")
    args = parser.parse_args()
    linter = LINTERS[args.name]
    files = args.files or sources(linter.pathspecs)
    if args.built:
        compiled = compile_commands(args.build)
        files = [name for name in files if (ROOT / name).resolve() in compiled]
    return 0 if linter.check(files, args.build) else 1


if __name__ == "__main__":
    raise SystemExit(main())
