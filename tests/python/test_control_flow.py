"""Control flow beyond the acceptance cases: depth, unknown ranks, defaults and shared models."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import ringlet
from casekit import f32, flag, i64, parse

both_targets = pytest.mark.parametrize("target", ["cpu", "reference"])


def run(text, target, **feed):
    return list(ringlet.load(parse(text), target=target).run(feed).values())


@both_targets
def test_nested_loops_that_each_grow_a_value_load_in_polynomial_time(target):
    depth = 24
    inner = f"w{depth} = Concat <axis = 0> (v{depth}, x)"
    for level in range(depth, 0, -1):
        inner = f"""start{level} = Identity (x)
          grown{level} = Loop (n, "", start{level}) <body = b (int64 i{level}, bool go{level},
            float[?] v{level}) => (bool go{level}, float[?] w{level}) {{ {inner} }}>
          w{level - 1} = Concat <axis = 0> (grown{level}, x)"""
    text = f"main (float[1] x, int64 n) => (float[?] w0) {{ {inner} }}"
    (y,) = run(text, target, x=f32([5]), n=i64(1))
    np.testing.assert_array_equal(y, np.full(depth + 2, 5))


@both_targets
def test_many_branches_of_different_rank_do_not_multiply_the_program(target):
    steps = "".join(
        f"""c{k} = Gather (picks, k{k})
        v{k + 1} = If (c{k}) <
          then_branch = t () => (a) {{ a = Unsqueeze (v{k}, front) }},
          else_branch = e () => (b) {{ b = Neg (v{k}) }}>
        """
        for k in range(24)
    )
    constants = ", ".join(f"int64 k{k} = {{{k}}}" for k in range(24))
    text = f"""main (float[2] v0, bool[24] picks) => (v24)
      <int64[1] front = {{0}}, {constants}> {{ {steps} }}"""
    picks = np.arange(24) % 8 == 7
    (y,) = run(text, target, v0=f32([1, 2]), picks=picks)
    np.testing.assert_array_equal(y, f32([[[[-1, -2]]]]), strict=True)


@both_targets
def test_an_input_of_unknown_rank_takes_any(target):
    text = "main (float[] x) => (float[] y) { turned = Transpose (x)  y = Relu (turned) }"
    model = ringlet.load(parse(text), target=target)
    for shape in (), (3,), (2, 3), (4, 1, 2), (5, 2):
        x = np.arange(np.prod(shape), dtype=np.float32).reshape(shape) - 2
        np.testing.assert_array_equal(model.run({"x": x})["y"], np.maximum(x.T, 0), strict=True)


@both_targets
def test_squeeze_without_axes_follows_the_extents(target):
    model = ringlet.load(parse("main (float[A,B] x) => (y) { y = Squeeze (x) }"), target=target)
    for shape in (1, 4), (4, 1), (3, 4), (1, 1), (0, 1), (5, 6):
        x = np.ones(shape, np.float32)
        assert model.run({"x": x})["y"].shape == x.squeeze().shape


@both_targets
def test_a_carried_value_may_change_rank_once(target):
    text = """main (float[2,2] x, int64 n) => (int64[?] dims) <float seed = {7}> {
      y = Loop (n, "", seed) <
        body = b (int64 i, bool go, old) => (bool go, new) { new = Add (old, x) }>
      dims = Shape (y)
    }"""
    x = np.ones((2, 2), np.float32)
    assert run(text, target, x=x, n=i64(2))[0].tolist() == [2, 2]
    assert run(text, target, x=x, n=i64(0))[0].tolist() == []


@both_targets
def test_rows_whose_shape_depends_on_data_must_agree(target):
    text = """main (bool[T,3] masks) => (int64[T,1,?] found) {
      found = Scan (masks) <num_scan_inputs = 1,
        body = b (bool[3] mask) => (int64[1,?] row) { row = NonZero (mask) }>
    }"""
    model = ringlet.load(parse(text), target=target)
    with pytest.raises(ringlet.RunError, match=r"\[1, 2\].*\[1, 1\]"):
        model.run({"masks": flag([[1, 0, 1], [0, 1, 0]])})
    found = model.run({"masks": flag([[1, 0, 1], [0, 1, 1]])})["found"]
    assert found.tolist() == [[[0, 2]], [[1, 2]]]


@both_targets
def test_a_body_that_cannot_run_fails_only_if_it_is_entered(target):
    text = """main (float[2,3] x, int64 n) => (float[2,3] y) {
      y = Loop (n, "", x) <body = b (int64 i, bool go, v) => (bool go, w) { w = MatMul (v, x) }>
    }"""
    x = np.ones((2, 3), np.float32)
    np.testing.assert_array_equal(run(text, target, x=x, n=i64(0))[0], x)
    with pytest.raises(ringlet.RunError, match=r"multiply \[2, 3\] by \[2, 3\]\n  in MatMul"):
        run(text, target, x=x, n=i64(1))


@both_targets
def test_a_reshape_whose_size_wraps_is_refused(target):
    text = """main (float[N] x, int64[3] shape) => (float y) <int64 last = {-1}> {
      cube = Reshape <allowzero = 1> (x, shape)
      plane = Gather (cube, last)
      line = Gather (plane, last)
      y = Gather (line, last)
    }"""
    with pytest.raises(ringlet.RunError, match="reshape"):
        run(text, target, x=f32([]), shape=i64([2**21, 2**21, 2**22]))


@both_targets
def test_a_default_may_be_replaced_and_comes_back(target):
    text = "main (float[2] x, float[2] gain) => (float[2] y) { y = Mul (x, gain) }"
    model = ringlet.load(parse(text, gain=f32([2, 3])), target=target)
    x = f32([1, 10])
    assert model.run({"x": x})["y"].tolist() == [2, 30]
    assert model.run({"x": x, "gain": f32([5, 7])})["y"].tolist() == [5, 70]
    assert model.run({"x": x})["y"].tolist() == [2, 30]


def test_threads_share_one_model():
    text = """main (float[N] x, int64 n) => (float[N] y) {
      y = Loop (n, "", x) <body = b (int64 i, bool go, v) => (bool go, w) { w = Add (v, x) }>
    }"""
    model = ringlet.load(parse(text), threads=2)

    def work(number):
        x = np.full(1 + 997 * number, number, np.float32)
        return np.array_equal(model.run({"x": x, "n": i64(50)})["y"], 51 * x)

    with ThreadPoolExecutor(8) as pool:
        assert all(pool.map(work, range(100)))
