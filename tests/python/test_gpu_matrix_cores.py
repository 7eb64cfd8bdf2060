"""The kernels for matrix cores: their results on each mock chip, and their machine code."""

import numpy as np
import pytest

import machine_code
import ringlet
from casekit import Case, i64, parse
from compile_kernels import target_of
from gpu_kit import IS_WHOLE, only_in_whole
from test_gpu_drivers import machine, mock_library  # noqa: F401

CHIPS = ["sm_80", "gfx90a", "gfx1100", "gfx1201"]
NAMES = {np.float16: "float16", np.float32: "float"}


def case_of(text, runs, dtype, **weights):
    """Its outputs are the reference target's. `T` in the text is the type of the floats."""

    def typed(array):
        return array.astype(dtype) if array.dtype.kind == "f" else array

    model = parse(
        text.replace("T[", NAMES[dtype] + "["), **{n: typed(w) for n, w in weights.items()}
    )
    model.opset_import[0].version = 23
    model.opset_import.add(domain="com.microsoft", version=1)
    reference = ringlet.load(model, "reference")

    def expect(*values):
        feed = {port.name: value for port, value in zip(model.graph.input, values, strict=True)}
        return list(reference.run(feed).values())

    return Case(model, expect, [list(map(typed, run)) for run in runs])


def codes(draw, *shape):
    return (draw(*shape) * 64 + 128).astype(np.uint8) ^ (draw(*shape) * 8 + 16).astype(np.uint8)


def products(draw, dtype):
    """Each factor lies along its depth, across it, or off a 16-byte boundary. A bias has
    its product's own extent, so that it is added in the epilogue."""
    text = """main (T[m, k] a, T[k, n] b, T[k, m] at, T[n, k] bt) => (y, turned, shifted) {
        bias = ReduceSum <keepdims = 0> (b, zero)
        other_bias = ReduceSum <keepdims = 0> (bt, one)
        p = MatMul (a, b)
        y = Add (p, bias)
        left = Transpose (at)
        right = Transpose (bt)
        q = MatMul (left, right)
        turned = Add (q, other_bias)
        inner_a = Slice (a, start, end, one)
        inner_b = Slice (b, start, end, zero)
        r = MatMul (inner_a, inner_b)
        shifted = Add (r, bias)
    }"""
    sizes = [(24, 72, 40), (67, 37, 9), (136, 40, 136), (129, 11, 131), (16, 264, 8), (9, 0, 9)]
    sizes += [(1, 530, 37), (6, 300, 5)]  # Several groups share a GEMV's depth.
    runs = [[draw(m, k), draw(k, n) / 8, draw(k, m), draw(n, k) / 8] for m, k, n in sizes]
    axes = {"start": i64([1]), "end": i64([-7]), "zero": i64([0]), "one": i64([1])}
    return case_of(text, runs, dtype, **axes)


def convolutions(draw, dtype):
    """The first reads its image an element at a time, and the others mostly in chunks."""
    text = """main (T[n, 3, h, w] x) => (y, spread) {
        a = Conv <pads = [1, 2, 0, 1], strides = [2, 1]> (x, first, bias)
        b = Relu (a)
        c = Conv <pads = [1, 1, 1, 1], group = 2, dilations = [1, 2]> (b, second)
        y = Relu (c)
        spread = ConvTranspose <strides = [2, 2], pads = [1, 0, 1, 0]> (b, third)
    }"""
    weights = {"first": draw(16, 3, 3, 3) / 8, "second": draw(22, 8, 3, 2) / 8}
    weights |= {"third": draw(16, 8, 3, 2) / 8, "bias": draw(16)}
    return case_of(text, [[draw(2, 3, 9, 8)]], dtype, **weights)


def quantised(draw, dtype):
    text = """main (T[m, 96] x) => (y, z) {
        y = com.microsoft.MatMulNBits <K = 96, N = 21, block_size = 32> (x, nibbles, scales, zeros)
        w = DequantizeLinear <axis = 1> (bytes, column_scales)
        z = MatMul (x, w)
    }"""
    weights = {"nibbles": codes(draw, 21, 3, 16), "scales": draw(63) / 64, "zeros": codes(draw, 42)}
    weights |= {"bytes": (draw(96, 70) * 60).astype(np.int8), "column_scales": draw(70) / 512}
    return case_of(text, [[draw(67, 96)], [draw(2, 96)]], dtype, **weights)


def masked_attention(draw, dtype):
    text = """main (T[b, m, 24] q, T[b, 24, n] k, T[b, n, 37] v, T[m, n] mask) => (y) {
        products = MatMul (q, k)
        scores = Add (products, mask)
        weights = Softmax (scores)
        y = MatMul (weights, v)
    }"""

    def operands(batch, queries, keys):
        mask = np.where(np.tri(queries, keys, keys // 2), draw(queries, keys), -np.inf)
        q, k = draw(batch, queries, 24) / 4, draw(batch, 24, keys)
        return q, k, draw(batch, keys, 37), mask[:, ::-1]

    # The last splits its keys among groups.
    return case_of(text, [operands(1, 131, 72), operands(2, 9, 5), operands(1, 2, 300)], dtype)


def causal_attention(draw, dtype):
    text = """main (T[1, 2, m, 72] q, T[1, 1, m, 72] k, T[1, 1, m, 72] v) => (y) {
        y = Attention <is_causal = 1> (q, k, v)
    }"""
    runs = [[draw(1, 2, m, 72), draw(1, 1, m, 72), draw(1, 1, m, 72)] for m in (37, 1)]
    return case_of(text, runs, dtype)


def decoder(draw, dtype):
    """A prompt after a past, and then a token. A query sees a window of the keys, and a sink."""
    text = """main (T[1, m, 64] x, T[1, 2, n, 16] keys, T[1, 2, n, 16] values,
                    int32[1] last, int32 total) => (y, all_keys, all_values) {
        q = MatMul (x, wq)
        k = MatMul (x, wk)
        v = MatMul (x, wv)
        y, all_keys, all_values = com.microsoft.GroupQueryAttention
            <num_heads = 4, kv_num_heads = 2, local_window_size = 45>
            (q, k, v, keys, values, last, total, "", "", "", "", sinks)
    }"""

    def operands(m, n):
        lengths = np.array([m + n - 1], np.int32), np.array(m + n, np.int32)
        return draw(1, m, 64), draw(1, 2, n, 16), draw(1, 2, n, 16), *lengths

    weights = {"wq": draw(64, 64) / 8, "wk": draw(64, 32) / 8, "wv": draw(64, 32) / 8}
    return case_of(text, [operands(70, 59), operands(1, 141)], dtype, sinks=draw(4), **weights)


MODELS = [decoder, products, convolutions, quantised, masked_attention, causal_attention]
# A kernel takes a second or two to compile for the mock, so by default each model meets one chip.
SAMPLE = [
    (products, "gfx90a", "f16"),
    (convolutions, "gfx1201", "f16"),
    (quantised, "sm_80", "f16"),
    (masked_attention, "sm_80", "f16"),
    (decoder, "gfx1100", "f16"),
]
WHOLE = [(model, chip, kind) for model in MODELS for chip in CHIPS for kind in ("f16", "bf16")]


@pytest.mark.parametrize(("model", "chip", "kind"), WHOLE if IS_WHOLE else SAMPLE)
def test_results_are_the_references(machine, model, chip, kind):  # noqa: F811
    """A float16 model needs no option. A float32 one is given the precision bf16."""

    def case(draw):
        return model(draw, np.float16 if kind == "f16" else np.float32)

    if (model, chip, kind) == (convolutions, "sm_80", "bf16"):
        pytest.skip("on CUDA these stay float32, for cuDNN")
    flags = ["--atol", 4e-3, "--rtol", 2e-3]
    if kind == "bf16":
        flags = ["--precision", "bf16", "--atol", 3e-2, "--rtol", 1e-2]
    debug = "lazy,skip=cublas,skip=cudnn,skip=fuse_steps"
    machine.verify(case, *flags, target=target_of(chip), debug=debug, MOCK_GPU_AMD_CHIP=chip)
    launched = b"".join(path.read_bytes() for path in (machine.folder / "cache/kernels").iterdir())
    assert b"_cores" in launched
    if kind == "f16":  # With a precision, `verify` also runs the model in float32.
        assert b"ringlet_gemm_tiles" not in launched
        assert b"ringlet_attention_tiles" not in launched


def test_chip_with_no_matrix_cores_has_the_portable_kernels(machine):  # noqa: F811
    def case(draw):
        text = "main (T[9, 20] a, T[20, 9] b) => (y) { y = MatMul (a, b) }"
        return case_of(text, [[draw(9, 20), draw(20, 9)]], np.float16)

    machine.verify(case, "--atol", 0, "--rtol", 0, target="hip", MOCK_GPU_AMD_CHIP="gfx1030")
    launched = b"".join(path.read_bytes() for path in (machine.folder / "cache/kernels").iterdir())
    assert b"ringlet_gemm_tiles" in launched


@only_in_whole
@pytest.mark.parametrize("chip", CHIPS)
def test_every_variant_agrees_with_the_default(machine, chip):  # noqa: F811
    """Tuning runs each, and says if one differs."""

    def case(draw):
        text = "main (T[m, k] a, T[k, n] b) => (y) { y = MatMul (a, b) }"
        runs = [[draw(m, k), draw(k, n) / 8] for m, k, n in [(72, 104, 67), (9, 680, 16)]]
        return case_of(text, runs, np.float16)

    debug = "lazy,skip=cublas,skip=fuse_steps"
    machine.verify(case, "--tune", target=target_of(chip), debug=debug, MOCK_GPU_AMD_CHIP=chip)
    assert machine.printed.count("tuned matmul") == 2
    assert "will not use" not in machine.printed


def needs_tools(architecture):
    if not machine_code.can_check(architecture):
        pytest.skip(f"needs the compiler and the disassembler for {architecture}")


@pytest.mark.parametrize("model", machine_code.MODELS if IS_WHOLE else ["gemm"])
@pytest.mark.parametrize("architecture", machine_code.ARCHITECTURES if IS_WHOLE else CHIPS[:2])
def test_machine_code(architecture, model):
    needs_tools(architecture)
    sources = machine_code.sources_of(model, target_of(architecture))
    assert any("_cores(" in source for source in sources)
    for source in sources:
        assert machine_code.examine(source, architecture)[1] == []


@pytest.mark.parametrize("architecture", CHIPS[:2])
def test_machine_code_would_show_a_wait(architecture):
    """Here each chunk is used as soon as it is asked for."""
    needs_tools(architecture)
    sources = machine_code.sources_of("gemm", target_of(architecture))
    source = next(text for text in sources if "TILE_ROWS 64" in text)
    line = "is_inside[i] = at.is_inside;"
    eager = source.replace(line, line + " if (fetched[i][0][0] == 7) *(volatile u16*)data = 0;")
    assert "waits between a tile's loads" in machine_code.examine(eager, architecture)[1]
