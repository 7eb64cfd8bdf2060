"""Small models written as text, and the command run as a user runs it."""

import json
import subprocess
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import helper

import ringlet
from casekit import parse

PROGRAM = Path(ringlet.__file__).parent / "bin" / "ringlet"
TARGETS = ["cpu", "reference"]

# Every element type that NumPy itself has, and a few that it lacks.
NUMPY_TYPES = [np.dtype(code) for code in "?bhilBHILefdFD"]
NARROW_TYPES = [
    helper.tensor_dtype_to_np_dtype(getattr(onnx.TensorProto, name))
    for name in ("BFLOAT16", "FLOAT8E4M3FN", "FLOAT8E5M2", "INT4")
]


@dataclass(frozen=True)
class Printed:
    out: str
    err: str

    def json(self) -> Any:
        return json.loads(self.out)


class OnlyDLPack:
    """Hides all of an array but the DLPack protocol."""

    def __init__(self, array):
        self.__dlpack__ = array.__dlpack__
        self.__dlpack_device__ = array.__dlpack_device__


def command(*words: object, status: int = 0) -> Printed:
    """Run `ringlet WORDS`, which must exit with `status`."""
    done = subprocess.run([PROGRAM, *map(str, words)], capture_output=True, text=True, timeout=120)
    assert done.returncode == status, done.stdout + done.stderr
    return Printed(done.stdout, done.stderr)


def save(folder: Path, model: str | onnx.ModelProto) -> Path:
    """Write a model, or the text of its graph, to FOLDER/model.onnx."""
    folder.mkdir(parents=True, exist_ok=True)
    onnx.save(parse(model) if isinstance(model, str) else model, folder / "model.onnx")
    return folder / "model.onnx"


def tensor_type(dtype: object, shape: list[int | str | None] | None = None) -> onnx.TypeProto:
    return helper.make_tensor_type_proto(helper.np_dtype_to_tensor_dtype(np.dtype(dtype)), shape)


def identity(declared: onnx.TypeProto, outputs: tuple[str, ...] = ("y",)) -> onnx.ModelProto:
    """A model that gives its input, x, back under each of the output names."""
    graph = helper.make_graph(
        [helper.make_node("Identity", ["x"], [name]) for name in outputs],
        "main",
        [helper.make_value_info("x", declared)],
        [helper.make_value_info(name, declared) for name in outputs],
    )
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 21)], ir_version=10)


def assert_same(actual: Any, expected: Any) -> None:
    """The two are arrays of one type, one shape and the same elements."""
    assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
    assert actual.tolist() == expected.tolist()
