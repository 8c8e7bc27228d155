"""Every kernel that works in f32 is vector code. With -s, prints AdamW's cost on each set."""

import re
from functools import cache
from pathlib import Path

import pytest
from assembly import hexagon_loop, instructions_for_a_block, read_kernels
from built import KERNELS, OPTIMC

from commands import run

ADAMW = "adam3_f32_f32_f32_f32"
X86_SCALAR = (
    r"^v?(add|sub|mul|div|sqrt|round)s[sd]|^v?cvt\w*2s[sdi]|^v?(pinsr|pextr|extractps|insertps)"
)
ARM_SCALAR = (
    r"^f(add|sub|mul|div|sqrt|cvt\w*|rint\w) [hsdw]\d|^([us]?mov|ld1|st1)\b.*[bhs]\S*\[\d+\]"
)

# The folder, the f32 lanes, a register of that width, and the most instructions for an element.
SETS = {
    "sse41": ("linux-x86_64", 4, "%xmm", 9),
    "avx2": ("linux-x86_64", 8, "%ymm", 4),
    "avx512": ("linux-x86_64", 16, "%zmm", 2),
    "neon": ("linux-arm64", 4, r"\.4s|\bq\d", 8.5),
    "neon_fp16": ("linux-arm64", 4, r"\.4s|\bq\d", 8.5),
}


@cache
def kernels_of(folder, name):
    kernels = read_kernels(KERNELS / folder / f"{name}.o", name)
    assert len(kernels) > 80
    return kernels


def scales(kernel):
    """How many operands have a scale for each block, which takes a few scalar instructions."""
    return len(re.findall(r"q\d|e\dm\d", kernel.formats))


def check_vector_code(kernels, scalar):
    for name, kernel in kernels.items():
        assert not kernel.calls, name
        # Two may prepare the hyperparameters. Work on each lane would take four or more.
        assert len(kernel.matching(scalar)) <= 2 + 3 * scales(kernel), name


@pytest.mark.parametrize("name", SETS)
def test_cpu_kernels_are_vector_code_of_full_width(name):
    folder, lanes, register, most = SETS[name]
    kernels = kernels_of(folder, name)
    check_vector_code(kernels, ARM_SCALAR if "arm" in folder else X86_SCALAR)
    for label, kernel in kernels.items():
        # Packed formats work in rows of eight.
        assert kernel.matching("%[yz]mm" if lanes > 8 and scales(kernel) else register), label
    count = instructions_for_a_block(kernels[ADAMW], lanes) / 64
    print(f"\n{name}: {count:.1f}")
    assert count <= most


def test_a_gradient_is_clamped_once_though_the_moment_and_the_weight_both_use_it():
    kernel = kernels_of("linux-x86_64", "avx2")["sgd1_f32_f32_e4m3"]
    assert len(kernel.matching("^vminps")) == 64 // 8


def test_only_arm_fp16_converts_f16_in_hardware():
    assert kernels_of("linux-arm64", "neon_fp16")["copy_f16_f32"].matching("^fcvtl")
    assert not kernels_of("linux-arm64", "neon")["copy_f16_f32"].matching("^fcvtl")


@pytest.mark.parametrize(
    ("machine", "file_format"),
    [("android", "elf64-littleaarch64"), ("darwin", "mach-o arm64"), ("ios", "mach-o arm64")],
)
def test_phones_and_macs_get_vector_code_in_their_own_format(tmp_path, machine, file_format):
    machines = (Path(__file__).parents[2] / "cmake/KernelSets.cmake").read_text()
    target = re.search(rf"kernel_set\({machine}-arm64 \w+ (\S+)\)", machines)[1]
    choice = "--rules", "adamw", "--formats", "state8", "--rules-only", "--no-link"
    run(OPTIMC, "--target", target, *choice, "--name", "arm", "--quiet", "-o", tmp_path)
    assert file_format in run("llvm-objdump-19", "-h", tmp_path / "arm.o")
    kernels = read_kernels(tmp_path / "arm.o", "arm")
    check_vector_code(kernels, ARM_SCALAR)
    assert kernels["adam3_f32_f32_e4m3_ue5m3"].matching(r"^fsqrt.*\.4s")
    # These systems keep that register for themselves.
    assert not any(kernel.matching(r"\b[wx]18\b") for kernel in kernels.values())


def test_v68_loops_are_wholly_vector_code():
    kernels = kernels_of("hexagon", "hvx_v68")
    for name, kernel in kernels.items():
        loop = hexagon_loop(kernel)

        def count(pattern, loop=loop):
            return sum(bool(re.search(pattern, text)) for text in loop)

        assert count(r"\bv\d") > len(loop) / 2, name
        assert count(r"\bcall\b|vinsert|\bmemu?[bh]\(") == 0, name
        assert count(r"vextract") <= 2 * scales(kernel), name
        assert count(r"\bsf(add|sub|mpy)|convert_") <= 10 * scales(kernel), name
        # Scales and spilled addresses. A vector that passed through memory would add 16 or more.
        assert count(r"\bmem[wd]\(") <= max(8, len(loop) / 25), name
    count = len(hexagon_loop(kernels[ADAMW])) / 64
    print(f"\nhvx_v68: {count:.1f}")
    assert count <= 6


def test_v66_has_integer_vectors_and_no_float_ones():
    kernels = kernels_of("hexagon", "hvx_v66")
    assert not any(kernel.matching(r"\.(sf|qf32)\b") for kernel in kernels.values())
    assert kernels["copy_f32_e4m3"].matching(r"vmax\(v\d+\.w")
