"""Arrays that no array library has, and views of any array for the C API."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NoReturn

from liboptim import _native as native
from liboptim._types import Array

FLOAT_DTYPES: dict[str, int] = {
    "float32": native.OPTIM_F32,
    "float64": native.OPTIM_F64,
    "bfloat16": native.OPTIM_BF16,
    "float16": native.OPTIM_F16,
}
ENCODED_DTYPES: dict[str, int] = {
    "bfloat16": native.OPTIM_BF16,
    "float16": native.OPTIM_F16,
    **{f"q{bits}": getattr(native, f"OPTIM_Q{bits}") for bits in range(2, 9)},
}


def dtype_code(name: str, choices: Mapping[str, int]) -> int:
    if name not in choices:
        raise ValueError(f"the dtype is {name!r}, but must be one of: {', '.join(choices)}")
    return choices[name]


@dataclass(frozen=True, slots=True)
class Placeholder:
    """A parameter with no memory behind it, for planning."""

    shape: Sequence[int]
    dtype: str = "float32"

    def __post_init__(self) -> None:
        dtype_code(self.dtype, FLOAT_DTYPES)

    @property
    def _native_dtype(self) -> int:
        return FLOAT_DTYPES[self.dtype]


@dataclass(frozen=True, slots=True, eq=False)
class Parked(Placeholder):
    """Stands for a parked weight, and gives NumPy a copy of it, even once its optimizer is gone."""

    read: Callable[[], Array] = field(kw_only=True, repr=False)

    def __array__(self, dtype: object = None, copy: bool | None = None) -> Array:
        if copy is False:
            raise ValueError("a parked weight can only be copied: fetch it first")
        return self.read()

    def __reduce__(self) -> NoReturn:
        raise TypeError("a parked weight cannot be pickled: fetch it, or take numpy.array() of it")


@dataclass(frozen=True, slots=True, eq=False)
class Encoded:
    """A compressed gradient. `data` is contiguous bytes, `encoded_size()` of them."""

    data: Array
    dtype: str
    shape: Sequence[int]

    def __post_init__(self) -> None:
        dtype_code(self.dtype, ENCODED_DTYPES)

    @property
    def _native_dtype(self) -> int:
        return ENCODED_DTYPES[self.dtype]


def listed(arrays: Iterable[Array], what: str) -> list[Array]:
    """Refuses a lone array, which would otherwise pass for a list of its rows."""
    if hasattr(arrays, "shape"):
        raise TypeError(f"{what} must be a list or a dict of arrays, not one array")
    return list(arrays)


def view(array: Array, name: str, *, writable: bool = False) -> native.Tensors:
    return native.Tensors([array], writable, "argument", [name])
