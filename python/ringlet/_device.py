"""Outputs that stay on the GPU."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from ringlet._core import DeviceTensor
from ringlet._pending import PendingRun

_HOST = (1, 0)  # DLPack's kDLCPU.
_UNORDERED = -1  # The stream that DLPack's consumer names if it needs no ordering.


class DeviceArray:
    """A dense tensor on a model's GPU, which a later run or any consumer of DLPack can take.

    `torch.from_dlpack(array)` shares its memory, and `array.numpy()` copies it to the host.
    """

    def __init__(self, tensor: DeviceTensor) -> None:
        self._tensor = tensor
        self._run: PendingRun | None = None  # Set if it was made on a device stream.

    @property
    def shape(self) -> tuple[int, ...]:
        return self._tensor.shape()

    @property
    def dtype(self) -> np.dtype[Any]:
        return self._tensor.dtype()

    def numpy(self) -> NDArray[Any]:
        """Copy the elements to the host, once their run has finished. If it failed, raise that."""
        if self._run is not None:
            self._run.wait()
        return self._tensor.numpy()

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> NDArray[Any]:
        if copy is False:
            raise ValueError("an array on the GPU must be copied to reach NumPy")
        return np.asarray(self.numpy(), dtype)

    def __dlpack_device__(self) -> tuple[int, int]:
        return self._tensor.device()

    def __dlpack__(
        self,
        *,
        stream: int | None = None,
        max_version: tuple[int, int] | None = None,
        dl_device: tuple[int, int] | None = None,
        copy: bool | None = None,
    ) -> Any:
        if dl_device == _HOST and copy is not False:
            return self.numpy().__dlpack__(max_version=max_version)
        if copy or dl_device not in (None, self.__dlpack_device__()):
            raise BufferError("it can be shared on its own device, or copied to the host")
        if self._run is not None and stream not in (_UNORDERED, self._run.stream):
            self._run.event.precede(stream or 0)
        return self._tensor.capsule(max_version is not None and max_version[0] >= 1)

    def __repr__(self) -> str:
        return f"DeviceArray({self.dtype.name}{list(self.shape)})"


def note_run(outputs: dict[str, Any], run: PendingRun) -> None:
    """Tell each output's arrays which run will fill them."""
    for value in outputs.values():
        for array in value if isinstance(value, list) else [value]:
            if isinstance(array, DeviceArray):
                array._run = run
