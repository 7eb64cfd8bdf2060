"""`verify` finds a fault inside bodies, and `reduce` cuts it out. RINGLET_DEBUG plants it."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import numpy_helper

from casekit import Draw, f32, parse
from harness import command, save

# Softmax first runs in iteration 2 of the outer loop, three bodies deep.
DEEP = """
main (float[6,8] x, int64 n) => (float[6,8] y, float[6,8] side)
<bool yes = {1}, int64 two = {2}, int64 three = {3}> {
  side = Sigmoid (x)
  start = Tanh (x)
  looped = Loop (n, yes, start) <
      body = outer (int64 i, bool go, float[6,8] v) => (bool more, float[6,8] w) {
    more = Identity (go)
    early = Less (i, two)
    mixed = MatMul (v, weight)
    chosen = If (early) <
      then_branch = warm () => (float[6,8] a) { a = Relu (mixed) },
      else_branch = work () => (float[6,8] b) {
        b = Loop (three, yes, mixed) <
            body = inner (int64 j, bool on, float[6,8] p) => (bool again, float[6,8] q) {
          again = Identity (on)
          shifted = Add (p, side)
          shares = Softmax (shifted)
          q = Sub (shares, start)
        }>
      }>
    w = Add (chosen, x)
  }>
  y = Neg (looped)
}"""

# The steps of attention, which have a kernel only when they are together.
FUSED = """
main (float[2,8,16] x) => (float[2,8,16] y) {
  q = Tanh (x)
  v = Sigmoid (x)
  k = Transpose <perm = [0, 2, 1]> (v)
  scores = MatMul (q, k)
  shares = Softmax (scores)
  mixed = MatMul (shares, v)
  bent = Relu (mixed)
  y = Add (bent, x)
}"""


@pytest.fixture
def plant(monkeypatch):
    return lambda kernel: monkeypatch.setenv("RINGLET_DEBUG", f"verify,fault={kernel}")


@pytest.fixture(autouse=True)
def name_onnxruntime(monkeypatch):
    (library,) = Path(onnxruntime.__file__).parent.glob("capi/libonnxruntime.so*")
    monkeypatch.setenv("RINGLET_ONNXRUNTIME", str(library))


@pytest.fixture
def deep(tmp_path):
    return save(tmp_path / "deep", parse(DEEP, weight=Draw("deep")(8, 8) / 4))


def report(*words, status=1):
    return command("verify", *words, "--json", status=status).json()["models"][0]


def steps(finding):
    return [(step["node"], step["body"], step["iteration"]) for step in finding["path"]]


def assert_is_a_bug_report(folder, monkeypatch):
    """It shows the fault, and without the fault it is a sound model with the right outputs."""
    model = onnx.load(folder / "model.onnx")
    onnx.checker.check_model(model, full_check=True)
    command("verify", folder, status=1)
    monkeypatch.delenv("RINGLET_DEBUG")
    command("verify", folder, "--strict")
    return model


@pytest.mark.parametrize("oracle", ["reference", "onnxruntime"])
def test_fault_three_bodies_deep_is_located(deep, plant, oracle):
    words = (deep, "--input", "n=4", "--against", oracle)
    assert f"against {oracle}" in command("verify", *words).out
    plant("softmax")
    found = report(*words)["first_difference"]
    assert (found["op_type"], found["node"], found["needs"]) == ("Softmax", "shares", "nothing")
    assert steps(found) == [
        ("looped", "body", 2),
        ("chosen", "else_branch", None),
        ("b", "body", 0),
    ]
    assert found["largest_difference"] == pytest.approx(1, abs=1e-4)


def test_location_in_words(deep, plant):
    plant("softmax")
    lines = [
        line.strip()
        for line in command("verify", deep, "--input", "n=4", status=1).out.splitlines()
    ]
    assert lines[2].startswith('first difference from reference, in "shares": 1 of 48 elements')
    assert lines[3:7] == [
        'in Softmax "shares"',
        'in iteration 0 of Loop "b"',
        'in the else_branch of If "chosen"',
        'in iteration 2 of Loop "looped"',
    ]
    assert "first" not in command("verify", deep, "--input", "n=4", "--outputs-only", status=1).out


@pytest.mark.parametrize("oracle", ["reference", "onnxruntime"])
def test_fault_three_bodies_deep_is_reduced(deep, plant, tmp_path, monkeypatch, oracle):
    plant("softmax")
    command("reduce", deep, "--input", "n=4", "--against", oracle, "-o", tmp_path / "small")
    model = assert_is_a_bug_report(tmp_path / "small", monkeypatch)
    assert [node.op_type for node in model.graph.node] == ["Softmax"]
    given = onnx.load_tensor(tmp_path / "small/test_data_set_0/input_0.pb")
    assert numpy_helper.to_array(given).size <= 2


def test_fault_that_needs_a_fusion(tmp_path, plant, monkeypatch):
    path = save(tmp_path, FUSED)
    plant("attention")
    found = report(path)["first_difference"]
    assert (found["node"], found["needs"]) == ("mixed", "earlier_nodes")
    command("reduce", path, "-o", tmp_path / "small")
    model = assert_is_a_bug_report(tmp_path / "small", monkeypatch)
    assert [node.op_type for node in model.graph.node] == ["MatMul", "Softmax", "MatMul"]


def test_fault_that_needs_the_whole_loop(tmp_path, plant, monkeypatch):
    """Each iteration is within the tolerance, and the errors add up."""
    text = """
    main (float[4] x, int64 n) => (float[4] y, float[4] z) <bool yes = {1}> {
      y, z = Loop (n, yes, x, x) <body = step (int64 i, bool go, float[4] v, float[4] u)
          => (bool more, float[4] w, float[4] t) {
        more = Identity (go)
        t = Cos (u)
        negative = Neg (v)
        shares = Softmax (negative)
        total = ReduceSum (shares)
        w = Add (v, total)
      }>
    }"""
    words = (save(tmp_path, text), "--input", "n=9", "--rtol", 0, "--atol", 3.5)
    plant("softmax")
    found = report(*words)["first_difference"]
    assert (found["op_type"], found["needs"], found["iteration"]) == ("Loop", "whole_body", 3)
    assert command("reduce", *words, "-o", tmp_path / "small", "--json").json()["nodes"] <= 5
    (loop,) = assert_is_a_bug_report(tmp_path / "small", monkeypatch).graph.node
    assert len(loop.output) == 1


def test_noise_is_not_blamed(tmp_path, plant):
    text = """
    main (float[5] x) => (float[5] y) <float nought = {0}> {
      noise = RandomNormalLike (x)
      quiet = Mul (noise, nought)
      sum = Add (x, quiet)
      y = Softmax (sum)
    }"""
    plant("softmax")
    assert (
        report(save(tmp_path, text), "--against", "onnxruntime")["first_difference"]["node"] == "y"
    )


def test_stored_outputs_that_are_wrong_blame_no_node(tmp_path):
    save(tmp_path, "main (float[1] x) => (float[1] y) { y = Neg (x) }")
    (tmp_path / "test_data_set_0").mkdir()
    for stem in ("input", "output"):
        onnx.save_tensor(
            numpy_helper.from_array(f32([1])), tmp_path / f"test_data_set_0/{stem}_0.pb"
        )
    assert "cpu and reference agree" in command("verify", tmp_path, status=1).out


def test_reduce_refuses(deep, tmp_path):
    assert "nothing to reduce" in command("reduce", deep, "-o", tmp_path / "new", status=3).err
    assert not (tmp_path / "new").exists()
    assert "in the way" in command("reduce", deep, "-o", deep.parent, status=3).err


def test_onnxruntime_is_found_by_the_script_or_its_absence_explained(deep, monkeypatch):
    words = ["verify", str(deep), "--against", "onnxruntime"]
    monkeypatch.setenv("RINGLET_ONNXRUNTIME", str(deep.parent / "missing.so"))
    assert "install it" in command(*words, status=3).err
    del os.environ["RINGLET_ONNXRUNTIME"]
    subprocess.run([sys.executable, "-m", "ringlet", *words], check=True, capture_output=True)


def test_unreached_branches(deep, cases):
    assert report(deep, "--input", "n=3", status=0)["unreached"] == []
    printed = command("verify", deep, "--input", "n=2").out
    assert (
        'never reached: 5 nodes in the else_branch of If "chosen", in the body of Loop' in printed
    )
    (body,) = report(deep, "--input", "n=0", status=0)["unreached"]
    assert steps(body) == [("looped", "body", None)]

    folder = cases / "nested_if_outputs_reuse_names"
    assert report(folder, status=0)["unreached"] == []
    one_run = report(folder / "model.onnx", "--data", folder / "test_data_set_0", status=0)
    assert [[step[1] for step in steps(each)] for each in one_run["unreached"]] == [
        ["then_branch", "else_branch"],
        ["else_branch"],
    ]


def test_first_nan_is_found_though_no_output_has_one(tmp_path):
    text = """
    main (float[3] x, int64 n) => (bool[?,3] y) <bool yes = {1}, float one = {1}> {
      last, y = Loop (n, yes, x) <body = step (int64 i, bool go, float[3] v)
          => (bool more, float[3] w, bool[3] large) {
        more = Identity (go)
        w = Sub (v, one)
        root = Sqrt (w)
        large = Greater (root, one)
      }>
    }"""
    path = save(tmp_path, text)
    np.save(tmp_path / "x.npy", f32([9, 2.5, 2.5]))
    words = (path, "--input", f"x={tmp_path}/x.npy", "--stop-at-nan", "--input")
    assert report(*words, "n=2", status=0)["first_nan"] is None
    found = report(*words, "n=9")["first_nan"]
    assert (found["node"], found["count"], steps(found)) == ("root", 2, [("last", "body", 2)])
    assert (
        'first NaN: 3 of 3 elements of "x"'
        in command("verify", path, "--input", "x=nan", "--stop-at-nan", status=1).out
    )


def test_first_nan_is_found_before_the_failure_that_it_causes(tmp_path):
    text = """
    main (float[3] x) => (float[3] y) <int64 far = {99}, int64 near = {0}> {
      root = Sqrt (x)
      lost = IsNaN (root)
      index = Where (lost, far, near)
      y = Gather (x, index)
    }"""
    found = report(save(tmp_path, text), "--input", "x=-1", "--stop-at-nan")["first_nan"]
    assert found["node"] == "root"
