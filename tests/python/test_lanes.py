"""Loops that run as one kernel: their results, their errors, and how they are stopped."""

import collections
import subprocess
import sys

import numpy as np
import pytest

import ringlet
from casekit import parse
from harness import save
from random_lanes import check

DECAY = """
main (float[T,256,1] x, float[256,16] a, int64 n) => (float[256,16] h, float[N,256] y) {
  h, y = Loop (n, "", a) <body = step (int64 i, bool go, float[256,16] old) =>
                                      (bool more, float[256,16] new, float[256] row) {
    more = Identity (go)
    now = Gather (x, i)
    last = Constant <value_ints = [1]> ()
    kept = Mul (old, a)
    new = Add (kept, now)
    row = ReduceMax <keepdims = 0> (new, last)
  }>
}"""

ENDLESS = """
main (float[4096] x, int64 n) => (float[4096] y) {
  y = Loop (n, "", x) <body = step (int64 i, bool go, float[4096] v) => (bool more, float[4096] u) {
    more = Identity (go)
    u = Cos (v)
  }>
}"""


def decay_feed(steps, count):
    random = np.random.default_rng(0)
    x, a = random.random((steps, 256, 1), np.float32), random.random((256, 16), np.float32)
    return {"x": x, "a": a, "n": np.array(count)}


def test_random_loops_agree_with_the_reference():
    total = collections.Counter()
    for seed in range(60):
        faults, tally = check(seed, with_onnx_runtime=False)
        assert not faults, seed
        total += tally
    assert 20 <= total["as one kernel"] < 60


@pytest.mark.parametrize("threads", [1, 2, 5])
def test_a_saved_scan_gives_every_row(tmp_path, threads):
    ringlet.load(parse(DECAY)).save(tmp_path / "scan.ringlet")
    feed = decay_feed(40, 40)
    outputs = ringlet.load(tmp_path / "scan.ringlet", threads=threads).run(feed)
    h = feed["a"]
    for now, row in zip(feed["x"], outputs["y"], strict=True):
        h = h * feed["a"] + now
        np.testing.assert_array_equal(row, h.max(axis=1))
    np.testing.assert_array_equal(outputs["h"], h)


# The loop may stop early, so it goes step by step.
CELL = """
main (float[R,C] x, float[C] gain, float[T,R,W] gates, bool go) => (float[R,C] c, float[R,C] h) {
  n = Constant <value_int = 3> ()
  c, h = Loop (n, go, x, x) <body = step (int64 i, bool on, float[R,C] old, float[R,C] last) =>
                                         (bool more, float[R,C] new, float[R,C] row) {
    top = ReduceMax <keepdims = 0> (last)
    bound = Constant <value_float = 1e30> ()
    more = Less (top, bound)
    now = Gather (gates, i)
    first = Constant <value_ints = [0, 0]> ()
    shape = Shape (old)
    gate = Slice (now, first, shape)
    new = Mul (old, gain)
    row = Sub (gate, new)
  }>
}"""


@pytest.mark.parametrize("shape", [(1, 7), (5, 3), (700, 3), (3, 2500), (1, 70001), (301, 333)])
def test_maps_with_several_results_are_one_kernel(shape):
    rows, columns = shape
    random = np.random.default_rng(0)
    x, gain = random.random(shape, np.float32), random.random(columns, np.float32)
    gates = random.random((3, rows, columns + 5), np.float32)
    text = CELL.replace("T,R,W", f"3,{rows},{columns + 5}").replace("R,C", f"{rows},{columns}")
    model = ringlet.load(parse(text.replace("[C]", f"[{columns}]")), threads=3)
    feed = {"x": x, "gain": gain, "gates": gates, "go": np.array(True)}
    assert "maps" in [each.name for each in ringlet.profile(model, feed, runs=1).kernels]
    outputs = model.run(feed)
    np.testing.assert_array_equal(outputs["c"], x * gain * gain * gain)
    np.testing.assert_array_equal(outputs["h"], gates[2, :, :columns] - outputs["c"])


def test_an_error_names_its_node_and_iteration():
    model = ringlet.load(parse(DECAY), threads=2)
    with pytest.raises(ringlet.Error, match=r"(?s)in Gather.*iteration 30 of Loop"):
        model.run(decay_feed(30, 40))
    assert model.run(decay_feed(30, 30))["y"].shape == (30, 256)


def test_a_timeout_stops_every_thread():
    model = ringlet.load(parse(ENDLESS), threads=2, timeout=0.05)
    x = np.zeros(4096, np.float32)
    assert "lanes" in [each.name for each in ringlet.profile(model, {"n": 9}, runs=1).kernels]
    with pytest.raises(ringlet.Error, match="timeout"):
        model.run({"x": x, "n": np.array(2**62)})


INTERRUPT = """
import os, signal, sys, threading
import ringlet
signal.signal(signal.SIGINT, signal.default_int_handler)
model = ringlet.load(sys.argv[1], threads=2)
try:
    threading.Timer(0.1, os.kill, (os.getpid(), signal.SIGINT)).start()
    model.run({"n": 2**62, "x": [0] * 4096})
except KeyboardInterrupt:
    print(model.run({"n": 1, "x": [0] * 4096})["y"].sum())
"""


def test_ctrl_c_stops_every_thread(tmp_path):
    words = [sys.executable, "-c", INTERRUPT, save(tmp_path, parse(ENDLESS))]
    assert subprocess.check_output(words, text=True, timeout=60) == "4096.0\n"


def test_profile_shows_one_barrier_for_all_the_iterations():
    profile = ringlet.profile(parse(DECAY), decay_feed(200, 200), runs=1, estimate=16)
    (step,) = [each for each in profile.steps if each.kernel == "lanes"]
    (estimate,) = [each for each in profile.estimate.steps if each.index == step.index]
    assert (estimate.barriers, estimate.tasks) == (1, 16)
    assert [node.iterations for node in profile.graph.nodes if node.op_type == "Loop"] == [200]
    assert "a run on 16 threads would take" in str(profile)


@pytest.mark.parametrize(
    ("options", "words"),
    [({"estimate": 0}, "at least 1"), ({"estimate": 5000}, "at most 1024")],
)
def test_an_estimate_needs_a_possible_count(options, words):
    with pytest.raises(ringlet.InvalidInput, match=words):
        ringlet.profile(parse(ENDLESS), **options)
