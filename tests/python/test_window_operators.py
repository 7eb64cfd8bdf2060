"""Convolutions and pools."""

import numpy as np
import pytest

from operator_kit import check, draw, ints, onnx_reference, refuses

CLOSE = {"rtol": 1e-4, "atol": 1e-5}
WINDOWS = [
    {},
    {"strides": [2, 3], "pads": [1, 0, 2, 1]},
    {"dilations": [2, 1], "pads": [1, 1, 1, 1]},
    {"auto_pad": "SAME_UPPER", "strides": [2, 1]},
    {"auto_pad": "SAME_LOWER", "strides": [2, 1]},
    {"auto_pad": "VALID", "strides": [2, 2]},
]
POOL_WINDOWS = [
    *WINDOWS,
    {"ceil_mode": 1, "strides": [2, 2]},
    {"ceil_mode": 1, "strides": [3, 2], "pads": [1, 1, 1, 1]},
]


@pytest.mark.parametrize("window", WINDOWS)
@pytest.mark.parametrize("group", [1, 2])
def test_conv(window, group):
    inputs = [draw(2, 4, 8, 7), draw(6, 4 // group, 3, 2), draw(6)]
    check("Conv", 11, inputs, group=group, **window, **CLOSE)


@pytest.mark.parametrize("rank", [1, 3])
def test_conv_of_other_ranks(rank):
    check("Conv", 7, [draw(1, 3, *[5] * rank), draw(3, 1, *[2] * rank)], group=3, **CLOSE)
    check("ConvTranspose", 7, [draw(1, 3, *[4] * rank), draw(3, 2, *[2] * rank)], **CLOSE)


def test_same_padding_is_never_negative():
    x = draw(1, 1, 8)
    weight = np.ones((1, 1, 1), np.float32)
    check("Conv", 11, [x, weight], expected=[x[..., ::4]], auto_pad="SAME_UPPER", strides=[4])


@pytest.mark.parametrize(
    "window",
    [
        *WINDOWS,
        {"strides": [2, 3], "output_padding": [1, 2]},
        {"strides": [2, 2], "output_shape": [8, 11]},
    ],
)
def test_conv_transpose(window):
    inputs = [draw(2, 4, 4, 5), draw(4, 3, 3, 2), draw(6)]
    check("ConvTranspose", 11, inputs, group=2, **window, **CLOSE)


def test_bad_convolutions():
    refuses("Conv", 11, [draw(1, 3, 5, 5), draw(2, 4, 3, 3)], "the input must have shape")
    refuses("Conv", 11, [draw(1, 3, 2, 5), draw(2, 3, 3, 3)], "too small")
    refuses("Conv", 11, [draw(1, 3, 5), draw(2, 3, 3), draw(3)], "the bias")
    refuses("Conv", 11, [draw(1, 3, 5), draw(2, 3, 3)], "strides", strides=[0])
    refuses("Conv", 11, [draw(1, 4, 5), draw(3, 2, 3)], "does not divide", group=2)


@pytest.mark.parametrize("window", POOL_WINDOWS)
def test_pools(window):
    x = [draw(2, 3, 8, 7)]
    window = {"kernel_shape": [3, 2], **window}
    check("MaxPool", 22, x, **window)
    check("AveragePool", 19, x, **window)
    check("AveragePool", 19, x, count_include_pad=1, **window)
    check("LpPool", 18, x, p=3, **window)


@pytest.mark.parametrize("op", ["MaxPool", "AveragePool"])
def test_a_window_wider_than_its_input_never_gives_nothing(op):
    check(op, 19, [draw(1, 2, 3)], kernel_shape=[4], strides=[2])


@pytest.mark.parametrize("order", [0, 1])
@pytest.mark.parametrize("dtype", [np.float32, np.int8])
def test_max_pool_indices(order, dtype):
    window = {"kernel_shape": [3, 2], "strides": [2, 1], "pads": [1, 1, 0, 1]}
    check("MaxPool", 12, [draw(2, 3, 6, 5, dtype=dtype)], outputs=2, storage_order=order, **window)


@pytest.mark.parametrize("op", ["GlobalAveragePool", "GlobalMaxPool", "GlobalLpPool"])
def test_global_pools(op):
    check(op, 7, [draw(2, 3, 4, 5)])


def test_max_unpool():
    inputs = [draw(1, 2, 2), ints(1, 2, 5, 7).reshape(1, 2, 2)]
    window = {"kernel_shape": [2], "strides": [2]}
    check("MaxUnpool", 11, inputs, **window)
    check("MaxUnpool", 11, [*inputs, ints(1, 2, 5)], **window)
    refuses("MaxUnpool", 11, [inputs[0], inputs[1] + 1], "out of range", **window)


def test_col2im():
    window = {"strides": [2, 1], "pads": [1, 0, 0, 1], "dilations": [1, 2]}
    check("Col2Im", 18, [draw(2, 12, 9), ints(5, 6), ints(2, 3)], **window)
    check("Col2Im", 18, [draw(1, 4, 12), ints(1, 2), ints(1, 2)], pads=[0, 6, 0, 5])


@pytest.mark.parametrize("length", [0, 1, 6])
def test_causal_conv_with_state(length):
    inputs = [draw(2, 3, length), draw(3, 1, 3), draw(3), draw(2, 3, 4)]
    node = {"outputs": 2, "dilation": 2, "activation": "silu"}
    check("CausalConvWithState", 29, inputs, oracle=onnx_reference, **node, **CLOSE)
