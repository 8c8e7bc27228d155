"""An optimizer for a rule that has no class of its own."""

from typing import Any

from torch.optim.optimizer import ParamsT

from liboptim._library import options_of
from liboptim._types import OptionInput
from liboptim.torch._mirror import betas_of, hyperparameters
from liboptim.torch._optimizer import Optimizer


class RuleOptimizer(Optimizer):
    """Any rule by name, such as one from `liboptim.load_pack`.

    Its hyperparameters are in `param_groups`, with `beta1` and `beta2` as `betas` if it has both.
    """

    def __init__(self, rule: str, params: ParamsT, **options: OptionInput) -> None:
        self._rule = rule
        defaults = {key: about["default"] for key, about in options_of(rule).items()}
        given: dict[str, Any] = dict(options)
        if betas_of(rule) and "betas" not in given:
            given["betas"] = tuple(given.pop(key, defaults[key]) for key in betas_of(rule))
        missing = sorted(hyperparameters(rule) - given.keys())
        super().__init__(params, **{key: defaults[key] for key in missing}, **given)

    def __getstate__(self) -> dict[str, Any]:
        return {**super().__getstate__(), "_rule": self._rule}
