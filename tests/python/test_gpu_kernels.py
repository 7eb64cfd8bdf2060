"""The printed kernels: ONNX's node tests on OpenCL, and each family through NVRTC and hiprtc."""

import re

import numpy as np
import pytest

import ringlet
from casekit import Draw, f32, i64, parse
from compile_kernels import batched, compile_text, find_compiler, kernels_of, spills, target_of
from gpu_kit import sample
from harness import save
from make_kernel_models import fused_scan, fused_steps, fused_while
from test_node_tests import CASES, as_given, check_case

# Every extent that can be is a symbol, so that each variant of each kernel is printed.
EVERY_FAMILY = """main (
    float[n, c, h, w] x, float[8, c, 3, 3] f, float[c, 8, 2, 2] t,
    float[b, m, 64] q, float[b, 64, s] k, float[b, s, 64] v,
    float[r, d] a, float[d] g, int64[p] i, float[p, d] u, int64[p, 1] at, float16[r, d] half,
    float[1, e, 4] boxes, float[1, l, e] scores, float[1, o, 2] signal
) => (
    conv, spread, pooled, narrow, attended, product, normal, soft, total, best, running, top,
    order, found, kept, picked, put, padded, joined, spectrum, noise, cast, resized
) {
    conv = Conv (x, f)
    spread = ConvTranspose <strides = [2, 2]> (x, t)
    pooled = MaxPool <kernel_shape = [2, 2]> (x)
    narrow = Conv <group = 8> (conv, depthwise)
    products = MatMul (q, k)
    weights = Softmax (products)
    attended = MatMul (weights, v)
    product = com.microsoft.MatMulNBits <K = 64, N = 256, block_size = 32> (q, codes, scales)
    normal = LayerNormalization (a, g)
    soft = LogSoftmax (a)
    total = ReduceSum (a)
    best = ArgMax (a)
    running = CumSum (a, zero)
    top, order = TopK (a, one)
    found = NonZero (a)
    kept = NonMaxSuppression (boxes, scores, one)
    picked = Gather (a, i)
    put = ScatterND <reduction = "add"> (a, at, u)
    padded = Pad <mode = "reflect"> (a, pads)
    joined = Concat <axis = 0> (a, u)
    spectrum = DFT (signal)
    noise = RandomNormalLike (a)
    small = Cast <to = 17> (half)
    cast = Cast <to = 10> (small)
    resized = Resize <mode = "linear"> (x, "", twice)
}"""


@pytest.mark.parametrize("case", sample(CASES, 40))
def test_node_on_opencl(case, request):
    if "tree_ensemble" in request.node.name:
        reason = "trees run on the host, which these tests forbid"
        request.applymarker(pytest.mark.xfail(reason=reason, raises=ringlet.Unsupported))
    check_case(case, as_given, "opencl")


@pytest.mark.parametrize("architecture", ["sm_80", "gfx90a"])
def test_fused_kernels_compile_with_no_spills(architecture, tmp_path):
    target = target_of(architecture)
    if find_compiler(target) is None:
        pytest.skip(f"the compiler for {target} is not installed")
    models = [
        save(tmp_path / b.__name__, b(Draw("seed")).model)
        for b in (fused_steps, fused_scan, fused_while)
    ]
    sources = [text for path in models for text in kernels_of(path, target) if "_fused_" in text]
    assert len(sources) == 3
    assert spills(sources, architecture) == [0, 0, 0]


@pytest.mark.parametrize("architecture", ["sm_80", "gfx90a"])
def test_every_family_compiles(architecture, tmp_path):
    target = target_of(architecture)
    if find_compiler(target) is None:
        pytest.skip(f"the compiler for {target} is not installed")
    model = parse(
        EVERY_FAMILY,
        depthwise=np.ones((8, 1, 3, 3), np.float32),
        codes=np.ones((256, 2, 16), np.uint8),
        scales=np.ones(512, np.float32),
        zero=i64(0),
        one=i64([1]),
        pads=i64([1, 1, 1, 1]),
        twice=f32([1, 1, 2, 2]),
    )
    model.opset_import.add(domain="com.microsoft", version=1)
    text = batched(sorted(kernels_of(save(tmp_path, model), target)))
    for name in ("gemm_tiles", "attention_decode", "suppress", "fourier_pass", "narrow_conv"):
        assert f"ringlet_{name}(" in text
    worked, log = compile_text(text, architecture, ["--ptxas-options=-v"] * (target == "cuda"))
    assert worked, log
    if target == "cuda":
        # An array that has left the registers costs a kernel most of its speed.
        frames = re.findall(r"properties for \S*(ringlet_[a-z_]+).*\n\D*(\d+) bytes stack", log)
        assert len(frames) > 40
        assert [(name, size) for name, size in frames if size != "0"] == []
