"""Quantisation, integer products and packed formats."""

import numpy as np
import pytest
from onnx import helper

from operator_kit import (
    TARGETS,
    assert_same,
    build,
    check,
    draw,
    floats,
    onnx_reference,
    onnx_runtime,
    refuses,
    run,
)


def codes(*shape, dtype=np.uint8):
    limits = np.iinfo(dtype)
    return np.random.default_rng(shape).integers(limits.min, limits.max, shape, dtype, True)


@pytest.mark.parametrize("dtype", [np.uint8, np.int8])
@pytest.mark.parametrize(
    ("opset", "shape", "attributes"),
    [(10, (), {}), (13, (5,), {}), (13, (2,), {"axis": -3}), (21, (2, 3, 3), {"block_size": 2})],
)
def test_linear_quantisation(opset, shape, attributes, dtype):
    parameters = [np.float32(abs(draw(*shape)) / 50 + 0.01), codes(*shape, dtype=dtype)]
    check("QuantizeLinear", opset, [draw(2, 5, 3), *parameters], **attributes)
    check("DequantizeLinear", opset, [codes(2, 5, 3, dtype=dtype), *parameters], **attributes)


def test_halves_round_to_even_before_the_zero_point():
    check("QuantizeLinear", 13, [floats(0.5, 1.5, -2.5, 1e9), np.float32(1), np.int8(1)])


def test_parameters_must_fit():
    refuses("DequantizeLinear", 13, [codes(2, 5), floats(1, 2)], "broadcast")
    refuses("DequantizeLinear", 21, [codes(2, 5), draw(2, 2)], "scale", block_size=2)


def test_dynamic_quantisation():
    for x in (draw(4, 9), abs(draw(5)), floats(0, 0)):
        check("DynamicQuantizeLinear", 11, [x], outputs=3)


def test_integer_products():
    check("MatMulInteger", 10, [codes(2, 3, 40), codes(40, 5), codes(), codes(5)])
    check("ConvInteger", 10, [codes(2, 4, 5, 5), codes(6, 2, 3, 3), codes()], group=2, pads=[1] * 4)
    a, b, rows = codes(3, 3), codes(3, 2, dtype=np.int8), codes(3)
    check("MatMulInteger", 10, [a, b, rows], expected=[(a.astype(np.int32) - rows[:, None]) @ b])


def test_requantised_products():
    scale, zero = np.float32(1 / 64), np.uint8(120)
    output = [np.float32(0.25), zero]
    check("QLinearMatMul", 10, [codes(3, 8), scale, zero, codes(8, 4), scale, zero, *output])
    weights = [codes(3, 2, 3, 3), floats(1, 2, 4) / 128, np.full(3, zero)]
    bias = draw(3, dtype=np.int32) * 100
    inputs = [codes(1, 2, 5, 5), scale, zero, *weights, *output, bias]
    check("QLinearConv", 10, inputs, pads=[1] * 4)


@pytest.mark.parametrize("word", [2, 12])
@pytest.mark.parametrize(
    "coding",
    [{"bits": 3}, {"bits": 8}, {"radix": 3, "group_size": 5}, {"radix": 5, "group_size": 27}],
)
def test_packing(coding, word):
    x = (codes(31, 2).astype(int) % coding.get("radix", 2 ** coding.get("bits", 0))).astype(
        np.uint8
    )
    check("Pack", 29, [x], oracle=onnx_reference, axis=0, output_type=word, **coding)
    (packed,) = onnx_reference(*build("Pack", 29, [x], axis=0, output_type=word, **coding))
    check("Unpack", 29, [packed, np.int64(31)], expected=[x], axis=0, **coding)
    refuses("Unpack", 29, [packed, np.int64(99)], "words", axis=0, **coding)


BLOCKS_OF_32 = {"q4_0": 18, "q4_1": 20, "q5_0": 22, "q5_1": 24, "q8_0": 34, "q8_1": 36}
BLOCKS_OF_32 |= {"iq4_nl": 18, "mxfp4": 17}
BLOCKS_OF_256 = {"q2_k": 84, "q3_k": 110, "q4_k": 144, "q5_k": 176, "q6_k": 210}


@pytest.mark.parametrize(("name", "size"), (BLOCKS_OF_32 | BLOCKS_OF_256).items())
def test_block_format(name, size):
    shape = [5, 32 if name in BLOCKS_OF_32 else 256]
    node = {"format": "gguf:" + name, "shape": shape}
    check("DequantizePacked", 29, [codes(5 * size)], oracle=onnx_reference, **node)
    refuses("DequantizePacked", 29, [codes(5 * size - 1)], "shape", **node)


def test_an_unknown_block_format_is_refused():
    refuses("DequantizePacked", 29, [codes(50)], "not supported", format="gguf:iq1_s", shape=[256])


def centred(x, zero):
    return x.astype(np.int32) - zero


@pytest.mark.parametrize("b_type", [np.uint8, np.int8])
@pytest.mark.parametrize("a_type", [np.uint8, np.int8])
@pytest.mark.parametrize(
    ("a_shape", "a_zero_shape", "b_shape", "b_zero_shape"),
    [
        ((5, 70), (), (70, 19), (19,)),
        ((2, 1, 3, 9), (2, 1, 3, 1), (4, 9, 5), (4, 1, 5)),
        ((9,), (), (2, 9, 5), (5,)),
        ((3, 9), (3, 1), (9,), ()),
        ((3, 0), (), (0, 2), ()),
    ],
)
def test_zero_points_are_exact(a_shape, a_zero_shape, b_shape, b_zero_shape, a_type, b_type):
    a, a_zero = codes(*a_shape, dtype=a_type), codes(*a_zero_shape, dtype=a_type)
    b, b_zero = codes(*b_shape, dtype=b_type), codes(*b_zero_shape, dtype=b_type)
    expected = centred(a, a_zero) @ centred(b, b_zero)
    check("MatMulInteger", 10, [a, b, a_zero, b_zero], expected=[expected])


def test_extreme_codes_never_saturate():
    a, b = np.full((2, 1000), 255, np.uint8), np.full((1000, 3), -128, np.int8)
    expected = np.full((2, 3), 254 * -255 * 1000, np.int32)
    check("MatMulInteger", 10, [a, b, np.uint8(1), np.int8(127)], expected=[expected])


@pytest.mark.parametrize("group", [1, 2, 4])
@pytest.mark.parametrize(
    "window",
    [
        {},
        {"pads": [2, 0, 1, 3], "dilations": [2, 1]},
        {"auto_pad": "SAME_LOWER", "strides": [2, 3]},
    ],
)
def test_a_convolution_pads_with_its_zero_point(window, group):
    x, x_zero = codes(2, 4, 7, 6), np.uint8(201)
    w, w_zero = codes(8, 4 // group, 3, 2, dtype=np.int8), codes(8, dtype=np.int8)
    reals = [np.float32(centred(x, x_zero)), np.float32(centred(w, w_zero.reshape(8, 1, 1, 1)))]
    (expected,) = onnx_runtime(*build("Conv", 11, reals, group=group, **window))
    inputs = [x, w, x_zero, w_zero]
    check("ConvInteger", 10, inputs, expected=[np.int32(expected)], group=group, **window)


def check_contrib(op_type, inputs, **node):
    check(op_type, 17, inputs, domain="com.microsoft", **node)


def quantised(*shape, scale, zero, dtype=np.uint8):
    return [codes(*shape, dtype=dtype), np.float32(scale), dtype(zero)]


def test_contrib_products():
    a, a_scale, a_zero = quantised(3, 20, scale=0.013, zero=99)
    b, b_scale, b_zero = codes(20, 4), floats(1, 2, 3, 4) / 77, codes(4)
    bias = draw(4)
    check_contrib("MatMulIntegerToFloat", [a, b, a_scale, b_scale, a_zero, b_zero, bias])
    check_contrib("MatMulIntegerToFloat", [a, b, a_scale, b_scale[0]])
    check_contrib("DynamicQuantizeMatMul", [draw(2, 3, 20), b, b_scale, b_zero, bias], atol=1e-5)
    gemm = [a_scale, a_zero, b.T.copy(), b_scale, b_zero, draw(4, dtype=np.int32) * 999]
    check_contrib("QGemm", [a, *gemm], transB=1, alpha=0.5)
    check_contrib("QGemm", [a.T.copy(), *gemm, np.float32(0.31), np.uint8(128)], transA=1, transB=1)


def test_contrib_convolution_with_channels_last():
    x = quantised(1, 5, 4, 3, scale=0.013, zero=99)
    w = quantised(2, 3, 3, 3, scale=0.021, zero=130)
    inputs = [*x, *w, np.float32(0.17), np.uint8(128)]
    check_contrib("QLinearConv", inputs, channels_last=1, pads=[1] * 4)


def test_contrib_quantisation():
    check_contrib("QuantizeLinear", [draw(2, 3), floats(1, 2, 3) / 999, np.int16([1, -2, 3])])
    check_contrib("DequantizeLinear", quantised(2, 3, scale=0.3, zero=7, dtype=np.uint16))


@pytest.mark.parametrize("dtype", [np.uint8, np.int8])
def test_qlinear_layers(dtype):
    x = quantised(2, 3, 4, 5, scale=0.0231, zero=40, dtype=dtype)
    other = quantised(3, 1, 5, scale=0.0173, zero=9, dtype=dtype)
    output = [np.float32(0.0419), dtype(60)]
    check_contrib("QLinearAdd", [*x, *other, *output])
    check_contrib("QLinearMul", [*x, *other, *output])
    check_contrib("QLinearWhere", [draw(4, 1) > 0, *x, *other, *output])
    check_contrib("QLinearSigmoid", [*x, *output])
    check_contrib("QLinearLeakyRelu", [*x, *output], alpha=0.3)
    same_rank = quantised(2, 1, 4, 5, scale=0.0173, zero=9, dtype=dtype)
    check_contrib("QLinearConcat", [*output, *x, *same_rank], axis=1)
    for last in (0, 1):
        check_contrib("QLinearGlobalAveragePool", [*x, *output], channels_last=last)
        window = {"kernel_shape": [2, 3], "pads": [1, 1, 0, 1], "strides": [2, 1]}
        check_contrib("QLinearAveragePool", [*x, *output], channels_last=last, **window)


@pytest.mark.parametrize(
    "node", [{"opset": 13, "axis": 1}, {"opset": 11, "axis": 1}, {"opset": 11}]
)
def test_qlinear_softmax(node):
    inputs = [*quantised(2, 3, 4, scale=0.0231, zero=40), np.float32(1 / 256), np.uint8(0)]
    model, feed = build("QLinearSoftmax", 17, inputs, domain="com.microsoft")
    model.graph.node[0].attribute.extend(helper.make_attribute(*item) for item in node.items())
    for target in TARGETS:
        assert_same(run(model, feed, target)[0], onnx_runtime(model, feed)[0])


def test_qlinear_reduce_mean():
    """ONNX Runtime defines this operator, but has no kernel for it."""
    x, scale, zero = quantised(2, 3, 5, scale=0.0231, zero=40)
    expected = np.uint8(np.rint(centred(x, zero).mean((0, 2)) * scale / 0.0419) + 60)
    inputs = [x, scale, zero, np.float32(0.0419), np.uint8(60)]
    check_contrib("QLinearReduceMean", inputs, expected=[expected], axes=[0, -1], keepdims=0)
