"""Where the package keeps its parts for C and C++, and where its neighbours are."""

import glob
import importlib.util
import os
from collections.abc import Iterator
from contextlib import contextmanager

_ROOT = os.path.dirname(os.path.abspath(__file__))


def get_include() -> str:
    """Return the folder that holds ringlet/ringlet.h, ringlet/ringlet.hpp and dlpack/dlpack.h."""
    return os.path.join(_ROOT, "include")


def get_cmake_dir() -> str:
    """Return the folder to give CMake as `ringlet_DIR`, for `find_package(ringlet)`."""
    return os.path.join(_ROOT, "lib", "cmake", "ringlet")


def find_onnxruntime() -> str | None:
    """Return the path of this environment's libonnxruntime.so, if it has one."""
    spec = importlib.util.find_spec("onnxruntime")
    if spec is None or spec.origin is None:
        return None
    folder = glob.escape(os.path.dirname(spec.origin))
    return next(glob.iglob(os.path.join(folder, "capi", "libonnxruntime.so*")), None)


@contextmanager
def needing_extra(extra: str) -> Iterator[None]:
    """Have an import that fails say what to install."""
    try:
        yield
    except ImportError as error:
        raise ImportError(f"{error}; pip install 'ringlet[{extra}]' brings it") from error
