"""Reductions, searches and linear algebra, in each of their opset forms."""

import numpy as np
import pytest

from operator_kit import check, draw, floats, ints, onnx_reference, refuses

X = draw(2, 3, 4)
REDUCTIONS = ["L1", "L2", "LogSum", "LogSumExp", "Max", "Mean", "Min", "Prod", "Sum", "SumSquare"]


@pytest.mark.parametrize("op_type", ["Reduce" + name for name in REDUCTIONS])
def test_reduction(op_type):
    x = abs(X) if op_type == "ReduceLogSum" else X
    check(op_type, 7, [x])
    check(op_type, 11, [x], axes=[-1, 0], keepdims=0)
    check(op_type, 18, [x, ints(1)])
    check(op_type, 18, [x, ints()], noop_with_empty_axes=1, oracle=onnx_reference)
    refuses(op_type, 18, [x, ints(3)], "axis 3")


@pytest.mark.parametrize("op_type", ["ReduceMean", "ReduceL2", "ReduceMax", "ReduceProd"])
def test_integer_reduction(op_type):
    check(op_type, 13, [draw(5, 3, dtype=np.int32)], axes=[1])


def test_reductions_do_not_overflow():
    check("ReduceMean", 13, [np.int32([2**31 - 1] * 2)], expected=[np.int32([2**31 - 1])])
    check("ReduceLogSumExp", 13, [floats(1000, 1000)], expected=[floats(1000 + np.log(2))])
    check("ReduceMean", 13, [np.full(9, 60_000, np.float16)], expected=[np.float16([60_000])])


@pytest.mark.parametrize("exclusive", [0, 1])
@pytest.mark.parametrize("reverse", [0, 1])
def test_running_sum(reverse, exclusive):
    check("CumSum", 11, [X, np.int32(-2)], reverse=reverse, exclusive=exclusive)
    check("CumSum", 14, [draw(0, 2), np.int64(0)], reverse=reverse, exclusive=exclusive)


@pytest.mark.parametrize("op_type", ["ArgMax", "ArgMin"])
def test_extreme_position(op_type):
    ties = floats(1, 3, 3, 1).reshape(1, 4)
    check(op_type, 7, [X])
    check(op_type, 11, [ties], axis=-1, keepdims=0)
    check(op_type, 12, [ties], axis=1, select_last_index=1)
    refuses(op_type, 13, [draw(0, 2)], "empty")


def test_top_k():
    check("TopK", 7, [X], outputs=2, k=2)
    check("TopK", 10, [X, ints(3)], outputs=2, axis=1)
    check("TopK", 11, [floats(2, 1, 1, 2, 0), ints(4)], outputs=2, largest=0)
    check("TopK", 11, [X, ints(0)], outputs=2)
    refuses("TopK", 11, [X, ints(5)], "top 5", outputs=2)


def test_selection():
    check("NonZero", 9, [X > 0])
    check("NonZero", 13, [floats(0, -0.0, np.nan, 0.25)])
    check("NonZero", 13, [draw(2, 0)])
    check("Compress", 9, [X, np.array([True, False, True])])
    check("Compress", 11, [X, np.array([False, True])], axis=-1)


@pytest.mark.parametrize("is_sorted", [0, 1])
@pytest.mark.parametrize("axis", [None, 0, -1])
def test_unique(axis, is_sorted):
    x = (draw(9, 2, dtype=np.int64) % 2).astype(np.float32).repeat(2, axis=1)
    check("Unique", 11, [x], outputs=4, axis=axis, sorted=is_sorted)


@pytest.mark.parametrize(
    ("equation", "shapes"),
    [
        ("ij,jk", [(2, 3), (3, 4)]),
        ("ba", [(2, 3)]),
        ("ii", [(3, 3)]),
        ("iji->ji", [(3, 2, 3)]),
        ("ijiij->ji", [(3, 2, 3, 3, 2)]),
        ("ij,kl,jk", [(2, 3), (4, 5), (3, 4)]),
        ("i,j->ji", [(2,), (3,)]),
        (",i", [(), (3,)]),
        ("bhqd, bhkd -> bhqk", [(2, 3, 4, 5), (2, 3, 6, 5)]),
        ("...ij,...jk->...ik", [(2, 1, 3, 4), (5, 4, 2)]),
        ("a...b,b->...", [(2, 3, 4), (4,)]),
        ("ij,jk,kl,j->li", [(2, 3), (3, 4), (4, 5), (3,)]),
        ("ij,ij->i", [(2, 1), (2, 3)]),
        ("ij,jk->ik", [(2, 0), (0, 3)]),
    ],
)
def test_einsum(equation, shapes):
    inputs = [draw(*shape, seed=i) for i, shape in enumerate(shapes)]
    expected = np.einsum(equation, *inputs, optimize=True)
    check("Einsum", 12, inputs, expected=[expected], equation=equation, atol=1e-5)


@pytest.mark.parametrize(
    ("equation", "message"),
    [("ij->k", "new or repeated"), ("i", "rank"), ("i1", "not a term"), ("ii", "square")],
)
def test_einsum_refuses(equation, message):
    refuses("Einsum", 12, [draw(2, 3)], message, equation=equation)


def test_determinant():
    check("Det", 11, [draw(2, 3, 5, 5)], rtol=1e-4)
    check("Det", 11, [draw(3, 19, 19)], rtol=1e-3)
    check("Det", 11, [floats(0, 1, 1, 0).reshape(2, 2)])
    check("Det", 11, [floats(0, 1, 0, 2).reshape(2, 2)])
    refuses("Det", 11, [X], "square")
