"""What `ringlet devices --check` and scripts/check-gpu run: their models, counts and limits."""

import json
import re
import sys
import time

import numpy as np
import onnx
import pytest

import casekit
import gpu_check
from compile_kernels import kernels_of
from gpu_kit import only_in_whole
from harness import command
from make_kernel_models import FLAGS
from ringlet._check import command as checking
from ringlet._check import models
from ringlet._check.onnx_text import encode_model


def test_kernel_models_print_every_kind_of_kernel(tmp_path, monkeypatch):
    """A new kind of kernel needs a model in python/ringlet/_check/models.py."""
    sources = set()
    for builder in FLAGS:
        folder = casekit.write(tmp_path, builder)
        monkeypatch.setenv("RINGLET_DEBUG", gpu_check.kernel_switches(folder))
        sources |= kernels_of(folder / "model.onnx", "cuda")
    printed = {name for text in sources for name in re.findall(r"ringlet_(\w+)\(", text)}
    assert printed == gpu_check.kernel_kinds() - gpu_check.OPENCL_ONLY


@only_in_whole
def test_kernel_models_launch_every_kind_on_opencl(tmp_path):
    checker = gpu_check.Checker("opencl", tmp_path, 600, time.monotonic() + 3600)
    assert checker.check_kernels(checker.make("make_kernel_models"))


@pytest.mark.parametrize(
    ("script", "seconds", "left", "failure"),
    [
        ("pass", 60, 60, ""),
        ("raise SystemExit(3)", 60, 60, "ended with status 3"),
        ("import os; os.kill(os.getpid(), 15)", 60, 60, "died of SIGTERM"),
        # The child keeps the pipe open, as a program under the sanitizer would.
        ("import os, time; os.fork(); time.sleep(600)", 0.4, 60, "was stopped after 0 s"),
        ("pass", 60, 0, "was not run, as the time is up"),
    ],
)
def test_each_process_has_its_own_outcome(script, seconds, left, failure):
    outcome = gpu_check.run([sys.executable, "-c", script], seconds, time.monotonic() + left)
    assert outcome.failure == failure


@pytest.mark.parametrize(
    ("script", "is_right", "words"),
    [
        ("exit 0", True, "Under synccheck: 1 of 1 passed"),
        ('[ "$2" != racecheck ]', False, "Under racecheck: 0 of 1 passed"),
        ("echo Device not supported; exit 1", True, "does not support this device"),
    ],
)
def test_sanitizer_is_used_where_it_works(tmp_path, monkeypatch, capsys, script, is_right, words):
    program = tmp_path / "compute-sanitizer"
    program.write_text(f"#!/bin/sh\n{script}\n")
    program.chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    checker = gpu_check.Checker("cuda", tmp_path, 60, time.monotonic() + 600)
    assert checker.sanitize([tmp_path]) == is_right
    assert words in capsys.readouterr().out


def test_models_are_encoded_as_onnx_would_parse_them():
    text = """
        a, b = com.microsoft.Some <f = 0.5, i = -3, s = "two words", l = [1, 2]> (x, "", w)
        c = Loop (a) <body = inner (int64 i, p) => (q) { q = Neg (p) }>
    """
    x, w = np.zeros((2, 300), np.float16), np.array(7, np.uint8)
    graph = onnx.load_from_string(encode_model(text, {"x": x}, {"w": w})).graph
    expected = onnx.parser.parse_graph(f"main (float16[2, 300] x) => (b, c) {{ {text} }}")
    expected.initializer.append(casekit.from_array(w, "w"))
    assert onnx.printer.to_text(graph) == onnx.printer.to_text(expected)


@pytest.mark.parametrize("flaw", ["", "-D_cl_erf=_cl_cos"])
def test_check_finds_a_faulty_device(flaw, tmp_path, monkeypatch, capsys):
    """The flaw has PoCL take the cosine for erf."""
    monkeypatch.setattr(checking, "MODELS", [m for m in models.MODELS if m.name == "maths"])
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    monkeypatch.setenv("POCL_EXTRA_BUILD_FLAGS", flaw)
    assert checking.main(["opencl"], "{}", as_json=True) == bool(flaw)
    printed = json.loads(capsys.readouterr().out)
    (check,) = printed["checks"]
    assert "map" in check["launched"]
    assert ("Erf" in check["models"]["maths"]["printed"]) == bool(flaw)
    assert [str(path) for path in tmp_path.iterdir()] == ([printed["models"]] if flaw else [])


def test_check_needs_a_gpu():
    assert "only a cuda, hip" in command("devices", "--check", "--target", "cpu", status=2).err
    assert "no device 9" in command("devices", "--check", "--target", "opencl:9", status=3).err


@only_in_whole
def test_check_launches_every_kind_on_opencl():
    (check,) = command("devices", "--check", "--target", "opencl", "--json").json()["checks"]
    assert set(check["launched"]) == gpu_check.kernel_kinds() - gpu_check.MATRIX_CORES
