"""Custom operators: ONNX functions, and callbacks that are written in Python."""

import weakref
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from functools import cache
from typing import Any, TypeAlias

import numpy as np

from ringlet._arguments import encode_text
from ringlet._errors import InvalidInput
from ringlet._values import Port, prepare_input


@dataclass(frozen=True, eq=False)
class Callback:
    """An operator that a Python function computes, for the `operators` of `ringlet.load`.

    `function` takes the node's inputs as arrays and its attributes as keywords, and returns an
    array or a tuple of them. `shape_rule` gives their types, as in "T[..., n], T[n] -> T[...]".
    """

    __module__ = "ringlet"

    domain: str
    op_type: str
    shape_rule: str
    function: Callable[..., Any]

    def __post_init__(self) -> None:
        if not callable(self.function):
            raise InvalidInput(f"a Callback takes a function, not {type(self.function).__name__}")


# A FunctionProto is kept as its bytes.
Operator: TypeAlias = Callback | bytes


def _operators_in(value: Any) -> list[Operator]:
    if isinstance(value, Callback | bytes):
        return [value]
    kind = getattr(getattr(value, "DESCRIPTOR", None), "name", None)
    if kind == "FunctionProto":
        return [value.SerializeToString()]
    if kind == "ModelProto":
        return [function.SerializeToString() for function in value.functions]
    if hasattr(value, "to_function_proto"):  # From onnxscript, with the functions that it calls.
        called = value.function_ir.get_called_functions().values()
        return [each.to_function_proto().SerializeToString() for each in (*called, value)]
    raise InvalidInput(
        f"an operator must be a ringlet.Callback or an ONNX function, not {type(value).__name__}"
    )


def as_operators(operators: object) -> tuple[Operator, ...]:
    if operators is None:
        return ()
    if isinstance(operators, str | bytes | Mapping) or not isinstance(operators, Iterable):
        raise InvalidInput(f"operators must be a list, not {type(operators).__name__}")
    return tuple(operator for each in operators for operator in _operators_in(each))


@cache
def _result_port(index: int, dtype: np.dtype[Any]) -> Port:
    return Port(str(index), dtype, None, False, False, False)


def _encode_callback(callback: Callback) -> tuple[bytes, bytes, bytes, Callable[..., Any]]:
    # The collector cannot see what the library holds, and a function may well refer to its model.
    # So it is the Model that keeps a callback alive.
    reference = weakref.proxy(callback)

    def compute(
        inputs: list[Any], attributes: dict[str, Any], dtypes: list[np.dtype[Any]]
    ) -> list[Any]:
        given = reference.function(*inputs, **attributes)
        is_several = isinstance(given, tuple) or (isinstance(given, list) and len(dtypes) > 1)
        results = given if is_several else [] if given is None else [given]
        if len(results) != len(dtypes):
            raise InvalidInput(f"it gave {len(results)} results, but its rule has {len(dtypes)}")
        return [
            prepare_input(_result_port(index, dtype), result, "output")
            for index, (dtype, result) in enumerate(zip(dtypes, results, strict=True))
        ]

    return (
        encode_text(callback.domain, "a Callback's domain"),
        encode_text(callback.op_type, "a Callback's op_type"),
        encode_text(callback.shape_rule, "a Callback's shape_rule"),
        compute,
    )


def encode_operators(operators: Iterable[Operator]) -> list[Any]:
    """Put them as the extension module takes them. The caller must keep each Callback alive."""
    return [_encode_callback(each) if isinstance(each, Callback) else each for each in operators]


def describe(error: Exception) -> bytes:
    """Word what a callback raised, for the extension module."""
    text = f"{type(error).__name__}: {error}".removesuffix(": ")
    return text.replace("\0", "\\0").encode(errors="backslashreplace")
