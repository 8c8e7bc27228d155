"""The rules by name."""

import os
import runpy
from collections.abc import Mapping
from functools import cache
from pathlib import Path
from types import MappingProxyType
from typing import Any

import optax

from liboptim._types import FilePath
from liboptim.jax._generated import shipped
from liboptim.jax._options import Options, Rule
from liboptim.jax._transformation import Transformation


class Factory:
    """Makes transformations of one rule. Any hyperparameter can be an Optax schedule."""

    def __init__(self, rule: Rule) -> None:
        self._rule = rule

    def __repr__(self) -> str:
        defaults = ", ".join(f"{key}={about[0]}" for key, about in self._rule.options.items())
        return f"<liboptim.jax rule {self._rule.name}({defaults})>"

    def __call__(self, lr: Any = None, **options: Any) -> optax.GradientTransformation:
        given = options if lr is None else {"lr": lr, **options}
        steps = Transformation(Options(self._rule, given))
        return optax.with_extra_args_support(optax.GradientTransformation(steps.init, steps.update))


@cache
def rules() -> Mapping[str, Factory]:
    """The shipped rules."""
    return _factories(shipped.RULES)


def load(folder: FilePath) -> Mapping[str, Factory]:
    """The rules that `optimc --target jax` wrote to a folder. This runs the Python source there."""
    path = Path(os.fsdecode(folder), "jax_source.py")
    module = runpy.run_path(str(path))
    if (version := module.get("VERSION")) != shipped.VERSION:
        raise ValueError(
            f"{path} is for liboptim {version}, not {shipped.VERSION}: generate it again"
        )
    return _factories(module["RULES"])


def _factories(table: Mapping[str, Any]) -> Mapping[str, Factory]:
    return MappingProxyType({name: Factory(Rule(name, **fields)) for name, fields in table.items()})
