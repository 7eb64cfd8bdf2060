"""Loading and running a model."""

import operator
import os
import warnings
from collections.abc import Mapping
from functools import partial
from typing import Any, Protocol, runtime_checkable

from ringlet import _core
from ringlet._errors import InvalidInput, ModelWarning
from ringlet._values import Port, numpy_dtype, prepare, restore


@runtime_checkable
class Message(Protocol):
    """What Ringlet needs of an `onnx.ModelProto`, so that it need not import onnx."""

    def SerializeToString(self) -> bytes: ...


class Model:
    """A compiled model, from `ringlet.load`. Any number of threads may run it at once."""

    __module__ = "ringlet"

    inputs: tuple[Port, ...]
    outputs: tuple[Port, ...]
    metadata: dict[str, str]
    """The model's own key-value pairs."""

    def __init__(self, core: _core.Model) -> None:
        self.inputs, self.outputs = (
            tuple(Port(port[0], numpy_dtype(port[1]), *port[2:]) for port in ports)
            for ports in (core.inputs(), core.outputs())
        )
        self.metadata = core.metadata()
        self._core = core
        self._prepare = partial(prepare, self.inputs)

    @property
    def threads(self) -> int:
        """How many threads a run may use."""
        return self._core.threads()

    @property
    def late_compilations(self) -> int:
        """How often a part had to be compiled during a run, as when a rank depends on data."""
        return self._core.late_compilations()

    def run(self, inputs: Mapping[str, Any]) -> dict[str, Any]:
        """Run the model, and return its outputs by name, in its own order.

        A tensor is an array, a sequence is a list of arrays, and an absent optional is None.
        Numbers, strings and nested lists convert to an input's declared type; arrays never do.
        """
        if type(inputs) is not dict:
            inputs = _as_dict(inputs)
        return self._core.run(inputs, self._prepare, restore)

    def __repr__(self) -> str:
        inputs, outputs = (", ".join(map(str, ports)) for ports in (self.inputs, self.outputs))
        return f"<ringlet.Model ({inputs}) -> ({outputs})>"


def _as_dict(inputs: object) -> dict[str, Any]:
    if not isinstance(inputs, Mapping):
        raise InvalidInput(f"run() takes a dict of name to value, not {type(inputs).__name__}")
    return dict(inputs)


def _encode(source: object) -> tuple[bytes, bool]:
    """Return bytes, and whether they are a path."""
    if isinstance(source, str | os.PathLike):
        path = os.fsencode(source)
        if b"\0" in path:
            raise InvalidInput("a path cannot contain a null character")
        return path, True
    if isinstance(source, bytes | bytearray | memoryview):
        return bytes(source), False
    if isinstance(source, Message):
        return source.SerializeToString(), False
    raise InvalidInput(f"load() takes a path, bytes or a ModelProto, not {type(source).__name__}")


def load(
    source: str | os.PathLike[str] | bytes | bytearray | memoryview | Message,
    target: str = "cpu",
    threads: int = 0,
    precision: str = "f32",
    strict: bool = False,
) -> Model:
    """Compile an ONNX model, once for every input size.

    `source` is a path, the bytes of a file, or an `onnx.ModelProto`; external data needs a path.
    `threads=0` takes every available core. A model that needs repairs gives a `ModelWarning`
    for each kind, or with `strict` raises `InvalidModel`.
    """
    core = _core.Model(*_encode(source), target, operator.index(threads), precision, bool(strict))
    for message in core.warnings():
        warnings.warn(message, ModelWarning, stacklevel=2)
    return Model(core)
