"""Compiles and runs ONNX models, control flow included.

>>> model = ringlet.load("model.onnx")
>>> outputs = model.run({"x": x})
"""

from ringlet._core import version as _version
from ringlet._device import DeviceArray
from ringlet._errors import Error, InvalidInput, InvalidModel, ModelWarning, RunError, Unsupported
from ringlet._language.model import Generation, LanguageModel
from ringlet._model import Model, load
from ringlet._operators import Callback
from ringlet._package import get_cmake_dir, get_include
from ringlet._runtime import Runtime
from ringlet._sighting import Sighting
from ringlet._stream import Stream
from ringlet._tools import profile, reduce, repair, verify
from ringlet._values import Port
from ringlet.reports import Profile, Reduction, Repair, Verification

__version__: str = _version
__all__ = [
    "Callback",
    "DeviceArray",
    "Error",
    "Generation",
    "InvalidInput",
    "InvalidModel",
    "LanguageModel",
    "Model",
    "ModelWarning",
    "Port",
    "Profile",
    "Reduction",
    "Repair",
    "RunError",
    "Runtime",
    "Sighting",
    "Stream",
    "Unsupported",
    "Verification",
    "get_cmake_dir",
    "get_include",
    "load",
    "profile",
    "reduce",
    "repair",
    "verify",
]
