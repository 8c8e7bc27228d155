"""How to spread training over the cores of a TPU."""

import operator
from collections.abc import Sequence
from dataclasses import dataclass
from math import prod
from typing import Any, Literal, TypeAlias

import jax
from jax.sharding import AbstractMesh, AxisType, Mesh, NamedSharding, PartitionSpec

from liboptim.jax._formats import UNITS, is_packed

Strategy: TypeAlias = Literal["parameters", "gradients_and_state", "all"]

AXIS = "devices"

# What JAX counts as one device: a chip, where its two cores share their memory, or else a core.
_CORES_PER_DEVICE = {"v2": 1, "v3": 1, "v4": 2, "v5e": 1, "v5p": 2, "v6e": 1, "7x": 1}
# Whether each strategy shards the parameters, and whether the gradients and state.
_STRATEGIES = {
    "parameters": (True, False),
    "gradients_and_state": (False, True),
    "all": (True, True),
}
# A TPU pads the last two axes of an f32 array to multiples of these.
_TILE = (8, 128)


@dataclass(frozen=True, kw_only=True)
class Shardings:
    """Trees of `NamedSharding`, as `jax.jit` and `jax.device_put` take them."""

    params: Any
    grads: Any
    state: Any
    batch: NamedSharding  # Splits the first axis, whatever the strategy.


@dataclass(frozen=True)
class TpuProfile:
    """A slice of `cores` TensorCores, such as TpuProfile("v5e", 8)."""

    version: str
    cores: int

    def __post_init__(self) -> None:
        if self.version not in _CORES_PER_DEVICE:
            raise ValueError(
                f"version must be one of {', '.join(_CORES_PER_DEVICE)}, not {self.version!r}"
            )
        each = _CORES_PER_DEVICE[self.version]
        if operator.index(self.cores) < 1 or self.cores % each:
            raise ValueError(
                f"cores must be a positive multiple of {each} on a {self.version}, not {self.cores}"
            )

    @property
    def devices(self) -> int:
        """How many JAX sees."""
        return self.cores // _CORES_PER_DEVICE[self.version]

    def mesh(self, devices: Sequence[Any] | None = None) -> Mesh:
        """Over the first of `devices`, or of `jax.devices()`. CPU devices can stand in."""
        present = jax.devices() if devices is None else devices
        if len(present) < self.devices:
            raise ValueError(f"{self} needs {self.devices} devices, but there are {len(present)}")
        return jax.make_mesh(
            (self.devices,), (AXIS,), (AxisType.Auto,), devices=present[: self.devices]
        )

    def abstract_mesh(self) -> AbstractMesh:
        """Needs no devices, and serves `jax.export`."""
        return AbstractMesh((self.devices,), (AXIS,), (AxisType.Auto,))

    def shardings(
        self, strategy: Strategy, params: Any, state: Any, mesh: Mesh | AbstractMesh | None = None
    ) -> Shardings:
        """For arrays or their shapes. `state` can be that of any Optax transformation."""
        if strategy not in _STRATEGIES:
            raise ValueError(f"strategy must be one of {', '.join(_STRATEGIES)}, not {strategy!r}")
        over = self.mesh() if mesh is None else mesh
        if dict(over.shape) != {AXIS: self.devices}:
            raise ValueError(
                f"the mesh must come from {self}, but has the shape {dict(over.shape)}"
            )

        def place(tree: Any, split: bool) -> Any:
            specs = jax.tree.map(self._specs_of, tree, is_leaf=is_packed)
            return jax.tree.map(
                lambda spec: NamedSharding(over, spec if split else PartitionSpec()), specs
            )

        weights, rest = _STRATEGIES[strategy]
        return Shardings(
            params=place(params, weights),
            grads=place(params, rest),
            state=place(state, rest),
            batch=NamedSharding(over, PartitionSpec(AXIS)),
        )

    def _specs_of(self, leaf: Any) -> Any:
        if not is_packed(leaf):
            return _along(self._axis_for(leaf.shape))
        # A block's unit goes where its codes do, if it can.
        (name,) = leaf.keys() - {UNITS}
        axis, units = self._axis_for(leaf[name].shape), leaf[UNITS].shape
        follows = axis is not None and axis < len(units) and units[axis] % self.devices == 0
        return {name: _along(axis), UNITS: _along(axis if follows else None)}

    def _axis_for(self, shape: Sequence[int]) -> int | None:
        """The first that divides evenly, preferring one whose pieces need no padding."""
        if prod(shape) <= prod(_TILE):
            return None
        tiles = (*[1] * len(shape), *_TILE)[-len(shape) :]
        for pieces in (tiles, [1] * len(shape)):
            for axis, (extent, piece) in enumerate(zip(shape, pieces, strict=True)):
                if extent % (self.devices * piece) == 0:
                    return axis
        return None


def _along(axis: int | None) -> PartitionSpec:
    return PartitionSpec() if axis is None else PartitionSpec(*[None] * axis, AXIS)
