"""Pinning the extents of inputs, and freeing those that an exporter baked in."""

import numpy as np
import onnx
import onnxruntime
import pytest

import ringlet
from casekit import Draw, f32, i64, parse
from harness import assert_same, command, save

DRAW = Draw("shapes")


def graph(shape, body, **weights):
    """A list among the weights is int64. The output's declared shape is wrong on purpose."""
    arrays = {name: i64(each) if isinstance(each, list) else each for name, each in weights.items()}
    return parse(f"main (float{list(shape)} x) => (float[9] y) {{ {body} }}", **arrays)


def on_onnxruntime(model, x):
    options = onnxruntime.SessionOptions()
    options.log_severity_level, options.intra_op_num_threads = 4, 1
    return onnxruntime.InferenceSession(model.SerializeToString(), options).run(None, {"x": x})[0]


# Each exports a model for one shape of its input, as tracing would.
def classifier(n, c, h, w):
    body = "p = GlobalAveragePool (x)  f = Reshape (p, s)  y = MatMul (f, k)"
    return graph((n, c, h, w), body, s=[n, -1], k=Draw("k")(c, 2))


def detector(n, c, h, w):
    body = "t = Transpose <perm = [0, 2, 3, 1]> (x)  y = Reshape (t, s)"
    return graph((n, c, h, w), body, s=[n, h * w * c // 2, 2])


def tokens_and_back(n, c, h, w):
    body = """a = Reshape (x, flat)  t = Transpose <perm = [0, 2, 1]> (a)
      joined = Concat <axis = 1> (token, t)  mixed = Softmax <axis = 1> (joined)
      rest = Slice (mixed, one, end, one)  y = Reshape (rest, back)"""
    token = np.repeat(Draw("token")(1, 1, c), n, 0)
    shapes = {"flat": [n, c, h * w], "one": [1], "end": [h * w + 1], "back": [n, h, w, c]}
    return graph((n, c, h, w), body, token=token, **shapes)


def batched_heads(n, c, h, w):
    body = """a = Reshape (x, heads)  t = Transpose <perm = [0, 2, 1]> (a)
      m = MatMul (a, t)  y = Reshape (m, back)"""
    return graph((n, c, h, w), body, heads=[n * c, h, w], back=[n, c, h, h])


def sequence_first(n, c, h, w):
    body = """a = Reshape (x, flat)  s = Transpose <perm = [2, 0, 1]> (a)  q = Reshape (s, heads)
      u = Transpose <perm = [1, 0, 2]> (q)  v = Softmax <axis = 1> (u)
      b = Transpose <perm = [1, 0, 2]> (v)  r = Reshape (b, rows)
      g = Gemm (r, k)  y = Reshape (g, back)"""
    shapes = {"flat": [n, c, -1], "heads": [-1, 2 * n, c // 2], "rows": [h * w * n, c]}
    return graph((n, c, h, w), body, k=Draw("k")(c, 3), back=[h * w, n, 3], **shapes)


def merged_both_ways(n, c, h, w):
    body = """sums = ReduceSum <keepdims = 0> (x, image)  wide = Unsqueeze (sums, last)
      s = Mul (wide, v)  a = Reshape (s, rows)  b = MatMul (a, k)
      t = Transpose <perm = [1, 0, 2]> (s)  d = Reshape (t, rows)  e = MatMul (d, k)
      f = Reshape (b, batch_first)  g = Reshape (e, batch_second)
      u = Transpose <perm = [1, 0, 2]> (g)  y = Mul (f, u)"""
    shapes = {"rows": [n * c, 2], "batch_first": [n, c, 3], "batch_second": [c, n, 3]}
    weights = {"k": Draw("k")(2, 3), "v": f32([1, 2]), "image": [2, 3], "last": [2]}
    return graph((n, c, h, w), body, **weights, **shapes)


def resized(n, c, h, w):
    return graph((n, c, h, w), "y = Resize (x, , , s)", s=[n, c, 5, 7])


def recurrent(n, c, h, w):
    body = """a = Reshape (x, flat)  s = Transpose <perm = [2, 0, 1]> (a)
      all, y = RNN <hidden_size = 2> (s, k, r, , , start)"""
    draw = Draw("rnn")
    weights = {"k": draw(1, 2, c), "r": draw(1, 2, 2), "start": np.repeat(draw(1, 1, 2), n, 1)}
    return graph((n, c, h, w), body, flat=[n, c, h * w], **weights)


def in_bodies(n, c, h, w):
    body = """y = Loop (two, "") <body = b (int64 i, bool go) => (bool go, float[] row) {
      s = Constant <value_ints = [%d, %d]> ()
      row = Reshape (x, s)
    }>""" % (n, c * h * w)  # noqa: UP031
    return graph((n, c, h, w), body, two=i64(2))


EXPORTS = [classifier, detector, tokens_and_back, batched_heads, sequence_first, resized]
EXPORTS += [merged_both_ways, recurrent, in_bodies]


@pytest.mark.parametrize("export", EXPORTS)
def test_freed_model_is_what_exporting_again_would_give(export, tmp_path):
    path, free = save(tmp_path, export(1, 4, 6, 6)), ("batch", 4, None, None)
    freed = ringlet.load(path, shapes={"x": free})
    assert freed.inputs[0].shape == free
    ringlet.repair(path, tmp_path / "freed.onnx", shapes={"x": free})
    written = onnx.load(tmp_path / "freed.onnx")
    onnx.checker.check_model(written, full_check=True)
    for shape in [(1, 4, 6, 6), (3, 4, 2, 5)]:
        x = DRAW(*shape)
        expected = on_onnxruntime(export(*shape), x)
        pinned = ringlet.load(path, shapes={"x": shape})
        assert pinned.outputs[0].shape == expected.shape
        results = [each.run({"x": x})["y"] for each in (freed, pinned)]
        for y in [*results, on_onnxruntime(written, x)]:
            np.testing.assert_allclose(y, expected, rtol=1e-4, atol=1e-5, strict=True)


@pytest.mark.parametrize("export", [classifier, detector, batched_heads, sequence_first, resized])
def test_batch_that_was_not_one(export):
    x = DRAW(3, 4, 2, 2)
    y = ringlet.load(export(2, 4, 2, 2), shapes={"x": (None, 4, 2, 2)}).run({"x": x})["y"]
    np.testing.assert_allclose(y, on_onnxruntime(export(3, 4, 2, 2), x), 1e-4, 1e-5, strict=True)


@pytest.mark.parametrize(
    ("model", "shape"),
    [
        (graph((1, 4), "[culprit] y = Add (x, k)", k=DRAW(4)), (1, None)),
        (graph((1, 4), "[culprit] y = Add (x, k)", k=DRAW(4)), (1, 5)),
        (
            graph(
                (1, 2, 2), "f = Reshape (x, s) [culprit] y = Gemm (f, k)", s=[-1, 4], k=DRAW(4, 1)
            ),
            (1, 2, None),
        ),
        (graph((1, 6), "[culprit] y = Reshape (x, s)", s=[1, 2, 3]), (1, None)),
        (graph((1, 6, 2), "[culprit] y = Reshape (x, s)", s=[6, 1, 2]), (None, 6, 2)),
        (graph((3, 1, 4), "[culprit] y = Reshape (x, s)", s=[3, 2, 2]), (3, None, 4)),
        (graph((1, 4), "f = Reshape (x, s) [culprit] y = Softmax (f)", s=[4]), (None, 4)),
        (graph((1, 4, 2), "f = Reshape (x, s) [culprit] y = ArgMax (f)", s=[4, 2]), (3, 4, 2)),
        (graph((4,), "[culprit] y = Slice (x, a, b)", a=[3], b=[4]), (None,)),
        (
            graph(
                (1, 4),
                "f = Compress <axis = 0> (x, c) [culprit] y = Reshape (f, s)",
                s=[1, -1],
                c=np.array([True]),
            ),
            (None, 4),
        ),
    ],
)
def test_constant_that_cannot_fit_names_its_node(model, shape):
    with pytest.raises(ringlet.InvalidInput, match=r'not fit the new shapes.*\n  in \w+ "culprit"'):
        ringlet.load(model, shapes={"x": shape})


def test_table_that_still_suits_smaller_sizes():
    body = "n = Shape (x)  part = Slice (table, zero, n)  y = Add (x, part)"
    model = ringlet.load(graph((4,), body, table=f32([1, 2, 3, 4]), zero=[0]), shapes={"x": [None]})
    assert_same(model.run({"x": f32([1, 1])})["y"], f32([2, 3]))


def test_pinned_extents_are_checked_and_compiled_in(tmp_path):
    path = save(tmp_path, "main (float[n,m] x) => (float[n,m] y) { y = Neg (x) }")
    model = ringlet.load(path, shapes={"x": (np.int64(2), None)})
    assert (model.inputs[0].shape, model.outputs[0].shape) == ((2, "m"), (2, "m"))
    with pytest.raises(ringlet.InvalidInput, match=r'shape \[2, "m"\]'):
        model.run({"x": DRAW(3, 1)})
    for text in ("x=2x5", "x=[2, 5]"):
        assert "f32[2, 5]" in command("compile", path, "--emit", "ir", "--shapes", text).out
    for text in ("x", "x=[2,5", "x=2xn", "x=[2,5]x=[2,5]", "x=[2,5],", "x=[2,5]\\"):
        assert "shapes must look like" in command("run", path, "--shapes", text, status=2).err


@pytest.mark.parametrize(
    ("shapes", "words"),
    [
        ({"z": (1,)}, 'no input "z" to give a shape; it takes "x", "s", "w"'),
        ({"x": (1,)}, "has 2 axes"),
        ({"x": (0, 1)}, "from 1 to"),
        ({"x": (1 << 70, 1)}, "from 1 to"),
        ({"x": (1.5, 1)}, "not float"),
        ({"x": (1,) * 65}, "limit is 64"),
        ({"x": 3}, "tuple"),
        ({"s": (1,)}, "not a tensor"),
        ({"w": (2,)}, r"its default is \[1\]"),
        ([(1, 1)], "dict"),
    ],
)
def test_bad_shapes(shapes, words):
    text = "main (float[n,1] x, seq(float[1]) s, float[1] w) => (float[n,1] y) { y = Add (x, w) }"
    with pytest.raises(ringlet.InvalidInput, match=words):
        ringlet.load(parse(text, w=f32([1])), shapes=shapes)
