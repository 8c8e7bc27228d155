"""Drop-in `torch.optim` optimizers, which take liboptim's options as further keywords."""

import torch

if not hasattr(torch.Tensor, "__dlpack_c_exchange_api__"):
    raise ImportError(f"liboptim.torch needs PyTorch 2.10 or newer, not {torch.__version__}")

from liboptim import _native
from liboptim.torch._classes import (
    ASGD,
    SGD,
    Adadelta,
    Adafactor,
    Adagrad,
    Adam,
    Adamax,
    AdamW,
    Muon,
    NAdam,
    RAdam,
    RMSprop,
    Rprop,
    SparseAdam,
)
from liboptim.torch._clipping import clip_grad_norm_
from liboptim.torch._groups import param_groups
from liboptim.torch._optimizer import Optimizer
from liboptim.torch._other_classes import (
    AdamWScheduleFree,
    AdEMAMix,
    Lamb,
    Lion,
    Prodigy,
    RowwiseAdagrad,
    RuleOptimizer,
)
from liboptim.torch._state_tensor import Offloaded, StateTensor

_native.follow_threads(torch.get_num_threads)

__all__ = [
    "ASGD",
    "SGD",
    "AdEMAMix",
    "Adadelta",
    "Adafactor",
    "Adagrad",
    "Adam",
    "AdamW",
    "AdamWScheduleFree",
    "Adamax",
    "Lamb",
    "Lion",
    "Muon",
    "NAdam",
    "Offloaded",
    "Optimizer",
    "Prodigy",
    "RAdam",
    "RMSprop",
    "RowwiseAdagrad",
    "Rprop",
    "RuleOptimizer",
    "SparseAdam",
    "StateTensor",
    "clip_grad_norm_",
    "param_groups",
]
