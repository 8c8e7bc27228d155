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
# No target for the instructions of these, which do more than the targets were set for.
UNLIMITED = ("lean", "channels-last")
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
    print(
        f"For {sass.ARCHITECTURE}. The targets are under {MAX_INSTRUCTIONS} instructions, ", end=""
    )
    print(f"but for {' and '.join(UNLIMITED)}, and {MAX_REGISTERS} registers.\n")
    print(results.markdown_head(COLUMNS))
    for row, kernel, figures in fused_kernels():
        instructions = len(figures.loop) / ELEMENTS_A_THREAD
        widths = sorted(Counter(figures.load_bits).items(), reverse=True)
        loads = ", ".join(f"{count} of {bits} bits" for bits, count in widths)
        is_short = instructions < MAX_INSTRUCTIONS or row in UNLIMITED
        verdict = "met" if is_short and figures.registers <= MAX_REGISTERS else "MISSED"
        cells = (row, kernel, f"{instructions:.0f}", figures.registers, loads, figures.barriers)
        print(results.markdown_line([*map(str, cells), verdict]), flush=True)


if __name__ == "__main__":
    main()
