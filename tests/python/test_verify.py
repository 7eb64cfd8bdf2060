"""`ringlet verify` passes what agrees, fails what does not, and says where."""

import json

import numpy as np
import pytest
from onnx import SequenceProto, helper, numpy_helper

from casekit import f32, i32, i64, parse
from harness import command, identity, save, tensor_type

NAN, INF = np.nan, np.inf


def store(folder, stem, protos, number=0):
    data_set = folder / f"test_data_set_{number}"
    data_set.mkdir(parents=True, exist_ok=True)
    for index, proto in enumerate(protos):
        (data_set / f"{stem}_{index}.pb").write_bytes(proto.SerializeToString())


def echo(folder, actual, expected, **tolerance):
    """A model's folder in which the model gives `actual`, and `expected` is stored."""
    save(folder, identity(tensor_type(actual.dtype, list(actual.shape))))
    store(folder, "input", [numpy_helper.from_array(actual)])
    store(folder, "output", [numpy_helper.from_array(expected)])
    if tolerance:
        (folder / "data.json").write_text(json.dumps(tolerance))
    return folder


@pytest.mark.parametrize(
    ("actual", "expected"),
    [
        (f32([NAN, INF, -INF, -0.0]), f32([NAN, INF, -INF, 0.0])),
        (f32([1000.09, 9e-6]), f32([1000, 0])),
        (f32([]), f32([])),
        (np.array(["a", "é"], object), np.array(["a", "é"], object)),
    ],
)
def test_agrees(tmp_path, actual, expected):
    assert command("verify", echo(tmp_path, actual, expected)).out.startswith("ok ")


@pytest.mark.parametrize(
    ("actual", "expected", "report"),
    [
        (f32([1000.11]), f32([1000]), "is 1000.11 and should be 1000 (off by 0.11, where 0.1 is"),
        (f32([2e-5]), f32([0]), "where 1e-05 is allowed"),
        (
            f32([[0, 900], [1, 5]]),
            f32([[0, 901], [1, 5.5]]),
            "2 of 4 elements wrong; the worst, at [1, 1]",
        ),
        (f32([NAN]), f32([1]), "is nan and should be 1"),
        (f32([1]), f32([NAN]), "is 1 and should be nan"),
        (f32([1]), f32([INF]), "should be inf"),
        (f32([-INF]), f32([INF]), "is -inf"),
        (i64([2**62 + 1]), i64([2**62]), f"is {2**62 + 1} and should be {2**62}"),
        (i64([1]), i32([1]), "is int64[1] and should be int32[1]"),
        (f32([1]), f32(1), "is float32[1] and should be float32[]"),
        (np.array([True]), np.array([False]), "is true and should be false"),
        (np.array(["a"], object), np.array(["b"], object), 'is "a" and should be "b"'),
        (np.complex64([1 + 2j]), np.complex64([1 + 3j]), "is 2 and should be 3"),
    ],
)
def test_mismatch(tmp_path, actual, expected, report):
    printed = command("verify", echo(tmp_path, actual, expected), status=1)
    assert 'test_data_set_0, output "y": ' in printed.out
    assert report in printed.out


def test_tolerances(tmp_path):
    actual, expected = f32([3, 4.5]), f32([3, 4])
    command("verify", echo(tmp_path, actual, expected, atol=0.5))
    command("verify", tmp_path, "--atol", 0.4, status=1)
    command("verify", echo(tmp_path, actual, expected, rtol=0.125, atol=0))
    command("verify", echo(tmp_path, actual, expected, rtol=0.12, atol=0), status=1)
    command("verify", echo(tmp_path, actual, expected, atol=1, rms=0.11))
    printed = command("verify", echo(tmp_path, actual, expected, atol=1, rms=0.09), status=1)
    assert "norm is 0.1 of its own" in printed.out
    command("verify", echo(tmp_path, i64([3]), i64([4]), atol=5), status=1)


@pytest.mark.parametrize("text", ["", "{'atol': 1}", '{"atol": "1"}', '{"atol": -1}', "[1]"])
def test_bad_tolerances(tmp_path, text):
    (echo(tmp_path, f32([1]), f32([1])) / "data.json").write_text(text)
    assert "data.json" in command("verify", tmp_path, status=3).err


@pytest.mark.parametrize(
    ("expected", "report"),
    [([[1], [2]], None), ([[1]], "should be a sequence of 1 tensor"), ([[1], [3]], "item 1: ")],
)
def test_sequences(tmp_path, expected, report):
    save(tmp_path, identity(helper.make_sequence_type_proto(tensor_type("f4", [1]))))
    for stem, items in (("input", [[1], [2]]), ("output", expected)):
        sequence = numpy_helper.from_list(list(map(f32, items)), "", SequenceProto.TENSOR)
        store(tmp_path, stem, [sequence])
    assert (report or "ok ") in command("verify", tmp_path, status=1 if report else 0).out


@pytest.mark.parametrize("given", [None, f32([1])])
@pytest.mark.parametrize("expected", [None, f32([1])])
def test_optionals(tmp_path, given, expected):
    save(tmp_path, identity(helper.make_optional_type_proto(tensor_type("f4", [1]))))
    store(tmp_path, "input", [numpy_helper.from_optional(given)])
    store(tmp_path, "output", [numpy_helper.from_optional(expected)])
    agrees = (given is None) == (expected is None)
    assert ("absent" in command("verify", tmp_path, status=0 if agrees else 1).out) != agrees


def test_files_go_by_name_and_else_by_number_past_initializers(tmp_path):
    text = "main (float w, float a, float b) => (float y) { t = Sub (a, b)  y = Mul (t, w) }"
    save(tmp_path, parse(text, w=f32(2)))
    for number, names in enumerate([{"b": 1, "a": 5}, {"old": 5, "older": 1}]):
        inputs = [numpy_helper.from_array(f32(value), name) for name, value in names.items()]
        store(tmp_path, "input", inputs, number)
        store(tmp_path, "output", [numpy_helper.from_array(f32(8))], number)
    assert "2 data sets" in command("verify", tmp_path).out


def test_folder_of_folders_goes_on_after_a_failure(tmp_path):
    echo(tmp_path / "b_wrong", f32([1]), f32([2]))
    echo(tmp_path / "c_right", f32([1]), f32([1]))
    save(tmp_path / "no_data", identity(tensor_type("f4", [1])))
    printed = command("verify", tmp_path, status=1)
    assert f"skipped   {tmp_path}/no_data: no data sets\n1 of 2 models passed\n" in printed.out

    (echo(tmp_path / "a_broken", f32([1]), f32([1])) / "model.onnx").write_text("<html>")
    report = command("verify", tmp_path, "--json", status=3).json()
    assert [model["status"] for model in report["models"]] == ["error", "mismatch", "ok"]
    assert report["models"][1]["runs"][0]["outputs"][0]["largest_difference"] == 1
    assert (report["passed"], report["failed"]) == (1, 2)
    assert report["skipped"] == [f"{tmp_path}/no_data"]


def test_nothing_to_verify_is_an_error(tmp_path):
    assert "nothing to verify" in command("verify", tmp_path, status=3).err
    (echo(tmp_path, f32([1]), f32([1])) / "test_data_set_0/output_0.pb").unlink()
    assert "no output_I.pb" in command("verify", tmp_path, status=3).err


def test_output_without_a_file_is_pointed_out(tmp_path):
    save(echo(tmp_path, f32([1]), f32([1])), identity(tensor_type("f4", [1]), ("y", "z")))
    assert 'output "z": not stored' in command("verify", tmp_path).out


def test_model_is_compiled_once_for_all_its_data_sets(cases):
    folder = cases / "unsorted_nodes"
    assert len(list(folder.glob("test_data_set_*"))) > 1
    assert command("verify", folder).err == command("compile", folder / "model.onnx").err


def test_model_against_the_reference_target(tmp_path):
    path = save(tmp_path, "main (float[n,300] x) => (float[n,300] y) { y = Softmax (x) }")
    printed = command("verify", path, "--dim", "n=8")
    assert "against reference" in printed.out
    assert "filled x: float32[8, 300]" in printed.err
    # The two targets round differently, which shows that both of them ran.
    printed = command("verify", path, "--dim", "n=8", "--rtol", 0, "--atol", 0, status=1)
    assert 'reference, output "y": ' in printed.out
