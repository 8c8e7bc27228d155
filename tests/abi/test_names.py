"""Nothing that Python, Java, Rust or optimc has offered goes or changes."""

import os
from pathlib import Path

import pytest

from tools import abi, public_names

PACKAGE = """
from liboptim._parts import Box, Pair
__all__ = ["Box", "Pair"]
"""
PARTS = """
class Base:
    def open(self, lid, force=False, *, speed=1):
        self.is_open = True
class Box(Base, dict): ...
class Pair(NamedTuple):
    left: int
    right: int
"""


@pytest.mark.parametrize("part", abi.BINDINGS)
def test_the_names_are_those_on_record(part):
    present = abi.names(part, Path(os.environ["LIBOPTIM_BUILD_DIR"]))
    recorded = abi.recorded(part)
    assert not recorded - present, "programs rely on these"
    assert not present - recorded, f"./dev abi {part} records additions"


def lost_by(folder, old, new):
    def listed(parts):
        (folder / "liboptim/_parts.py").write_text(parts)
        return set(public_names.python(folder))

    (folder / "liboptim").mkdir()
    (folder / "liboptim/__init__.py").write_text(PACKAGE)
    assert old in PARTS
    return listed(PARTS) - listed(PARTS.replace(old, new))


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("def open", "def lift"),
        ("lid,", "top,"),
        ("lid,", "lid, key,"),
        ("lid,", "lid, key=None,"),
        ("force=False", "force=True"),
        ("force=False, *", "*, force=False"),
        ("speed=1", "speed=1, key"),
        ("is_open", "_is_open"),
        (", dict", ""),
        ("    right: int", "    middle: int\n    right: int"),
    ],
)
def test_a_break_in_the_source_loses_a_line(tmp_path, old, new):
    assert lost_by(tmp_path, old, new)


@pytest.mark.parametrize(
    ("old", "new"),
    [("speed=1", "key=None, speed=1"), ("False,", "False, key=None,"), ("Base", "Lid")],
)
def test_an_addition_or_a_private_change_loses_none(tmp_path, old, new):
    assert not lost_by(tmp_path, old, new)
