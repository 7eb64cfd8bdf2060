"""What a kernel model is made of, and how it is written for `ringlet verify`."""

import zlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from ringlet._check.onnx_text import Array, encode_model, encode_tensor
from ringlet._model import load

Draw: TypeAlias = Callable[..., Array]
"""Takes extents, and gives odd multiples of 1/16 in (-2, 2): never zero, and exact in sums."""


@dataclass(frozen=True)
class Sample:
    model: bytes
    names: list[str]
    runs: list[list[Array]]
    """The inputs of each."""

    def expect(self, *inputs: Array) -> list[Array]:
        feed = dict(zip(self.names, inputs, strict=True))
        return list(load(self.model, "reference").run(feed).values())


@dataclass(frozen=True)
class KernelModel:
    name: str
    build: Callable[..., Sample]
    arguments: Sequence[object]
    flags: str
    """Further words for `ringlet verify`."""

    def sample(self, draw: Draw) -> Sample:
        return self.build(draw, *self.arguments)

    def write(self, parent: Path) -> Path:
        """Makes a folder as the model zoo has them, with the reference target's outputs."""
        state = np.random.RandomState(zlib.crc32(self.name.encode()))
        sample = self.sample(lambda *shape: f32((2 * state.randint(-16, 16, shape) + 1) / 16))
        folder = parent / self.name
        folder.mkdir(parents=True)
        (folder / "model.onnx").write_bytes(sample.model)
        (folder / "flags.txt").write_text(self.flags + "\n")
        for number, inputs in enumerate(sample.runs):
            data = folder / f"test_data_set_{number}"
            data.mkdir()
            for kind, arrays in ("input", inputs), ("output", sample.expect(*inputs)):
                for index, array in enumerate(arrays):
                    (data / f"{kind}_{index}.pb").write_bytes(encode_tensor("", array))
        return folder


def graph(nodes: str, inputs: dict[str, Array], runs: Any = 1, **weights: Array) -> Sample:
    """The outputs are the values that no node reads. Each further run has the inputs rolled."""
    rolled = [[np.roll(x, run) for x in inputs.values()] for run in range(runs)]
    return Sample(encode_model(nodes, inputs, weights), list(inputs), rolled)


def f32(values: ArrayLike) -> Array:
    return np.array(values, np.float32)


def i64(values: ArrayLike) -> Array:
    return np.array(values, np.int64)
