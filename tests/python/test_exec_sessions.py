"""What `ringlet exec` and install() do to an application's sessions."""

import json
import math
import subprocess
import sys
import textwrap
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import helper

from casekit import parse
from harness import command, save
from ringlet._exec.difference import Difference, difference

APPLICATION = Path(__file__).with_name("exec_application.py")
MODEL = """
main (float[n] x, int64[n] index) => (float[n] y) { t = Add (x, x)  y = Gather (t, index) }"""
RANDOM = "main (float[n] x) => (float[n] y) { r = RandomNormalLike (x)  y = Add (x, r) }"
PARTIAL = """
main (float[n] x) => (float[n] y) <int64 count = {3}, bool yes = {1}> {
  t = Loop (count, yes, x) <body = step (int64 i, bool go, float[n] v) => (bool on, float[n] w) {
    on = Identity (go)
    w = Tanh (v)
  }>
  y = com.microsoft.SampleOp (t)
}"""
# Habits that behave the same with or without Ringlet.
HABITS = [
    *("provider_forms", "from_bytes", "checks_providers", "subclass", "saves_optimized"),
    *("chooses_devices", "errors", "call_forms", "random", "partial"),
]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("application")
    save(folder, MODEL)
    onnx.save(parse(RANDOM), folder / "random.source")
    partial = parse(PARTIAL)
    partial.opset_import.append(helper.make_opsetid("com.microsoft", 1))
    onnx.save(partial, folder / "partial.source")
    return folder


def under_exec(folder, *flags, habits):
    """Return what the application printed, and the report's models by name."""
    report = folder / "report.json"
    words = [sys.executable, APPLICATION, folder, *habits]
    printed = command("exec", *flags, "--json", "--report", report, "--", *words)
    models = json.loads(report.read_text())["models"]
    return printed.out, {Path(model["name"]).name: model for model in models}


@pytest.fixture(scope="module")
def usual_output(folder):
    words = [sys.executable, APPLICATION, folder, *HABITS]
    return subprocess.run(words, capture_output=True, text=True, check=True).stdout


@pytest.mark.parametrize("flags", [[], ["--compare"]])
def test_application_behaves_as_usual(folder, usual_output, flags):
    output, models = under_exec(folder, *flags, habits=[*HABITS, "failing"])
    assert output == usual_output

    def summary(name):
        return tuple(models[name][key] for key in ("placement", "sessions", "calls", "rerun_calls"))

    size = (folder / "model.onnx").stat().st_size
    assert summary(f"main ({size} bytes in memory)") == ("whole", 1, 1, 0)
    assert summary("provider_forms.onnx") == ("whole", 7, 7, 0)
    assert summary("checks_providers.onnx") == ("whole", 3, 3, 0)
    assert summary("subclass.onnx") == ("whole", 2, 1, 0)
    assert summary("saves_optimized.onnx") == ("whole", 2, 2, 0)
    assert "saves_optimized.ort" in models
    assert summary("errors.onnx") == ("whole", 1, 1, 0)
    assert summary("call_forms.onnx") == ("whole", 1, 6, 0)
    assert summary("chooses_devices.onnx") == ("none", 1, 0, 0)
    assert summary("partial.source") == ("part", 1, 1, 0)
    assert "SampleOp" in models["partial.source"]["reasons"][0]
    assert summary("failing.onnx") == ("whole", 1, 0, 6)
    assert "has a fault" in models["failing.onnx"]["failure"]

    comparison = models["call_forms.onnx"]["comparison"]
    if not flags:
        assert comparison is None
        return
    assert (comparison["calls"], comparison["unequal_calls"]) == (6, 0)
    assert (comparison["relative_difference"], comparison["random"]) == (0, False)
    assert comparison["speed_up"] == pytest.approx(comparison["cpu_ms"] / comparison["ms"])
    assert models["random.source"]["comparison"]["random"]


def test_report_shows_a_wrong_answer(folder):
    report = command("exec", "--compare", sys.executable, APPLICATION, folder, "wrong").err
    assert "1 of 1 model on Ringlet" in report
    assert "wholly on Ringlet; 2 calls" in report
    assert "DIFFER in 1 call" in report
    assert 'up to 0.25 of an output\'s largest (1.5 in "y")' in report


def test_options_reach_the_provider(folder, tmp_path):
    flags = ["--threads", 1, "--cache", tmp_path / "cache"]
    _, models = under_exec(folder, *flags, habits=["call_forms"])
    assert models["call_forms.onnx"]["calls"] == 6
    assert list((tmp_path / "cache").iterdir())


def test_install(folder):
    script = """
        from onnxruntime import InferenceSession
        import ringlet.provider

        for target in "cpu", "reference", "abacus":
            ringlet.provider.install(target=target)
            session = InferenceSession("model.onnx", None, ["CPUExecutionProvider"])
            print(session.get_providers(), session.run(None, {"x": [1, 2], "index": [1, 0]})[0])
        """
    words = [sys.executable, "-c", textwrap.dedent(script)]
    done = subprocess.run(words, capture_output=True, text=True, check=True, cwd=folder)
    assert done.stdout.splitlines() == [
        *["['RingletExecutionProvider', 'CPUExecutionProvider'] [4. 2.]"] * 2,
        "['CPUExecutionProvider'] [4. 2.]",
    ]
    assert "is not on Ringlet" in done.stderr
    assert "abacus" in done.stderr


@pytest.mark.parametrize(
    ("actual", "expected", "found"),
    [
        ([math.nan, math.inf, 1.0], [math.nan, math.inf, 1.0], Difference()),
        (np.array([math.inf, 3]), np.array([math.inf, 4]), Difference(0.25, 1, "y")),
        (np.array([math.nan]), np.array([1.0]), Difference(math.inf, math.inf, "y")),
        (np.array([2.0]), np.array([0.0]), Difference(1, 2, "y")),
        (np.array([6e-9]), np.array([0.0]), Difference(6e-9 / 0.1, 6e-9, "y")),
        (np.zeros((0, 2)), np.zeros((0, 2)), Difference()),
        (np.zeros((0, 2)), np.zeros((0, 3)), Difference(is_unequal=True)),
        (np.array([1, 2]), np.array([1, 3]), Difference(is_unequal=True)),
        (np.array(["a"], object), np.array(["b"], object), Difference(is_unequal=True)),
        ([{"cat": 0.5}], [{"cat": 1.0}], Difference(0.5, 0.5, "y")),
        ([np.ones(1)], [np.ones(1)] * 2, Difference(is_unequal=True)),
        (None, None, Difference()),
        (None, np.ones(()), Difference(is_unequal=True)),
    ],
)
def test_difference(actual, expected, found):
    assert difference({"y": actual}, {"y": expected}) == found
