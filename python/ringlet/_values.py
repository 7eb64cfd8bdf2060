"""Converts the values that the extension module cannot take or give as they are."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from ringlet._core import is_dtype
from ringlet._errors import InvalidInput

Array: TypeAlias = NDArray[Any]
# An element type's name and an array, in which strings are objects and lie in row-major order.
Described: TypeAlias = tuple[str, Array]
Capsule: TypeAlias = Any
Tensor: TypeAlias = Described | Capsule

_CONVERSION_ERRORS = (TypeError, ValueError, OverflowError, BufferError, RuntimeError)
# How DLPack names the default streams of CUDA and of ROCm, which every run is ordered after.
_DEFAULT_STREAMS: dict[int | None, int] = {2: 1, 10: 0}


@dataclass(frozen=True)
class Port:
    """An input or an output, as the model declares it."""

    name: str
    dtype: np.dtype[Any] | None
    """The element type, which is `object` for strings, or None if none is declared."""
    shape: tuple[int | str | None, ...] | None
    """Each axis has a number, a symbol or None. The shape is None if none is declared."""
    is_sequence: bool
    is_optional: bool
    has_default: bool
    """An initializer stands in if the input is left out."""
    key_dtype: np.dtype[Any] | None = None
    """For a map or a sequence of maps, the type of the keys. `dtype` is then that of the values."""

    def __str__(self) -> str:
        kind = "optional " * self.is_optional + "sequence of " * self.is_sequence
        if self.key_dtype is not None:
            return f"{self.name}: {kind}{_name_of_map(self)}"
        extents = ["..."] if self.shape is None else ["?" if n is None else n for n in self.shape]
        return f"{self.name}: {kind}{_name_of(self.dtype)}[{', '.join(map(str, extents))}]"


def numpy_dtype(name: str) -> np.dtype[Any]:
    """Return the element type that the library calls by this name."""
    if name == "string":
        return np.dtype(object)
    if name not in np.sctypeDict:
        import ml_dtypes  # Slow to import, and few models need it.

        scalar_type: type[np.generic] = getattr(ml_dtypes, name)
        return np.dtype(scalar_type)
    return np.dtype(name)


def _name_of(dtype: np.dtype[Any] | None) -> str:
    if dtype is None:
        return "undefined"
    return "string" if dtype.kind in "OSUT" else dtype.name


def _name_of_map(port: Port) -> str:
    return f"dict[{_name_of(port.key_dtype)}, {_name_of(port.dtype)}]"


@cache
def _known_name_of(dtype: np.dtype[Any]) -> str:
    name = _name_of(dtype)
    if not is_dtype(name):
        raise TypeError(f"its elements are {name}")
    return name


@cache
def _holds_integers(dtype: np.dtype[Any]) -> bool:
    return dtype.name.startswith(("int", "uint", "bool"))


def convert_numbers(value: object, dtype: np.dtype[Any]) -> Array:
    """Convert Python's numbers. Floats may round, but integers must stay exactly as they are."""
    given = np.asarray(value)
    if given.dtype == dtype:
        return given
    if given.dtype.kind in "OSUT" or (given.dtype.kind == "c" and dtype.kind != "c"):
        raise TypeError(f"it is a {type(value).__name__} that does not convert")
    if not _holds_integers(dtype):
        return given.astype(dtype)
    # From the original, since NumPy makes floats of a list that mixes small and huge integers.
    with np.errstate(invalid="ignore"):
        converted = np.asarray(value, dtype if dtype.kind in "iu" else None).astype(dtype)
    changed = converted.astype(given.dtype) != given
    if changed.any():
        raise ValueError(f"that cannot hold {given[changed].flat[0]}")
    return converted


def _as_array(value: Any, dtype: np.dtype[Any] | None) -> Array:
    """Anything that has an element type of its own keeps it, and the model checks that."""
    if isinstance(value, np.ndarray | np.generic):
        return np.asarray(value)
    if isinstance(value, int | float | complex | str | bytes | list | tuple | range):
        if dtype is None or dtype.kind == "O":
            return np.asarray(value, dtype)
        return convert_numbers(value, dtype)
    array = np.asarray(value)
    if array.dtype.kind == "O" and array.ndim == 0:
        raise TypeError(f"it is a {type(value).__name__}")
    return array


def _as_texts(array: Array) -> Array:
    """Give the elements as objects in row-major order, once each is known to have a UTF-8 form."""
    objects = array.astype(object, order="C")
    items = objects.ravel().tolist()
    try:
        "".join(items).encode()
    except (TypeError, UnicodeError):
        for item in items:
            if isinstance(item, str):
                item.encode(errors="surrogateescape")
            elif not isinstance(item, bytes):
                raise TypeError(f"it holds Python objects of type {type(item).__name__}") from None
    return objects


def _speaks_dlpack(value: object) -> bool:
    return not isinstance(value, np.ndarray | np.generic) and hasattr(value, "__dlpack__")


def _capsule(value: Any, copy: bool | None) -> Capsule:
    device_type = value.__dlpack_device__()[0] if hasattr(value, "__dlpack_device__") else None
    stream = {"stream": _DEFAULT_STREAMS[device_type]} if device_type in _DEFAULT_STREAMS else {}
    try:
        return value.__dlpack__(max_version=(1, 3), copy=copy, **stream)
    except TypeError:  # The producer predates DLPack 1.
        return value.__dlpack__(**stream)


def _is_describable(array: Array) -> bool:
    return array.dtype.isnative and not any(stride % array.itemsize for stride in array.strides)


def _prepare_tensor(value: object, dtype: np.dtype[Any] | None) -> Tensor:
    if _speaks_dlpack(value):
        return _capsule(value, copy=None)
    array = _as_array(value, dtype)
    name = _known_name_of(array.dtype)
    if name == "string":
        return name, _as_texts(array)
    if not _is_describable(array):
        array = array.astype(array.dtype.newbyteorder("="), order="C")
    return name, array


def _prepare_maps(port: Port, value: object) -> list[Tensor]:
    """Give the keys and the values. The maps of a sequence must have the same keys."""
    is_list = isinstance(value, list | tuple)
    maps: list[Any] = list(value) if isinstance(value, list | tuple) else [value]
    if not all(isinstance(each, Mapping) for each in maps):
        raise TypeError(f"it is a {type(value).__name__} and not a dict or a list of them")
    # ONNX Runtime takes one map in a list too.
    if not is_list if port.is_sequence else len(maps) != 1:
        raise TypeError(f"it is a {type(value).__name__} of length {len(maps)}")
    keys = list(maps[0]) if maps else []
    if any(each.keys() != maps[0].keys() for each in maps[1:]):
        raise ValueError("their keys differ")
    rows = _as_array([[each[key] for key in keys] for each in maps], port.dtype)
    values = rows.reshape(len(maps), len(keys)) if port.is_sequence else rows[0]
    return [_prepare_tensor(keys, port.key_dtype), _prepare_tensor(values, port.dtype)]


def to_dicts(parts: list[Any]) -> object:
    """Make a dict of keys and values, or a list of dicts if the values are a matrix."""
    keys, values = (part if isinstance(part, np.ndarray) else part.numpy() for part in parts)
    if keys.ndim != 1 or values.ndim > 2 or values.shape[-1:] != keys.shape:
        return parts
    maps = [dict(zip(keys.tolist(), row, strict=True)) for row in np.atleast_2d(values).tolist()]
    return maps if values.ndim == 2 else maps[0]


def prepare_input(port: Port, value: object, role: str = "input") -> Tensor | list[Tensor] | None:
    """Convert a value by the declared type of the input that it is for."""
    try:
        if value is None:
            return None
        if port.key_dtype is not None:
            return _prepare_maps(port, value)
        if not port.is_sequence:
            return _prepare_tensor(value, port.dtype)
        if not isinstance(value, list | tuple):
            raise TypeError(f"it is a {type(value).__name__} and not a list")
        return [_prepare_tensor(item, port.dtype) for item in value]
    except _CONVERSION_ERRORS as error:
        element = _name_of(port.dtype) if port.key_dtype is None else _name_of_map(port)
        wanted = "a sequence of " * port.is_sequence + element
        raise InvalidInput(f"{role} {port.name!r} takes {wanted}, but {error}") from None


def prepare_output(port: Port, value: Any) -> Tensor:
    """Describe the memory that an output is to be written into, which must not be a copy."""
    try:
        if _speaks_dlpack(value):
            return _capsule(value, copy=False)
        array = value if isinstance(value, np.ndarray) else np.asarray(memoryview(value))
        name = _known_name_of(array.dtype)
        if name == "string":
            raise TypeError("its elements are not numbers")
        if not _is_describable(array):
            raise TypeError("it is byte-swapped, or its strides are not whole elements")
    except _CONVERSION_ERRORS as error:
        given = type(value).__name__
        raise InvalidInput(f"output {port.name!r} cannot go into this {given}: {error}") from None
    return name, array
