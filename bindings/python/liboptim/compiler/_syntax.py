"""Python's values as MLIR writes them."""

import math
import struct
from collections.abc import Mapping

REAL, BOOL = "f64", "i1"

# None stands for an attribute that has no value.
Attributes = Mapping[str, str | bool | float | None]


def string(text: str) -> str:
    def escaped(byte: int) -> str:
        return chr(byte) if 32 <= byte < 127 and byte not in b'"\\' else f"\\{byte:02X}"

    return '"' + "".join(map(escaped, text.encode(errors="surrogateescape"))) + '"'


def literal(value: str | bool | float) -> str:
    if isinstance(value, str):
        return string(value)
    if isinstance(value, bool):
        return str(value).lower()
    if not math.isfinite(value):
        return f"0x{struct.pack('>d', value).hex()} : {REAL}"
    digits, e, exponent = repr(float(value)).partition("e")
    return f"{digits if '.' in digits else digits + '.0'}{e}{exponent} : {REAL}"


def dictionary(attributes: Attributes) -> str:
    entries = (
        f"optim.{key}" if value is None else f"optim.{key} = {literal(value)}"
        for key, value in attributes.items()
    )
    return "{" + ", ".join(entries) + "}"


def location(file: str, line: int) -> str:
    return f"loc({string(file)}:{line}:1)"
