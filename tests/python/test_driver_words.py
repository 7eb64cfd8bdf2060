"""The commands and flags of migraphx-driver."""

import sys

import numpy as np
import pytest

from casekit import parse
from harness import command, save

MODEL = """main (float[batch,n] x, float[batch,1] mask, float[1] bias)
    => (float[batch,n] y, float[batch,n] z) {
  masked = Mul (x, mask)
  y = Add (masked, bias)
  z = Neg (y)
}"""
PRODUCT = "main (float[n,256] x) => (float[n,256] y) { y = MatMul (x, w) }"


@pytest.fixture
def model(tmp_path):
    return save(tmp_path, MODEL)


@pytest.fixture
def product(tmp_path):
    weights = np.random.default_rng(0).standard_normal((256, 256), np.float32)
    return save(tmp_path, parse(PRODUCT, w=weights))


@pytest.mark.parametrize(
    ("words", "shape"),
    [
        ("--batch 3", (3, 3)),
        ("--batch 3 --dim-param @n 5", (3, 5)),
        ("--dim-param @n 5 @batch 2", (2, 5)),
        ("--dim-param @n {min:1,max:9} @batch 2", (2, 16)),
        ("--input-dim @x 4 7 @mask 4 1", (4, 7)),
        ("--input-dim @x 4 7 --input-dim @mask 4 1 --ref", (4, 7)),
        ("--dyn-input-dim @x [{min:1,max:8,optimals:[2,4]},6] --batch 2", (2, 6)),
    ],
)
def test_extents_and_fills(model, tmp_path, words, shape):
    fills = "--fill0", "mask", "--fill1", "x", "bias"
    command("run", "--output", tmp_path / "out", "--onnx", *words.split(), *fills, model)
    assert np.load(tmp_path / "out" / "y.npy").tolist() == np.ones(shape).tolist()


def test_output_names(model, tmp_path):
    command("run", model, "--output-names", "z", "masked", "--output", tmp_path / "out")
    assert sorted(path.name for path in (tmp_path / "out").iterdir()) == ["masked.npy", "z.npy"]


def test_commands(model):
    assert command("read", "--onnx", model).out == command("compile", model, "--emit", "ir").out
    assert command("read", model, "--graphviz", "--batch", 2).out.startswith("digraph")
    inputs = command("params", model, "--input-dim", "@x", 2, 5, "--batch", 2, "--json").json()
    assert [port["shape"] for port in inputs["inputs"]] == [[2, 5], [2, 1], [1]]
    timing = command("time", model, "--cpu", "--exhaustive-tune", "--json").json()
    assert (timing["target"], timing["runs"]) == ("cpu", 100)
    timing = command("time", model, "--ref", "-n", 3, "--json").json()
    assert (timing["target"], timing["runs"]) == ("reference", 3)
    assert command("perf", model, "--iterations", 2, "--json").json()["run_ms"] > 0
    assert command("onnx", "--list").out == command("ops").out


@pytest.mark.parametrize(
    ("flags", "precision"),
    [("--fp16", "f16"), ("--bf16", "bf16"), ("--int8 --fp16", "int8"), ("--int4-weights", "int4")],
)
def test_precisions(product, flags, precision):
    (entry,) = command("verify", product, *flags.split(), "--json").json()["models"]
    assert (entry["status"], entry["cost"]["precision"]) == ("ok", precision)
    assert entry["cost"]["outputs"][0]["relative_error"] > 1e-5


def test_rms_tolerance_is_of_the_largest_magnitude(product, tmp_path):
    for name, flags in ("rounded", ["--bf16"]), ("exact", ["--ref"]):
        command("run", product, *flags, "--output", tmp_path / name)
    rounded, exact = (np.load(tmp_path / name / "y.npy") for name in ("rounded", "exact"))
    error = np.sqrt(np.mean((rounded - exact) ** 2)) / np.abs([rounded, exact]).max()
    command("verify", product, "--bf16", "--rms-tol", error * 1.01)
    assert "RMS" in command("verify", product, "--bf16", "--rms-tol", error * 0.99, status=1).out
    command("verify", product, "--bf16", "--atol", 1e-6, status=1)


@pytest.mark.parametrize(
    ("words", "advice"),
    [
        ("perf model.mxr", "ONNX file"),
        ("compile MODEL -o saved.mxr", "FILE.ringlet"),
        ("perf MODEL --fp8", "--fp16"),
        ("read MODEL -g -o graph.dot", "redirect"),
        ("perf MODEL --input-dim x 1 2", "@NAME"),
        ("perf MODEL --input-dim @x 1 2,", "--shapes"),
        ("perf MODEL --batch", "needs a value"),
        ("prefile MODEL", 'did you mean "profile"?'),
        ("pref MODEL", "did you mean"),
        ("comp MODEL", 'did you mean "compile"?'),
        ("translate MODEL", "--help"),
    ],
)
def test_refusal_says_what_to_do(model, words, advice):
    assert advice in command(*words.replace("MODEL", str(model)).split(), status=2).err


def test_saved_model_is_never_calibrated_on_noise(product, tmp_path):
    saved = tmp_path / "model.ringlet"
    assert "calibration" in command("compile", product, "--int8", "-o", saved, status=3).err


def test_tensorflow_graph_goes_through_tf2onnx(model, tmp_path, monkeypatch):
    """Stand-ins for the two packages show what the converter is asked for."""
    graph = tmp_path / "frozen.pb"
    graph.write_bytes(b"\x0a\x00")
    monkeypatch.setenv("RINGLET_TF2ONNX_PYTHON", sys.executable)
    assert "needs tf2onnx" in command("params", "--tf", graph, status=3).err
    (tmp_path / "tensorflow.py").write_text(
        "from types import SimpleNamespace as Of\n"
        "node = [Of(name='x', op='Placeholder', input=[]), Of(name='y', op='Neg', input=['x:0'])]\n"
        "from logging import getLogger as get_logger\n"
        "compat = Of(v1=Of(GraphDef=lambda: Of(node=node, ParseFromString=len)))"
    )
    (tmp_path / "tf2onnx.py").write_text(
        "import shutil, sys, tf2onnx as convert\n"
        "def from_graph_def(graph, input_names, output_names, output_path, **rest):\n"
        "    print(input_names, output_names, file=sys.stderr)\n"
        f"    shutil.copy({str(model)!r}, output_path)"
    )
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    printed = command("params", graph)
    assert (printed.err, printed.out) == ("['x:0'] ['y:0']\n", command("inspect", model).out)
    assert "['x:0'] ['z:0']" in command("run", "--tf", graph, "--output-names", "z").err
