"""Operators that reshape, cut, join, pad and index, in each of their opset forms."""

import itertools

import numpy as np
import pytest

import ringlet
from casekit import parse
from operator_kit import TARGETS, assert_same, build, check, draw, floats, ints, refuses

HUGE = np.iinfo(np.int64).max
X = draw(2, 3, 4)


@pytest.mark.parametrize(
    "shape", [(4, 6), (-1,), (0, -1), (0, 0, 2, 2), (2, -1, 0), (-1, 0), (1, 24, 1)], ids=str
)
def test_reshape(shape):
    check("Reshape", 7, [X, ints(*shape)])


def test_reshape_of_empty_tensors():
    check("Reshape", 14, [draw(0, 3, 4), ints(3, 4, 0)], allowzero=1)
    check("Reshape", 13, [draw(0, 3, 4), ints(0, 12)])
    check("Reshape", 13, [draw(0, 3, 4), ints(-1, 6)])
    check("Reshape", 13, [draw(1, 1), ints()])


@pytest.mark.parametrize(
    ("shape", "message"),
    [
        ((5, 5), "reshape"),
        ((5, -1), "reshape"),
        ((-1, -1), "more than one"),
        ((-2, -12), "negative"),
    ],
)
def test_reshape_refuses(shape, message):
    refuses("Reshape", 13, [X, ints(*shape)], message)


def test_reshape_refuses_a_product_that_wraps():
    refuses("Reshape", 13, [X, ints(2**61 + 3, 8)], "too large")


def test_squeeze_and_unsqueeze():
    x = draw(1, 3, 1, 2)
    check("Squeeze", 7, [x], axes=[0, 2])
    check("Squeeze", 11, [x], axes=[-2])
    check("Squeeze", 11, [x])
    check("Squeeze", 13, [x, ints(2, 0)])
    check("Unsqueeze", 7, [X], axes=[0, 4])
    check("Unsqueeze", 11, [X], axes=[-1, 1])
    check("Unsqueeze", 13, [X, ints(3, 0)])
    refuses("Squeeze", 13, [x, ints(1)], "squeeze")


@pytest.mark.parametrize("axis", range(-3, 4))
def test_flatten(axis):
    check("Flatten", 11, [X], axis=axis)


def test_shape_size_and_transpose():
    check("Shape", 7, [X])
    check("Shape", 15, [X], start=-2, end=9)
    check("Shape", 15, [X], start=2, end=1)
    check("Size", 7, [X])
    check("Transpose", 7, [X])
    check("Transpose", 7, [X], perm=[1, 2, 0])
    refuses("Transpose", 13, [X], "permutation", perm=[0, 0, 1])


def test_expand_and_tile():
    check("Expand", 8, [draw(3, 1), ints(2, 1, 4)])
    check("Expand", 8, [X, ints(1)])
    check("Expand", 13, [draw(1, 2), ints(0, 1)])
    check("Tile", 7, [draw(2, 1, 3), ints(2, 3, 1)])
    check("Tile", 13, [draw(2, 3), ints(0, 2)])
    refuses("Expand", 13, [X, ints(3)], "broadcast")
    refuses("Tile", 13, [X, ints(1, -1, 1)], "negative")


def test_blocks_of_pixels():
    check("DepthToSpace", 7, [draw(2, 8, 2, 3)], blocksize=2)
    check("DepthToSpace", 11, [draw(2, 8, 2, 3)], blocksize=2, mode="CRD")
    check("SpaceToDepth", 7, [draw(2, 3, 4, 6)], blocksize=2)
    refuses("SpaceToDepth", 13, [draw(1, 1, 3, 4)], "multiple", blocksize=2)


def sliced(x, start, end, step):
    """As NumPy, except that a backward slice which starts before the front starts at it."""
    return x[max(start, -len(x)) if step < 0 else start : end : step]


BOUNDS = [-HUGE - 1, -HUGE, -5, -4, -2, -1, 0, 1, 3, 4, 5, 2**31 - 1, HUGE]
STEPS = [1, 2, -1, -3, HUGE, -HUGE - 1]
VECTORS = [np.arange(length, dtype=np.float32) for length in (0, 1, 4, 7)]


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("bounds_are", ["constant", "static"])
def test_every_kind_of_slice(bounds_are, target):
    for start, end, step in itertools.product(BOUNDS, BOUNDS, STEPS):
        inputs = [VECTORS[0], ints(start), ints(end), None, ints(step)]
        model, feed = build("Slice", 13, inputs, ("symbolic", bounds_are))
        compiled = ringlet.load(model, target=target, threads=1)
        for x in VECTORS:
            actual = compiled.run(feed | {"x0": x})["y0"]
            assert actual.tolist() == sliced(x, start, end, step).tolist(), (x, start, end, step)


def test_slice_forms():
    check("Slice", 9, [X], starts=[1, -3], ends=[HUGE, -1])
    check("Slice", 9, [X], starts=[1], ends=[3], axes=[2])
    check("Slice", 10, [X, ints(3, 0), ints(0, 2), ints(2, 1), ints(-2, 1)])
    check("Slice", 11, [X, *(np.array([value], np.int32) for value in (1, 9, -1))])
    refuses("Slice", 13, [X, ints(0), ints(2), ints(0), ints(0)], "step is 0")
    refuses("Slice", 13, [X, ints(0, 0), ints(1, 1), ints(0, -3)], "twice")


def test_split():
    check("Split", 7, [X], outputs=2, axis=2)
    check("Split", 11, [X], outputs=3, axis=-1, split=[1, 0, 3])
    check("Split", 13, [X, ints(2, 1)], outputs=2, axis=1)
    check("Split", 18, [draw(7)], outputs=3, num_outputs=3)
    refuses("Split", 13, [draw(7)], "add up", outputs=2)
    refuses("Split", 13, [draw(7), ints(3, 3)], "add up", outputs=2)
    refuses("Split", 13, [draw(7), ints(8, -1)], "negative", outputs=2)
    refuses("Split", 13, [draw(2), ints(HUGE, HUGE, 4)], "too large", outputs=3)


def test_concat():
    check("Concat", 7, [X, draw(2, 0, 4), draw(2, 1, 4)], axis=1)
    check("Concat", 11, [X, X], axis=-1)
    refuses("Concat", 13, [X, draw(3, 3, 4)], "concatenate", axis=1)


@pytest.mark.parametrize("mode", ["constant", "reflect", "edge"])
def test_pad(mode):
    check("Pad", 7, [X], pads=[0, 1, 2, 1, 0, 3], mode=mode, value=1.5)
    check("Pad", 11, [X, ints(0, -1, 2, 1, 1, -1), np.float32(2)], mode=mode)
    check("Pad", 18, [X, ints(1, 2), None, ints(-1)], mode=mode)


def test_pad_refuses():
    refuses("Pad", 13, [X, ints(0, 0, -3, 0, 0, -2)], "pad")
    refuses("Pad", 13, [draw(0), ints(1, 1)], "pad", mode="edge")


@pytest.mark.parametrize(
    "indices", [np.int64(-1), ints(2), ints(0, -3, 1), ints(1).reshape(1, 1), ints()], ids=str
)
def test_gather(indices):
    check("Gather", 7, [X, indices], axis=1)
    check("Gather", 11, [X, indices.astype(np.int32)], axis=-1)


@pytest.mark.parametrize("indices", [np.int64(2), np.int64(-3), ints(0, HUGE)], ids=str)
def test_an_index_out_of_range_is_an_error(indices):
    refuses("Gather", 13, [X, indices], "out of range")


def test_gather_elements_and_tuples():
    check("GatherElements", 11, [X, draw(2, 5, 3, dtype=np.int64) % 6 - 3], axis=1)
    check("GatherND", 11, [X, ints(1, -1, 0, 2).reshape(2, 2)])
    check("GatherND", 12, [X, ints(2, 0, -1, 1).reshape(2, 2, 1)], batch_dims=1)
    refuses("GatherND", 13, [X, ints(0, 3).reshape(1, 2)], "out of range")


def test_scatter():
    indices = ints(0, 2, -1, 1).reshape(2, 2)
    check("Scatter", 9, [draw(2, 4), indices % 4, draw(2, 2)], axis=1)
    check("ScatterElements", 11, [draw(3, 4), indices, draw(2, 2)], axis=-1)
    check("ScatterND", 11, [X, ints(1, -1, 0, 0).reshape(2, 2), draw(2, 4)])
    refuses("ScatterND", 13, [X, ints(0, 1).reshape(2, 1), draw(1, 3, 4)], "updates")
    refuses("ScatterElements", 13, [draw(3), ints(3), draw(1)], "out of range")


@pytest.mark.parametrize("reduction", ["add", "mul", "min", "max"])
def test_scatter_combines_repeats(reduction):
    check("ScatterElements", 18, [draw(3), ints(0, 2, 0, -3), draw(4)], reduction=reduction)
    check("ScatterND", 18, [X, ints(1, 1, 0).reshape(3, 1), draw(3, 3, 4)], reduction=reduction)


def test_one_hot():
    check("OneHot", 9, [ints(0, 2, 7), np.int64(3), floats(-1, 4)])
    check("OneHot", 11, [floats(-1, 2, -4, 0).reshape(2, 2), floats(3), floats(0, 1)], axis=1)


@pytest.mark.parametrize("width", [1, 3, 7, 12, 16, 32, 33])
def test_concat_of_short_rows(width):
    rows = np.arange(5 * width, dtype=np.uint8).reshape(5, width)
    check("Concat", 13, [rows, ~rows], axis=1)


def test_reverse_sequence_and_trilu():
    check("ReverseSequence", 10, [X, ints(3, 1)], batch_axis=0, time_axis=1)
    check("Trilu", 14, [X, np.int64(-1)], upper=0)
    refuses("ReverseSequence", 10, [X, ints(1, 3, 1)], "length")


@pytest.mark.parametrize(("width", "k"), [(4, -1), (4, -9), (4, 9), (32767, 32766), (32768, 32767)])
def test_a_diagonal_may_lie_anywhere(width, k):
    ones = np.ones((3, width), np.float32)
    check("EyeLike", 9, [ones], k=k)
    check("Trilu", 14, [ones, np.int64(k)])
    check("Trilu", 14, [ones, np.int64(k)], upper=0)


@pytest.mark.parametrize(
    ("op_type", "operands"),
    [
        ("Reshape", [ints(-1, 0)]),
        ("Expand", [ints(2, 1, 1)]),
        ("Tile", [ints(2, 1)]),
        ("Pad", [ints(1, 0, 0, 2)]),
        ("Slice", [ints(1), ints(3)]),
    ],
)
def test_sizes_that_arrive_as_data_compile_nothing_more(op_type, operands):
    model, feed = build(op_type, 13, [draw(4, 2), *operands], ("symbolic", "static"))
    compiled = ringlet.load(model)
    for x in (draw(4, 2), draw(5, 7)):
        fixed, _ = build(op_type, 13, [x, *operands], ("constant", "constant"))
        expected = ringlet.load(fixed, target="reference").run({})["y0"]
        assert_same(compiled.run(feed | {"x0": x})["y0"], expected)
    assert compiled.late_compilations == 0


HEADS_BY_LENGTH = """
main (float[2, N, 4] x) => (float[?, ?, ?] y) <int64[1] rest = {-1}> {
  length = Shape <start = 1, end = 2> (x)
  one = Constant <value = int64[1] {1}> ()
  target = Concat <axis = 0> (length, one, rest)
  y = Reshape (x, target)
}"""


def test_an_empty_input_never_gets_a_shape_that_onnx_would_not_give():
    model = ringlet.load(parse(HEADS_BY_LENGTH))
    assert_same(model.run({"x": X})["y"], X.reshape(3, 1, 8))
    assert model.run({"x": draw(2, 0, 4)})["y"].shape == (2, 1, 0)


def test_an_empty_selection_copies_the_extent():
    text = """
    main (bool[2, 3] mask) => (int64[?, ?] y) <int64[1] rest = {-1}> {
      found = NonZero (mask)
      count = Shape <start = 1> (found)
      target = Concat <axis = 0> (count, rest)
      y = Reshape (found, target)
    }"""
    model = ringlet.load(parse(text))
    assert model.run({"mask": np.ones((2, 3), bool)})["y"].shape == (6, 2)
    assert model.run({"mask": np.zeros((2, 3), bool)})["y"].shape == (2, 0)
