"""What saves launches when a decoder takes one token, on OpenCL."""

import re

import numpy as np
import pytest

import ringlet
from casekit import Draw, f32, i64, parse
from harness import command, save

draw = Draw("decoding")
LAYER = """main (float[b, n, 256] x, float[b, 4, p, 64] past_k, float[b, 4, p, 64] past_v,
                 bool[n, t] seen)
             => (float[b, n, 256] y, float[b, 4, t, 64] k, float[b, 4, t, 64] v) {
    normal = LayerNormalization (x, scale, shift)
    q0 = MatMul (normal, wq)   q1 = Add (q0, bq)   q2 = Mul (q1, eighth)
    k2 = MatMul (normal, wk)
    v1 = MatMul (normal, wv)   v2 = Add (bv, v1)
    q3 = Reshape (q2, heads)   q = Transpose <perm = [0, 2, 1, 3]> (q3)
    k3 = Reshape (k2, heads)   k4 = Transpose <perm = [0, 2, 1, 3]> (k3)
    v3 = Reshape (v2, heads)   v4 = Transpose <perm = [0, 2, 1, 3]> (v3)
    k = Concat <axis = 2> (past_k, k4)
    v = Concat <axis = 2> (past_v, v4)
    keys = Transpose <perm = [0, 1, 3, 2]> (k)
    products = MatMul (q, keys)
    mask = Where (seen, zero, lowest)
    scores = Add (products, mask)
    weights = Softmax (scores)
    attended = MatMul (weights, v)
    turned = Transpose <perm = [0, 2, 1, 3]> (attended)
    joined = Reshape (turned, whole)
    y = MatMul (joined, wo)
}"""


def test_token_takes_few_launches_and_a_prompt_agrees():
    weights = {name: draw(256, 256) / 16 for name in ("wq", "wk", "wv", "wo")}
    weights |= {name: draw(256) for name in ("scale", "shift", "bq", "bv")}
    weights |= {"eighth": f32(0.125), "zero": f32(0), "lowest": f32(-np.inf)}
    proto = parse(LAYER, heads=i64([0, 0, 4, 64]), whole=i64([0, 0, 256]), **weights)
    model, reference = ringlet.load(proto, "opencl"), ringlet.load(proto, "reference")

    for batch, tokens, past in (2, 1, 3), (1, 3, 5), (2, 3, 0), (1, 1, 70):
        feed = {"x": draw(batch, tokens, 256), "seen": np.tri(tokens, past + tokens, past, bool)}
        feed |= {"past_k": draw(batch, 4, past, 64), "past_v": draw(batch, 4, past, 64)}
        expected = reference.run(feed)
        for name, value in model.run(feed).items():
            np.testing.assert_allclose(value, expected[name], rtol=1e-4, atol=1e-4)
    # The norm with Q, K and V; the caches, which a stream would append to in one; attention; and y.
    assert ringlet.profile(model, feed, runs=1).launches <= 1 + 2 + 1 + 1


@pytest.mark.parametrize(
    ("more", "products"),
    [
        ("y = Identity (a)  z = Add (b, row)", 1),
        ("y = Add (a, row)  z = Mul (b, row)", 2),  # Neither epilogue holds the other.
        ("y = Identity (a)  z = Tanh (b)", 2),
        ("y = Identity (a)  z = Add (b, x)", 2),
        ("y = Identity (a)  z = MatMul (b, first)", 3),  # The weights would be kept twice.
    ],
)
def test_products_are_merged_only_if_nothing_is_lost(tmp_path, monkeypatch, more, products):
    monkeypatch.setenv("RINGLET_DEBUG", "verify,skip=fuse_steps")
    text = f"""main (float[n, 256] x) => (float[n, 256] y, float[n, 256] z) {{
        a = MatMul (x, first)
        b = MatMul (x, second)
        {more}
    }}"""
    path = save(tmp_path, parse(text, first=draw(256, 256), second=draw(256, 256), row=draw(256)))
    listing = command("compile", path, "--target", "cuda", "--emit", "optimized").out
    assert len(re.findall(r"= matmul\(", listing)) == products
