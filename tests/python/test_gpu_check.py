"""What scripts/check-gpu runs: its models, its count of kernels, and its limits."""

import re
import sys
import time

import pytest

import casekit
import gpu_check
from compile_kernels import kernels_of
from gpu_kit import only_in_whole
from make_kernel_models import FLAGS


def test_kernel_models_print_every_kind_of_kernel(tmp_path, monkeypatch):
    """A new kind of kernel needs a model in make_kernel_models.py."""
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
