"""Starts the `ringlet` program that lies inside this package."""

import glob
import importlib.util
import os
import signal
import sys
from typing import NoReturn

from ringlet._package import get_cmake_dir, get_include

_FOLDERS = {"--cmake-dir": get_cmake_dir, "--include-dir": get_include}


def _name_onnxruntime() -> None:
    """Tell the program where this environment's ONNX Runtime is, if it has one."""
    spec = importlib.util.find_spec("onnxruntime")
    if spec is not None and spec.origin is not None:
        folder = os.path.dirname(spec.origin)
        for library in glob.glob("capi/libonnxruntime.so*", root_dir=folder):
            os.environ.setdefault("RINGLET_ONNXRUNTIME", os.path.join(folder, library))


def main() -> NoReturn:
    """Replace this process with the program, unless asked where a part of the package is."""
    if len(sys.argv) == 2 and sys.argv[1] in _FOLDERS:
        print(_FOLDERS[sys.argv[1]]())
        sys.exit()
    if sys.argv[1:2] in (["verify"], ["reduce"]):
        _name_onnxruntime()
    program = os.path.join(os.path.dirname(__file__), "bin", "ringlet")
    # Python ignores SIGPIPE, and the program would inherit that.
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    os.execv(program, [program, *sys.argv[1:]])


if __name__ == "__main__":
    main()
