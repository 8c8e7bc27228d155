"""The rules by name."""

import os
import runpy
from collections.abc import Mapping
from functools import cache
from inspect import Parameter, Signature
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

    @property
    def __signature__(self) -> Signature:
        """optax.inject_hyperparams needs every option by name. None stands for the default."""
        keywords = sorted({"betas", *self._rule.keys} - {"lr"})
        first = Parameter("lr", Parameter.POSITIONAL_OR_KEYWORD, default=None)
        rest = (Parameter(key, Parameter.KEYWORD_ONLY, default=None) for key in keywords)
        return Signature([first, *rest])

    def __call__(self, lr: Any = None, **options: Any) -> optax.GradientTransformation:
        given = {key: value for key, value in {"lr": lr, **options}.items() if value is not None}
        steps = Transformation(Options(self._rule, given))
        return optax.with_extra_args_support(optax.GradientTransformation(steps.init, steps.update))


@cache
def rules() -> Mapping[str, Factory]:
    """The shipped rules."""
    return _factories(shipped.RULES)


def load_rules(folder: FilePath) -> Mapping[str, Factory]:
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
