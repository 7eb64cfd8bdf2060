"""Puts Ringlet under an application that was written for ONNX Runtime.

`ringlet exec` loads this into any Python that has ONNX Runtime, whether or not Ringlet is installed
there. So it imports by relative names alone, and nothing that needs `_core`.
"""

import os

from .._registration import register


def install(
    *,
    target: str | None = None,
    threads: int | None = None,
    precision: str | None = None,
    calibration: str | os.PathLike[str] | None = None,
    cache: str | os.PathLike[str] | None = None,
) -> None:
    """Put Ringlet first in every `onnxruntime.InferenceSession` that is made from now on.

    The arguments are the provider's options, and a later call replaces them. A session or a call
    that fails on Ringlet goes to the providers that it would have had, with a warning through the
    `ringlet` logger.
    """
    from . import sessions  # It imports onnxruntime.

    register()
    paths = {"calibration": calibration, "cache": cache}
    options = {"target": target, "threads": threads, "precision": precision}
    options |= {name: os.path.abspath(path) for name, path in paths.items() if path is not None}
    sessions.install({name: value for name, value in options.items() if value is not None})
