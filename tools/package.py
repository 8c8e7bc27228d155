"""Makes each language's packages from a finished build.

`./dev package` makes them all, and ctest one language at a time.
"""

import argparse
import platform
import shutil
import tarfile
import tempfile
from pathlib import Path

from tools.header import VERSION
from tools.shell import PYTHON, ROOT, run

NAME = f"liboptim-{VERSION}"
C_NAME = f"{NAME}-{platform.system().lower()}-{platform.machine()}"
OPTIMC_NAME = C_NAME.replace("liboptim", "optimc")


def _anonymous(member: tarfile.TarInfo) -> tarfile.TarInfo:
    member.uid = member.gid = 0
    member.uname = member.gname = ""
    return member


def _archive(build: Path, work: Path, component: str, name: str, level: int = 9) -> list[Path]:
    prefix, path = work / name, work / f"{name}.tar.gz"
    run("cmake", "--install", build, "--component", component, "--prefix", prefix, "--strip")
    with tarfile.open(path, "w:gz", compresslevel=level) as archive:
        archive.add(prefix, name, filter=_anonymous)
    return [path]


def c_archive(build: Path, work: Path) -> list[Path]:
    return _archive(build, work, "library", C_NAME)


def optimc_archive(build: Path, work: Path) -> list[Path]:
    """It holds Halide's library, which the higher levels take a minute to compress."""
    return _archive(build, work, "optimc", OPTIMC_NAME, level=1)


def sdist_and_wheel(build: Path, work: Path) -> list[Path]:
    """The wheel is compiled from the sdist, but for its kernels, which are the build's."""
    kernels = f"--config-setting=cmake.define.LIBOPTIM_KERNEL_DIR={build / 'kernels'}"
    run(PYTHON, "-m", "build", "--no-isolation", kernels, "--outdir", work)
    run("auditwheel", "repair", "--only-plat", "--wheel-dir", work / "tagged", *work.glob("*.whl"))
    (wheel,) = work.glob("tagged/*.whl")
    run("abi3audit", "--strict", "--summary", wheel)
    return [work / f"{NAME}.tar.gz", wheel]


def jar(build: Path, _work: Path) -> list[Path]:
    return [build / f"bindings/java/target/{NAME}.jar"]


def crates(_build: Path, work: Path) -> list[Path]:
    # Cargo's own verification keeps the first liboptim-sys that it saw of each version.
    flags = ("--locked", "--workspace", "--allow-dirty", "--no-verify")
    run("cargo", "package", *flags, "--target-dir", work, cwd=ROOT / "bindings/rust")
    return [work / f"package/{crate}-{VERSION}.crate" for crate in ("liboptim-sys", "liboptim")]


LANGUAGES = {
    "c": c_archive,
    "java": jar,
    "rust": crates,
    "python": sdist_and_wheel,
    "optimc": optimc_archive,
}


def make(languages: list[str], build: Path, dist: Path) -> None:
    dist.mkdir(parents=True, exist_ok=True)
    for language in languages:
        with tempfile.TemporaryDirectory() as work:
            for package in LANGUAGES[language](build, Path(work)):
                print("wrote", shutil.copy(package, dist), flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("language", choices=LANGUAGES)
    parser.add_argument("build", type=Path)
    parser.add_argument("dist", type=Path)
    args = parser.parse_args()
    make([args.language], args.build.resolve(), args.dist)


if __name__ == "__main__":
    main()
