"""Worker threads that some models keep apart from the process's own."""

import operator

from ringlet import _core


class Runtime:
    """A pool of threads, for `ringlet.load(..., runtime=...)`.

    Models share one pool by default. Those that are given a runtime share its threads instead, and
    their runs neither take nor lend the other models'. `threads=0` takes every available core.
    """

    __module__ = "ringlet"

    def __init__(self, threads: int = 0) -> None:
        self._asked = operator.index(threads)
        self._core = _core.Runtime(self._asked)

    @property
    def threads(self) -> int:
        """How many threads its models' runs may keep busy, the callers' included."""
        return self._core.threads()

    def __reduce__(self) -> tuple[type["Runtime"], tuple[int]]:
        return Runtime, (self._asked,)

    def __repr__(self) -> str:
        return f"ringlet.Runtime(threads={self.threads})"
