"""Records the ABI in tests/abi/, and compares the present one with that record.

`./dev abi` runs this with the Python package that it has just built.
"""

import argparse
import importlib
import os
import shutil
import tempfile
from pathlib import Path
from xml.etree import ElementTree

from tools import header
from tools.shell import ROOT, capture, output

BASELINE = ROOT / "tests/abi/baseline.xml"
GOLDEN = ROOT / "tests/abi/golden.txt"
VERSION_SCRIPT = ROOT / "capi/liboptim.map"
CC = os.environ.get("CC", "cc")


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


def golden_lines(folder: Path) -> list[str]:
    """What programs rely on that is no symbol or type: constants, and each rule's options."""
    prints = [f'printf("{name} = %lld\\n", (long long){name});' for name in header.constants()]
    source, program = folder / "constants.c", folder / "constants"
    source.write_text(f"#include <stdio.h>\n{header.TEXT}\nint main(void) {{ {''.join(prints)} }}")
    output(CC, source, "-o", program)
    lines = output(program).splitlines()

    for rule, options in sorted(importlib.import_module("liboptim").rules().items()):
        for key, option in sorted(options.items()):
            scope = "group" if option["per_group"] else "optimizer"
            bounds = f"{option['min']!r} to {option['max']!r}"
            lines.append(
                f"{rule}.{key} = {option['default']!r} | {scope} | {bounds} | {option['accepts']}"
            )
    return lines


def main() -> None:
    parser = argparse.ArgumentParser(prog="./dev abi", description="Records the present ABI.")
    parser.add_argument(
        "--break", dest="may_break", action="store_true", help="even if it is incompatible"
    )
    may_break = parser.parse_args().may_break
    with tempfile.TemporaryDirectory() as temporary:
        description = describe(Path(temporary), header.TEXT, VERSION_SCRIPT.read_text())
        lines = golden_lines(Path(temporary))
        if not may_break:
            lost = [line for line in GOLDEN.read_text().splitlines() if line not in lines]
            report = incompatibilities(description) + "".join(f"lost: {line}\n" for line in lost)
            if report:
                raise SystemExit(f"{report}dev: this may break programs; --break records it anyway")
        shutil.copy(description, BASELINE)
        GOLDEN.write_text("".join(f"{line}\n" for line in lines))


if __name__ == "__main__":
    main()
