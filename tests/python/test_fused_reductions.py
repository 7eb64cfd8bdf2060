"""Maps fused into reductions, at sizes that split the work, and convolutions before upsampling."""

import numpy as np
import pytest
from onnx import parser

import ringlet

HEADER = '<ir_version: 10, opset_import: ["" : 21]>'
REDUCTIONS = {"ReduceSum": np.sum, "ReduceMax": np.max, "ReduceMin": np.min}


def load(text):
    return ringlet.load(parser.parse_model(HEADER + text), threads=2)


@pytest.mark.parametrize("op", REDUCTIONS)
@pytest.mark.parametrize("axes", [(2,), (1, 2), (0, 1, 2)])
def test_reduction_of_a_map(op, axes):
    model = load(f"""
        main (float[a, b, c] x, float[d, e, f] y) => (float[?, ?, ?] z) {{
          axes = Constant <value_ints = {list(axes)}> ()
          terms = Mul (x, y)
          z = {op} (terms, axes)
        }}""")
    rng = np.random.default_rng(0)
    for shape in (3, 37, 5), (2, 1000, 16), (1, 3, 70001), (70, 9, 2049), (5, 1, 1), (2, 7, 0):
        for kept in (1, 1, 1), (0, 0, 1), (1, 0, 1), (0, 1, 0):
            x = rng.uniform(0, 1, shape).astype(np.float32)
            y = rng.uniform(0, 1, np.where(kept, shape, 1)).astype(np.float32)
            if kept == (1, 0, 1) and x.size > 0:
                x[-1, shape[1] // 2, -1] = np.nan
            start = {"ReduceSum": 0, "ReduceMax": -np.inf, "ReduceMin": np.inf}[op]
            wanted = REDUCTIONS[op](x.astype(float) * y, axes, keepdims=True, initial=start)
            np.testing.assert_allclose(model.run({"x": x, "y": y})["z"], wanted, rtol=2e-6)


def test_pointwise_convolution_of_an_upsampled_concat():
    text = """
        main (float[n, 2, h, w] coarse, float[n, 1, y, x] fine) => (float[?, ?, ?, ?] out)
        <float[4] scales = {1, 1, 2, 2}, float[2, 3, 1, 1] weights = {1, -2, 3, -4, 5, 6},
         float[2] bias = {0.5, -1}> {
          up = Resize <mode = "nearest"> (coarse, , scales)
          all = Concat <axis = 1> (fine, up)
          sums = Conv (all, weights, bias)
          out = Relu (sums)
        }"""
    rng = np.random.default_rng(0)
    coarse, fine = (rng.random(shape, np.float32) for shape in [(2, 2, 3, 5), (2, 1, 6, 10)])
    channels = np.concatenate([fine, coarse.repeat(2, 2).repeat(2, 3)], 1)
    sums = np.einsum("nchw,oc->nohw", channels, [[1, -2, 3], [-4, 5, 6]])
    wanted = np.maximum(sums + np.reshape([0.5, -1], (2, 1, 1)), 0)
    got = load(text).run({"coarse": coarse, "fine": fine})["out"]
    np.testing.assert_allclose(got, wanted, atol=1e-5)
