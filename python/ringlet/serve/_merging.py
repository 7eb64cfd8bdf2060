"""Merges requests into one run, along the axes whose rows the compiler has proved independent."""

from collections.abc import Hashable
from itertools import accumulate, pairwise

import numpy as np

from ringlet._errors import Error
from ringlet._model import Model
from ringlet._tools import find_batch
from ringlet.serve._queue import Values

_LARGEST_SHARED_BYTES = 1024  # An input with no batch axis is compared, which is worth so much.


class Merger:
    def __init__(self, model: Model) -> None:
        found = find_batch(model)
        self.obstacle: str | None = found.get("obstacle")
        self._model = model
        self._ports = {port.name: port for port in model.inputs}
        self.input_axes = dict(zip(self._ports, found.get("inputs", ()), strict=False))
        self._output_axes: list[int | None] = found.get("outputs", [])

    def group_of(self, inputs: Values) -> tuple[Hashable, int]:
        """Give what two requests must have in common to be merged, and this one's rows.

        One that breaks a premise of the proof has nothing in common with any.
        """
        alone = object(), 1
        if self.obstacle:
            return alone
        common: list[Hashable] = []
        extents: dict[str | None, int] = {}  # By name, and the rows under None.
        for name, value in sorted(inputs.items()):
            port = self._ports.get(name)
            if port is None or port.has_default or not isinstance(value, np.ndarray):
                return alone
            axis = self.input_axes[name]
            if axis is None and (value.nbytes > _LARGEST_SHARED_BYTES or value.dtype.kind == "O"):
                return alone
            declared = port.shape or ()
            if value.size == 0 or (declared and len(declared) != value.ndim):
                return alone
            for index, (symbol, extent) in enumerate(zip(declared, value.shape, strict=False)):
                key = None if index == axis else symbol if isinstance(symbol, str) else ""
                if key != "" and extents.setdefault(key, extent) != extent:
                    return alone
            others = tuple(extent for index, extent in enumerate(value.shape) if index != axis)
            common.append((name, value.dtype, others, value.tobytes() if axis is None else None))
        return (tuple(common), extents[None]) if None in extents else alone

    def run(self, requests: list[Values]) -> list[Values | Exception]:
        """If a merged run fails, each request is run alone, so that only those at fault fail."""
        try:
            return [self._model.run(requests[0])] if len(requests) == 1 else self._merged(requests)
        except Error as error:
            if len(requests) == 1:
                return [error]
        return [self.run([request])[0] for request in requests]

    def _merged(self, requests: list[Values]) -> list[Values | Exception]:
        inputs = dict(requests[0])
        for name in inputs:
            if (axis := self.input_axes[name]) is not None:
                inputs[name] = np.concatenate([request[name] for request in requests], axis)
                counts = [request[name].shape[axis] for request in requests]
        outputs = self._model.run(inputs)
        answers: list[Values | Exception] = []
        for first, last in pairwise([0, *accumulate(counts)]):
            answer = dict(outputs)
            for (name, value), axis in zip(outputs.items(), self._output_axes, strict=True):
                if isinstance(value, list) and axis is not None:  # A map for each row.
                    each = len(value) // sum(counts)
                    answer[name] = value[first * each : last * each]
                elif axis is not None:
                    each = value.shape[axis] // sum(counts)
                    answer[name] = value[
                        (slice(None),) * axis + (slice(first * each, last * each),)
                    ]
            answers.append(answer)
        return answers
