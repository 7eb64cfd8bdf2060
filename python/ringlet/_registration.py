"""Registers libringlet with ONNX Runtime as a plugin, and reads back where it placed nodes.

It imports nothing of Ringlet's, as `ringlet exec` loads it into a Python that may lack the rest.
"""

import ctypes
import functools
import json
import threading
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path

_NAMES = {
    "cpu": "RingletExecutionProvider",
    "cuda": "RingletCudaExecutionProvider",
    "hip": "RingletHipExecutionProvider",
    "opencl": "RingletOpenClExecutionProvider",
}
_CLOSE_ON_EXEC = 1
_registering = threading.Lock()
_own_copies: list[str] = []


@dataclass(frozen=True)
class Placement:
    """Where the nodes of a session run. Those in bodies count too."""

    claimed: int
    """How many run on Ringlet."""
    total: int
    regions: int
    """How many fused nodes the claimed ones became."""
    declined: dict[str, int]
    """How many were left to other providers, by reason."""
    reasons: str
    """The same in words, one a line."""
    summary: str
    """The line that the provider logs."""


@dataclass(frozen=True)
class Traffic:
    """What one thread has asked of GPUs through the provider."""

    launches: int
    waits: int
    """How often the host waited for a device."""
    uploaded_bytes: int


def get_library_path() -> str:
    """Return the path of the plugin library."""
    return str(Path(__file__).parent / "lib" / "libringlet.so")


def get_ep_name(memory: str = "cpu") -> str:
    """Return the name of the provider whose inputs and outputs are in this memory.

    That of "cpu" runs on any target. Those of "cuda", "hip" and "opencl" run on their own.
    """
    if memory not in _NAMES:
        raise ValueError(f"memory must be one of {', '.join(_NAMES)}, but is {memory!r}")
    return _NAMES[memory]


def get_ep_names() -> list[str]:
    """Return the name of every provider in the library."""
    return [get_ep_name()]


def register(memory: str = "cpu") -> None:
    """Make the provider `get_ep_name(memory)` known to `onnxruntime`, unless it already is."""
    import onnxruntime

    name = get_ep_name(memory)
    # The library makes this check too, but the older hosts could not even load it.
    if tuple(map(int, onnxruntime.__version__.split(".")[:2])) < (1, 27):
        raise RuntimeError(
            f"{get_ep_name()} needs ONNX Runtime 1.27 or later, "
            f"but this is {onnxruntime.__version__}"
        )
    with _registering:
        if any(device.ep_name == name for device in onnxruntime.get_ep_devices()):
            return
        try:
            onnxruntime.register_execution_provider_library(name, _library())
        except Exception as error:
            if "serves another copy of ONNX Runtime" not in str(error):
                raise
            onnxruntime.register_execution_provider_library(name, _copy_library())


def _library() -> str:
    return _own_copies[-1] if _own_copies else get_library_path()


def _copy_library() -> str:
    """A library serves one runtime, and native code in this process may have brought another."""
    # Conda's Pythons have no os.memfd_create.
    descriptor = ctypes.CDLL(None).memfd_create(b"libringlet.so", _CLOSE_ON_EXEC)
    copy = Path(f"/proc/self/fd/{descriptor}")
    copy.write_bytes(Path(get_library_path()).read_bytes())
    _own_copies.append(str(copy))
    return str(copy)


def option_kinds() -> dict[str, str]:
    """Register the provider, and say of each of its options whether it takes a "path" or "text"."""
    import onnxruntime

    register()
    device = next(each for each in onnxruntime.get_ep_devices() if each.ep_name == get_ep_name())
    entries = sorted(device.ep_metadata.items())
    return {key.removeprefix("option."): kind for key, kind in entries if key.startswith("option.")}


@functools.cache
def _text_function(library: str, name: str) -> Callable[..., bytes]:
    function = ctypes.CDLL(library)[name]
    function.restype = ctypes.c_char_p
    return function


def _call(name: str, *arguments: bytes) -> bytes:
    return _text_function(_library(), name)(*arguments)


def last_placement() -> Placement | None:
    """Return the placement of the last session that this thread made with the provider."""
    text = _call("RingletLastPlacement")
    return Placement(**json.loads(text)) if text else None


def traffic() -> Traffic:
    """Return this thread's totals so far. Their change over a run shows what it copied."""
    counts = (ctypes.c_int64 * 3)()
    ctypes.CDLL(_library()).RingletTraffic(counts)
    return Traffic(*counts)


def from_migraphx(
    theirs: Mapping[str, object], ours: Mapping[str, object]
) -> tuple[dict[str, object], list[str]]:
    """Return our options, filled in from those of MIGraphX's provider, and remarks on that."""
    request = {
        side: {name: str(value) for name, value in options.items()}
        for side, options in (("theirs", theirs), ("ours", ours))
    }
    answer = json.loads(_call("RingletFromMigraphx", json.dumps(request).encode()))
    return answer["options"], answer["remarks"].splitlines()
