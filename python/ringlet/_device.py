"""Outputs that stay on the GPU."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from ringlet._core import DeviceTensor

_HOST = (1, 0)  # DLPack's kDLCPU.


class DeviceArray:
    """A dense tensor on a model's GPU, which a later run or any consumer of DLPack can take.

    `torch.from_dlpack(array)` shares its memory, and `array.numpy()` copies it to the host.
    """

    def __init__(self, tensor: DeviceTensor) -> None:
        self._tensor = tensor

    @property
    def shape(self) -> tuple[int, ...]:
        return self._tensor.shape()

    @property
    def dtype(self) -> np.dtype[Any]:
        return self._tensor.dtype()

    def numpy(self) -> NDArray[Any]:
        """Copy the elements to the host."""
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
        stream: object = None,  # The run that made it has finished, so no stream need wait.
        max_version: tuple[int, int] | None = None,
        dl_device: tuple[int, int] | None = None,
        copy: bool | None = None,
    ) -> Any:
        if dl_device == _HOST and copy is not False:
            return self.numpy().__dlpack__(max_version=max_version)
        if copy or dl_device not in (None, self.__dlpack_device__()):
            raise BufferError("it can be shared on its own device, or copied to the host")
        return self._tensor.capsule(max_version is not None and max_version[0] >= 1)

    def __repr__(self) -> str:
        return f"DeviceArray({self.dtype.name}{list(self.shape)})"
