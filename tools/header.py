"""What the text of liboptim.h declares."""

import re

from tools.shell import ROOT

PATH = ROOT / "capi/include/liboptim.h"
TEXT = PATH.read_text()
VERSION = ".".join(re.findall(r"#define OPTIM_VERSION_[A-Z]+ (\d+)", TEXT))


def functions(header: str = TEXT) -> dict[str, str]:
    """Each function's prototype, by name."""
    prototypes = re.finditer(r"^OPTIM_API [^(]+\b(optim_\w+)\([^;]*", header, re.MULTILINE)
    return {prototype[1]: prototype[0] for prototype in prototypes}


def constants() -> list[str]:
    """The names of the enumerators."""
    code = re.sub(r"/\*.*?\*/", "", TEXT, flags=re.DOTALL)
    bodies = re.findall(r"\benum\b[^{]*\{(.*?)\}", code, re.DOTALL)
    return [name for body in bodies for name in re.findall(r"(?:^|,)\s*(\w+)", body)]
