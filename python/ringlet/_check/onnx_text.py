"""Encodes the part of ONNX's text syntax that the kernel models use, as a wheel has no `onnx`."""

import re
import struct
from collections import deque
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, TypeAlias, TypeVar

import ml_dtypes
import numpy as np
from numpy.typing import NDArray

Array: TypeAlias = NDArray[Any]
Item = TypeVar("Item")

# TensorProto's data types, in the order of their numbers.
_TYPES = (
    "undefined float32 uint8 int8 uint16 int16 int32 int64 string bool float16 float64 uint32 "
    f"uint64 complex64 complex128 {np.dtype(ml_dtypes.bfloat16).name}"
).split()


def _varint(number: int) -> bytes:
    number %= 1 << 64
    return bytes([number]) if number < 128 else bytes([number % 128 + 128]) + _varint(number >> 7)


def _field(number: int, *values: int | float | str | bytes) -> bytes:
    """A field of a protobuf message, once for each value."""
    parts = []
    for value in values:
        if isinstance(value, int):
            parts += [_varint(number << 3), _varint(value)]
        elif isinstance(value, float):
            parts += [_varint(number << 3 | 5), struct.pack("<f", value)]
        else:
            data = value.encode() if isinstance(value, str) else value
            parts += [_varint(number << 3 | 2), _varint(len(data)), data]
    return b"".join(parts)


def encode_tensor(name: str, array: Array) -> bytes:
    layout = _field(1, *array.shape) + _field(2, _TYPES.index(array.dtype.name))
    return layout + _field(8, name) + _field(9, array.tobytes())


def _encode_port(name: str, dtype: str, shape: tuple[int, ...]) -> bytes:
    extents = _field(1, *(_field(1, extent) for extent in shape))
    return _field(1, name) + _field(
        2, _field(1, _field(1, _TYPES.index(dtype)) + _field(2, extents))
    )


@dataclass(frozen=True)
class _Node:
    inputs: list[str]
    outputs: list[str]
    encoded: bytes


class _Parser:
    def __init__(self, text: str) -> None:
        self.words = deque([*re.findall(r'"[^"]*"|=>|[-+\w.]+|\S', text), "}"])

    def takes(self, word: str) -> bool:
        return self.words[0] == word and bool(self.words.popleft())

    def expect(self, word: str) -> None:
        if not self.takes(word):
            raise ValueError(f"expected {word!r} before {' '.join(self.words)!r}")

    def name(self) -> str:
        return self.words.popleft().strip('"')

    def items(self, item: Callable[[], Item], closing: str) -> list[Item]:
        found = []
        while not self.takes(closing):
            found.append(item())
            self.takes(",")
        return found

    def port(self) -> bytes:
        """A name alone, or one after the type of a scalar."""
        word = self.name()
        return _encode_port(self.name(), word, ()) if word in _TYPES else _field(1, word)

    def body(self) -> bytes:
        encoded = _field(2, self.name())
        self.expect("(")
        encoded += _field(11, *self.items(self.port, ")"))
        self.expect("=>")
        self.expect("(")
        encoded += _field(12, *self.items(self.port, ")"))
        self.expect("{")
        return encoded + _field(1, *(node.encoded for node in self.items(self.node, "}")))

    def attribute(self) -> bytes:
        """Field 20 says which of the others has the value."""
        encoded = _field(1, self.name())
        self.expect("=")
        if self.takes("["):
            return encoded + _field(20, 7) + _field(8, *map(int, self.items(self.name, "]")))
        if self.words[0].startswith('"'):
            return encoded + _field(20, 3) + _field(4, self.name())
        if self.words[1] == "(":
            return encoded + _field(20, 5) + _field(6, self.body())
        if re.fullmatch(r"-?\d+", word := self.name()):
            return encoded + _field(20, 2) + _field(3, int(word))
        return encoded + _field(20, 1) + _field(2, float(word))

    def node(self) -> _Node:
        outputs = self.items(self.name, "=")
        domain, _, operator = self.name().rpartition(".")
        attributes = self.items(self.attribute, ">") if self.takes("<") else []
        self.expect("(")
        inputs = self.items(self.name, ")")
        attributes += self.items(self.attribute, ">") if self.takes("<") else []
        encoded = _field(1, *inputs) + _field(2, *outputs) + _field(4, operator)
        return _Node(inputs, outputs, encoded + _field(5, *attributes) + _field(7, domain))


def encode_model(text: str, inputs: Mapping[str, Array], weights: Mapping[str, Array]) -> bytes:
    """`text` has the nodes. The outputs are the values that none of them reads."""
    parser = _Parser(text)
    nodes = parser.items(parser.node, "}")
    read = {name for node in nodes for name in node.inputs}
    outputs = [name for node in nodes for name in node.outputs if name not in read]
    graph = _field(1, *(node.encoded for node in nodes)) + _field(2, "main")
    graph += _field(5, *(encode_tensor(name, array) for name, array in weights.items()))
    graph += _field(11, *(_encode_port(name, x.dtype.name, x.shape) for name, x in inputs.items()))
    graph += _field(12, *(_field(1, name) for name in outputs))
    opsets = _field(1, "") + _field(2, 18), _field(1, "com.microsoft") + _field(2, 1)
    return _field(1, 8) + _field(7, graph) + _field(8, *opsets)
