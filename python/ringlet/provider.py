"""Ringlet as an execution provider of ONNX Runtime.

>>> ringlet.provider.register()
>>> session = onnxruntime.InferenceSession(
...     "model.onnx", providers=["RingletExecutionProvider", "CPUExecutionProvider"]
... )

For code that names its own providers, `install()` puts Ringlet first in every session.
"""

from ._exec import install
from ._registration import (
    Placement,
    get_ep_name,
    get_ep_names,
    get_library_path,
    last_placement,
    register,
)

__all__ = [
    "Placement",
    "get_ep_name",
    "get_ep_names",
    "get_library_path",
    "install",
    "last_placement",
    "register",
]
