"""Uses each part of an installed wheel. scripts/build-wheels runs this with no compiler on PATH."""

import json
import os
import shutil
import subprocess
import sys
import tempfile

import numpy as np
import onnx.parser
import pytest

import ringlet
from ringlet._package import find_onnxruntime

MODEL = """<ir_version: 10, opset_import: ["": 21]>
main (float[n,2] x) => (float[n,2] y) <float[2,2] w = {1, 2, 3, 4}> { y = MatMul (x, w) }"""
# Makes a session from Python, and reaches a second runtime as native code does.
APPLICATION = """
import ctypes, sys, onnxruntime
print(onnxruntime.InferenceSession("model.onnx").run(None, {"x": [[1, 1]]})[0].tolist())
entry = ctypes.cast(ctypes.CDLL(sys.argv[1]).OrtGetApiBase, ctypes.c_void_p).value
for line in open("/proc/self/maps"):
    start, end = (int(address, 16) for address in line.split()[0].split("-"))
    if start <= entry < end:
        print("libringlet" in line)
"""


def main():
    assert not any(map(shutil.which, ["cc", "c++", "gcc", "g++", "clang", "ld"]))
    assert ringlet.__file__.startswith(sys.prefix)
    onnx.save(onnx.parser.parse_model(MODEL), "model.onnx")

    model = ringlet.load("model.onnx")
    assert model.run({"x": np.ones((1, 2), np.float32)})["y"].tolist() == [[4, 6]]
    with pytest.raises(ringlet.InvalidInput):
        model.run({})
    subprocess.run(["ringlet", "verify", "model.onnx", "--against", "onnxruntime"], check=True)

    words = ["ringlet", "exec", "--json", "python", "-c", APPLICATION, find_onnxruntime()]
    done = subprocess.run(words, capture_output=True, text=True, check=True)
    assert done.stdout == "[[4.0, 6.0]]\nTrue\n", done
    assert json.loads(done.stderr)["models"][0]["placement"] == "whole"


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        main()
