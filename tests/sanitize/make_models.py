"""Write the acceptance cases, and models that reach what those are too small or too plain to.

python tests/sanitize/make_models.py OUT
"""

import sys
from pathlib import Path

import numpy as np
import onnx
import onnxruntime

import casekit
import make_cases
from casekit import Case, Draw, Values, f32, i64, parse


def by_onnx_runtime(model: onnx.ModelProto, *inputs: Values) -> Case:
    session = onnxruntime.InferenceSession(model.SerializeToString())
    names = [port.name for port in model.graph.input]
    return Case(
        model, lambda *values: session.run(None, dict(zip(names, values, strict=True))), inputs
    )


def convolutions(draw: Draw) -> Case:
    """Large enough to be shared among a pool's threads."""
    text = """main (float[1,16,h,w] x) => (float[1,16] y) {
      a = Conv <pads = [1, 1, 1, 1]> (x, dense)
      b = Relu (a)
      c = Conv <group = 16, strides = [2, 2]> (b, depthwise)
      d = Conv (c, pointwise)
      e = MaxPool <kernel_shape = [2, 2]> (d)
      f = GlobalAveragePool (e)
      y = Flatten (f)
    }"""
    shapes = {"dense": (16, 16, 3, 3), "depthwise": (16, 1, 3, 3), "pointwise": (16, 16, 1, 1)}
    model = parse(text, **{name: draw(*shape) / 8 for name, shape in shapes.items()})
    return by_onnx_runtime(model, [draw(1, 16, 28, 28)], [draw(1, 16, 9, 13)])


def attention(draw: Draw) -> Case:
    """Likewise, with products, attention and a norm."""
    text = """main (float[2,n,64] x) => (float[2,n,64] y) {
      q = MatMul (x, weight)
      k = Transpose <perm = [0, 2, 1]> (x)
      scores = MatMul (q, k)
      shares = Softmax (scores)
      mixed = MatMul (shares, x)
      y = LayerNormalization (mixed, scale)
    }"""
    model = parse(text, weight=draw(64, 64) / 128, scale=draw(64))
    return by_onnx_runtime(model, [draw(2, 67, 64)], [draw(2, 1, 64)])


def integer_product(draw: Draw) -> Case:
    """Exact products of 8-bit integers."""
    text = "main (uint8[n,70] x) => (int32[n,37] y) { y = MatMulInteger (x, weight) }"
    weight = (16 * draw(70, 37)).astype(np.int8)
    inputs = [[(16 * draw(rows, 70) + 32).astype(np.uint8)] for rows in (1, 45)]
    return Case(parse(text, weight=weight), lambda x: [x.astype(np.int32) @ weight], inputs)


def four_bit_product(draw: Draw) -> Case:
    """Packed weights of 4 bits, for one row and for many."""
    text = """main (float[n,256] x) => (float[n,200] y) {
      y = com.microsoft.MatMulNBits <K = 256, N = 200, block_size = 32> (x, values, scales)
    }"""
    values = (32 * draw(200, 8, 16)).astype(np.int8).view(np.uint8)
    model = parse(text, values=values, scales=draw(200 * 8) / 256)
    model.opset_import.add(domain="com.microsoft", version=1)
    return by_onnx_runtime(model, [draw(1, 256)], [draw(21, 256)])


def axes_from_data(draw: Draw) -> Case:
    """Each run may compile a part, while others use what is compiled already."""
    text = """main (float[2,3,4] x, int64[n] axes) => (float[] y) {
      y = ReduceSum <keepdims = 0> (x, axes)
    }"""
    inputs = [[draw(2, 3, 4), i64(axes)] for axes in ([0], [1], [0, 2])]
    return Case(parse(text), lambda x, axes: [x.sum(tuple(axes))], inputs)


def replaced_default(draw: Draw) -> Case:
    """The first run compiles a second program."""
    text = "main (float[4] x, float[4] bias) => (float[4] y) { y = Add (x, bias) }"
    return Case(parse(text, bias=f32([0] * 4)), lambda x, bias: [x + bias], [[draw(4), draw(4)]])


if __name__ == "__main__":
    extra = [
        convolutions,
        attention,
        integer_product,
        four_bit_product,
        axes_from_data,
        replaced_default,
    ]
    for builder in [*make_cases.VALID, *make_cases.INVALID, *extra]:
        casekit.write(Path(sys.argv[1]), builder)
