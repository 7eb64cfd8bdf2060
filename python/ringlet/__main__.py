"""Starts the `ringlet` program that lies inside this package."""

import os
import signal
import sys
from typing import NoReturn

from ringlet._package import find_onnxruntime, get_cmake_dir, get_include

_FOLDERS = {"--cmake-dir": get_cmake_dir, "--include-dir": get_include}


def main() -> NoReturn:
    """Replace this process with the program, unless asked where a part of the package is."""
    if len(sys.argv) == 2 and sys.argv[1] in _FOLDERS:
        print(_FOLDERS[sys.argv[1]]())
        sys.exit()
    if sys.argv[1:2] in (["verify"], ["reduce"]) and (library := find_onnxruntime()):
        os.environ.setdefault("RINGLET_ONNXRUNTIME", library)
    # It makes exec's report, and carries out the commands that are written in Python.
    os.environ.setdefault("RINGLET_EXEC_PYTHON", sys.executable)
    program = os.path.join(os.path.dirname(__file__), "bin", "ringlet")
    # Python ignores SIGPIPE, and the program would inherit that.
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    os.execv(program, [program, *sys.argv[1:]])


if __name__ == "__main__":
    main()
