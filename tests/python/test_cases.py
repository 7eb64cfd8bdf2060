"""The acceptance cases in tests/cases, through the command and through Python."""

import warnings

import numpy as np
import pytest

import ringlet
from casekit import Draw
from harness import TARGETS, command
from make_cases import INVALID, VALID

OFF_SPEC = [builder for builder in VALID if builder.__doc__.startswith("Off-spec")]
WITHIN_SPEC = [builder for builder in VALID if builder not in OFF_SPEC]


def each(builders):
    return pytest.mark.parametrize("name", [builder.__name__ for builder in builders])


def test_no_case_is_lost():
    assert (len(WITHIN_SPEC), len(OFF_SPEC), len(INVALID)) == (49, 7, 7)


@pytest.mark.parametrize("target", TARGETS)
@each(VALID)
def test_case_matches_its_stored_outputs(cases, name, target):
    assert "1 of 1 model passed" in command("verify", cases / name, "--target", target).out


@pytest.mark.filterwarnings("ignore::ringlet.ModelWarning")
@pytest.mark.parametrize("builder", VALID, ids=lambda builder: builder.__name__)
def test_outputs_outlive_later_runs_and_inputs_stay_intact(builder):
    case = builder(Draw(builder.__name__))
    model = ringlet.load(case.model)
    names = [port.name for port in model.inputs]
    runs = [model.run(dict(zip(names, values, strict=True))) for values in case.inputs]

    untouched = builder(Draw(builder.__name__)).inputs
    np.testing.assert_equal(case.inputs, untouched)
    for outputs, values in zip(runs, untouched, strict=True):
        for port, expected in zip(model.outputs, case.expect(*values), strict=True):
            actual = outputs[port.name]
            pairs = zip(actual, expected, strict=True) if port.is_sequence else [(actual, expected)]
            for got, wanted in pairs:
                np.testing.assert_allclose(got, np.asarray(wanted), 1e-4, 1e-5, strict=True)


@pytest.mark.parametrize("target", TARGETS)
@each(INVALID)
def test_invalid_model_is_refused_with_its_word(cases, name, target):
    folder = cases / "invalid" / name
    path = folder / "model.onnx"
    word = (folder / "mentions.txt").read_text().strip()
    printed = command("compile", path, "--target", target, status=3)
    assert word in printed.err.replace(str(path), "")
    with pytest.raises((ringlet.InvalidModel, ringlet.Unsupported), match=word):
        ringlet.load(path.read_bytes(), target=target)


@each(OFF_SPEC)
def test_off_spec_case_warns_and_strict_refuses_it(cases, name):
    path = cases / name / "model.onnx"
    with pytest.warns(ringlet.ModelWarning):
        ringlet.load(path)
    with pytest.raises(ringlet.InvalidModel):
        ringlet.load(path, strict=True)
    assert command("compile", path).err.startswith("warning: ")
    assert command("compile", path, "--strict", status=3).err.startswith("error: ")


@each(WITHIN_SPEC)
def test_other_case_loads_with_no_warning(cases, name):
    path = cases / name / "model.onnx"
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        ringlet.load(path)
    assert command("verify", cases / name, "--strict").err == ""
