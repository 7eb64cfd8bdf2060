"""Quantisation, integer products and packed formats."""

import numpy as np
import pytest
from operator_kit import build, check, draw, floats, onnx_reference, refuses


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
