"""From a function to MLIR, and from there to a pack."""

import contextvars
import inspect
import os
import shutil
import subprocess
import tempfile
import warnings
from collections import OrderedDict
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from liboptim._types import FilePath
from liboptim.compiler._arguments import Role, role_of
from liboptim.compiler._syntax import Attributes, dictionary, location, string
from liboptim.compiler._values import Trace, TraceError, Value, active, real


class CompileError(RuntimeError):
    """optimc is missing, or refused a rule. The message is its own, with the line at fault."""


@dataclass(frozen=True)
class Rule:
    name: str
    mlir: str

    def compile(self, folder: FilePath, *flags: str, optimc: FilePath = "optimc") -> Path:
        """Writes a pack for `liboptim.load_pack` to `folder`, and returns that.

        `flags` go to optimc, as in `compile("pack", "--target", "arm-64-linux")`.
        """
        pack = Path(os.fsdecode(folder))
        program = shutil.which(os.fsdecode(optimc))
        if program is None:
            raise CompileError(
                f"{os.fsdecode(optimc)} was not found: unpack optimc's archive, and put its bin/ "
                "on PATH or pass optimc="
            )
        with tempfile.TemporaryDirectory() as work:
            source = Path(work, "rule.mlir")
            source.write_text(self.mlir, encoding="utf-8")
            done = subprocess.run(
                [program, source, "--rules-only", "--quiet", "--output", pack, *flags],
                capture_output=True,
                text=True,
                errors="replace",
            )
        if done.returncode != 0:
            raise CompileError(f"optimc refused rule {self.name}:\n{done.stderr}")
        if done.stderr:
            warnings.warn(done.stderr, stacklevel=2)
        return pack


def rule(function: Callable[..., Any]) -> Rule:
    """Traces the update of one element into a rule that has the function's name.

    It takes the parameter, the gradient, and then any of `step`, state, hyperparameters and flags.
    It returns the new parameter and, if it has state, a dict of each slot's new value.
    """
    return Rule(function.__name__, contextvars.copy_context().run(_trace, function))


def _trace(function: Callable[..., Any]) -> str:
    trace = Trace()
    active.set(trace)
    arguments = list(inspect.signature(function).parameters.values())
    if len(arguments) < 2:
        raise TraceError("a rule takes the parameter and the gradient first")
    roles = {argument.name: role_of(place, argument) for place, argument in enumerate(arguments)}
    values = {
        name: Value(f"%{name}" if name.isascii() else f"%arg.{place}", role.type)
        for place, (name, role) in enumerate(roles.items())
    }
    call = inspect.BoundArguments(inspect.signature(function), OrderedDict(values))
    results = _results(function(*call.args, **call.kwargs), roles)
    results += [(met, {"require": message}) for met, message in trace.requirements]

    code = inspect.unwrap(function).__code__
    place = location(code.co_filename, code.co_firstlineno)
    inputs = (
        f"{values[name]._name}: {role.type} {dictionary(role.attributes(name))} {place}"
        for name, role in roles.items()
    )
    outputs = (f"{value._type} {dictionary(attributes)}" for value, attributes in results)
    names = ", ".join(value._name for value, _ in results)
    types = ", ".join(value._type for value, _ in results)
    return "\n".join(
        [
            f"func.func @{string(function.__name__)}(",
            ",\n".join(f"    {line}" for line in inputs),
            f") -> ({', '.join(outputs)}) {{",
            *(f"  {line}" for line in trace.lines),
            f"  return {names} : {types} {place}",
            f"}} {place}\n",
        ]
    )


def _results(returned: Any, roles: Mapping[str, Role]) -> list[tuple[Value, Attributes]]:
    slots = [name for name, role in roles.items() if role.persists]
    param, *rest = returned if isinstance(returned, tuple) and returned else (returned,)
    given = rest[0] if rest else {}
    if param is None or len(rest) > 1 or not isinstance(given, Mapping) or {*given} != {*slots}:
        entries = ", ".join(f'"{name}": ...' for name in slots)
        wanted = f"new_param, {{{entries}}}" if slots else "new_param"
        raise TraceError(f"this rule must end with `return {wanted}`")
    return [
        (real(param), {"param": None}),
        *((real(given[name]), {roles[name].kind: name}) for name in slots),
    ]
