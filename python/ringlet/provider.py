"""Ringlet as an execution provider of ONNX Runtime.

>>> ringlet.provider.register()
>>> session = onnxruntime.InferenceSession(
...     "model.onnx", providers=["RingletExecutionProvider", "CPUExecutionProvider"]
... )

For code that names its own providers, `install()` puts Ringlet first in every session.
"""

import os

from ._registration import (
    Placement,
    Traffic,
    get_ep_name,
    get_ep_names,
    get_library_path,
    last_placement,
    option_kinds,
    register,
    traffic,
)

__all__ = [
    "Placement",
    "Traffic",
    "get_ep_name",
    "get_ep_names",
    "get_library_path",
    "install",
    "last_placement",
    "register",
    "traffic",
]


def install(**options: object) -> None:
    """Put Ringlet first in every `onnxruntime.InferenceSession` that is made from now on.

    The arguments are the provider's options, and a later call replaces them. A session that has a
    working accelerator is left alone, unless `target` is given. A session or a call that fails on
    Ringlet goes to the providers that it would have had. Each of these is a warning through the
    `ringlet` logger.
    """
    from ._exec import sessions  # It imports onnxruntime.

    kinds = option_kinds()
    if unknown := [name for name in options if name not in kinds]:
        raise TypeError(f"there is no option {unknown[0]!r}; the options are {', '.join(kinds)}")
    given = {name: value for name, value in options.items() if value is not None}
    for name, value in given.items():
        # The application may change its folder before it makes a session.
        if kinds[name] == "path" and value and isinstance(value, str | os.PathLike):
            given[name] = os.path.abspath(value)
    sessions.install(given)
