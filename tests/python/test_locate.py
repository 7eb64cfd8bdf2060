"""`verify` finds a difference inside bodies, and `reduce` cuts it out.

The difference is a real one, of a lower precision. tests/tools plants faults in a target.
"""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import numpy_helper

from casekit import f32, parse
from harness import command, save

# float16 rounds the diagonal to 1, and the matrix is large enough for that precision to apply.
WEIGHT = f32(np.eye(256) * (1 + 2**-11))
LOW = ("--precision", "f16")

# MatMul first runs in iteration 2 of the outer loop, three bodies deep.
DEEP = """
main (float[6,256] x, int64 n) => (float[6,256] y, float[6,256] side)
<bool yes = {1}, int64 two = {2}, int64 three = {3}> {
  side = Sigmoid (x)
  start = Tanh (x)
  looped = Loop (n, yes, start) <
      body = outer (int64 i, bool go, float[6,256] v) => (bool more, float[6,256] w) {
    more = Identity (go)
    early = Less (i, two)
    mixed = Mul (v, side)
    chosen = If (early) <
      then_branch = warm () => (float[6,256] a) { a = Relu (mixed) },
      else_branch = work () => (float[6,256] b) {
        b = Loop (three, yes, mixed) <
            body = inner (int64 j, bool on, float[6,256] p) => (bool again, float[6,256] q) {
          again = Identity (on)
          shifted = Add (p, side)
          shares = MatMul (shifted, weight)
          q = Sub (shares, start)
        }>
      }>
    w = Add (chosen, x)
  }>
  y = Neg (looped)
}"""


@pytest.fixture(autouse=True)
def name_onnxruntime(monkeypatch):
    (library,) = Path(onnxruntime.__file__).parent.glob("capi/libonnxruntime.so*")
    monkeypatch.setenv("RINGLET_ONNXRUNTIME", str(library))


@pytest.fixture
def deep(tmp_path):
    return save(tmp_path / "deep", parse(DEEP, weight=WEIGHT))


def report(*words, status=1):
    return command("verify", *words, "--json", status=status).json()["models"][0]


def steps(finding):
    return [(step["node"], step["body"], step["iteration"]) for step in finding["path"]]


def assert_is_a_bug_report(folder):
    """It shows the difference, and in float32 it is a sound model with the right outputs."""
    model = onnx.load(folder / "model.onnx")
    onnx.checker.check_model(model, full_check=True)
    command("verify", folder, *LOW, status=1)
    command("verify", folder, "--strict")
    return model


@pytest.mark.parametrize("oracle", ["reference", "onnxruntime"])
def test_difference_three_bodies_deep_is_located(deep, oracle):
    words = (deep, "--input", "n=4", "--input", "x=0", "--against", oracle)
    assert f"against {oracle}" in command("verify", *words).out
    found = report(*words, *LOW)["first_difference"]
    assert (found["op_type"], found["node"], found["needs"]) == ("MatMul", "shares", "nothing")
    assert steps(found) == [
        ("looped", "body", 2),
        ("chosen", "else_branch", None),
        ("b", "body", 0),
    ]
    assert found["largest_difference"] == 0.5 * 2**-11


def test_location_in_words(deep):
    words = ("verify", deep, "--input", "n=4", *LOW)
    lines = [line.strip() for line in command(*words, status=1).out.splitlines()]
    assert lines[4].startswith('first difference from reference, in "shares": 1536 of 1536 ')
    assert lines[5:9] == [
        'in MatMul "shares"',
        'in iteration 0 of Loop "b"',
        'in the else_branch of If "chosen"',
        'in iteration 2 of Loop "looped"',
    ]
    assert "first" not in command(*words, "--outputs-only", status=1).out


@pytest.mark.parametrize("oracle", ["reference", "onnxruntime"])
def test_difference_three_bodies_deep_is_reduced(deep, tmp_path, oracle):
    command("reduce", deep, "--input", "n=4", "--against", oracle, *LOW, "-o", tmp_path / "small")
    model = assert_is_a_bug_report(tmp_path / "small")
    assert [node.op_type for node in model.graph.node] == ["MatMul"]
    assert onnx.load_tensor(tmp_path / "small/test_data_set_0/input_0.pb").dims == [1, 256]


def test_difference_that_needs_earlier_nodes(tmp_path):
    """The product is within the tolerance, until all but its error is taken away."""
    text = """
    main (float[2,256] x) => (float[2,256] y) {
      q = Exp (x)
      mixed = MatMul (q, weight)
      error = Sub (mixed, q)
      y = Neg (error)
    }"""
    words = (save(tmp_path, parse(text, weight=WEIGHT)), *LOW, "--rtol", 0.01)
    found = report(*words)["first_difference"]
    assert (found["node"], found["needs"]) == ("error", "earlier_nodes")
    command("reduce", *words, "-o", tmp_path / "small")
    model = assert_is_a_bug_report(tmp_path / "small")
    assert [node.op_type for node in model.graph.node] == ["MatMul", "Sub"]


def test_difference_that_needs_the_whole_loop(tmp_path):
    """Each iteration is within the tolerance, and the errors add up."""
    text = """
    main (float[1,256] x, int64 n) => (float[1,256] y, float[1,256] z) <bool yes = {1}> {
      y, z = Loop (n, yes, x, x) <body = step (int64 i, bool go, float[1,256] v, float[1,256] u)
          => (bool more, float[1,256] w, float[1,256] t) {
        more = Identity (go)
        t = Cos (u)
        negative = Neg (v)
        mixed = MatMul (negative, weight)
        w = Abs (mixed)
      }>
    }"""
    path = save(tmp_path, parse(text, weight=WEIGHT))
    words = (path, "--input", "n=9", "--input", "x=2048", "--rtol", 0, "--atol", 3.5, *LOW)
    found = report(*words)["first_difference"]
    assert (found["op_type"], found["needs"], found["iteration"]) == ("Loop", "whole_body", 3)
    assert command("reduce", *words, "-o", tmp_path / "small", "--json").json()["nodes"] <= 3
    (loop,) = assert_is_a_bug_report(tmp_path / "small").graph.node
    assert len(loop.output) == 1


def test_noise_is_not_blamed(tmp_path):
    text = """
    main (float[1,256] x) => (float[1,256] y) <float nought = {0}> {
      noise = RandomNormalLike (x)
      quiet = Mul (noise, nought)
      sum = Add (x, quiet)
      y = MatMul (sum, weight)
    }"""
    path = save(tmp_path, parse(text, weight=WEIGHT))
    assert report(path, *LOW, "--against", "onnxruntime")["first_difference"]["node"] == "y"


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
