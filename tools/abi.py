"""Records the API and sample checkpoints in tests/abi/, and compares the present with that record.

`./dev abi` runs this with the packages that it has just built.
"""

import argparse
import importlib
import os
import re
import shutil
import tempfile
from pathlib import Path
from xml.etree import ElementTree

from tools import header, public_names
from tools.builds import DEV
from tools.shell import ROOT, capture, output

BASELINE = ROOT / "tests/abi/baseline.xml"
NAMES = ROOT / "tests/abi/names"
CHECKPOINTS = ROOT / "tests/abi/checkpoints"
VERSION_SCRIPT = ROOT / "capi/liboptim.map"
CC = os.environ.get("CC", "cc")

BINDINGS = ("python", "java", "rust", "optimc")
PARTS = ("c", *BINDINGS, "checkpoints")


def describe(folder: Path, header_text: str, version_script: str) -> Path:
    """Writes libabigail's account of a library with the header's functions and empty bodies.

    The real one would need a build with debug information, where the C++ behind the opaque handle
    swamps the public types. Its compiler holds it to the same prototypes.
    """
    bodies = [f"{prototype} {{}}\n" for prototype in header.functions(header_text).values()]
    source, script = folder / "liboptim.c", folder / "liboptim.map"
    library, description = folder / "liboptim.so", folder / "abi.xml"
    source.write_text(header_text + "".join(bodies))
    script.write_text(version_script)
    output(
        *(CC, "-std=c99", "-g", "-w", "-shared", "-fPIC", f"-fdebug-prefix-map={folder}/="),
        *(f"-Wl,--version-script={script}", source, "-o", library),
    )
    output(
        *("abidw", "--no-corpus-path", "--no-comp-dir-path", "--no-show-locs", "--no-elf-needed"),
        *("--no-parameter-names", "--type-id-style", "hash", "--out-file", description, library),
    )
    return description


def structs(description: ElementTree.Element) -> dict[str, ElementTree.Element]:
    defined = description.iterfind(".//class-decl[@size-in-bits]")
    return {struct.attrib["name"]: struct for struct in defined}


def incompatibilities(description: Path) -> str:
    """abidiff's report against the baseline, or "" if only functions and last fields are new."""
    # Appended fields are cut off, since a suppression for them also hides other changes to the
    # same struct.
    present = ElementTree.parse(description).getroot()
    recorded = structs(ElementTree.parse(BASELINE).getroot())
    for name, struct in structs(present).items():
        if name in recorded and len(struct) > len(recorded[name]):
            del struct[len(recorded[name]) :]
            struct.set("size-in-bits", recorded[name].attrib["size-in-bits"])
    trimmed = description.with_suffix(".trimmed.xml")
    ElementTree.ElementTree(present).write(trimmed)

    flags = ("--no-default-suppression", "--no-added-syms", "--harmless")
    done = capture("abidiff", *flags, BASELINE, trimmed)
    return "" if done.returncode == 0 else f"abidiff failed:\n{done.stdout}{done.stderr}"


def c_names(folder: Path) -> list[str]:
    """What programs rely on that is no symbol or type: constants, macros, sizes and options."""
    prints = [f'printf("{name} = %lld\\n", (long long){name});' for name in header.constants()]
    source, program = folder / "constants.c", folder / "constants"
    source.write_text(f"#include <stdio.h>\n{header.TEXT}\nint main(void) {{ {''.join(prints)} }}")
    output(CC, source, "-o", program)
    lines = output(program).splitlines()
    lines += re.findall(r"(?m)^#define OPTIM_\w+(?:\(.*?\))?", header.TEXT)
    lines += re.findall(r"(?m)^OPTIM_RELEASED_WITH.*", (ROOT / "capi/structs.h").read_text())

    for rule, options in sorted(importlib.import_module("liboptim").rules().items()):
        for key, option in sorted(options.items()):
            traits = ", ".join(t for t in ("per_group", "saved", "kept_on_load") if option[t])
            bounds = f"{option['min']!r} to {option['max']!r}"
            lines.append(
                f"{rule}.{key} = {option['default']!r} | {traits} | {bounds} | {option['accepts']}"
            )
    return lines


def names(part: str, build: Path) -> set[str]:
    """What one of BINDINGS offers now. The jar and Rust's pages must be in `build`."""
    listed = {
        "python": public_names.python(),
        "java": public_names.java(build / f"bindings/java/target/liboptim-{header.VERSION}.jar"),
        "rust": public_names.rust(build / "rust/doc/liboptim"),
        "optimc": public_names.optimc(),
    }
    return set(listed[part])


def recorded(part: str) -> set[str]:
    return set((NAMES / f"{part}.txt").read_text().splitlines())


def record(part: str, *, may_break: bool) -> None:
    if part == "checkpoints":
        if may_break or not (CHECKPOINTS / header.VERSION).exists():
            importlib.import_module("tools.sample_checkpoints").write(CHECKPOINTS / header.VERSION)
        return
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary)
        lines = set(c_names(folder)) if part == "c" else names(part, DEV.folder)
        report = "".join(f"lost: {line}\n" for line in sorted(recorded(part) - lines))
        if part == "c":
            description = describe(folder, header.TEXT, VERSION_SCRIPT.read_text())
            report += incompatibilities(description)
        if report and not may_break:
            raise SystemExit(f"{report}dev: this may break programs; --break records it anyway")
        if part == "c":
            shutil.copy(description, BASELINE)
    (NAMES / f"{part}.txt").write_text("".join(f"{line}\n" for line in sorted(lines)))


def parse_arguments(arguments: list[str] | None = None) -> tuple[list[str], bool]:
    """The parts to record, and whether that may break them."""
    parser = argparse.ArgumentParser(prog="./dev abi", description="Records what must not change.")
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"{', '.join(PARTS)}; or all")
    parser.add_argument(
        "--break", dest="may_break", action="store_true", help="even if it is incompatible"
    )
    given = parser.parse_intermixed_args(arguments)
    if unknown := set(given.parts) - set(PARTS):
        parser.error(f"the parts are {', '.join(PARTS)}, not {', '.join(unknown)}")
    return given.parts or list(PARTS), given.may_break


if __name__ == "__main__":
    chosen, breaks = parse_arguments()
    for each in chosen:
        record(each, may_break=breaks)
