"""`ringlet exec` under applications that call ONNX Runtime's C interface."""

import json
import os
import shutil
import subprocess
import sys
import textwrap
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest

import ringlet.provider
from casekit import parse
from harness import PROGRAM, command, save
from native_kit import MODEL, RUNTIME, SOURCE, build_linked, compile_c

TOO_DEEP = 500


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    folder = tmp_path_factory.mktemp("native")
    build_linked(folder / "linked")
    # With no procedure linkage table, as Rust builds.
    build_linked(folder / "module.so", "-shared", "-fPIC", "-fno-plt")
    compile_c(SOURCE, '-DLOOKED_UP="RUNTIME"', "-ldl", "-o", folder / "looked_up")
    return folder


@pytest.fixture(autouse=True)
def beside_the_model(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("RUNTIME", str(RUNTIME))
    save(tmp_path, MODEL)


def under_exec(*words):
    """Return the application's lines, and the report's models."""
    printed = command("exec", "--json", "--report", "report.json", *words)
    return printed.out.splitlines(), json.loads(Path("report.json").read_text())["models"]


def summary(model):
    return tuple(model[key] for key in ("placement", "sessions", "calls", "rerun_calls"))


@pytest.mark.parametrize("program", ["linked", "looked_up"])
def test_every_form_of_session_and_call(built, tmp_path, program):
    words = "open=model.onnx run=2 bound=2 async=2 anew cpu open=model.onnx run=1"
    words += " anew optimized=optimized.onnx bytes=model.onnx run=3"
    lines, models = under_exec(built / program, *words.split())
    assert lines == ["6"] * 5
    assert {model["name"]: summary(model) for model in models} == {
        str(tmp_path / "model.onnx"): ("whole", 2, 4, 0),
        f"main ({os.path.getsize('model.onnx')} bytes in memory)": ("whole", 1, 1, 0),
    }
    assert "Reshape" in [node.op_type for node in onnx.load("optimized.onnx").graph.node]


@pytest.mark.parametrize(
    ("source", "form"), [("open", "run"), ("bytes", "bound"), ("open", "async")]
)
def test_call_that_fails_goes_to_the_cpu_provider(built, source, form):
    words = [
        built / "linked",
        f"{source}=model.onnx",
        *(f"{form}={n}" for n in (0, 1, TOO_DEEP, 1)),
    ]
    usual = subprocess.run(words, capture_output=True, text=True, check=True).stdout.splitlines()
    lines, (model,) = under_exec(*words)
    assert lines == usual
    assert (lines[0][:6], lines[-3:]) == ("error:", ["6"] * 3)
    assert summary(model) == ("whole", 1, 1, 2)
    assert str(TOO_DEEP) in model["failure"]


@pytest.mark.parametrize("changed", ["model.onnx", "weights", "limit"])
def test_no_twin_of_another_model_or_without_the_limit(built, changed):
    model = parse(MODEL.replace("float[1] x = {3}, ", ""), x=np.float32([3]))
    onnx.save(model, "model.onnx", save_as_external_data=True, location="weights", size_threshold=0)
    flags = ["--timeout", 60] if changed == "limit" else []
    touch = f"shell=sleep 0.02; touch {changed}"
    words = [built / "linked", "open=model.onnx", touch, f"run={TOO_DEEP}", "run=1"]
    lines, (model,) = under_exec(*flags, *words)
    assert "Ringlet" in lines[0]
    assert (lines[-1], summary(model)) == ("6", ("whole", 1, 1, 0))


@pytest.mark.parametrize(
    ("flags", "placement", "says"),
    [
        ([], "none", "it has PretendExecutionProvider, and no target was given"),
        (["--target", "cpu"], "whole", "Ringlet goes ahead of PretendExecutionProvider"),
        (["--target", "hip:99"], "none", "hip"),
    ],
)
def test_accelerator_is_left_alone_unless_there_is_a_target(built, flags, placement, says):
    words = [built / "linked", f"plugin={built / 'module.so'}", "open=model.onnx", "run=1"]
    lines, (model,) = under_exec(*flags, *words)
    assert lines == ["pretend starts", "6"]
    assert model["placement"] == placement
    assert says in (model["reasons"] + model["remarks"])[0]


def test_application_that_chooses_for_itself(built):
    own = f"plugin={ringlet.provider.get_library_path()}"
    words = f"open=model.onnx anew {own} open=model.onnx run=1 anew policy open=model.onnx run=1"
    words += f" register={built / 'module.so'} anew policy open=model.onnx"
    lines, (placed, left) = under_exec(built / "linked", *words.split())
    assert lines[:2] == ["6", "6"]
    assert summary(placed) == ("whole", 3, 2, 0)
    assert left["reasons"] == ["its SessionOptions choose the devices"]


def test_environment_that_is_released_too_early(built, monkeypatch):
    monkeypatch.setenv("MALLOC_PERTURB_", "165")
    words = [built / "linked", "open=model.onnx", "release_env", "run=1", f"run={TOO_DEEP}"]
    lines, (model,) = under_exec(*words)
    assert (lines, summary(model)) == (["6", "6"], ("whole", 1, 1, 1))


def test_comparing(built):
    """In float16, 1 + 2 ** -12 is 1."""
    text = """main (int64[n] shape) => (float[1,256] y) {
      f = Cast <to = 1> (shape)
      row = Unsqueeze (f, zero)
      y = MatMul (row, w)
    }"""
    weights = np.full((256, 256), 1 + 2**-12, np.float32)
    save(Path(), parse(text, w=weights, zero=np.array([0])))
    words = [built / "linked", "open=model.onnx", "run=256", "run=256", "bound=256"]
    lines, (model,) = under_exec("--compare", "--precision", "f16", *words)
    found = model["comparison"]
    assert lines == ["256"] * 3
    assert (model["calls"], found["calls"], found["unequal_calls"]) == (3, 2, 0)
    assert (found["absolute_difference"], found["output"], found["random"]) == (2**-4, "y", False)
    assert found["relative_difference"] == pytest.approx(1 / 4097)


@pytest.mark.parametrize("order", ["native python", "python native"])
def test_module_with_a_runtime_of_its_own_beside_pythons(built, order):
    script = """
        import ctypes, sys

        def native():
            words = (ctypes.c_char_p * 3)(b"", b"open=model.onnx", b"run=1")
            ctypes.CDLL(sys.argv[1]).main(3, words)

        def python():
            import onnxruntime
            session = onnxruntime.InferenceSession("model.onnx")
            print(int(session.run(None, {"shape": [1]})[0][0]), flush=True)

        for name in sys.argv[2:]:
            globals()[name]()
        """
    words = [sys.executable, "-c", textwrap.dedent(script), built / "module.so", *order.split()]
    lines, (model,) = under_exec(*words)
    assert (lines, summary(model)) == (["6", "6"], ("whole", 2, 2, 0))


def test_other_lookups_are_as_they_were(built):
    """RTLD_NEXT follows the caller, and a runtime that is not in reach is not found."""
    script = """
        import ctypes, sys
        print(hasattr(ctypes.CDLL(None), "OrtGetApiBase"))
        after_module = ctypes.CDLL(sys.argv[1]).next_definition
        after_module.restype = ctypes.c_void_p
        print([after_module(name) is None for name in (b"Py_Initialize", b"puts")])
        print("libringlet.so" in open("/proc/self/maps").read())
        """
    words = [sys.executable, "-c", textwrap.dedent(script), built / "module.so"]
    assert under_exec(*words)[0] == ["False", "[True, False]", "False"]


def test_old_runtime_is_reported(built, tmp_path, monkeypatch):
    version = b"\0" + onnxruntime.__version__.encode() + b"\0"
    (tmp_path / "old.so").write_bytes(RUNTIME.read_bytes().replace(version, b"\x001.22.0\0"))
    monkeypatch.setenv("RUNTIME", str(tmp_path / "old.so"))
    lines, (model,) = under_exec(built / "looked_up", "cpu", "open=model.onnx", "run=1")
    assert lines == ["6"]
    assert "1.27 or later, but this is 1.22.0" in model["reasons"][0]


@pytest.mark.parametrize("flags", [[], ["-static"]])
def test_static_runtime_is_reported(tmp_path, flags):
    text = 'const char runtime[3 << 20] = "Exiting due to terminate flag being set to true.";'
    Path("static.c").write_text(text + "int main() {}")
    compile_c("static.c", "-o", "static", *flags)
    words = ["./static"] if flags else ["sh", "-c", "./static"]
    assert f"{tmp_path}/static has ONNX Runtime linked statically" in command("exec", *words).err
    assert "statically" not in command("exec", sys.executable, "-c", "import onnxruntime").err


def test_package_whose_path_has_a_space(built, tmp_path):
    package = tmp_path / "my packages" / "ringlet"
    shutil.copytree(PROGRAM.parents[1], package, ignore=shutil.ignore_patterns("include", "_core*"))
    words = [package / "bin" / "ringlet", "exec", built / "linked", "open=model.onnx"]
    assert subprocess.check_output(words, stderr=subprocess.STDOUT).startswith(b"ringlet: 1 of 1")
