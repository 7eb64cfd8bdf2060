"""Reads model folders in the ONNX model-zoo layout, and judges outputs against the stored ones."""

import json
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx

from engines import Array, Feed


@dataclass(frozen=True)
class Tolerance:
    """An element agrees within `atol + rtol * |wanted|`. `rms` also bounds the error's norm."""

    rtol: float = 1e-3
    atol: float = 1e-7
    rms: float | None = None


@dataclass(frozen=True)
class DataSet:
    name: str
    inputs: Feed
    outputs: Feed

    def repeated(self, times: int) -> "DataSet":
        """A larger batch, for a model whose every input and output has the batch axis first."""
        if times == 1:
            return self
        inputs, outputs = (
            {name: np.concatenate([array] * times) for name, array in feed.items()}
            for feed in (self.inputs, self.outputs)
        )
        return DataSet(self.name, inputs, outputs)


def model_folders(path: Path) -> list[Path]:
    """Return `path` if it holds a model, or else the folders in it that do."""
    if (path / "model.onnx").exists():
        return [path]
    return sorted(model.parent for model in path.glob("*/model.onnx"))


def read_tolerance(folder: Path) -> Tolerance:
    path = folder / "data.json"
    bounds = json.loads(path.read_text()) if path.exists() else {}
    return Tolerance(**{key: bounds[key] for key in ("rtol", "atol", "rms") if key in bounds})


def read_tensors(folder: Path, stem: str) -> Feed:
    count = len(list(folder.glob(f"{stem}_*.pb")))
    tensors = (onnx.load_tensor(folder / f"{stem}_{index}.pb") for index in range(count))
    return {tensor.name: onnx.numpy_helper.to_array(tensor).copy() for tensor in tensors}


def read_data_sets(folder: Path, limit: int | None = None) -> list[DataSet]:
    return [
        DataSet(path.name, read_tensors(path, "input"), read_tensors(path, "output"))
        for path in sorted(folder.glob("test_data_set_*"))[:limit]
    ]


def difference(got: Array, wanted: Array, tolerance: Tolerance) -> str | None:
    """Say how an output differs from the stored one, or return None if it agrees."""
    if (got.dtype, got.shape) != (wanted.dtype, wanted.shape):
        return f"{got.dtype}{list(got.shape)} instead of {wanted.dtype}{list(wanted.shape)}"
    if wanted.dtype.kind != "f":
        wrong = np.count_nonzero(got != wanted)
        return f"{wrong} of {wanted.size} elements differ" if wrong else None
    close = np.isclose(got, wanted, tolerance.rtol, tolerance.atol, equal_nan=True)
    if not close.all():
        worst = np.abs(got[~close] - wanted[~close]).max()
        return f"{np.count_nonzero(~close)} of {wanted.size} elements differ, by up to {worst:.3g}"
    if tolerance.rms is not None:
        finite = np.isfinite(wanted)
        error, norm = (
            np.linalg.norm(got[finite] - wanted[finite]),
            np.linalg.norm(wanted[finite]),
        )
        if error > tolerance.rms * norm:
            return f"the error's norm is {error:.3g}, and the output's {norm:.3g}"
    return None


def disagreement(outputs: list[Array], data_set: DataSet, tolerance: Tolerance) -> str | None:
    """Describe the first output that differs from the stored one, if there is one."""
    if len(outputs) != len(data_set.outputs):
        return f"{data_set.name}: {len(outputs)} outputs instead of {len(data_set.outputs)}"
    for got, (name, wanted) in zip(outputs, data_set.outputs.items(), strict=True):
        if how := difference(np.asarray(got), wanted, tolerance):
            return f"{data_set.name}, output {name!r}: {how}"
    return None
