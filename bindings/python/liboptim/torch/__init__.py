"""Drop-in `torch.optim` optimizers, which take liboptim's options as further keywords."""

from liboptim.torch._helpers import clip_grad_norm_, param_groups
from liboptim.torch._optimizer import Optimizer
from liboptim.torch._rules import SGD, Adam, AdamW, RMSprop

__all__ = ["SGD", "Adam", "AdamW", "Optimizer", "RMSprop", "clip_grad_norm_", "param_groups"]
