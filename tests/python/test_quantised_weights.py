"""Weights that are quantised in blocks, beside float activations."""

import ml_dtypes
import numpy as np
import pytest

from operator_kit import check, draw, ints, refuses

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
