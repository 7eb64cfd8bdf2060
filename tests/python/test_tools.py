"""The tools from Python. The command's tests cover what they find."""

import json
import math
import os
import signal
import subprocess
import sys
from pathlib import Path

import ml_dtypes
import numpy as np
import onnx
import pytest
from onnx import helper

import ringlet
from casekit import f32, parse
from harness import command, identity, save, tensor_type

WEIGHT = f32(np.eye(256) * (1 + 2**-11))  # float16 rounds the diagonal to 1.
LOOP = """
main (float[rows,256] x, int64 n, bool pick) => (float[rows,256] y) <bool yes = {1}> {
  y = Loop (n, yes, x) <body = step (int64 i, bool go, float[] v) => (bool more, float[] u) {
    more = Identity (go)
    u = If (pick) <
      then_branch = left () => (float[] a) { a = MatMul (v, w) },
      else_branch = right () => (float[] b) { b = Sqrt (v) }>
  }>
}"""


@pytest.fixture
def path(tmp_path):
    return save(tmp_path, parse(LOOP, w=WEIGHT))


def test_verify_fills_in_inputs_and_prints_as_the_command_does(path):
    result = ringlet.verify(path, {"n": 3}, dims={"rows": 2}, threads=1)
    printed = command("verify", path, "--input", "n=3", "--dim", "rows=2", "--threads", 1)
    assert result
    assert (f"{result}\n", list(result.notes)) == (printed.out, printed.err.splitlines())
    assert "x: float32[2, 256]" in result.notes[0]
    ((*_, branch),) = [body.path for body in result.models[0].unreached]
    assert branch.body == "else_branch"
    assert "[5, 256]" in ringlet.verify(path.read_bytes(), shapes={"x": (5, 256)}).notes[0]


@pytest.mark.parametrize("against", ["reference", "onnxruntime"])
def test_verify_names_the_node_that_differs(path, against):
    inputs = {"x": [[2048] * 256], "n": 1, "pick": True}
    model = ringlet.load(path, precision="f16")
    result = ringlet.verify(model, inputs, against=against)
    assert (bool(result), result.largest_difference, result.notes) == (False, 1, ())
    found = result.first_difference
    assert (found.op_type, found.against) == ("MatMul", against)
    assert [(each.body, each.iteration) for each in found.path] == [
        ("body", 0),
        ("then_branch", None),
    ]
    assert result.models[0].cost.outputs[0].largest_difference == 1
    assert ringlet.verify(model, inputs, outputs_only=True).first_difference is None
    assert ringlet.verify(model, inputs, rtol=0, atol=1)


def test_verify_looks_inside_a_model_that_was_calibrated_on_samples(path):
    inputs = {"x": f32(np.linspace(1, 2, 256)[None]), "n": 1, "pick": True}
    model = ringlet.load(path, precision="int8", calibration=[inputs])
    assert ringlet.verify(model, inputs).first_difference.op_type == "MatMul"


def test_verify_stops_at_nan(path):
    inputs = {"x": -np.ones((1, 256), np.float32), "pick": False}
    assert ringlet.verify(path, inputs)
    result = ringlet.verify(path, inputs, stop_at_nan=True)
    assert (bool(result), result.first_nan.op_type, result.first_nan.count) == (False, "Sqrt", 256)


@pytest.mark.parametrize(
    ("declared", "value"),
    [
        (tensor_type(object, [2]), ["a", "é"]),
        (tensor_type("f4", [0]), []),
        (helper.make_sequence_type_proto(tensor_type("i8", ["n"])), [[1, 2], [3]]),
        (tensor_type(ml_dtypes.int4, [3]), [-8, 7, 1]),
    ],
)
def test_each_kind_of_value_reaches_onnxruntime_and_returns(declared, value):
    model = identity(declared)
    if declared.tensor_type.elem_type == onnx.TensorProto.INT4:
        model.graph.node[0].op_type = "Transpose"  # Its Identity lacks the type.
    assert ringlet.verify(model, {"x": value}, against="onnxruntime")


def test_oracle_and_provider_share_a_process(path):
    script = """
import sys, onnxruntime, ringlet, ringlet.provider
assert ringlet.verify(sys.argv[1], against="onnxruntime")
ringlet.provider.install()
assert onnxruntime.InferenceSession(sys.argv[1]).get_providers()[0] == "RingletExecutionProvider"
assert ringlet.verify(sys.argv[1], against="onnxruntime")"""
    subprocess.run([sys.executable, "-c", script, path], check=True)


def test_reduce_writes_a_folder_that_verify_reads(path, tmp_path):
    zoo = tmp_path / "zoo"
    reduction = ringlet.reduce(path, zoo / "small", {"n": 2}, precision="f16")
    assert (reduction.nodes, reduction.input_elements) == (1, 256)
    assert ringlet.verify(zoo / "small", runtime=ringlet.Runtime(1))
    assert not ringlet.verify(zoo / "small", precision="f16")
    assert ringlet.verify(zoo / "small/model.onnx", zoo / "small/test_data_set_0").notes == ()
    with pytest.raises(ringlet.InvalidInput, match="own data sets"):
        ringlet.verify(zoo, {"x": 1})

    (zoo / "broken/test_data_set_0").mkdir(parents=True)
    (zoo / "broken/model.onnx").write_text("<html>")
    (zoo / "empty").mkdir()
    result = ringlet.verify(zoo)
    assert [model.status for model in result.models] == ["error", "ok"]
    assert result.skipped == (str(zoo / "empty"),)
    assert result.models[0].errors[0].message in str(result)


def test_folder_gives_warnings_and_infinities(cases, tmp_path):
    with pytest.warns(ringlet.ModelWarning):
        assert ringlet.verify(cases / "unsorted_nodes")
    save(tmp_path, identity(tensor_type("f4", [])))
    (tmp_path / "test_data_set_0").mkdir()
    for stem, value in (("input", 1), ("output", math.nan)):
        tensor = onnx.numpy_helper.from_array(f32(value))
        onnx.save_tensor(tensor, tmp_path / f"test_data_set_0/{stem}_0.pb")
    assert ringlet.verify(tmp_path).largest_difference == math.inf


@pytest.mark.parametrize(
    ("tool", "keywords", "message"),
    [
        (ringlet.verify, {"inputs": {"z": 1}}, 'no input "z"'),
        (ringlet.verify, {"inputs": {"x": np.ones((1, 256))}}, "must be float32"),
        (ringlet.verify, {"inputs": [1]}, "dict"),
        (ringlet.verify, {"against": "abacus"}, "reference or onnxruntime"),
        (ringlet.verify, {"rtol": -1}, "rtol"),
        (ringlet.verify, {"dims": {"batch": 1}}, '"rows"'),
        (ringlet.verify, {"shapes": {"x": 3}}, "tuple"),
        (ringlet.verify, {"target": "reference"}, "another"),
        (ringlet.verify, {"rtoll": 1}, "no option"),
        (ringlet.profile, {"runs": 0}, "runs"),
        (ringlet.profile, {"runs": 1, "seconds": 1}, "both"),
    ],
)
def test_bad_arguments(path, tool, keywords, message):
    with pytest.raises(ringlet.InvalidInput, match=message):
        tool(path, **keywords)


def test_loaded_model_takes_no_options(path):
    with pytest.raises(ringlet.InvalidInput, match="threads"):
        ringlet.profile(ringlet.load(path), threads=1)


@pytest.mark.parametrize("tool", [ringlet.verify, ringlet.profile])
def test_a_signal_ends_an_endless_run(path, tool):
    model = ringlet.load(path, threads=1)
    earlier = signal.signal(signal.SIGVTALRM, signal.default_int_handler)
    signal.setitimer(signal.ITIMER_VIRTUAL, 0.1)
    with pytest.raises(KeyboardInterrupt):
        tool(model, {"n": 2**62, "pick": False})
    signal.signal(signal.SIGVTALRM, earlier)


def test_profile(path, tmp_path):
    page, trace = tmp_path / "page.html", tmp_path / "trace.json"
    result = ringlet.profile(ringlet.load(path), {"n": 7}, runs=2, top=1, html=page)
    assert (result.runs, result.multiply_adds) == (2, 7 * 256 * 256)
    (loop,) = [node for node in result.graph.nodes if node.op_type == "Loop"]
    assert (loop.iterations, loop.bodies[0].multiply_adds) == (7, result.multiply_adds)
    assert sum(step.calls for step in result.steps) == sum(each.calls for each in result.kernels)
    assert "medians of 2 runs" in str(result)
    assert f"and {len(result.steps) - 1} more" in str(result)
    assert f"Profile of {path}" in page.read_text()
    result.write_trace(trace)
    assert (
        sum("MatMul" in each["name"] for each in json.loads(trace.read_text())["traceEvents"]) == 7
    )


def test_repair(path, tmp_path):
    output = tmp_path / "new/fixed.onnx"
    result = ringlet.repair(path, output, fix={"pick": True, "n": np.array(2)}, dims={"rows": 3})
    assert result.changes["decided_ifs"] == 1
    assert str(result).endswith(f"wrote {output}")
    (port,) = ringlet.load(output, strict=True).inputs
    assert (port.name, port.shape) == ("x", (3, 256))
    with pytest.raises(ringlet.InvalidInput, match="Not a directory"):
        ringlet.repair(path, output / "under/a/file")


def test_no_tool_writes_over_what_it_reads(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    onnx.save(parse(LOOP, w=WEIGHT), "model.onnx", save_as_external_data=True, location="weights")
    np.save("n.npy", np.int64(2))
    np.savez("data.npz", pick=True)
    before = {file: file.read_bytes() for file in tmp_path.iterdir()}
    with pytest.raises(ringlet.InvalidInput, match="files that are read"):
        ringlet.profile("model.onnx", "data.npz", runs=1, trace="data.npz")
    for output in ("weights", "n.npy"):
        with pytest.raises(ringlet.InvalidInput, match=output):
            ringlet.repair("model.onnx", output, fix={"n": Path("n.npy")})
    result = ringlet.profile("model.onnx", {"n": Path("n.npy")}, runs=1)
    os.chdir("..")
    for name in ("model.onnx", "weights", "n.npy"):
        for write in (result.write_html, result.write_trace):
            with pytest.raises(ringlet.InvalidInput, match="files that are read"):
                write(tmp_path / name)
    assert {file: file.read_bytes() for file in before} == before
