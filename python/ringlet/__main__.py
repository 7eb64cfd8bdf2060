"""Starts the `ringlet` program that lies inside this package."""

import os
import signal
import sys
from typing import NoReturn


def main() -> NoReturn:
    """Replace this process with the program."""
    program = os.path.join(os.path.dirname(__file__), "bin", "ringlet")
    # Python ignores SIGPIPE, and the program would inherit that.
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    os.execv(program, [program, *sys.argv[1:]])


if __name__ == "__main__":
    main()
