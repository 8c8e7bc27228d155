"""Other systems' Python and Java, and how to run them here. Each is fetched once into build/."""

import asyncio
import os
import shutil
from dataclasses import dataclass
from pathlib import Path

import rattler

from commands import run
from tools.shell import WORK

FOLDER = WORK / "build/guests"
NEWEST_PYTHON = "3.14"


async def _install(platform, packages, prefix):
    system = {"__win": "10"} if platform == "win-64" else {"__unix": "0", "__glibc": "2.28"}
    given = [
        rattler.GenericVirtualPackage(
            rattler.PackageName(name), rattler.Version(version), rattler.BuildString("0")
        )
        for name, version in system.items()
    ]
    cache = FOLDER / "cache"
    records = await rattler.solve(
        ["conda-forge"],
        packages,
        rattler.Gateway(cache),
        [platform, "noarch"],
        virtual_packages=given,
    )
    subdir = rattler.Subdir(platform)
    await rattler.install(records, prefix, cache, platform=subdir, show_progress=False)


def conda(platform, *packages):
    prefix = FOLDER / "-".join((platform, *packages)).replace("=", "")
    if not (prefix / "whole").exists():
        asyncio.run(_install(platform, packages, prefix))
        (prefix / "whole").touch()
    return prefix


def debian_arm64(*packages):
    prefix = FOLDER / "debian-arm64"
    if not (prefix / "whole").exists():
        (prefix / "lists/partial").mkdir(parents=True, exist_ok=True)
        settings = "APT::Architecture=arm64", "APT::Architectures=arm64", "Dir::Cache::pkgcache="
        apt = "apt-get", *(f"-o{each}" for each in (*settings, f"Dir::State::Lists={prefix}/lists"))
        run(*apt, "update")
        run(*apt, "download", *packages, cwd=prefix)
        for package in prefix.glob("*.deb"):
            run("dpkg", "--extract", package, prefix)
        (prefix / "whole").touch()
    return prefix


@dataclass(frozen=True)
class Linux:
    """With glibc 2.28, the oldest that the packages are for."""

    platform: str
    architecture: str
    python_version = NEWEST_PYTHON
    numpy = "numpy"

    def run(self, program, *words, libraries="", **options):
        root = conda(self.platform, f"sysroot_{self.platform}=2.28")
        root /= f"{self.architecture}-conda-linux-gnu/sysroot"
        (loader,) = root.glob("lib64/ld-2.28.so")
        emulator = ["qemu-aarch64"] * (self.architecture == "aarch64")
        path = f"{root}/lib64:{root}/usr/lib64:{libraries}"
        return run(*emulator, loader, "--library-path", path, program, *words, **options)

    def python(self, *words, **options):
        prefix = conda(self.platform, f"python={NEWEST_PYTHON}", "libstdcxx")  # For NumPy.
        python = prefix / f"bin/python{NEWEST_PYTHON}"
        return self.run(python, *words, libraries=prefix / "lib", **options)

    def java(self, *words, **options):
        if self.architecture == "x86_64":
            return run(os.environ["JAVA"], *words, **options)
        root = debian_arm64("openjdk-17-jre-headless", "zlib1g")
        (java,) = root.glob("usr/lib/jvm/java-17-*/bin/java")
        # It finds its own libraries there, or else would start itself again without the emulator.
        own = java.parents[1] / "lib"
        path = f"{own}/server:{own}:{root}/lib/aarch64-linux-gnu:{root}/usr/lib/aarch64-linux-gnu"
        qemu = "qemu-aarch64", "-L", "/usr/aarch64-linux-gnu", "-E", f"LD_LIBRARY_PATH={path}"
        return run(*qemu, java, "-Xint", *words, **options)


class Windows:
    python_version = "3.10"
    numpy = "numpy<2"  # Wine 8 lacks a function that later ones call.

    def run(self, program, *words, libraries=None, **options):
        if libraries:
            shutil.copy(Path(libraries).with_name("bin") / "liboptim.dll", Path(program).parent)
        return run("wine", program, *words, **options)

    def python(self, *words, **options):
        prefix = conda("win-64", f"python={self.python_version}")
        shutil.rmtree(prefix / "lib", ignore_errors=True)  # Wine would take it for Lib.
        return self.run(prefix / "python.exe", *words, **options)

    def java(self, *words, **options):
        prefix = conda("win-64", "openjdk=17")
        return self.run(prefix / "Library/lib/jvm/bin/java.exe", *words, **options)


GUESTS = {
    "linux-x86_64": Linux("linux-64", "x86_64"),
    "linux-arm64": Linux("linux-aarch64", "aarch64"),
    "windows-x86_64": Windows(),
}
