"""Compiling, and running, only what some of a model's values need."""

import pickle

import numpy as np
import onnx
import pytest
from onnx.numpy_helper import from_array

import ringlet
from casekit import f32, i64, parse
from gpu_kit import only_in_whole
from harness import TARGETS, assert_same, command, save

BRANCHED = """main (float[n] x, float[m] w) => (float[n] y, float[m] z) {
  "a,b" = Neg (x)
  y = Mul ("a,b", x)
  z = other.Missing (w)
}"""
X = f32([1, 2, 3])


@pytest.mark.parametrize("target", TARGETS)
def test_inner_value_of_a_model_that_is_otherwise_unsupported(target):
    model = ringlet.load(parse(BRANCHED), target, outputs=["y", "a,b", "x"])
    assert [(port.name, port.dtype, port.shape) for port in model.outputs] == [
        (name, np.float32, ("n",)) for name in ("y", "a,b", "x")
    ]
    assert [port.is_optional for port in model.inputs] == [False, True]
    for inputs in ({"x": X}, {"x": X, "w": X}):
        assert [each.tolist() for each in model.run(inputs).values()] == [
            each.tolist() for each in (-X * X, -X, X)
        ]


@pytest.mark.parametrize(
    ("outputs", "words"),
    [
        (["nothing"], 'no value "nothing" to give; its own outputs are "y"'),
        (["inner"], 'inside the then_branch of If "y"'),
        (["y", "y"], "twice"),
        ([], "at least one"),
        ([""], "empty"),
        ("y", "list"),
    ],
)
def test_bad_outputs(outputs, words):
    text = """main (float x, bool c) => (float y) {
      y = If (c) <then_branch = t () => (float inner) { inner = Neg (x) },
                  else_branch = e () => (float same) { same = Identity (x) }>
    }"""
    with pytest.raises(ringlet.InvalidInput, match=words):
        ringlet.load(parse(text), outputs=outputs)


def test_options_survive_saving_caching_and_pickling(tmp_path):
    options = {"outputs": ["a,b"], "shapes": {"x": ("2]\\",), "w": (2,)}}
    model = ringlet.load(parse(BRANCHED), cache=tmp_path, **options)
    model.save(tmp_path / "saved")
    stored = [
        ringlet.load(tmp_path / "saved"),
        ringlet.load(parse(BRANCHED), cache=tmp_path, **options),
        pickle.loads(pickle.dumps(model)),
    ]
    assert all(each.was_precompiled for each in stored)
    for each in [*stored, ringlet.load(tmp_path / "saved", recompile=True)]:
        assert [port.shape for port in (*each.inputs, *each.outputs)] == [
            ("2]\\",),
            (2,),
            ("2]\\",),
        ]
        assert_same(each.run({"x": X})["a,b"], -X)

    for source in (tmp_path / "saved", parse(BRANCHED)):
        other = ringlet.load(source, cache=tmp_path, outputs=["y"], shapes={"x": (3,)})
        assert_same(other.run({"x": X})["y"], -X * X)
    assert "Missing" not in command("inspect", tmp_path / "saved").out


def test_command_and_tools(tmp_path):
    path = save(tmp_path, BRANCHED)
    assert "a,b" in command("run", path, "--outputs", r"y,a\,b", "--shapes", "x=3").out
    assert ringlet.verify(path, outputs=["a,b"])
    data = tmp_path / "test_data_set_0"
    data.mkdir()
    for file, name, value in [
        ("input_0", "x", X),
        ("input_1", "w", X),
        ("output_0", "z", X),
        ("output_1", "y", -X * X),
    ]:
        onnx.save_tensor(from_array(value, name), data / f"{file}.pb")
    assert ringlet.verify(tmp_path, outputs=["y"])

    ringlet.repair(path, tmp_path / "cut.onnx", outputs=["a,b"])
    cut = onnx.load(tmp_path / "cut.onnx")
    onnx.checker.check_model(cut, full_check=True)
    assert [len(cut.graph.node), len(cut.graph.input), cut.graph.output[0].name] == [1, 1, "a,b"]


# Each head has a probe in it, and they share what comes before.
HEADS = """main (float[n,2] x, int64 count, int64[1] index) => (
    float[n,2] plain, float[k,n,2] rows, int64[1] length, float[1,2] picked, float[2,f] found,
    seq(float[n,2]) listed, float[n,2] chosen) {
  shared = Relu (x)
  p = my.Probe <head = "plain"> (shared)
  plain = Neg (p)
  grown, rows = Loop (count, , shared) <body = b (int64 i, bool go, float[g,2] a)
      => (bool go, float[h,2] c, float[n,2] r) {
    r = my.Probe <head = "loop"> (shared)
    c = Concat <axis = 0> (a, r)
  }>
  length = Shape <end = 1> (grown)
  q = my.Probe <head = "picked"> (shared)
  picked = Gather (q, index)
  s = my.Probe <head = "found"> (shared)
  places = NonZero (s)
  pairs = Reshape (places, four)
  found = Cast <to = 1> (pairs)
  listed = SequenceConstruct (shared, x)
  some = Cast <to = 9> (count)
  chosen = If (some) <then_branch = t () => (float[n,2] u) { u = my.Probe <head = "if"> (p) },
                      else_branch = e () => (float[n,2] v) { v = Identity (x) }>
}"""


@pytest.mark.parametrize("target", ["cpu", pytest.param("opencl", marks=only_in_whole)])
def test_run_skips_what_only_other_outputs_need(target):
    ran = set()
    probe = ringlet.Callback("my", "Probe", "T[...] -> T[...]", lambda x, head: ran.add(head) or x)
    model = ringlet.load(parse(HEADS, four=i64([4, -1])), target, operators=[probe])
    inputs = {"x": f32([[1, -2], [3, -4]]), "count": 2, "index": [1]}
    whole = model.run(inputs)
    needs = {
        "plain": {"plain"},
        "rows": {"loop"},
        "length": {"loop"},
        "picked": {"picked"},
        "found": {"found"},
        "listed": set(),
        "chosen": {"plain", "if"},
    }
    for names in [*([name] for name in needs), ["rows", "plain"], ["found", "chosen"]] * 2:
        ran.clear()
        for name, value in model.run(inputs, names).items():
            assert_same(np.array(value), np.array(whole[name]))
        assert ran == set().union(*(needs[name] for name in names))

    # An error counts only where it is needed.
    bad = inputs | {"x": f32([[1, -2]]), "index": [5]}
    assert_same(model.run(bad, ["plain"])["plain"], f32([[-1, 0]]))
    for name, node in [("picked", "Gather"), ("found", "Reshape")]:
        with pytest.raises(ringlet.RunError, match=node):
            model.run(bad, [name])


def test_bound_and_fed_back_outputs_are_still_computed():
    text = """main (float[n] x) => (float[n] a, float[n] b, float[n] c) {
      a = Neg (x)  b = Add (x, x)  c = Mul (x, x)
    }"""
    model, b = ringlet.load(parse(text)), np.zeros_like(X)
    assert_same(model.run({"x": X}, ["a"], out={"b": b})["a"], -X)
    assert_same(b, 2 * X)
    stream = model.stream({"b": "x"}, {"x": X})
    assert [stream.run({}, ["a"])["a"][0] for _ in range(3)] == [-1, -2, -4]


def test_placeholder_still_leaves_the_state_alone():
    text = """main (float[n] x, bool first) => (float[m] next, float[n] a, float[n] b) {
      next = If (first) <then_branch = t () => (float[n] u) { u = Add (x, x) },
          else_branch = e () => (float[0] v) { v = Constant <value = float[0] {}> () }>
      a = Neg (x)  b = Mul (x, x)
    }"""
    model = ringlet.load(parse(text))
    assert_same(model.run({"x": X, "first": False}, ["b"])["b"], X * X)
    stream = model.stream({"next": "x"}, {"x": X})
    runs = [stream.run({"first": first}, ["a"])["a"][0] for first in (True, False, False)]
    assert runs == [-1, -2, -2]
