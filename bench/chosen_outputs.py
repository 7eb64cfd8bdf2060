"""Times a model of two equally costly heads, whole and for one head, and a call of a callback.

python bench/chosen_outputs.py
"""

import timeit
from collections.abc import Callable

import numpy as np
import onnx.parser
from onnx.numpy_helper import from_array

import ringlet

HEADER = '<ir_version: 8, opset_import: ["" : 18]>'
HEADS = """main (float[n,512] x) => (float[n,512] left, float[n,512] right) {
  shared = Relu (x)
  a = MatMul (shared, w0)  b = Tanh (a)  left = MatMul (b, w1)
  c = MatMul (shared, w2)  d = Tanh (c)  right = MatMul (d, w3)
}"""
LOOP = """main (float[4] x, int64 count) => (float[4] y) {
  y = Loop (count, , x) <body = b (int64 i, bool go, float[4] a) => (bool go, float[4] b) {
    b = my.Same (a)
  }>
}"""


def seconds(action: Callable[[], object]) -> float:
    """Return the least time of one call."""
    return min(timeit.repeat(action, number=5, repeat=20)) / 5


def main() -> None:
    """Print both measurements."""
    rng = np.random.default_rng(0)
    x, *weights = rng.standard_normal((5, 512, 512), np.float32)
    graph = onnx.parser.parse_model(HEADER + HEADS)
    graph.graph.initializer.extend(from_array(each, f"w{i}") for i, each in enumerate(weights))
    heads, inputs = ringlet.load(graph, threads=1), {"x": x[:64]}
    both, one = seconds(lambda: heads.run(inputs)), seconds(lambda: heads.run(inputs, ["left"]))
    print(f"both heads {both * 1e3:.3f} ms, one {one * 1e3:.3f} ms: {one / both:.2f} of the time")

    same = ringlet.Callback("my", "Same", "T[n] -> T[n]", lambda a: a)
    loop = ringlet.load(onnx.parser.parse_model(HEADER + LOOP), operators=[same])
    each = seconds(lambda: loop.run({"x": x[0, :4], "count": 100})) / 100
    print(f"a Python callback in a loop: {each * 1e6:.1f} us a call")


if __name__ == "__main__":
    main()
