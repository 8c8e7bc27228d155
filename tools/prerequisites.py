"""Installs what a command needs: Python packages into .venv, and system packages with apt."""

import os
import re
import shutil
import sys
from dataclasses import dataclass
from pathlib import Path

from tools.shell import PYTHON, ROOT, VENV, WORK, Argument, capture, run, succeeds

REQUIREMENTS = ROOT / "requirements"


@dataclass(frozen=True)
class SystemPackage:
    name: str  # In Debian and Ubuntu.
    needed_by: str
    probe: str  # A shell command that succeeds if it is present, however it was installed.

    def present(self) -> bool:
        return capture("sh", "-c", self.probe).returncode == 0


JAVA_PACKAGES = (
    SystemPackage("default-jdk-headless", "the Java package", "javac --release 17 --version"),
    SystemPackage("maven", "the Java package", "command -v mvn"),
)

# Debian's plain cargo is too old.
CARGO_PACKAGE = SystemPackage("cargo-web", "the Rust crates", "tests/rust/require.sh cargo -- true")

RUST_PACKAGES = (
    CARGO_PACKAGE,
    SystemPackage("rustfmt-web", "Rust's formatter", "tests/rust/require.sh rustfmt -- true"),
    SystemPackage("rust-web-clippy", "Rust's linter", "tests/rust/require.sh clippy -- true"),
)

ABI_PACKAGES = (SystemPackage("abigail-tools", "the ABI's baseline", "command -v abidiff"),)

MLIR_PACKAGES = (
    SystemPackage("llvm-19-dev", "rules in MLIR", "test -f /usr/lib/llvm-19/lib/libLLVMSupport.a"),
    SystemPackage("libmlir-19-dev", "rules in MLIR", "test -f /usr/lib/llvm-19/lib/libMLIRIR.a"),
)

GTEST_PACKAGE = SystemPackage(
    "libgtest-dev",
    "the C++ suites",
    "echo '#include <gtest/gtest.h>' | ${CXX:-c++} -std=c++20 -E -x c++ -",
)

TARGET_PACKAGES = (
    SystemPackage("g++-aarch64-linux-gnu", "the suites on ARM", "command -v aarch64-linux-gnu-g++"),
    SystemPackage("g++-11", "the check of the oldest compiler", "command -v g++-11"),
    SystemPackage("lld-19", "the suite on Hexagon", "command -v ld.lld-19"),
    SystemPackage("llvm-19", "the tests that read assembly", "command -v llvm-objdump-19"),
    SystemPackage(
        "bochs-term", "the suite on AVX-512", "ls /usr/lib/*/bochs/plugins/*_term_gui.so"
    ),
    SystemPackage("bochs", "the suite on AVX-512", "command -v bochs"),
)

TEST_PACKAGES = (*JAVA_PACKAGES, GTEST_PACKAGE)

ALL_TEST_PACKAGES = (
    *TEST_PACKAGES,
    *MLIR_PACKAGES,
    SystemPackage("g++-riscv64-linux-gnu", "the porting guide", "command -v riscv64-linux-gnu-g++"),
    *ABI_PACKAGES,
    *TARGET_PACKAGES,
    SystemPackage("wine", "the suites for Windows", "command -v wine"),
    SystemPackage("wine64", "the suites for Windows", "ls /usr/lib/wine/wine64"),
    SystemPackage("pkg-config", "the tests of the C archive", "command -v pkg-config"),
    SystemPackage("qemu-user", "the suites on emulated CPUs", "command -v qemu-x86_64"),
    SystemPackage("ocl-icd-libopencl1", "the suites on OpenCL", "ls /usr/lib/*/libOpenCL.so.1"),
    SystemPackage("pocl-opencl-icd", "the suites on OpenCL", "ls /etc/OpenCL/vendors/pocl*.icd"),
    SystemPackage("oclgrind", "the check of GPU kernels for races", "command -v oclgrind"),
    SystemPackage("clang-19", "the fuzzer", "command -v clang++-19"),
    SystemPackage(
        "libclang-rt-19-dev",
        "the fuzzer",
        'test -f "$(clang++-19 -print-file-name=libclang_rt.fuzzer-$(uname -m).a)"',
    ),
    SystemPackage(
        "libclang1-19",
        "the check of the raw Rust bindings",
        "tests/rust/require.sh libclang -- true",
    ),
)


def install_python(group: str, *options: Argument) -> None:
    """Adds requirements/GROUP.txt to .venv, and removes nothing."""
    pins = REQUIREMENTS / "pins.txt"
    if not (VENV / "bin" / "uv").exists():
        run(Path(sys.executable), "-m", "venv", VENV)
        run(PYTHON, "-m", "pip", "install", "--quiet", "-c", pins, "uv")
    wanted = REQUIREMENTS / f"{group}.txt"
    run("uv", "pip", "install", "--python", PYTHON, "-c", pins, "-r", wanted, *options)


def install_apart(group: str, subfolder: str = "") -> Path:
    """Installs the packages of requirements/GROUP.txt, and returns their folder.

    They stay out of .venv, where transformers would import them into every test that uses it.
    """
    folder = WORK / "build" / group / subfolder
    install_python(group, "--no-deps", "--target", folder)
    return folder


def _apt() -> list[str] | None:
    """How to run apt-get without being asked for a password, if there is a way."""
    command = ["env", "DEBIAN_FRONTEND=noninteractive", "apt-get", "-qq"]
    if not shutil.which("apt-get"):
        return None
    if os.geteuid() == 0:
        return command
    if shutil.which("sudo") and capture("sudo", "-n", "true").returncode == 0:
        return ["sudo", "-n", *command]
    return None


def install_system(packages: tuple[SystemPackage, ...]) -> list[SystemPackage]:
    """Installs the packages where that is allowed, and returns those that are still missing."""
    missing = [package for package in packages if not package.present()]
    if missing and (apt := _apt()):
        succeeds(*apt, "update")
        install = [*apt, "install", "--yes", "--no-remove", "--no-install-recommends"]
        if not succeeds(*install, *(package.name for package in missing)):
            # A package which this release lacks must not hold back the others.
            for package in missing:
                succeeds(*install, package.name)
    return [package for package in missing if not package.present()]


def install_rust() -> list[SystemPackage]:
    """As install_system(), but rustup's toolchain would hide Debian's, so it is completed."""
    if not shutil.which("rustup"):
        return install_system(RUST_PACKAGES)
    if missing := [package for package in RUST_PACKAGES if not package.present()]:
        succeeds("rustup", "component", "add", "rustfmt", "clippy")
    return [package for package in missing if not package.present()]


def remedy(missing: list[SystemPackage]) -> str:
    """What the user must do to get the packages."""
    steps = []
    if names := [package.name for package in missing if package not in RUST_PACKAGES]:
        how = "run sudo apt-get install" if shutil.which("apt-get") else "install what Debian calls"
        steps.append(" ".join([how, *names]))
    if set(missing) & set(RUST_PACKAGES):
        manifest = (ROOT / "bindings/rust/Cargo.toml").read_text("utf-8")
        (oldest,) = re.findall(r'rust-version = "(.*)"', manifest)
        steps.append(f"install Rust {oldest} or newer with rustup")
    return ", and ".join(steps)
