"""What the kernels of benchmarks/gpu.py cost on an H100, told without one.

Each step runs on the stand-in for CUDA's driver, which hands over the kernels that were launched.
"""

import ctypes
import importlib
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace

import pytest

from benchmarks import results, sass
from benchmarks.gpu import ROWS, Race

ELEMENTS_A_THREAD = 8
MAX_INSTRUCTIONS, MAX_REGISTERS = 90, 80
COLUMNS = ("Row", "Kernel", "Instructions an element", "Registers", "Loads", "Barriers", "")


def launched_by(race: Race) -> list[str]:
    """The PTX of each kernel, once, in the second step on one convolution's weight."""
    driver = ctypes.CDLL("libcuda.so.1")
    driver.standInLaunched.restype = ctypes.c_char_p
    with pytest.MonkeyPatch.context() as patch:
        importlib.import_module("disguise").Disguise(patch)
        _, step = replace(race, shapes=lambda _: [(16, 32, 3, 3)]).prepare("cpu", small=True)
        for _ in range(2):
            step()
            launched = [*iter(driver.standInLaunched, None)]
    return [text.decode() for text in launched]


def name_of(ptx: str) -> str:
    (name,) = re.findall(r"\.entry (\w+)", ptx)
    return str(name)


def fused_kernels() -> Iterator[tuple[str, str, sass.Figures]]:
    seen = set()
    for row, race in ROWS.items():
        for ptx in launched_by(race) if isinstance(race, Race) else ():
            if name_of(ptx).endswith("_fused") and ptx not in seen:
                seen.add(ptx)
                yield row, name_of(ptx).removesuffix("_fused"), sass.figures_of(ptx)


def main() -> None:
    targets = f"under {MAX_INSTRUCTIONS} instructions, and at most {MAX_REGISTERS} registers"
    print(f"For {sass.ARCHITECTURE}. The targets are {targets}.\n")
    print(results.markdown_head(COLUMNS))
    for row, kernel, figures in fused_kernels():
        instructions = len(figures.loop) / ELEMENTS_A_THREAD
        widths = sorted(Counter(figures.load_bits).items(), reverse=True)
        loads = ", ".join(f"{count} of {bits} bits" for bits, count in widths)
        met = instructions < MAX_INSTRUCTIONS and figures.registers <= MAX_REGISTERS
        cells = (row, kernel, f"{instructions:.1f}", figures.registers, loads, figures.barriers)
        print(results.markdown_line([*map(str, cells), "met" if met else "MISSED"]), flush=True)


if __name__ == "__main__":
    main()
