"""MIGraphX's shapes and arguments. An argument is a NumPy array in host memory."""

import enum
import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ringlet._errors import InvalidInput
from ringlet._values import Array, numpy_dtype

# Any other element type has NumPy's name.
_THEIR_NAMES = {"float16": "half", "float32": "float", "float64": "double", "bfloat16": "bf16"}
_OUR_NAMES = {theirs: ours for ours, theirs in _THEIR_NAMES.items()}


class shape:
    """An element type and extents. The layout is always row-major."""

    class type_t(enum.Enum):
        bool_type = "bool"
        half_type = "half"
        bf16_type = "bf16"
        float_type = "float"
        double_type = "double"
        int8_type = "int8"
        int16_type = "int16"
        int32_type = "int32"
        int64_type = "int64"
        uint8_type = "uint8"
        uint16_type = "uint16"
        uint32_type = "uint32"
        uint64_type = "uint64"

    @dataclass(frozen=True)
    class dynamic_dimension:
        """Unless it is one number, Ringlet leaves the axis free, with no bounds."""

        min: int = 0
        max: int = 0
        optimals: Iterable[int] = ()

        def is_fixed(self) -> bool:
            return self.min == self.max

    def __init__(self, *, type: "str | shape.type_t" = "float", lens: Iterable[int] = (1,)) -> None:
        self._name = type.value if isinstance(type, shape.type_t) else type.removesuffix("_type")
        try:
            self._dtype = numpy_dtype(_OUR_NAMES.get(self._name, self._name))
        except AttributeError:
            raise InvalidInput(f"there is no element type {type!r}") from None
        self._extents = tuple(map(int, lens))

    def type(self) -> "shape.type_t":
        return shape.type_t(self._name)

    def type_string(self) -> str:
        return f"{self._name}_type"

    def type_size(self) -> int:
        return self._dtype.itemsize

    def lens(self) -> list[int]:
        """A scalar has [1]."""
        return list(self._extents or [1])

    def strides(self) -> list[int]:
        return [math.prod(self._extents[axis + 1 :]) for axis in range(len(self._extents))] or [0]

    def ndim(self) -> int:
        return len(self.lens())

    def elements(self) -> int:
        return math.prod(self._extents)

    def bytes(self) -> int:
        return self.elements() * self.type_size()

    def scalar(self) -> bool:
        return not self._extents

    def standard(self) -> bool:
        return True

    def dynamic(self) -> bool:
        return False

    packed = standard
    transposed = broadcasted = dynamic

    def __eq__(self, other: object) -> bool:
        return isinstance(other, shape) and repr(self) == repr(other)

    def __repr__(self) -> str:
        lens, strides = (", ".join(map(str, each)) for each in (self.lens(), self.strides()))
        return f"{self.type_string()}, {{{lens}}}, {{{strides}}}"


def shape_of(dtype: np.dtype[Any], extents: Iterable[int]) -> shape:
    name = "string" if dtype.kind in "OSUT" else dtype.name
    return shape(type=_THEIR_NAMES.get(name, name), lens=extents)


class argument:
    """Views an array, or anything with a buffer. `np.array` and `np.asarray` give it back."""

    def __init__(self, data: Any) -> None:
        self._array: Array = np.asarray(data)

    def get_shape(self) -> shape:
        return shape_of(self._array.dtype, self._array.shape)

    def tolist(self) -> list[Any]:
        """Return the elements as one flat list."""
        return list(self._array.ravel().tolist())

    def data_ptr(self) -> int:
        return self._array.ctypes.data

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        array = self._array.reshape(self.get_shape().lens())
        return array.astype(dtype or array.dtype, copy=bool(copy))

    def __buffer__(self, flags: int) -> memoryview:
        return self.__array__().data

    def __eq__(self, other: object) -> bool:
        return (
            isinstance(other, argument)
            and self.get_shape() == other.get_shape()
            and np.array_equal(self._array, other._array)
        )

    def __repr__(self) -> str:
        return ", ".join(map(str, self._array.flat))


def create_argument(s: shape, values: Sequence[float] | Array) -> argument:
    if len(values) != s.elements():
        raise InvalidInput(f"{s} has {s.elements()} elements, but there are {len(values)} values")
    return argument(np.asarray(values).astype(s._dtype).reshape(s._extents))


def fill_argument(s: shape, value: float) -> argument:
    return argument(np.full(s._extents, value).astype(s._dtype))


def generate_argument(s: shape, seed: int = 0) -> argument:
    """Floats are random in [-1, 1]. Others are 0 or 1, which any table can be indexed by."""
    random = np.random.default_rng(seed)
    if s._dtype.name.startswith(("int", "uint", "bool")):
        return create_argument(s, random.integers(0, 2, s.elements()))
    return create_argument(s, random.uniform(-1, 1, s.elements()))


def to_gpu(arg: Any, host: bool = False) -> argument:
    """A run copies its own inputs and outputs, so this and `from_gpu` move nothing."""
    return argument(arg)


def from_gpu(arg: Any) -> argument:
    return argument(arg)


def gpu_sync() -> None:
    """A run has finished when it returns."""
