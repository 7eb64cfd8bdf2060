"""The command's usage, and `run`, `bench`, `inspect`, `compile` and `ops`."""

import numpy as np
import pytest
from onnx import helper

from casekit import f32, parse
from harness import assert_same, command, identity, save, tensor_type

NEGATE = "main (float[batch,3] x) => (float[batch,3] y) { y = Neg (x) }"
NESTED = """
main (float[batch,2] x, int64 n, bool pick) => (float[batch,2] y) <bool yes = {1}> {
  y = Loop (n, yes, x) <body = step (int64 i, bool go, float[] v) => (bool more, float[] w) {
    more = Identity (go)
    w = If (pick) <
      then_branch = left () => (float[] a) { a = Neg (v) },
      else_branch = right () => (float[] b) { t = Neg (v)  b = Tanh (t) }>
  }>
}"""
# The rank of y depends on how many extents arrive.
LATE = "main (float[4] x, int64[n] s) => (float[] y) { t = Reshape (x, s)  y = Transpose (t) }"


@pytest.mark.parametrize(
    ("words", "mention"),
    [
        ([], "verify"),
        (["launch"], "launch"),
        (["run"], "MODEL"),
        (["run", "MODEL", "--fast"], "--fast"),
        (["run", "MODEL", "--target", "abacus"], "reference"),
        (["run", "MODEL", "--threads", "-1"], "--threads"),
        (["run", "MODEL", "--threads", "two"], "--threads"),
        (["run", "MODEL", "--input", "x"], "NAME="),
        (["run", "MODEL", "--input", "x=1", "--input", "x=2"], "twice"),
        (["run", "MODEL", "--dim", "batch"], "batch=4"),
        (["run", "MODEL", "--dim", "batch=-1"], "batch=4"),
        (["run", "MODEL", "--shape", "x=1by3"], "1x3x224x224"),
        (["bench", "MODEL", "--runs", "0"], "--runs"),
        (["compile", "MODEL", "--emit", "poetry"], "steps"),
        (["verify", "MODEL", "--target", "reference"], "--target"),
    ],
)
def test_bad_usage(tmp_path, words, mention):
    path = save(tmp_path, NEGATE)
    printed = command(*(path if word == "MODEL" else word for word in words), status=2)
    assert printed.out == ""
    assert mention in printed.err


def test_help_is_a_result():
    printed = command("run", "--help")
    assert "--shape" in printed.out
    assert printed.err == ""


def test_run_summarises_each_output(tmp_path):
    path = save(tmp_path, NEGATE)
    assert command("run", "--input", "x=1.5", path).out == "y  float32[1, 3]  -1.5, -1.5, -1.5\n"

    np.save(tmp_path / "x.npy", f32([[1, 2, 3], [4, np.nan, 5], [6, 7, 8]]))
    flags = ["--input", f"x={tmp_path}/x.npy"]
    assert "min -8, max -1, mean -4.5, 1 NaN" in command("run", path, *flags).out
    assert command("run", path, *flags, "--json").json()["outputs"] == [
        {"name": "y", "kind": "tensor", "dtype": "float32", "shape": [3, 3]}
        | {
            "first": [-1, -2, -3, -4, "NaN", -5, -6, -7],
            "min": -8,
            "max": -1,
            "mean": -4.5,
            "nans": 1,
        }
    ]


def test_output_names_become_safe_and_distinct_files(tmp_path):
    names = ("a_b", "a/b", "A_B", "a_b~2", "../up", "/root", ".", "-rf", "\x1b[2J", "n" * 400)
    path = save(tmp_path, identity(tensor_type("f4", [1]), names))
    folder = tmp_path / "new" / "folder"
    flags = ["--input", "x=7", "--output", folder]
    outputs = command("run", path, *flags, "--json").json()["outputs"]
    assert tuple(output["name"] for output in outputs) == names
    assert outputs[0]["file"] == f"{folder}/a_b.npy"
    assert {output["file"] for output in outputs} == set(map(str, folder.iterdir()))
    assert len({output["file"].lower() for output in outputs}) == len(names)
    for file in folder.iterdir():
        assert file.name[0] not in ".-"
        assert_same(np.load(file), f32([7]))
    assert "\x1b" not in command("run", path, *flags).out + command("inspect", path).out


def test_output_replaces_a_file_and_never_writes_through_it(tmp_path):
    path = save(tmp_path, NEGATE)
    np.save(tmp_path / "y.npy", f32([[1, 2, 3]]))
    (tmp_path / "kept.npy").hardlink_to(tmp_path / "y.npy")
    command("run", path, "--input", f"x={tmp_path}/y.npy", "--output", tmp_path)
    assert_same(np.load(tmp_path / "y.npy"), f32([[-1, -2, -3]]))
    assert_same(np.load(tmp_path / "kept.npy"), f32([[1, 2, 3]]))
    assert "cannot create" in command("run", path, "--output", path, status=3).err


def test_absent_output(tmp_path):
    path = save(tmp_path, identity(helper.make_optional_type_proto(tensor_type("f4", [1]))))
    assert command("run", path).out == "y  absent\n"


def test_bench(tmp_path):
    path = save(tmp_path, NESTED)
    result = command("bench", path, "--runs", 7, "--threads", 2, "--json").json()
    assert (result["runs"], result["threads"], result["late_compilations"]) == (7, 2, 0)
    assert 0 < result["min_ms"] <= result["median_ms"] <= result["p99_ms"]
    assert min(result["load_ms"], result["first_run_ms"], result["peak_memory_bytes"]) > 0
    text = command("bench", path, "--seconds", 0).out
    assert all(word in text for word in ("load", "first run", "5 runs", "median", "peak memory"))
    assert "late" not in text


def test_late_compilations_are_reported(tmp_path):
    flags = [save(tmp_path, LATE), "--input", "s=2", "--dim", "n=2"]
    assert "late compilations  1" in command("bench", *flags, "--runs", 3).out
    assert "1 late compilation" in command("verify", *flags).out


def test_inspect(tmp_path):
    path = save(tmp_path, NESTED)
    text = command("inspect", path).out
    assert "  x     float32[batch, 2]\n" in text
    assert text.split("bodies\n")[1].splitlines() == [
        '  Loop "y" carries 1 value',
        "  └─ body: 2 nodes; captures pick",
        '     └─ If "w" on pick',
        "        ├─ then_branch: 1 node; captures v",
        "        └─ else_branch: 2 nodes; captures v",
    ]
    found = command("inspect", path, "--json").json()
    assert found["inputs"][0]["shape"] == ["batch", 2]
    assert {"name": "Neg", "count": 2, "supported": True} in found["operators"]
    assert [body["nodes"] for body in found["bodies"][0]["bodies"]] == [1, 2]
    assert found["bodies"][0]["captures"] == ["pick"]
    assert (found["repairs"], found["error"]) == ([], None)


@pytest.mark.parametrize(("ir_version", "names"), [(3, ["x"]), (4, ["x", "w"])])
def test_inspect_leaves_out_weights_that_old_models_list_as_inputs(tmp_path, ir_version, names):
    model = parse("main (float x, float w) => (float y) { y = Mul (x, w) }", w=f32(2))
    model.ir_version = ir_version
    found = command("inspect", save(tmp_path, model), "--json").json()
    assert [port["name"] for port in found["inputs"]] == names


def test_inspect_marks_unsupported_operators(tmp_path):
    path = save(tmp_path, NESTED.replace("Tanh", "Frobnicate"))
    printed = command("inspect", path, status=3)
    assert [line.split()[0] for line in printed.out.splitlines() if "unsupported" in line] == [
        "Frobnicate"
    ]
    assert "else_branch: 2 nodes" in printed.out
    assert "Frobnicate" in printed.err


def test_inspect_describes_an_invalid_model(cases):
    found = command("inspect", cases / "invalid/cycle/model.onnx", "--json", status=3).json()
    assert [operator["name"] for operator in found["operators"]] == ["Add", "Neg"]
    assert "feedback" in found["error"]


@pytest.mark.parametrize("name", ["unsorted_nodes", "loop_one_element_controls"])
def test_inspect_lists_repairs(cases, name):
    path = cases / name / "model.onnx"
    repairs = command("inspect", path, "--json").json()["repairs"]
    assert repairs
    assert command("compile", path).err == "".join(f"warning: {text}\n" for text in repairs)


def test_compile_emits_each_stage(tmp_path):
    path = save(tmp_path, parse(NESTED))
    stages = ("ir", "optimized", "steps", "dot")
    listings = {stage: command("compile", path, "--emit", stage).out for stage in stages}
    assert "tanh" in listings["ir"]
    assert "loop" in listings["optimized"]
    assert listings["steps"] not in ("", listings["optimized"])
    assert listings["dot"].startswith("digraph")
    assert command("compile", path, "--emit", "ir", "--json").json()["listing"] == listings["ir"]


def test_ops():
    table = command("ops", "--json").json()
    names = [row["name"] for row in table["operators"] if row["domain"] == "ai.onnx"]
    assert names == sorted(set(names))
    assert {"Conv", "If", "Loop", "Scan"} <= set(names)
    assert len(command("ops").out.splitlines()) == 1 + len(table["operators"])
