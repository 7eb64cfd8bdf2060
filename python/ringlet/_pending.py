"""Runs that take their turn on a device stream of the caller's, and return before they finish."""

import operator
import warnings
from typing import Any

from ringlet._core import Event
from ringlet._errors import Error, InvalidInput

_CUDA, _ROCM = 2, 10  # DLPack's device types.
_CUDA_DEFAULT = 1  # What DLPack calls CUDA's stream 0.


def handle_of(stream: Any) -> int:
    """Give the handle of a stream of PyTorch's, of CuPy's, or of any that has `__cuda_stream__`."""
    if hasattr(stream, "__cuda_stream__"):
        handle = stream.__cuda_stream__()[1]
    else:
        handle = getattr(stream, "cuda_stream", getattr(stream, "ptr", stream))
    if isinstance(handle, bool) or not hasattr(handle, "__index__") or not 0 <= handle < 2**64:
        raise InvalidInput(f"device_stream must be a stream or its handle, not {stream!r}")
    return operator.index(handle)


class _OnStream:
    """Has a producer make its tensor ready for one stream, rather than for the default one."""

    def __init__(self, tensor: Any, stream: int) -> None:
        self._tensor, self._stream = tensor, stream

    def __dlpack__(self, **options: Any) -> Any:
        return self._tensor.__dlpack__(**options, stream=self._stream)


def on_stream(value: Any, stream: int) -> Any:
    """Give an input that DLPack will order on the stream, if it lies on a GPU."""
    if isinstance(value, list | tuple) and any(hasattr(item, "__dlpack__") for item in value):
        return [on_stream(item, stream) for item in value]
    kind = value.__dlpack_device__()[0] if hasattr(value, "__dlpack_device__") else None
    if kind not in (_CUDA, _ROCM):
        return value
    return _OnStream(value, _CUDA_DEFAULT if kind == _CUDA and stream == 0 else stream)


class PendingRun:
    """Keeps a run's inputs until it has finished, and sees that someone hears of its error."""

    def __init__(self, event: Event, stream: int) -> None:
        self.event, self.stream = event, stream
        self.was_heard = False

    def wait(self) -> None:
        self.was_heard = True
        self.event.wait()

    def unheard_error(self) -> Error | None:
        """Wait, and give the run's error unless it has been raised."""
        try:
            self.event.wait()
        except Error as error:
            return None if self.was_heard else error.with_traceback(None)
        return None

    def __del__(self) -> None:
        if error := self.unheard_error():
            message = f"a run on a device stream failed, and nothing waited for it: {error}"
            warnings.warn(message, RuntimeWarning, stacklevel=1)


class PendingRuns:
    """Those of one model."""

    def __init__(self) -> None:
        self._runs: dict[PendingRun, None] = {}  # Oldest first.

    def add(self, run: PendingRun) -> None:
        self._runs[run] = None

    def settle(self, stream: int | None) -> None:
        """Let go of finished runs, and raise the first error on the stream. None waits for all."""
        for run in list(self._runs):
            if stream is not None and not run.event.has_passed():
                continue
            error = run.unheard_error()
            if error is not None and stream not in (None, run.stream):
                continue
            self._runs.pop(run, None)
            if error is not None:
                run.was_heard = True
                raise type(error)(f"an earlier run on a device stream failed: {error}")
