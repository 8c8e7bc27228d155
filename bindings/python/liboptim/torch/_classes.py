"""torch.optim's constructors, and one for any rule by name."""

from typing import Any

from torch import Tensor
from torch.optim.optimizer import ParamsT

from liboptim._types import OptionInput
from liboptim.torch._optimizer import Optimizer
from liboptim.torch._sync import keys_of


def _keywords(arguments: dict[str, Any]) -> dict[str, Any]:
    """Of a constructor's `locals()`, those that are options."""
    named = {k: v for k, v in arguments.items() if k not in ("self", "params", "__class__")}
    options: dict[str, Any] = named.pop("options")
    return named | options


class Adam(Optimizer):
    """`torch.optim.Adam`, with liboptim's options."""

    _rule = "adam"

    def __init__(
        self,
        params: ParamsT,
        lr: float | Tensor = 1e-3,
        betas: tuple[float | Tensor, float | Tensor] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0,
        amsgrad: bool = False,
        *,
        foreach: bool | None = None,
        maximize: bool = False,
        capturable: bool = False,
        differentiable: bool = False,
        fused: bool | None = None,
        decoupled_weight_decay: bool = False,
        **options: OptionInput,
    ) -> None:
        super().__init__(params, **_keywords(locals()))


class AdamW(Adam):
    """`torch.optim.AdamW`, with liboptim's options."""

    _rule = "adamw"

    def __init__(
        self,
        params: ParamsT,
        lr: float | Tensor = 1e-3,
        betas: tuple[float | Tensor, float | Tensor] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 1e-2,
        amsgrad: bool = False,
        *,
        maximize: bool = False,
        foreach: bool | None = None,
        capturable: bool = False,
        differentiable: bool = False,
        fused: bool | None = None,
        **options: OptionInput,
    ) -> None:
        super().__init__(params, decoupled_weight_decay=True, **_keywords(locals()))

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        for group in self.param_groups:  # As in torch, even after loading Adam's state dict.
            group["decoupled_weight_decay"] = True


class Adamax(Optimizer):
    """`torch.optim.Adamax`, with liboptim's options."""

    _rule = "adamax"

    def __init__(
        self,
        params: ParamsT,
        lr: float | Tensor = 2e-3,
        betas: tuple[float | Tensor, float | Tensor] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0,
        foreach: bool | None = None,
        *,
        maximize: bool = False,
        differentiable: bool = False,
        capturable: bool = False,
        **options: OptionInput,
    ) -> None:
        super().__init__(params, **_keywords(locals()))


class NAdam(Optimizer):
    """`torch.optim.NAdam`, with liboptim's options."""

    _rule = "nadam"

    def __init__(
        self,
        params: ParamsT,
        lr: float | Tensor = 2e-3,
        betas: tuple[float | Tensor, float | Tensor] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0,
        momentum_decay: float = 4e-3,
        decoupled_weight_decay: bool = False,
        *,
        foreach: bool | None = None,
        maximize: bool = False,
        capturable: bool = False,
        differentiable: bool = False,
        **options: OptionInput,
    ) -> None:
        super().__init__(params, **_keywords(locals()))


class RAdam(Optimizer):
    """`torch.optim.RAdam`, with liboptim's options."""

    _rule = "radam"

    def __init__(
        self,
        params: ParamsT,
        lr: float | Tensor = 1e-3,
        betas: tuple[float | Tensor, float | Tensor] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0,
        decoupled_weight_decay: bool = False,
        *,
        foreach: bool | None = None,
        maximize: bool = False,
        capturable: bool = False,
        differentiable: bool = False,
        **options: OptionInput,
    ) -> None:
        super().__init__(params, **_keywords(locals()))


class SGD(Optimizer):
    """`torch.optim.SGD`, with liboptim's options."""

    _rule = "sgd"

    def __init__(
        self,
        params: ParamsT,
        lr: float | Tensor = 1e-3,
        momentum: float = 0,
        dampening: float = 0,
        weight_decay: float | Tensor = 0,
        nesterov: bool = False,
        *,
        maximize: bool = False,
        foreach: bool | None = None,
        differentiable: bool = False,
        fused: bool | None = None,
        **options: OptionInput,
    ) -> None:
        super().__init__(params, **_keywords(locals()))


class RMSprop(Optimizer):
    """`torch.optim.RMSprop`, with liboptim's options."""

    _rule = "rmsprop"

    def __init__(
        self,
        params: ParamsT,
        lr: float | Tensor = 1e-2,
        alpha: float = 0.99,
        eps: float = 1e-8,
        weight_decay: float = 0,
        momentum: float = 0,
        centered: bool = False,
        capturable: bool = False,
        foreach: bool | None = None,
        maximize: bool = False,
        differentiable: bool = False,
        *,
        fused: bool | None = None,
        **options: OptionInput,
    ) -> None:
        super().__init__(params, **_keywords(locals()))


class Adagrad(Optimizer):
    """`torch.optim.Adagrad`, with liboptim's options."""

    _rule = "adagrad"

    def __init__(
        self,
        params: ParamsT,
        lr: float | Tensor = 1e-2,
        lr_decay: float = 0,
        weight_decay: float = 0,
        initial_accumulator_value: float = 0,
        eps: float = 1e-10,
        foreach: bool | None = None,
        *,
        maximize: bool = False,
        differentiable: bool = False,
        fused: bool | None = None,
        **options: OptionInput,
    ) -> None:
        super().__init__(params, **_keywords(locals()))


class Adadelta(Optimizer):
    """`torch.optim.Adadelta`, with liboptim's options."""

    _rule = "adadelta"

    def __init__(
        self,
        params: ParamsT,
        lr: float | Tensor = 1.0,
        rho: float = 0.9,
        eps: float = 1e-6,
        weight_decay: float = 0,
        foreach: bool | None = None,
        *,
        capturable: bool = False,
        maximize: bool = False,
        differentiable: bool = False,
        **options: OptionInput,
    ) -> None:
        super().__init__(params, **_keywords(locals()))


class Lion(Optimizer):
    """Lion (Chen et al., 2023), with liboptim's options. Its weight decay is decoupled."""

    _rule = "lion"

    def __init__(
        self,
        params: ParamsT,
        lr: float | Tensor = 1e-4,
        betas: tuple[float | Tensor, float | Tensor] = (0.9, 0.99),
        weight_decay: float = 0,
        *,
        maximize: bool = False,
        **options: OptionInput,
    ) -> None:
        super().__init__(params, **_keywords(locals()))


class RuleOptimizer(Optimizer):
    """Any rule by name, such as one from `liboptim.load_pack`.

    Its hyperparameters are in `param_groups`, with `beta1` and `beta2` as `betas` if it has both.
    """

    def __init__(self, rule: str, params: ParamsT, **options: OptionInput) -> None:
        self._rule, keys = rule, keys_of(rule)
        given: dict[str, Any] = dict(options)
        if keys.betas and "betas" not in given:
            given["betas"] = tuple(given.pop(key, keys.defaults[key]) for key in keys.betas)
        missing = sorted(keys.reals - given.keys())
        super().__init__(params, **{key: keys.defaults[key] for key in missing}, **given)

    def __getstate__(self) -> dict[str, Any]:
        return {**super().__getstate__(), "_rule": self._rule}
