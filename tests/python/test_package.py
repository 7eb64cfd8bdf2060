"""The package as a C or C++ programmer meets it."""

import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import ringlet
from casekit import f32, parse
from harness import save

PACKAGE = Path(ringlet.__file__).parent
EXAMPLES = Path(__file__).parents[2] / "examples" / "c"
# Those of the ONNX Runtime provider, and of `ringlet exec`.
ENTRY_POINTS = {"CreateEpFactories", "ReleaseEpFactory", "RingletLastPlacement", "RingletTraffic"}
ENTRY_POINTS |= {"RingletStandIn", "RingletFromMigraphx"}


def run(*words, status=0, given=""):
    done = subprocess.run(
        list(map(str, words)), input=given, capture_output=True, text=True, timeout=300
    )
    assert done.returncode == status, done.stdout + done.stderr
    return done.stdout if status == 0 else done.stderr


def test_library_exports_its_header_and_entry_points_alone():
    header = Path(ringlet.get_include(), "ringlet", "ringlet.h").read_text()
    declared = set(re.findall(r"^(?!static)\w[\w *]* (ringlet_\w+)\(", header, re.MULTILINE))
    listing = run("nm", "--dynamic", "--defined-only", PACKAGE / "lib" / "libringlet.so")
    assert {line.split()[-1] for line in listing.splitlines()} - ENTRY_POINTS == declared


def test_module_prints_its_folders():
    for flag, file in [
        ("--cmake-dir", "ringletConfig.cmake"),
        ("--include-dir", "dlpack/dlpack.h"),
    ]:
        assert Path(run(sys.executable, "-m", "ringlet", flag).strip(), file).is_file()


@pytest.fixture(scope="module")
def examples(tmp_path_factory):
    """The examples, built with strict warnings against a copy of the package in another place."""
    root = tmp_path_factory.mktemp("examples")
    for part in ("include", "lib"):
        shutil.copytree(PACKAGE / part, root / "moved package" / part)
    warnings = "-Wall -Wextra -Wpedantic -Wconversion -Wshadow -Werror"
    settings = {
        "CMAKE_PREFIX_PATH": root / "moved package",
        "CMAKE_NO_SYSTEM_FROM_IMPORTED": "ON",
        "CMAKE_C_FLAGS": f"-std=c99 {warnings}",
        "CMAKE_CXX_FLAGS": f"-std=c++17 {warnings}",
    }
    run("cmake", "-S", EXAMPLES, "-B", root / "build", *(f"-D{k}={v}" for k, v in settings.items()))
    run("cmake", "--build", root / "build")
    return root / "build"


def test_c_example(examples, tmp_path):
    text = """main (float[1,3] x) => (float[1,2] y, seq(float[1,3]) twice) {
      y = MatMul (x, w)
      twice = SequenceConstruct (x, x)
    }"""
    path = save(tmp_path, parse(text, w=f32([[1, 0], [1, 2], [1, 4]])))
    assert run(examples / "predict", path, 1, 2, 3.5).splitlines() == [
        "y: float32[1, 2] 6.5 18",
        "twice:" + " float32[1, 3] 1 2 3.5" * 2,
    ]
    assert "must have shape [1, 3]" in run(examples / "predict", path, 1, status=1)


def test_c_custom_operator_in_a_loop(examples, tmp_path):
    text = """main (float[1] x) => (float[1] y) {
      count = Constant <value = int64 {2}> ()
      [twice] y = Loop (count, , x) <body = b (int64 i, bool go, float[1] a)
          => (bool go, float[1] c) {
        [root] b = com.example.Root <degree = 2> (a)
        c = Sub (b, two)
      }>
    }"""
    path = save(tmp_path, parse(text, two=f32([2])))
    assert run(examples / "custom_operator", path, 121, 1, 729).splitlines() == [
        "1",
        "the callback failed: a negative number has no root",
        '  in Root "root"',
        '  in iteration 1 of Loop "twice"',
        "3",
    ]


def test_cpp_example(examples, tmp_path):
    text = """main (float[1,1] x, float[batch,1] h) => (float[1,1] y, float[1,1] next_h) {
      next_h = Add (h, x)
      y = Mul (next_h, x)
    }"""
    assert run(examples / "stream", save(tmp_path, text), given="1 2 3") == "1\n6\n18\n"
    assert "absent.onnx" in run(examples / "stream", tmp_path / "absent.onnx", status=1)
