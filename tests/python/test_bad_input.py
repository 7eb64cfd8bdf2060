"""A bad file or a bad value gets one message that names the cause, from either front door."""

import numpy as np
import onnx
import pytest

import ringlet
from casekit import f32, i64, parse
from harness import TARGETS, assert_same, command, save

WEIGHTED = "main (float[1,64] x) => (float[1,64] y) { y = MatMul (x, weight) }"
WHOLE = parse(WEIGHTED, weight=np.eye(64, dtype=np.float32)).SerializeToString()
PAIRS = "main (float[n,2] points) => (float[n,2] y) { y = Neg (points) }"

on_each_target = pytest.mark.parametrize("target", TARGETS)


def nested(inputs, branch):
    """A model whose `branch` gives `a` inside an If "picked", inside a Loop "y" of three trips."""
    return parse(f"""
    main (float[4] x, {inputs}) => (float[?,?] y) <int64 trips = {{3}}, bool yes = {{1}}> {{
      y = Loop (trips, yes) <body = step (int64 i, bool go) => (bool more, float[?] picked) {{
        more = Identity (go)
        odd = Cast <to = 9> (i)
        picked = If (odd) <
          then_branch = left () => (float[?] a) {{ {branch} }},
          else_branch = right () => (float[?] b) {{ b = Identity (x) }}>
      }}>
    }}""")


def refusal(path, error_class):
    """The message for a model that does not load, which both front doors word alike."""
    with pytest.raises(error_class) as raised:
        ringlet.load(path)
    printed = command("run", path, status=3)
    assert (printed.out, printed.err) == ("", f"error: {raised.value}\n")
    return str(raised.value).replace(str(path), "FILE")


def assert_is_placed(message):
    """The innermost body comes first."""
    assert message.index('then_branch of If "picked"') < message.index('Loop "y"')


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:" + b"0" * 64 + b"\n", "Git LFS"),
        (b"<!DOCTYPE html>\n<html><body>Not found</body></html>\n", "HTML"),
        (WHOLE[: len(WHOLE) // 2], "truncated"),
        (b"", "empty"),
        (b"just some notes\n", "not an ONNX model"),
    ],
    ids=["lfs", "html", "truncated", "empty", "text"],
)
def test_file_that_is_not_onnx(tmp_path, content, cause):
    (tmp_path / "model.onnx").write_bytes(content)
    message = refusal(tmp_path / "model.onnx", ringlet.InvalidModel)
    assert cause in message
    assert "FILE" in message


def test_no_prefix_of_a_model_loads():
    small = parse(WEIGHTED.replace("64", "2"), weight=f32(np.eye(2))).SerializeToString()
    for length in range(len(small)):
        with pytest.raises(ringlet.InvalidModel):
            ringlet.load(small[:length])


def test_file_that_is_not_there(tmp_path):
    assert "No such file" in refusal(tmp_path / "absent.onnx", ringlet.InvalidModel)


def test_missing_external_data(tmp_path):
    path = tmp_path / "model.onnx"
    onnx.save(onnx.load_from_string(WHOLE), path, save_as_external_data=True, location="held.bin")
    x = f32([range(64)])
    assert_same(ringlet.load(path).run({"x": x})["y"], x)
    with pytest.raises(ringlet.InvalidModel, match="external"):
        ringlet.load(path.read_bytes())

    (tmp_path / "held.bin").unlink()
    message = refusal(path, ringlet.InvalidModel)
    assert "held.bin" in message
    assert '"weight"' in message


def test_unknown_operator_is_placed_among_the_bodies(tmp_path):
    path = save(tmp_path, nested("bool unused", "a = Frobnicate (x)"))
    message = refusal(path, ringlet.Unsupported)
    assert "Frobnicate" in message
    assert_is_placed(message)


def test_all_unsupported_operators_are_listed_at_once(tmp_path):
    model = nested("bool unused", "t = Frobnicate (x)  a = Twiddle (t)")
    model.graph.node.append(onnx.helper.make_node("Mangle", ["y"], ["z"]))
    model.graph.output[0].name = "z"
    message = refusal(save(tmp_path, model), ringlet.Unsupported)
    assert all(name in message for name in ("Frobnicate", "Twiddle", "Mangle"))


@pytest.mark.parametrize(
    ("name", "value", "words"),
    [
        ("pionts", f32([[1, 2]]), ['"pionts"', "points"]),
        ("points", np.zeros((1, 2)), ['"points"', "float32", "float64"]),
        ("points", f32([[1, 2, 3]]), ['"points"', "[1, 3]", "2]"]),
        ("points", f32([1, 2]), ['"points"', "[2]"]),
    ],
    ids=["name", "type", "extent", "rank"],
)
def test_wrong_input(tmp_path, name, value, words):
    path = save(tmp_path, PAIRS)
    with pytest.raises(ringlet.InvalidInput) as raised:
        ringlet.load(path).run({name: value})
    assert [word for word in words if word not in str(raised.value)] == []

    np.save(tmp_path / "value.npy", value)
    printed = command("run", path, "--input", f"{name}={tmp_path}/value.npy", status=3)
    assert (printed.out, printed.err) == ("", f"error: {raised.value}\n")


def test_missing_input():
    with pytest.raises(ringlet.InvalidInput, match="points"):
        ringlet.load(parse(PAIRS)).run({})


def assert_fails_and_recovers(model, bad, good, expected):
    """Returns the message of a run that fails in the second iteration of a `nested` model."""
    x = f32([10, 11, 12, 13])
    with pytest.raises(ringlet.RunError) as raised:
        model.run({"x": x, "k": i64(bad)})
    assert_is_placed(str(raised.value))
    assert "iteration 1" in str(raised.value)
    assert_same(model.run({"x": x, "k": i64(good)})["y"], f32([x, expected, expected]))
    return str(raised.value)


@on_each_target
@pytest.mark.parametrize("operator", ["Gather", "GatherElements"])
@pytest.mark.parametrize("index", [4, -5, 2**32, -(2**63)])
def test_index_out_of_range(target, operator, index):
    model = ringlet.load(nested("int64[4] k", f"a = {operator} (x, k)"), target)
    message = assert_fails_and_recovers(model, [0, index, 0, 0], [3, -4, 1, 1], [13, 10, 11, 11])
    assert str(index) in message
    assert f'{operator} "a"' in message


@on_each_target
def test_scatter_index_out_of_range(target):
    model = ringlet.load(nested("int64[4] k", "a = ScatterElements (x, k, x)"), target)
    assert "99" in assert_fails_and_recovers(model, [0, 1, 99, 3], [3, 2, 1, 0], [13, 12, 11, 10])


@on_each_target
@pytest.mark.parametrize("position", [1, -2])
def test_sequence_position_out_of_range(target, position):
    model = ringlet.load(
        nested("int64 k", "s = SequenceConstruct (x)  a = SequenceAt (s, k)"), target
    )
    assert "SequenceAt" in assert_fails_and_recovers(model, position, -1, [10, 11, 12, 13])


SPLIT_AND_JOIN = "s = SplitToSequence (x, k)  a = ConcatFromSequence <axis = 0> (s)"


@on_each_target
@pytest.mark.parametrize("split", [0, -1])
def test_split_that_is_not_positive(target, split):
    model = ringlet.load(nested("int64 k", SPLIT_AND_JOIN), target)
    assert "positive" in assert_fails_and_recovers(model, split, 3, [10, 11, 12, 13])


@on_each_target
@pytest.mark.parametrize(
    "branch", [SPLIT_AND_JOIN, "p, q = Split (x, k)  a = Concat <axis = 0> (p, q)"]
)
@pytest.mark.parametrize("split", [[1, 2], [3, 3], [5, -1], [2**63 - 1, 2**63 - 1]])
def test_split_that_does_not_add_up(target, branch, split):
    model = ringlet.load(nested("int64[2] k", branch), target)
    assert "Split" in assert_fails_and_recovers(model, split, [1, 3], [10, 11, 12, 13])


def test_command_reports_a_failed_run(tmp_path):
    path = save(tmp_path, nested("int64[4] k", "a = Gather (x, k)"))
    printed = command("run", path, "--input", "k=7", status=3)
    assert printed.out == ""
    assert printed.err.count("error: ") == 1
    assert_is_placed(printed.err)
