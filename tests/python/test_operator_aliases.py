"""The operators of com.microsoft that restate standard ones."""

import numpy as np
import pytest

import operator_kit
from operator_kit import draw, floats, ints

CASES = {
    "CDist": ([draw(3, 4), draw(5, 4)], {"metric": "euclidean"}),
    "ConvTransposeWithDynamicPads": (
        [draw(1, 2, 3, 3), draw(2, 3, 3, 3), ints(1, 0, 1, 1), draw(3)],
        {"strides": [2, 2]},
    ),
    "ExpandDims": ([draw(2, 3), np.int32(-1)], {}),
    "GatherND": ([draw(2, 3, 2), np.int32([[1, 2], [0, 1]])], {}),
    "GridSample": ([draw(1, 2, 4, 3), draw(1, 2, 2, 2)], {"mode": "bicubic", "align_corners": 1}),
    "MatMulInteger16": ([draw(2, 3, dtype=np.int16) * 900, draw(3, 2, dtype=np.int16) * 900], {}),
    "NhwcMaxPool": ([draw(1, 5, 4, 3, dtype=np.int8)], {"kernel_shape": [2, 3]}),
    "Pad": ([draw(2, 3), ints([0, 2, 1, 0]), floats(7)], {}),
    "Range": ([ints(2), ints(6)], {}),
    "TransposeMatMul": ([draw(3, 2), draw(3, 4)], {"transA": 1, "alpha": 0.5}),
    "Trilu": ([draw(3, 4), np.int64(1)], {"upper": 0}),
    "UnfoldTensor": ([draw(2, 8, 3)], {"dim": 1, "size": 3, "step": 2}),
    "Unique": ([floats(2, 1, 1, 3, 4, 3)], {"outputs": 3}),
}


@pytest.mark.parametrize("name", CASES)
def test_alias(name):
    inputs, node = CASES[name]
    operator_kit.check(name, 17, inputs, domain="com.microsoft", atol=1e-5, **node)
