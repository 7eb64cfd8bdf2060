"""The Open Inference Protocol's messages, with tensors in JSON or in binary after it.

It has only tensors. So a sequence is NAME.0, NAME.1 and so on, and a map is NAME.keys and
NAME.values, whose values have a row for each map if there is a sequence of them.
"""

import math
import struct
from collections.abc import Iterator, Mapping
from functools import cache
from itertools import chain
from typing import Annotated, Any

import numpy as np
from pydantic import BaseModel, ConfigDict, Field

from ringlet._errors import InvalidInput
from ringlet._values import Array, Port, convert_numbers, numpy_dtype, to_dicts
from ringlet.serve._errors import json_bytes

_ELEMENT_TYPES = {"BOOL": "bool", "BF16": "bfloat16", "BYTES": "string"}
_ELEMENT_TYPES |= {f"FP{bits}": f"float{bits}" for bits in (16, 32, 64)}
_ELEMENT_TYPES |= {f"{u}INT{n}": f"{u.lower()}int{n}" for u in ("", "U") for n in (8, 16, 32, 64)}
_DATATYPES = {name: datatype for datatype, name in _ELEMENT_TYPES.items()} | {"object": "BYTES"}
_LENGTH = struct.Struct("<I")  # Before each string.

Count = Annotated[int, Field(ge=0, lt=2**63)]


class Strict(BaseModel):
    model_config = ConfigDict(strict=True)


class Parameters(Strict):
    """Those of a request, an input or an output. Others are ignored, as the protocol allows."""

    binary_data: bool | None = None
    binary_data_output: bool = False
    binary_data_size: Count | None = None
    sequence_id: int | Annotated[str, Field(max_length=256)] = 0
    sequence_start: bool = False
    sequence_end: bool = False
    # Ignoring these would give a wrong answer.
    classification: Annotated[int, Field(le=0)] = 0
    shared_memory_region: None = None


class Input(Strict):
    name: str
    datatype: str
    shape: Annotated[list[Count], Field(max_length=32, fail_fast=True)]
    data: Any = None
    parameters: Parameters | None = None


class Output(Strict):
    name: str
    parameters: Parameters | None = None


class InferenceRequest(Strict):
    id: str | None = None
    inputs: Annotated[list[Input], Field(fail_fast=True)]
    outputs: Annotated[list[Output], Field(fail_fast=True)] | None = None
    parameters: Parameters | None = None


@cache
def datatype_of(dtype: np.dtype[Any] | None) -> str:
    name = "undefined" if dtype is None else dtype.name
    return _DATATYPES.get(name, name.upper())


def describe(port: Port) -> Iterator[dict[str, Any]]:
    """Give the metadata of the port's tensors."""
    shape = [n if isinstance(n, int) else -1 for n in ((-1,) if port.shape is None else port.shape)]
    if port.key_dtype is not None:
        yield {"name": f"{port.name}.keys", "datatype": datatype_of(port.key_dtype), "shape": [-1]}
    suffix = ".values" if port.key_dtype is not None else ".0" if port.is_sequence else ""
    yield {"name": port.name + suffix, "datatype": datatype_of(port.dtype), "shape": shape}


def _from_json(data: Any, dtype: np.dtype[Any]) -> Array:
    elements = data if isinstance(data, list) else [data]
    while (kinds := set(map(type, elements))) == {list}:
        elements = list(chain.from_iterable(elements))
    if wrong := kinds - ({str} if dtype.kind == "O" else {bool, int, float}):
        raise ValueError(f"its data has a {wrong.pop().__name__}")
    if dtype.kind == "O":
        return np.array(elements, object)
    with np.errstate(over="ignore"):
        return convert_numbers(elements, dtype)


def _from_binary(data: memoryview, dtype: np.dtype[Any], count: int) -> Array:
    if dtype.kind != "O":
        if len(data) != count * dtype.itemsize:
            raise ValueError(f"it has {len(data)} bytes, and not {count * dtype.itemsize}")
        if dtype.kind == "b":
            return np.not_equal(np.frombuffer(data, np.uint8), 0)
        return np.require(np.frombuffer(data, dtype), requirements="A")
    strings: list[bytes] = []
    end = 0
    while end + _LENGTH.size <= len(data) and len(strings) < count:
        start = end + _LENGTH.size
        end = start + _LENGTH.unpack_from(data, end)[0]
        strings.append(bytes(data[start:end]))
    if end != len(data):
        raise ValueError("the lengths of its strings do not add up to its size")
    return np.array(strings, object)


def _read_tensor(given: Input, binary: memoryview | None) -> Array:
    try:
        if given.datatype not in _ELEMENT_TYPES:
            raise ValueError(f"the datatypes are {', '.join(_ELEMENT_TYPES)}")
        dtype, count = numpy_dtype(_ELEMENT_TYPES[given.datatype]), math.prod(given.shape)
        if (binary is None) == (given.data is None):
            raise ValueError("it needs either data or binary_data_size")
        flat = (
            _from_json(given.data, dtype) if binary is None else _from_binary(binary, dtype, count)
        )
        if flat.size != count:
            raise ValueError(f"it has {flat.size} elements")
        return flat.reshape(given.shape)
    except (ValueError, TypeError, OverflowError) as error:
        what = f"{given.datatype:.20}{given.shape}"
        raise InvalidInput(f"input {given.name!r} cannot be {what}: {error}") from None


def read_inputs(
    request: InferenceRequest, binary: memoryview, ports: tuple[Port, ...]
) -> dict[str, Any]:
    """Give the inputs as `Model.run` takes them."""
    values: dict[str, Any] = {}
    for given in request.inputs:
        if given.name in values:
            raise InvalidInput(f"input {given.name!r} is given twice")
        size = given.parameters.binary_data_size if given.parameters else None
        if size is not None and size > len(binary):
            raise InvalidInput(f"input {given.name!r} has {size} bytes, but {len(binary)} are left")
        values[given.name] = _read_tensor(given, None if size is None else binary[:size])
        binary = binary[size or 0 :]
    if binary:
        raise InvalidInput(f"{len(binary)} bytes of the body belong to no input")
    for port in ports:
        if port.key_dtype is not None:
            names = [f"{port.name}.keys", f"{port.name}.values"]
            if all(name in values for name in names):
                values[port.name] = to_dicts([values.pop(name) for name in names])
        elif port.is_sequence and port.name not in values:
            items: list[Array] = []
            while f"{port.name}.{len(items)}" in values:
                items.append(values.pop(f"{port.name}.{len(items)}"))
            if items or not port.is_optional:
                values[port.name] = items
    return values


def tensors_of(port: Port, value: Any) -> dict[str, Array]:
    """Give the protocol's tensors for one of the model's values."""
    if port.key_dtype is not None and value is not None:
        maps = [value] if isinstance(value, Mapping) else value
        values = np.array([list(each.values()) for each in maps], port.dtype)
        return {
            f"{port.name}.keys": np.array(list(maps[0]) if maps else [], port.key_dtype),
            f"{port.name}.values": values[0] if isinstance(value, Mapping) else values,
        }
    if isinstance(value, list):
        return {f"{port.name}.{index}": item for index, item in enumerate(value)}
    return {} if value is None else {port.name: value}


def _to_binary(array: Array) -> bytes:
    if array.dtype.kind != "O":
        return array.tobytes()
    strings = [x if type(x) is bytes else x.encode(errors="surrogateescape") for x in array.flat]
    return b"".join(_LENGTH.pack(len(string)) + string for string in strings)


def write_message(
    header: dict[str, Any], key: str, tensors: list[tuple[str, Array, bool]]
) -> tuple[bytes, dict[str, str]]:
    """Give a body and its HTTP headers. Each tensor has a name, and says whether it is binary."""
    described, pieces = [], []
    for name, array, is_binary in tensors:
        if datatype_of(array.dtype) not in _ELEMENT_TYPES:
            raise InvalidInput(f"{name!r} is {array.dtype}, for which the protocol has no datatype")
        entry: dict[str, Any] = {"name": name, "datatype": datatype_of(array.dtype)}
        entry["shape"] = array.shape
        if is_binary:
            pieces.append(_to_binary(array))
            entry["parameters"] = {"binary_data_size": len(pieces[-1])}
        else:
            entry["data"] = array.ravel().tolist()
        described.append(entry)
    text = json_bytes(header | {key: described})
    if not pieces:
        return text, {"Content-Type": "application/json"}
    lengths = {"Inference-Header-Content-Length": str(len(text))}
    return b"".join([text, *pieces]), lengths | {"Content-Type": "application/octet-stream"}
