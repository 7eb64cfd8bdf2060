"""Loops and runs of small steps as one kernel, on OpenCL."""

import numpy as np
import pytest

import ringlet
from casekit import Draw, f32, i64, parse
from make_kernel_models import fused_scan, fused_steps, fused_while

draw = Draw("fusion")


def profiled(case, inputs=None):
    """The profile of a run whose outputs are right."""
    inputs = inputs or case.inputs[0]
    model = ringlet.load(case.model, "opencl")
    feed = dict(zip([port.name for port in case.model.graph.input], inputs, strict=True))
    for got, wanted in zip(model.run(feed).values(), case.expect(*inputs), strict=True):
        assert got.shape == wanted.shape
        np.testing.assert_allclose(got, wanted, rtol=1e-4, atol=1e-4)
    return ringlet.profile(model, feed, runs=1)


def calls_of(profile, kernel):
    return sum(each.calls for each in profile.kernels if each.name == kernel)


def test_run_of_small_steps_is_one_launch():
    profile = profiled(fused_steps(draw))
    # `places` is so small that a kernel uploads it.
    assert (profile.launches, profile.waits) == (2, 1)
    assert profile.uploaded_bytes == 2 * 4 * 7 * 4 + 4 * 8


def test_long_loop_keeps_its_state_between_launches():
    profile = profiled(fused_scan(draw, 9000))
    assert calls_of(profile, "fused_loop") == 1
    assert 1 < profile.waits < 20
    assert profile.launches < 20


def test_while_loop_waits_once_for_many_iterations():
    assert profiled(fused_while(draw, 4.5)).waits == 2
    # Its 600 iterations take launches of 256, 256 and 512.
    assert profiled(fused_while(draw, 300.5)).waits == 4


def test_each_run_chooses_by_its_sizes():
    text = """main (float[n, 4] x) => (float[n, 4] y) {
        a = Softmax (x)
        b = MatMul (a, w)
        y = Softmax (b)
    }"""
    proto = parse(text, w=draw(4, 4))
    model, reference = ringlet.load(proto, "opencl"), ringlet.load(proto, "reference")
    for rows, fused in (0, 1), (5, 1), (20_000, 0):
        feed = {"x": draw(rows, 4)}
        np.testing.assert_allclose(model.run(feed)["y"], reference.run(feed)["y"], rtol=1e-4)
        assert calls_of(ringlet.profile(model, feed, runs=1), "fused_steps") == fused


def test_in_a_loop_one_larger_step_does_not_cut_a_run():
    # The If keeps the loop from being one kernel.
    text = """main (float[1, 256] x, int64 count) => (float[1, 256] y) {
        y = Loop (count, "", x) <body = body (int64 i, bool go, float[1, 256] h) => (again, next) {
            again = Identity (go)
            a = Softmax (h)
            b = MatMul (a, w)
            c = Softmax (b)
            half = Slice (c, zero, end, one)
            d = Softmax (half)
            odd = Cast <to = 9> (i)
            next = If (odd) <then_branch = t () => (p) { p = Identity (d) },
                             else_branch = e () => (q) { q = Identity (h) }>
        }>
    }"""
    proto = parse(text, w=draw(256, 400), zero=i64([0]), end=i64([256]), one=i64([1]))
    feed = {"x": draw(1, 256), "count": i64(5)}
    model, reference = ringlet.load(proto, "opencl"), ringlet.load(proto, "reference")
    np.testing.assert_allclose(model.run(feed)["y"], reference.run(feed)["y"], rtol=1e-4)
    profile = ringlet.profile(model, feed, runs=1)
    assert calls_of(profile, "fused_steps") >= 4
    assert calls_of(profile, "matmul") == 0


def test_loop_whose_check_fails_reports_the_iteration():
    text = """main (float[n, 3] x, int64 count) => (float[3] y) {
        y = Loop (count, "", start) <body = body (int64 i, bool go, float[3] h) => (again, next) {
            again = Identity (go)
            row = Gather (x, i)
            next = Add (h, row)
        }>
    }"""
    model, x = ringlet.load(parse(text, start=f32([0, 0, 0])), "opencl"), draw(4, 3)
    for count in 0, 1, 4:
        y = model.run({"x": x, "count": count})["y"]
        np.testing.assert_allclose(y, x[:count].sum(0), atol=1e-6)
    assert calls_of(ringlet.profile(model, {"x": x, "count": 4}, runs=1), "fused_loop") == 1
    with pytest.raises(ringlet.RunError, match=r"(?s)index 4 is out of range.*iteration 4"):
        model.run({"x": x, "count": 5})


def test_endless_loop_can_be_timed_out():
    case = fused_while(draw, np.inf)
    feed = dict(zip(["a", "b", "limit"], case.inputs[0], strict=True))
    with pytest.raises(ringlet.Error, match="time"):
        ringlet.load(case.model, "opencl", timeout=0.2).run(feed)


def test_bad_index_names_its_own_node():
    text = """main (float[5] x, int64[2] i, int64[3] j) => (float[3] y) {
        soft = Softmax (x)
        first = Gather (soft, i)
        again = Softmax (first)
        y = Gather (again, j)
    }"""
    model = ringlet.load(parse(text), "opencl")
    for i, j, node in ([0, 5], [0, 0, 0], "first"), ([0, 4], [0, 2, 0], "y"):
        with pytest.raises(ringlet.RunError, match=f'in Gather "{node}"'):
            model.run({"x": draw(5), "i": i64(i), "j": i64(j)})
