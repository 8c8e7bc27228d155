"""Runs a static x86-64 Linux program on an emulated Skylake-X, which has AVX-512."""

import os
import re
import struct
import subprocess
from pathlib import Path

from commands import run

TABLES, ENTRY = 0x200000, 0x300000  # As in bochs_rom.S.
PROGRAM = 0x400000
AT_PHDR, AT_PHNUM, AT_PAGESZ, AT_RANDOM = 3, 5, 6, 25

SETTINGS = """
cpu: model=corei7_skylake_x, reset_on_triple_fault=0
megs: 64
romimage: file=rom
optramimage1: file=memory, address={start:#x}
port_e9_hack: enabled=1
display_library: term
speaker: enabled=0
sound: driver=dummy
log: log
panic: action=fatal
"""


def pack_words(words):
    return struct.pack(f"<{len(words)}Q", *words)


def page_tables():
    levels = [TABLES + 0x1003], [TABLES + 0x2003], [page << 21 | 0x83 for page in range(512)]
    tables = b"".join(pack_words(level).ljust(4096, b"\0") for level in levels)
    return tables.ljust(ENTRY - TABLES, b"\0")


def memory_image(program, arguments):
    """From ENTRY on: the entry point, the stack that Linux would give, and the program."""
    content = Path(program).read_bytes()
    entry, table = struct.unpack_from("<QQ", content, 24)
    (segments,) = struct.unpack_from("<H", content, 56)
    strings = ENTRY + 1024
    argv = [strings + 64 * i for i in range(len(arguments) + 1)]
    auxiliary = {AT_PHDR: PROGRAM + table, AT_PHNUM: segments, AT_PAGESZ: 4096, AT_RANDOM: ENTRY}
    words = [entry, 0, len(argv), *argv, 0, 0, *sum(auxiliary.items(), ()), 0, 0]
    image = pack_words(words).ljust(strings - ENTRY, b"\0")
    image += b"".join(text.encode().ljust(64, b"\0") for text in ("program", *arguments))
    for index in range(segments):
        kind, _, offset, address, _, size = struct.unpack_from(
            "<IIQQQQ", content, table + 56 * index
        )
        if kind == 1:  # PT_LOAD, in rising order.
            image = image.ljust(address - ENTRY, b"\0") + content[offset : offset + size]
    return image


def run_in_bochs(folder, program, *arguments):
    """What the program prints. It must succeed."""
    run("cc", "-c", Path(__file__).with_name("bochs_rom.S"), "-o", "rom.o", cwd=folder)
    run("objcopy", "-O", "binary", "-j", ".text", "rom.o", "rom", cwd=folder)
    (folder / "memory").write_bytes(page_tables() + memory_image(program, arguments))
    (folder / "settings").write_text(SETTINGS.format(start=TABLES))
    # Debian's build starts in its debugger.
    (folder / "commands").write_text("continue\nquit\n")
    done = subprocess.run(
        ["bochs", "-q", "-f", "settings", "-rc", "commands"],
        cwd=folder,
        env=os.environ | {"TERM": "vt100"},
        stdin=subprocess.DEVNULL,
        capture_output=True,
        encoding="latin-1",
        timeout=300,
    )
    # The program's output lies between two lines of the debugger's.
    printed = re.search(r"; ea000000f0\n(.*?)(.)\(0\)\.\[", done.stdout, re.DOTALL)
    assert printed and "shutdown requested" in done.stderr, done.stdout + done.stderr
    assert printed[2] == "0", printed[1]
    return printed[1]
