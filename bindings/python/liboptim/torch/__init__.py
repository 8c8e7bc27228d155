"""Drop-in `torch.optim` optimizers, which take liboptim's options as further keywords."""

from liboptim.torch import _threads  # noqa: F401
from liboptim.torch._adams import Adam, Adamax, AdamW, NAdam, RAdam
from liboptim.torch._custody import Offloaded
from liboptim.torch._custom import RuleOptimizer
from liboptim.torch._helpers import clip_grad_norm_, param_groups
from liboptim.torch._optimizer import Optimizer
from liboptim.torch._rules import SGD, Adadelta, Adagrad, Lion, RMSprop

__all__ = [
    "SGD",
    "Adadelta",
    "Adagrad",
    "Adam",
    "AdamW",
    "Adamax",
    "Lion",
    "NAdam",
    "Offloaded",
    "Optimizer",
    "RAdam",
    "RMSprop",
    "RuleOptimizer",
    "clip_grad_norm_",
    "param_groups",
]
