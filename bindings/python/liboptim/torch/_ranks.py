"""The processes that hold the rest of a model, and so have a part in its norm."""

import math
import sys
from collections.abc import Sequence
from typing import TYPE_CHECKING, cast

import torch
import torch.distributed as dist
from torch import Tensor

from liboptim._callers import called_from
from liboptim.torch._private import is_fsdp1s, layout_of

if TYPE_CHECKING:
    from torch.distributed import ProcessGroup
    from torch.distributed.device_mesh import DeviceMesh


class Ranks:
    """Those of the parameters' meshes, unless a group has been `chosen` that takes in more."""

    def __init__(self) -> None:
        self.chosen: ProcessGroup | None = None
        # What has left other ranks with parameters that only a chosen group can reach.
        self.apart: str | None = None
        self._flattened = False
        # Where to reduce. A rank with no parameters must be told, or it may pick another backend.
        self.device = torch.device("cpu")
        self._meshes: set[DeviceMesh] = set()
        self._members: list[int] = []
        self._group: ProcessGroup | None = None  # Of the members, once it has been needed.

    @property
    def has_meshes(self) -> bool:
        return bool(self._meshes)

    @property
    def several(self) -> bool:
        return self.chosen is not None or len(self._members) > 1

    def follow(self, params: Sequence[Tensor]) -> None:
        self.device = params[0].device if params else self.device
        self._flattened = any(map(_is_flattened, params))
        meshes = {layout.mesh for layout in map(layout_of, params) if layout is not None}
        if meshes == self._meshes:
            return
        union = set().union(*map(_ranks_of, meshes))
        # Meshes that only cross, such as a row and a column, give each rank another union.
        crossed = bool(meshes) and all(_ranks_of(mesh) != union for mesh in meshes)
        self._members = sorted(range(dist.get_world_size()) if crossed else union)
        self._meshes, self._group = meshes, None

    def replicas(self, param: Tensor) -> int:
        """How many members have the same part of it. Beside DTensors, all have a plain tensor."""
        parts = 1
        if (layout := layout_of(param)) is not None:
            sizes = zip(layout.mesh.shape, layout.placements, strict=True)
            parts = math.prod(size for size, placement in sizes if not placement.is_replicate())
        return max(len(self._members) // parts, 1)

    @property
    def unjoined(self) -> str | None:
        """Why a norm would be this rank's alone, if it would."""
        if self.chosen is not None:
            return None
        return "FSDP1 has sharded these parameters" if self._flattened else self.apart

    def apart_as_copy(self) -> str | None:
        return self.apart if self.chosen is None else "this is a copy of one that shared its norms"

    def check(self) -> None:
        if self.chosen is None:
            return
        if missing := set(self._members).difference(dist.get_process_group_ranks(self.chosen)):
            raise ValueError(
                f"the group given to share_norms() lacks rank {min(missing)}, which has a shard"
            )

    def join(self, norms: Sequence[float], weight: float) -> list[float]:
        """Each param group's norm over all ranks, by one all-reduce. An inf or a NaN spreads.

        The window's `weight` goes along, to show that all ranks have weighed alike.
        """
        group = self.chosen or self._group_of_members()
        served = [pair.partition(":")[0] for pair in dist.get_backend_config(group).split(",")]
        device = self.device if self.device.type in served else served[0]
        own = [weight, *(each * each for each in (weight, *norms))]
        sums = torch.tensor(own, dtype=torch.float64, device=device)
        dist.all_reduce(sums, group=group)
        weights, squared_weights, *squares = sums.tolist()
        if not math.isclose(
            weights**2, squared_weights * dist.get_world_size(group), rel_tol=1e-10
        ):
            raise ValueError(
                "the ranks gave their micro-batches different weights, so each would take another "
                "mean: discard() the window, and give all ranks the sum of their weights"
            )
        return [*map(math.sqrt, squares)]

    def _group_of_members(self) -> "ProcessGroup":
        if self._group is None:
            widest = max(self._meshes, key=lambda mesh: (mesh.size(), -mesh.ndim))
            if len(self._members) == dist.get_world_size():
                self._group = dist.group.WORLD
            elif widest.ndim == 1:
                self._group = widest.get_group()
            else:
                group = dist.new_group(self._members, use_local_synchronization=True)
                self._group = cast("ProcessGroup", group)  # This rank is a member.
        assert self._group is not None
        return self._group


def _is_flattened(param: Tensor) -> bool:
    """By FSDP1, which keeps to itself over which ranks."""
    return is_fsdp1s(param) and _several_ranks()


def is_shard(param: Tensor) -> bool:
    return layout_of(param) is not None or _is_flattened(param)


def apart_by_builder() -> str | None:
    """PyTorch's ZeRO leaves no mark on the optimizer that it builds, but is among its callers."""
    zero = getattr(sys.modules.get("torch.distributed.optim"), "ZeroRedundancyOptimizer", None)
    if zero is None or not _several_ranks() or not called_from(zero.__init__):
        return None
    return (
        "PyTorch's ZeroRedundancyOptimizer, unlike that of liboptim.torch.distributed, "
        "hides the other ranks' parameters"
    )


def _several_ranks() -> bool:
    return dist.is_available() and dist.is_initialized() and dist.get_world_size() > 1


def _ranks_of(mesh: "DeviceMesh") -> set[int]:
    return set(mesh.mesh.flatten().tolist())
