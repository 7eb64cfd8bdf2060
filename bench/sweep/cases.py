"""How a case of the sweep is written, and the one-node model that it stands for."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray
from onnx import helper, numpy_helper

Array = NDArray[Any]
MS, ML = "com.microsoft", "ai.onnx.ml"
f16, f32, f64 = np.float16, np.float32, np.float64
i8, u8, i16, u16, i32, i64 = np.int8, np.uint8, np.int16, np.uint16, np.int32, np.int64


@dataclass(frozen=True)
class Operand:
    """Made only when its case runs."""

    make: Callable[[Generator], Array]
    is_weight: bool = False


def X(*shape: int, t: Any = f32, low: Any = None, high: Any = None) -> Operand:
    """A random input."""

    def make(rng: Generator) -> Array:
        if t is bool:
            return np.asarray(rng.random(shape) < (0.5 if high is None else high))
        if t is str:
            words = np.array([f"Word{i} and text{i % 7}" for i in range(high or 5000)], object)
            return np.asarray(words[rng.integers(0, len(words), shape)])
        if np.issubdtype(t, np.integer):
            return np.asarray(rng.integers(low or 0, high or 100, shape), t)
        span = (-1 if low is None else low), (1 if high is None else high)
        return np.asarray(rng.random(shape, f32) * (span[1] - span[0]) + span[0], t)

    return Operand(make)


def W(*shape: int, **how: Any) -> Operand:
    """A random weight."""
    return replace(X(*shape, **how), is_weight=True)


def C(value: object, t: Any = i64) -> Operand:
    """A constant."""
    return Operand(lambda _: np.array(value, t), is_weight=True)


def index(*shape: int, below: int) -> Operand:
    return X(*shape, t=i64, high=below)


def boxes(*shape: int, side: int = 1000, size: int = 60) -> Operand:
    def make(rng: Generator) -> Array:
        corner = rng.random((*shape, 2), f32) * side
        return np.concatenate([corner, corner + 4 + rng.random((*shape, 2), f32) * size], -1)

    return Operand(make)


def distinct(count: int, *extents: int) -> Operand:
    """Rows of indices, no two alike."""

    def make(rng: Generator) -> Array:
        flat = rng.choice(math.prod(extents), count, replace=False)
        return np.stack(np.unravel_index(flat, extents), -1).astype(i64)

    return Operand(make)


def word(t: Any) -> str:
    return "string" if t is str else str(np.dtype(t).name)


@dataclass(frozen=True)
class Case:
    operator: str
    operands: tuple[Operand | None, ...]
    outputs: int
    opset: int
    tolerance: float | None  # Of the largest magnitude. None compares only types and shapes.
    attributes: dict[str, Any]

    def build(self, dynamic: bool) -> tuple[bytes, dict[str, Array]]:
        """Return the model, and its inputs."""
        rng = np.random.default_rng(0)
        names = ["" if operand is None else f"x{i}" for i, operand in enumerate(self.operands)]
        inputs, weights, feed = [], [], {}
        for name, operand in zip(names, self.operands, strict=True):
            if operand is None:
                continue
            value = operand.make(rng)
            if operand.is_weight:
                weights.append(numpy_helper.from_array(value, name))
                continue
            feed[name] = value
            is_symbolic = dynamic and value.size > 8
            shape = [f"n{extent}" if is_symbolic else extent for extent in value.shape]
            code = helper.np_dtype_to_tensor_dtype(value.dtype)
            inputs.append(helper.make_tensor_value_info(name, code, shape))
        results = [helper.make_empty_tensor_value_info(f"y{i}") for i in range(self.outputs)]
        node = helper.make_node(self.operator, names, [y.name for y in results], **self.attributes)
        graph = helper.make_graph([node], "case", inputs, results, weights)
        opsets = [helper.make_opsetid(*each) for each in (("", self.opset), (MS, 1), (ML, 3))]
        model = helper.make_model(graph, ir_version=10, opset_imports=opsets)
        return model.SerializeToString(), feed


CASES: dict[str, Case] = {}


def case(
    name: str,
    *operands: Operand | None,
    outputs: int = 1,
    opset: int = 21,
    tolerance: float | None = 2e-3,
    **attributes: Any,
) -> None:
    """The name's first word is the operator."""
    assert name not in CASES, name
    CASES[name] = Case(name.split()[0], operands, outputs, opset, tolerance, attributes)
