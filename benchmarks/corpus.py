"""Real English prose that every Python installation has: its manual's topics and its docstrings."""

import ast
import functools
import re
import sysconfig
from collections.abc import Iterator
from pathlib import Path
from pydoc_data.topics import topics

HELD_OUT_EVERY = 10  # Paragraphs.
SHORTEST = 8  # Words. Anything less is mostly a heading or code.

_DOCUMENTED = (ast.Module, ast.ClassDef, ast.FunctionDef)


def _documents() -> Iterator[str]:
    yield from topics.values()
    for module in sorted(Path(sysconfig.get_path("stdlib")).glob("*.py")):
        for node in ast.walk(ast.parse(module.read_bytes())):
            if isinstance(node, _DOCUMENTED):
                yield ast.get_docstring(node) or ""


@functools.cache
def texts() -> tuple[str, str]:
    """A text to train on and one to hold out. No paragraph occurs twice, so none is in both."""
    paragraphs = dict.fromkeys(
        " ".join(words)
        for document in _documents()
        for paragraph in re.split(r"\n\s*\n", document)
        if len(words := paragraph.split()) >= SHORTEST and ">>>" not in words
    )
    training = list(paragraphs)
    held_out = training[::HELD_OUT_EVERY]
    del training[::HELD_OUT_EVERY]
    return "\n".join(training), "\n".join(held_out)
