"""Weights that are quantised in blocks, beside float activations."""

import ml_dtypes
import numpy as np
import pytest
from onnx import TensorProto, helper

import ringlet
from operator_kit import FORMS, build, check, draw, ints, onnx_reference, onnx_runtime, refuses, run

DOMAIN = "com.microsoft"


def random_bytes(*shape):
    return np.random.default_rng(shape).integers(0, 256, shape, np.uint8)


def small_scales(*shape, dtype=np.float32):
    return (draw(*shape) / 64).astype(dtype)


def n_bit_operands(bits, depth, columns=70, block=16):
    blocks = -(-depth // block)
    attributes = {"K": depth, "N": columns, "bits": bits, "block_size": block, "domain": DOMAIN}
    codes = random_bytes(columns, blocks, block * bits // 8)
    zeros = random_bytes(columns, -(-blocks * bits // 8))
    return codes, small_scales(columns, blocks), zeros, attributes


@pytest.mark.parametrize("bits", [2, 4, 8])
@pytest.mark.parametrize(("leading", "depth"), [((1,), 48), ((2, 5), 43)])
def test_matmul_n_bits(bits, leading, depth):
    codes, scales, zeros, attributes = n_bit_operands(bits, depth)
    a = draw(*leading, depth)
    check("MatMulNBits", 21, [a, codes, scales.ravel()], atol=2e-5, **attributes)
    check("MatMulNBits", 21, [a, codes, scales, zeros, None, draw(70)], atol=2e-5, **attributes)


def test_matmul_n_bits_with_float_zeros_and_groups():
    codes, scales, _, attributes = n_bit_operands(4, 32)
    check("MatMulNBits", 21, [draw(3, 32), codes, scales, draw(70, 2)], atol=1e-5, **attributes)
    groups = np.arange(32, dtype=np.int32) % 2
    check("MatMulNBits", 21, [draw(3, 32), codes, scales, None, groups], atol=1e-5, **attributes)


@pytest.mark.parametrize(
    "groups",
    [np.arange(43) // 16, np.arange(43) % 3, np.arange(48)[::-1] // 16, np.arange(43) % 5 // 4 * 2],
    ids=["in order", "uneven", "padded", "one empty"],
)
def test_matmul_n_bits_with_groups(groups):
    codes, scales, zeros, attributes = n_bit_operands(4, 43)
    inputs = [draw(3, 43), codes, scales, zeros, groups.astype(np.int32)]
    # With g_idx, ONNX Runtime ignores zero points that are packed.
    levels, zero_points = (
        np.float32(np.stack([pairs & 15, pairs >> 4], -1)).reshape(70, -1)
        for pairs in (codes, zeros)
    )
    weights = (levels[:, :43] - zero_points[:, groups[:43]]) * scales[:, groups[:43]]
    check("MatMulNBits", 21, inputs, expected=[inputs[0] @ weights.T], atol=1e-5, **attributes)
    inputs[4] = inputs[4] + 1
    refuses("MatMulNBits", 21, inputs, "3", **attributes)


def relative_error(actual, expected):
    return np.linalg.norm(np.float32(actual) - expected) / np.linalg.norm(np.float32(expected))


@pytest.mark.parametrize("dtype", [np.float32, np.float16])
@pytest.mark.parametrize(("bits", "block"), [(4, 32), (4, 128), (8, 16)])
def test_only_accuracy_level_4_rounds_activations(bits, block, dtype):
    codes, scales, zeros, attributes = n_bit_operands(bits, 200, block=block)
    inputs = [draw(5, 200, dtype=dtype), codes, scales.astype(dtype), zeros]
    (expected,) = onnx_runtime(*build("MatMulNBits", 21, inputs, **attributes))
    for level, least, most in (1, 0, 1e-3), (4, 2e-3, 1e-2):
        model = build("MatMulNBits", 21, inputs, FORMS[1], accuracy_level=level, **attributes)
        assert least <= relative_error(run(*model)[0], expected) < most


def test_rounded_rows_do_not_affect_each_other():
    codes, scales, _, attributes = n_bit_operands(4, 96, block=32)
    a = draw(21, 96) * np.logspace(-9, 9, 21, dtype=np.float32)[:, None]
    a[1], a[2, 5], a[3, 40], a[4, 95] = 0, np.nan, np.inf, -np.inf
    inputs = [a, codes, scales]
    model = ringlet.load(
        build("MatMulNBits", 21, inputs, FORMS[1], accuracy_level=4, **attributes)[0]
    )
    together = model.run({"x0": a})["y0"]
    np.testing.assert_array_equal(together, [model.run({"x0": row[None]})["y0"][0] for row in a])
    np.testing.assert_array_equal(together[1], 0)
    assert not np.isfinite(together[2:5]).any()
    assert np.isfinite(together[5:]).all()


GGUF_BYTES = {"q4_0": 144, "q4_1": 160, "q5_1": 192, "q8_0": 272, "iq4_nl": 144, "mxfp4": 136}
GGUF_BYTES |= {"q2_k": 84, "q3_k": 110, "q4_k": 144, "q5_k": 176, "q6_k": 210}


@pytest.mark.parametrize(("name", "size"), GGUF_BYTES.items())
def test_gguf_weights_are_decoded_once(name, size):
    payload = random_bytes(200 * size) % 60 + (90 if name == "mxfp4" else 0)  # Finite scales.
    payload[size * 3 :][:2] = 0  # In some formats, a scale of zero beside an offset.
    node = {"format": "gguf:" + name, "shape": [200, 256]}
    model, _ = build("DequantizePacked", 29, [payload.astype(np.uint8)], FORMS[-1], **node)
    (weights,) = onnx_reference(model, {})
    graph = model.graph
    graph.node.append(helper.make_node("Gemm", ["x", "y0"], ["product"], transB=1))
    graph.node.append(helper.make_node("Gather", ["y0", "picks"], ["rows"]))
    graph.input.append(helper.make_tensor_value_info("x", TensorProto.FLOAT, [2, 256]))
    graph.input.append(helper.make_tensor_value_info("picks", TensorProto.INT64, [3]))
    del graph.output[:]
    graph.output.extend(map(helper.make_empty_tensor_value_info, ["product", "rows"]))
    feed = {"x": draw(2, 256), "picks": ints(3, -1, 0)}
    loaded = ringlet.load(model, threads=1)
    product, rows = loaded.run(feed).values()
    assert relative_error(product, feed["x"] @ weights.T) < 1e-5
    assert relative_error(rows, weights[feed["picks"]]) < 1e-6
    assert "quantised_matmul" in str(ringlet.profile(model, feed))


def test_matmul_n_bits_in_float16():
    codes, scales, zeros, attributes = n_bit_operands(4, 32)
    inputs = [draw(2, 32, dtype=np.float16), codes, scales.astype(np.float16), zeros]
    check("MatMulNBits", 21, inputs, rtol=1e-3, atol=1e-3, **attributes)


def test_operands_must_fit_the_attributes():
    codes, scales, _, attributes = n_bit_operands(4, 32)
    refuses("MatMulNBits", 21, [draw(1, 32), codes[1:], scales], "the weights", **attributes)
    refuses("MatMulNBits", 21, [draw(1, 32), codes, scales[1:]], "the scales", **attributes)
    refuses("MatMulNBits", 21, [draw(1, 31), codes, scales], "cannot multiply", **attributes)
    refuses("MatMulNBits", 21, [draw(1, 32), codes, scales], "3 bits", **attributes | {"bits": 3})


@pytest.mark.parametrize("quant_type", [0, 1])
@pytest.mark.parametrize(("columns", "depth"), [(70, 32), (3, 21)])
def test_matmul_bnb4(quant_type, columns, depth):
    size = columns * depth
    inputs = [draw(2, depth), random_bytes((size + 1) // 2), draw(-(-size // 16))]
    attributes = {"K": depth, "N": columns, "block_size": 16, "quant_type": quant_type}
    check("MatMulBnb4", 21, inputs, atol=1e-5, domain=DOMAIN, **attributes)


@pytest.mark.parametrize("bits", [2, 4, 8])
@pytest.mark.parametrize("has_zeros", [False, True])
def test_gather_of_packed_bytes(bits, has_zeros):
    inputs = [random_bytes(5, 48 * bits // 8), ints(4, -5, 2, 2).reshape(2, 2), small_scales(5, 3)]
    inputs += [random_bytes(5, -(-3 * bits // 8))] * has_zeros
    check("GatherBlockQuantized", 21, inputs, bits=bits, block_size=16, domain=DOMAIN)


@pytest.mark.parametrize(("gather_axis", "quantize_axis"), [(0, 1), (1, 0), (1, 1)])
def test_gather_of_four_bit_integers(gather_axis, quantize_axis):
    codes = (random_bytes(20, 20) % 16).astype(np.int8) - 8
    scales, zeros = small_scales(2, 20), codes[:2]
    spread = [np.repeat(x, 16, 0)[:20] for x in (scales, zeros)]
    table = (codes - spread[1]) * spread[0]
    if quantize_axis == 1:
        codes, scales, zeros, table = codes.T, scales.T, zeros.T, table.T
    picks = ints(19, -20, 3)
    inputs = [codes.astype(ml_dtypes.int4), picks, scales, zeros.astype(ml_dtypes.int4)]
    axes = {"gather_axis": gather_axis, "quantize_axis": quantize_axis}
    expected = [np.take(table, picks, gather_axis)]
    check(
        "GatherBlockQuantized", 21, inputs, expected=expected, block_size=16, domain=DOMAIN, **axes
    )


def test_an_index_out_of_range_gathers_zeros():
    inputs = [random_bytes(5, 8), ints(5, 1, -6), small_scales(5, 1)]
    check("GatherBlockQuantized", 21, inputs, block_size=16, domain=DOMAIN)
