"""Compiles and runs ONNX models, control flow included.

>>> model = ringlet.load("model.onnx")
>>> outputs = model.run({"x": x})
"""

from ringlet._core import version as _version
from ringlet._device import DeviceArray
from ringlet._errors import Error, InvalidInput, InvalidModel, ModelWarning, RunError, Unsupported
from ringlet._model import Model, load
from ringlet._package import get_cmake_dir, get_include
from ringlet._sighting import Sighting
from ringlet._stream import Stream
from ringlet._values import Port

__version__: str = _version
__all__ = [
    "DeviceArray",
    "Error",
    "InvalidInput",
    "InvalidModel",
    "Model",
    "ModelWarning",
    "Port",
    "RunError",
    "Sighting",
    "Stream",
    "Unsupported",
    "get_cmake_dir",
    "get_include",
    "load",
]
