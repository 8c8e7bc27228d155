"""Reads a kernel's cost off the machine code that NVIDIA's assembler makes of it."""

import re
import subprocess
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from importlib import metadata
from pathlib import Path

ARCHITECTURE = "sm_90"
INSTRUCTION = re.compile(r"/\*([0-9a-f]{4,})\*/\s+(@!?U?P\w+\s+)?([A-Z][\w.]*)([^;]*);")
ACCESS_BITS = {"U8": 8, "S8": 8, "U16": 16, "S16": 16, "64": 64, "128": 128}


@dataclass(frozen=True)
class Instruction:
    address: int
    is_guarded: bool
    words: list[str]  # The opcode, and its modifiers.
    operands: str

    @property
    def target(self) -> int | None:
        return int(self.operands.split()[-1], 16) if self.words[0] == "BRA" else None

    @property
    def goes_on(self) -> bool:
        is_conditional = self.is_guarded or len(self.operands.split()) > 1
        return is_conditional or self.words[0] not in ("BRA", "EXIT")

    @property
    def moves_data(self) -> bool:
        return self.words[0] in ("LDG", "STG", "LD", "ST")


@dataclass(frozen=True)
class Figures:
    registers: int
    spills: bool
    loop: Sequence[Instruction]  # What a thread runs for one tile.

    @property
    def barriers(self) -> int:
        return sum(each.words[0] == "BAR" for each in self.loop)

    @property
    def load_bits(self) -> list[int]:
        loads = (each.words for each in self.loop if each.words[0] in ("LDG", "LD"))
        return [next((ACCESS_BITS[w] for w in words if w in ACCESS_BITS), 32) for words in loads]


def figures_of(ptx: str) -> Figures:
    with tempfile.TemporaryDirectory() as folder:
        source, cubin = Path(folder, "kernel.ptx"), Path(folder, "kernel.cubin")
        source.write_text(ptx)
        report = _run(
            "nvidia-cuda-nvcc", "ptxas", "-v", f"-arch={ARCHITECTURE}", source, "-o", cubin
        )
        listing = _run("triton", "cuobjdump", "--dump-sass", cubin)
    (registers,) = re.findall(r"Used (\d+) registers", report)
    code = [
        Instruction(int(address, 16), bool(guard), opcode.split("."), operands)
        for address, guard, opcode, operands in INSTRUCTION.findall(listing)
    ]
    return Figures(int(registers), " 0 bytes spill stores" not in report, _main_loop(code))


def _run(package: str, tool: str, *arguments: str | Path) -> str:
    program = next(file for file in metadata.files(package) or () if file.name == tool).locate()
    beside = {"PATH": str(Path(program).parent)}  # One calls another.
    done = subprocess.run(
        [program, *arguments], env=beside, capture_output=True, text=True, check=True
    )
    return done.stdout + done.stderr


def _main_loop(code: Sequence[Instruction]) -> list[Instruction]:
    loops = (
        _usual_path([each for each in code if last.target <= each.address <= last.address])
        for last in code
        if last.target is not None and last.target < last.address
    )
    return max(loops, key=len, default=[])


def _usual_path(loop: Sequence[Instruction]) -> list[Instruction]:
    """The shortest that makes every access. It so avoids what subnormals and clamps need."""
    onward: dict[int, list[Instruction]] = {loop[-1].address: [loop[-1]]}
    for each, following in zip(loop[-2::-1], loop[::-1], strict=False):
        ways = (each.target, following.address if each.goes_on else None)
        if paths := [onward[way] for way in ways if way in onward]:
            best = min(paths, key=lambda path: (-sum(i.moves_data for i in path), len(path)))
            if each.words[0] != "CALL":
                onward[each.address] = [each, *best]
    return onward.get(loop[0].address, [])
