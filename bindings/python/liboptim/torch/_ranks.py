"""The processes that hold the rest of a model, and so have a part in its norm and its sums."""

import math
import sys
import weakref
from collections.abc import Iterable, Sequence
from typing import Any, cast

import torch
import torch.distributed as dist
from torch import Tensor
from torch.distributed.device_mesh import DeviceMesh
from torch.nn.parameter import is_lazy
from torch.utils.dlpack import from_dlpack

from liboptim import _native as native
from liboptim._arrays import Lent
from liboptim._callers import calls_of
from liboptim.torch._dtensors import cut_of, parts_of
from liboptim.torch._private import Zero, is_fsdp1s, layout_of
from liboptim.torch._slots import Slots

# So many neighbours share their matrices: each sends its results to all the others.
MOST_REPLICAS = 8


class Ranks:
    """Those of the parameters' meshes, unless a group has been `chosen` that takes in more."""

    def __init__(self) -> None:
        self.chosen: dist.ProcessGroup | None = None
        self.replicas: dist.ProcessGroup | None = None  # They have the same plain tensors.
        # What has left other ranks with parameters that only a chosen group can reach.
        self.apart: str | None = None
        self.flattened = False
        self.joins_sums = False  # Whether a rule's sums or matrices go to other ranks.
        self._placed = False  # Whether the runtime knows where each shard lies.
        self._zero: weakref.ref[Any] | None = None  # That which built the optimizer.
        # Where to reduce. A rank with no parameters must be told, or it may pick another backend.
        self.device = torch.device("cpu")
        self._meshes: set[DeviceMesh] = set()
        self._members: list[int] = []
        self._group: dist.ProcessGroup | None = None  # Of the members, once it has been needed.

    @property
    def has_meshes(self) -> bool:
        return bool(self._meshes)

    @property
    def several(self) -> bool:
        return self.chosen is not None or len(self._members) > 1

    def note_builder(self) -> None:
        """PyTorch's ZeRO leaves no mark on the optimizer that it builds, but is its caller."""
        zero = getattr(sys.modules.get("torch.distributed.optim"), "ZeroRedundancyOptimizer", None)
        if zero is not None and _several_ranks() and (calls := calls_of(zero.__init__)):
            self._zero = weakref.ref(calls[0]["self"])
            self.apart = (
                "PyTorch's ZeroRedundancyOptimizer, unlike that of liboptim.torch.distributed, "
                "hides the other ranks' parameters"
            )

    def follow(self, handle: Slots, params: Sequence[Tensor]) -> None:
        self._placed = False
        handle.callbacks.join_sums_by(None)
        handle.callbacks.exchange_by(None)
        self.device = params[0].device if params else self.device
        self.flattened = any(map(_is_flattened, params))
        meshes = {layout.mesh for layout in map(layout_of, params) if layout is not None}
        if meshes == self._meshes:
            return
        union = set().union(*map(_ranks_of, meshes))
        # Meshes that only cross, such as a row and a column, give each rank another union.
        crossed = bool(meshes) and all(_ranks_of(mesh) != union for mesh in meshes)
        self._members = sorted(range(dist.get_world_size()) if crossed else union)
        self._meshes, self._group = meshes, None

    def prepare_sums(self, handle: Slots, params: Sequence[Tensor], rule: str) -> None:
        """Before a step, which may be beside other ranks."""
        has_others = self.several or self.replicas is not None
        sums = native.optim_sums_taken(handle.c) if has_others or self.unjoined else 0
        if sums & native.OPTIM_SUMS_OF_TENSORS and self.flattened:
            raise ValueError(
                f"FSDP1 has cut these tensors without regard to their shapes, and {rule} "
                "with these options takes sums over each: use FSDP2"
            )
        if sums & native.OPTIM_SUMS_OF_ALL and self.unjoined:
            raise ValueError(
                f"{self.unjoined}, so {rule} would go by one rank's sums: call "
                "share_norms() with a group of ranks that hold each element once"
            )
        if sums and not self._placed:
            self.check()
            shares = False
            for number, (param, table) in enumerate(zip(params, handle.tables, strict=True)):
                own, peers = self._peers_of(param) if table.takes_matrices else (0, [])
                native.optim_place_shard(handle.c, number, cut_of(param))
                native.optim_place_peers(handle.c, number, own, peers)
                shares |= bool(peers)
            handle.callbacks.join_sums_by(self.add_up if self.several else None)
            handle.callbacks.exchange_by(self.exchange if shares else None)
            self._placed = True
        self.joins_sums = bool(sums) and has_others

    def identify(self, param: Tensor, number: int) -> tuple[int, int, int]:
        """Its number among all ranks' parameters, which shard it is, and how many members have that
        shard. Beside DTensors, all have a plain tensor."""
        if self._zero is not None and (zero := self._zero()) is not None:
            number = Zero(zero).numbers.get(param, number)
        shard, shards = self.chosen.rank() if self.chosen and _is_flattened(param) else 0, 1
        if (layout := layout_of(param)) is not None:
            for axis, at in enumerate(layout.mesh.get_coordinate() or ()):
                if not layout.placements[axis].is_replicate():
                    size = layout.mesh.size(axis)
                    shard, shards = shard * size + at, shards * size
        return number, shard, max(len(self._members) // shards, 1)

    @property
    def unjoined(self) -> str | None:
        """Why a norm would be this rank's alone, if it would."""
        if self.chosen is not None:
            return None
        return "FSDP1 has sharded these parameters" if self.flattened else self.apart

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
        own = [weight, *(each * each for each in (weight, *norms))]
        sums = self._reduced(torch.tensor(own, dtype=torch.float64, device="cpu"), group)
        weights, squared_weights, *squares = sums.tolist()
        if not math.isclose(
            weights**2, squared_weights * dist.get_world_size(group), rel_tol=1e-10
        ):
            raise ValueError(
                "the ranks gave their micro-batches different weights, so each would take another "
                "mean: discard() the window, and give all ranks the sum of their weights"
            )
        return [*map(math.sqrt, squares)]

    def add_up(self, numbers: bytearray, how: int) -> None:
        """The runtime's Joiner. Without a chosen group, all ranks have the same parameters."""
        sums = torch.frombuffer(numbers, dtype=torch.float64)
        if how != native.OPTIM_JOIN_LARGEST:
            over_all = self.chosen if how == native.OPTIM_JOIN_ALL else None
            sums.copy_(self._reduced(sums, over_all or self._group_of_members()))
        elif self.chosen is not None:
            sums.copy_(self._reduced(sums, self.chosen, dist.ReduceOp.MAX))

    def _peers_of(self, param: Tensor) -> tuple[int, list[int]]:
        """As `optim_place_peers` takes them."""
        if (layout := layout_of(param)) is not None:
            parts = parts_of(layout)
        elif self.replicas is not None and not is_lazy(param):
            first = self.replicas.rank() // MOST_REPLICAS * MOST_REPLICAS
            ranks = dist.get_process_group_ranks(self.replicas)[first : first + MOST_REPLICAS]
            parts = dict.fromkeys(ranks, (*[0] * param.ndim, *param.shape))
        else:
            parts = {}
        if len(parts) < 2:
            return 0, []
        numbers = [number for rank, part in parts.items() for number in (rank, *part)]
        return [*parts].index(dist.get_rank()), numbers

    def exchange(self, messages: Sequence[tuple[int, bool, Any]]) -> None:
        """Sends and receives the parts of matrices."""
        operations, arrivals = [], []
        for rank, sends, lent in messages:
            part = from_dlpack(Lent(*lent))
            # gloo lists CUDA, but only for collectives.
            served = "cpu" if dist.get_backend() == "gloo" else self._served(None)
            buffer = part.to(served).contiguous()
            operations.append(dist.P2POp(dist.isend if sends else dist.irecv, buffer, rank))
            if not sends and buffer is not part:
                arrivals.append((part, buffer))
        for request in dist.batch_isend_irecv(operations):
            request.wait()
        for part, buffer in arrivals:
            part.copy_(buffer)

    def _served(self, group: "dist.ProcessGroup | None") -> torch.device:
        served = [pair.partition(":")[0] for pair in dist.get_backend_config(group).split(",")]
        return self.device if self.device.type in served else torch.device(served[0])

    def _reduced(self, sums: Tensor, group: "dist.ProcessGroup", op: Any = None) -> Tensor:
        sums = sums.to(self._served(group))
        dist.all_reduce(sums, op or dist.ReduceOp.SUM, group=group)
        return sums

    def _group_of_members(self) -> "dist.ProcessGroup":
        if self._group is None:
            widest = max(self._meshes, key=lambda mesh: (mesh.size(), -mesh.ndim))
            if len(self._members) == dist.get_world_size():
                self._group = dist.group.WORLD
            elif widest.ndim == 1:
                self._group = widest.get_group()
            else:
                group = dist.new_group(self._members, use_local_synchronization=True)
                self._group = cast("dist.ProcessGroup", group)  # This rank is a member.
        assert self._group is not None
        return self._group


def _is_flattened(param: Tensor) -> bool:
    """By FSDP1, which keeps to itself over which ranks."""
    return is_fsdp1s(param) and _several_ranks()


def refuse_flattened(params: Iterable[Tensor], rule: str) -> None:
    if any(map(is_fsdp1s, params)):
        raise ValueError(f"FSDP1 has flattened these tensors, and {rule} takes matrices: use FSDP2")


def is_shard(param: Tensor) -> bool:
    return layout_of(param) is not None or _is_flattened(param)


def _several_ranks() -> bool:
    return dist.is_available() and dist.is_initialized() and dist.get_world_size() > 1


def _ranks_of(mesh: DeviceMesh) -> set[int]:
    return set(mesh.mesh.flatten().tolist())
