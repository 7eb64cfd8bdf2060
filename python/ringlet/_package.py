"""Where the package keeps its parts for C and C++."""

import os

_ROOT = os.path.dirname(os.path.abspath(__file__))


def get_include() -> str:
    """Return the folder that holds ringlet/ringlet.h, ringlet/ringlet.hpp and dlpack/dlpack.h."""
    return os.path.join(_ROOT, "include")


def get_cmake_dir() -> str:
    """Return the folder to give CMake as `ringlet_DIR`, for `find_package(ringlet)`."""
    return os.path.join(_ROOT, "lib", "cmake", "ringlet")
