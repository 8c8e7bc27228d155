"""A DTensor's shard, which is all that the C API sees of it, and the way back."""

import sys
from collections.abc import Sequence
from typing import TYPE_CHECKING, TypeGuard, TypeVar

import torch
from torch import Tensor

if TYPE_CHECKING:
    from torch.distributed.tensor import DTensor
    from torch.distributed.tensor._dtensor_spec import DTensorSpec

_T = TypeVar("_T")


def is_dtensor(value: object) -> TypeGuard["DTensor"]:
    """Imports nothing: there can be none until someone else has."""
    module = sys.modules.get("torch.distributed.tensor")
    return module is not None and isinstance(value, module.DTensor)


def layout_of(param: Tensor) -> "DTensorSpec | None":
    """A DTensor's mesh and placements. DDP keeps them beside the shard that it unwraps."""
    return param._spec if is_dtensor(param) else getattr(param, "_st_info", None)


def local(value: _T) -> _T | Tensor:
    """This rank's part of a DTensor. Anything else is its own."""
    if not is_dtensor(value):
        return value
    shard = value._local_tensor  # to_local() would record itself for autograd.
    return shard.wait() if hasattr(shard, "wait") else shard  # A collective may be filling it.


def shard_for(param: Tensor, value: _T) -> _T | Tensor:
    """The part of `value` that goes with this rank's part of `param`."""
    if not is_dtensor(param) or not is_dtensor(value):
        return value
    if value.placements == param.placements:
        return local(value)
    # Tensor parallelism leaves the gradient of a replicated weight as a sum yet to be taken.
    return local(value.redistribute(placements=param.placements))


def cut_for(param: "DTensor", whole: Tensor) -> Tensor:
    """As `shard_for`, of a plain tensor that every rank has."""
    from torch.distributed.tensor import distribute_tensor

    spread = distribute_tensor(whole, param.device_mesh, param.placements, src_data_rank=None)
    return local(spread).to(whole.device)


def spread_like(param: Tensor, shard: Tensor, shape: Sequence[int] | None = None) -> Tensor:
    """The reverse, for a whole of `shape`, or else of the parameter's."""
    if not is_dtensor(param):
        return shard
    from torch.distributed.tensor import DTensor

    whole = torch.empty(param.shape if shape is None else shape, device="meta")
    # from_local() would move offloaded state to the mesh's device, so it only describes it.
    outline = DTensor.from_local(
        shard.to("meta"),
        param.device_mesh,
        param.placements,
        shape=whole.shape,
        stride=whole.stride(),
    )
    return DTensor(shard, outline._spec, requires_grad=False)
