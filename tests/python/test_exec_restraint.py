"""`ringlet exec` and install() take nothing from an application: its device, limits or model."""

import json
import subprocess
import sys
import textwrap
import time

import numpy as np
import onnx
import pytest

from casekit import parse
from harness import command, save
from ringlet._exec.files import ModelFiles

LOOKUP = "main (int64[n] i) => (float[n] y) { y = Gather (table, i) }"
ENDLESS = """main (int64 count, float[n] x) => (float[n] y) {
  y = Loop (count, , x) <body = turn (int64 i, bool go, float[n] h) => (bool on, float[n] next) {
    on = Identity (go)
    next = Softmax (h)
  }>
}"""
PRELUDE = """
import os, sys, threading
import numpy as np, onnxruntime as ort
ort.set_default_logger_severity(4)
os.chdir(sys.argv[1])
CPU, AZURE = "CPUExecutionProvider", "AzureExecutionProvider"

def attempt(session, *arguments):
    try:
        print(session.run(None, *arguments)[0])
    except Exception as error:
        print(" ".join(str(error).split()))
"""


def application(folder, script):
    return [sys.executable, "-c", PRELUDE + textwrap.dedent(script), folder]


def under_exec(folder, *flags, script):
    report = folder / "report.json"
    printed = command("exec", *flags, "--json", "--report", report, *application(folder, script))
    return printed.out.splitlines(), json.loads(report.read_text())["models"]


def write_lookup(path, rows, value, location=None):
    model = parse(LOOKUP, table=np.full(rows, value, np.float32))
    path.parent.mkdir(exist_ok=True)
    onnx.save(model, path, save_as_external_data=bool(location), location=location)
    return path


def test_working_accelerator_is_left_alone_unless_there_is_a_target(tmp_path):
    """Azure's provider stands for one that works, and CUDA's is one that does not start."""
    write_lookup(tmp_path / "model.onnx", 4, 2)
    script = """
        import ringlet.provider
        from ringlet._exec import providers

        def show(*asked):
            print(*ort.InferenceSession("model.onnx", providers=asked).get_providers())

        ringlet.provider.install()
        show(AZURE, CPU)
        providers.NOT_ACCELERATORS.clear()
        show(AZURE, CPU)
        show(CPU, AZURE)
        ort.get_available_providers = lambda: ["CUDAExecutionProvider", AZURE, CPU]
        show("CUDAExecutionProvider", CPU)
        ringlet.provider.install(target="cpu")
        show(AZURE, CPU)
        """
    done = subprocess.run(application(tmp_path, script), capture_output=True, text=True, check=True)
    assert done.stdout.replace("ExecutionProvider", "").splitlines() == [
        *("Ringlet Azure CPU", "Azure CPU", "Ringlet CPU Azure", "Ringlet CPU", "Ringlet Azure CPU")
    ]
    assert [line.split(": ")[-1] for line in done.stderr.splitlines() if "ringlet: " in line] == [
        "Ringlet goes ahead of AzureExecutionProvider",
        "it has AzureExecutionProvider, and no target was given",
        "Ringlet goes ahead of AzureExecutionProvider",
    ]


@pytest.mark.parametrize("flags", [[], ["--target", "cpu"]])
def test_report_names_the_accelerator(tmp_path, flags):
    write_lookup(tmp_path / "model.onnx", 4, 2)
    script = """
        sys.modules["_ringlet_exec._exec.providers"].NOT_ACCELERATORS.clear()
        ort.InferenceSession("model.onnx", providers=[AZURE, CPU])
        """
    _, (model,) = under_exec(tmp_path, *flags, script=script)
    assert model["placement"] == ("whole" if flags else "none")
    assert "AzureExecutionProvider" in model["remarks" if flags else "reasons"][0]


def test_call_that_is_past_a_limit_is_not_made_again_without_it(tmp_path):
    save(tmp_path, ENDLESS)
    script = """
        session = ort.InferenceSession("model.onnx")
        for count, size in (2**62, 1), (2, 2**20):
            attempt(session, {"count": np.array(count), "x": np.zeros(size, np.float32)})
        """
    flags = "--timeout", 0.2, "--memory-limit", "1M", "--compare"
    lines, (model,) = under_exec(tmp_path, *flags, script=script)
    assert "timeout of 0.2 s" in lines[0]
    assert "memory limit of 1048576 bytes" in lines[1]
    assert model["rerun_calls"] == 0


def test_terminate_holds_in_parallel_mode_too(tmp_path):
    save(tmp_path, ENDLESS)
    script = """
        options, run_options = ort.SessionOptions(), ort.RunOptions()
        options.execution_mode = ort.ExecutionMode.ORT_PARALLEL
        session = ort.InferenceSession("model.onnx", options)
        threading.Timer(0.05, setattr, (run_options, "terminate", True)).start()
        attempt(session, {"count": np.array(2**62), "x": [1]}, run_options)
        """
    (line,), _ = under_exec(tmp_path, script=script)
    assert "Ringlet" in line
    assert "terminate flag" in line


def test_newer_file_is_never_loaded(tmp_path):
    write_lookup(tmp_path / "model.onnx", 4, 2)
    write_lookup(tmp_path / "next.onnx", 8, 100)
    script = """
        session = ort.InferenceSession("model.onnx")
        os.replace("next.onnx", "model.onnx")
        for index in 6, 0:
            attempt(session, {"i": [index]})
        session.set_providers([CPU])
        attempt(session, {"i": [0]})
        """
    lines, (model,) = under_exec(tmp_path, script=script)
    assert "Gather" in lines[0]
    assert lines[1:] == ["[2.]", "[2.]"]
    assert "set_providers() left the session as it was" in model["remarks"][0]


def test_report_is_not_written_over_a_model(tmp_path):
    model = write_lookup(tmp_path / "model.onnx", 4, 2)
    content = model.read_bytes()
    words = application(tmp_path, "ort.InferenceSession('model.onnx')")
    assert "1 of 1 model on Ringlet" in command("exec", "--report", model, "--", *words).err
    assert model.read_bytes() == content


def copy_over(old, new, name):
    (old / name).write_bytes((new / name).read_bytes())


def link_to(old, new, name):
    (old / name).unlink()
    (old / name).symlink_to(new / name)


def rename_over(old, new, name):
    (new / name).replace(old / name)


@pytest.mark.parametrize("change", [copy_over, link_to, rename_over])
@pytest.mark.parametrize("name", ["model.onnx", "weights"])
@pytest.mark.parametrize("from_bytes", [False, True])
def test_changed_file_is_found(tmp_path, change, name, from_bytes):
    old, new = tmp_path / "old", tmp_path / "new"
    for folder, value in (old, 2), (new, 100):
        write_lookup(folder / "model.onnx", 1024, value, "weights")
    model = old / "model.onnx"
    files = ModelFiles(model.read_bytes(), str(old)) if from_bytes else ModelFiles(str(model), None)
    time.sleep(0.02)  # A file's times move in ticks.
    (old / "log").touch()
    assert files.changed_file() is None
    change(old, new, name)
    assert files.changed_file() == (None if from_bytes and name == model.name else old / name)
