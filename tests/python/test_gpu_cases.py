"""The acceptance cases and random programs on OpenCL, with no tensor of floats on the host."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

import casekit
from harness import command
from look_alikes import LOOK_ALIKES
from make_cases import VALID

PROGRAMS = 8  # Each has kernels of its own, which take PoCL several seconds to compile.


@pytest.fixture(autouse=True)
def refuse_host_floats(monkeypatch):
    monkeypatch.setenv("RINGLET_DEBUG", os.environ["RINGLET_DEBUG"] + ",no_host_floats")


def test_switch_refuses_floats_on_the_host(tmp_path):
    model = casekit.parse("main (string[2] x) => (float[2] y) { y = Cast <to = 1> (x) }")
    (tmp_path / "model.onnx").write_bytes(model.SerializeToString())
    printed = command("compile", tmp_path / "model.onnx", "--target", "opencl", status=3)
    assert "of floats would run on the host" in printed.err


@pytest.mark.parametrize("first", range(4))
def test_cases_match_their_stored_outputs(cases, first):
    folders = [cases / builder.__name__ for builder in VALID[first::4]]
    printed = command("verify", *folders, "--target", "opencl")
    assert f"{len(folders)} of {len(folders)} models passed" in printed.out


def test_look_alikes_of_real_models(tmp_path):
    for builder in LOOK_ALIKES:
        casekit.write(tmp_path, builder)
    assert "4 of 4 models passed" in command("verify", tmp_path, "--target", "opencl").out


def test_random_programs():
    script = Path(__file__).with_name("random_programs.py")
    words = [sys.executable, script, "0", str(PROGRAMS), "--target", "opencl", "--no-onnxruntime"]
    done = subprocess.run(words, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    assert f"{PROGRAMS} programs" in done.stdout
