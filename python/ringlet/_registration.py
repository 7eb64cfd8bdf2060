"""Registers libringlet with ONNX Runtime as a plugin, and reads back where it placed nodes.

It imports nothing of Ringlet's, as `ringlet exec` loads it into a Python that may lack the rest.
"""

import ctypes
import functools
import json
import threading
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

_NAMES = {
    "cpu": "RingletExecutionProvider",
    "cuda": "RingletCudaExecutionProvider",
    "hip": "RingletHipExecutionProvider",
    "opencl": "RingletOpenClExecutionProvider",
}
_registering = threading.Lock()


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
        if all(device.ep_name != name for device in onnxruntime.get_ep_devices()):
            onnxruntime.register_execution_provider_library(name, get_library_path())


def option_kinds() -> dict[str, str]:
    """Register the provider, and say of each of its options whether it takes a "path" or "text"."""
    import onnxruntime

    register()
    device = next(each for each in onnxruntime.get_ep_devices() if each.ep_name == get_ep_name())
    entries = sorted(device.ep_metadata.items())
    return {key.removeprefix("option."): kind for key, kind in entries if key.startswith("option.")}


@functools.cache
def _placement_reader() -> Callable[[], bytes]:
    function = ctypes.CDLL(get_library_path()).RingletLastPlacement
    function.restype = ctypes.c_char_p
    return function


def last_placement() -> Placement | None:
    """Return the placement of the last session that this thread made with the provider."""
    text = _placement_reader()()
    return Placement(**json.loads(text)) if text else None


def traffic() -> Traffic:
    """Return this thread's totals so far. Their change over a run shows what it copied."""
    counts = (ctypes.c_int64 * 3)()
    ctypes.CDLL(get_library_path()).RingletTraffic(counts)
    return Traffic(*counts)
