"""Convolutions that count, and float16 values at the edge of their range.

Each float16 case has an exact answer, so the usual tolerance suits it.
"""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from casekit import Array, Case, Draw, Values, case, f16, f32, parse


def conv(x: Array, w: Array) -> Array:
    """Convolve with a 3x3 filter and a padding of 1, in float64."""
    padded = np.pad(x.astype(np.float64), [(0, 0), (0, 0), (1, 1), (1, 1)])
    return np.einsum(
        "nchwij,ocij->nohw", sliding_window_view(padded, (3, 3), (2, 3)), w, optimize=True
    )


@case
def partial_conv_holes(draw: Draw) -> Case:
    """An inpainting layer counts valid pixels with a filter of ones; a hole must count 0."""
    text = """
    main (float[1,64,h,w] x, float[1,64,h,w] valid) => (float[1,64,?,?] y, float[1,64,?,?] filled)
    <float zero = {0}, float one = {1}> {
      kept = Mul (x, valid)
      sums = Conv <pads = [1,1,1,1]> (kept, filter)
      count = Conv <pads = [1,1,1,1]> (valid, ones)
      hole = Equal (count, zero)
      divisor = Where (hole, one, count)
      mean = Div (sums, divisor)
      y = Where (hole, zero, mean)
      filled = Where (hole, zero, one)
    }"""
    weights, ones = draw(64, 64, 3, 3), f32(np.ones((64, 64, 3, 3)))

    def expect(x: Array, valid: Array) -> Values:
        count = conv(valid, ones)
        return f32(conv(x * valid, weights) / np.maximum(count, 1)), f32(count > 0)

    valid = f32(np.ones((1, 64, 32, 32)))
    valid[..., 7:22, 6:25] = 0
    return Case(parse(text, filter=weights, ones=ones), expect, [(draw(1, 64, 32, 32), valid)])


@case
def half_layer_norm_on_input(draw: Draw) -> Case:
    """A spelt-out float16 layer norm squares 512 after a reduction, so that must be float32."""
    text = """
    main (float16[n,64] x) => (float16[n,64] y) {
      mean = ReduceMean <axes = [-1]> (x)
      centred = Sub (x, mean)
      squares = Pow (centred, two)
      variance = ReduceMean <axes = [-1]> (squares)
      safe = Add (variance, epsilon)
      deviation = Sqrt (safe)
      y = Div (centred, deviation)
    }"""
    signs = np.sign(draw(3, 32))
    inputs = [(f16(np.hstack([signs, -signs]) * size + 8),) for size in (32, 512)]
    model = parse(text, 14, two=f16(2), epsilon=f16(1e-5))
    return Case(model, lambda x: (np.sign(x - f16(8)),), inputs)


@case
def half_infinity_is_replaced(draw: Draw) -> Case:
    """IsInf must see the float16 overflow that the output would otherwise show."""
    text = """
    main (float16[n,2] x) => (float16[n,1] y) {
      product = MatMul (x, w)
      overflowed = IsInf (product)
      y = Where (overflowed, largest, product)
    }"""

    def expect(x: Array) -> Values:
        return (f16(np.minimum(f32(x).sum(1, keepdims=True) * 256, 65504)),)

    model = parse(text, 21, w=f16([[256], [256]]), largest=f16(65504))
    return Case(model, expect, [(f16([[1, 2], [256, 256]]),)])
