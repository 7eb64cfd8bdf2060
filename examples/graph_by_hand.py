"""Writes a graph in Python with onnxscript, and runs it with an operator of its own.

pip install onnxscript
python examples/graph_by_hand.py
"""

import numpy as np
from numpy.typing import NDArray
from onnx import ModelProto
from onnxscript import FLOAT, INT64, script, values
from onnxscript import opset18 as op

import ringlet

example = values.Opset("com.example", 1)


# mypy: disable-error-code="name-defined, type-arg, valid-type, no-untyped-call, untyped-decorator"
# mypy: disable-error-code="assignment, attr-defined, arg-type, call-overload, no-any-return"
@script(example)
def unit(x: FLOAT["n"]) -> FLOAT["n"]:  # noqa: F821
    """An ONNX function, which Ringlet inlines and fuses with what is around it."""
    return op.Div(x, op.ReduceL2(x))


@script(default_opset=op)
def settle(a: FLOAT["n", "n"], x: FLOAT["n"], steps: INT64) -> FLOAT["n"]:  # noqa: F821
    """Inverse iteration, which finds the eigenvector of the smallest eigenvalue."""
    for _ in range(steps):
        x = unit(example.Solve(a, x))
    return x


def solve(a: NDArray[np.float32], b: NDArray[np.float32]) -> NDArray[np.floating]:
    """ONNX has no such operator, so this one is a callback."""
    return np.linalg.solve(a, b)


def main() -> None:
    """Print an eigenvector of a small matrix."""
    graph: ModelProto = settle.to_model_proto()
    callback = ringlet.Callback("com.example", "Solve", "T[n, n], T[n] -> T[n]", solve)
    model = ringlet.load(graph, operators=[callback])
    a = np.array([[2, 1], [1, 2]], np.float32)
    (vector,) = model.run({"a": a, "x": [1, 0], "steps": 20}).values()
    print(" ".join(f"{element:.4f}" for element in vector))


if __name__ == "__main__":
    main()
