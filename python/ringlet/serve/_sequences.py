"""A stateful model's sequences: a stream for each id, which expires when it has been idle."""

import asyncio
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from ringlet._errors import InvalidInput
from ringlet._model import Model
from ringlet._stream import Stream
from ringlet._tools import find_decoder
from ringlet._values import Port
from ringlet.serve._limits import Limits, Refusal
from ringlet.serve._queue import Queue, Values
from ringlet.serve._tensors import Parameters

# What exporters call the output that is an input's next value.
_NEXT_VALUES = ["{}N", "{}n", "{}_n", "{}_out", "{}_next", "{}_new", "next_{}", "new_{}", "out_{}"]


def _is_next_value(output: Port, fed: Port) -> bool:
    stem = fed.name.removesuffix("_in").removeprefix("in_")
    is_named_so = any(output.name == form.format(stem) for form in _NEXT_VALUES)
    return is_named_so and output.dtype == fed.dtype


@dataclass(eq=False)
class _Sequence:
    stream: Stream | None = None  # Until its first run has succeeded.
    requests: int = 0  # That are waiting or running.
    expiry: asyncio.TimerHandle | None = None


class Sequences:
    def __init__(
        self,
        model: Model,
        state: Mapping[str, str],
        batch_axes: Mapping[str, int | None],
        queue: Queue,
        limits: Limits,
    ) -> None:
        """`state` has pairs of output and input. With none, they are found by their names."""
        self._model, self._batch_axes, self._queue, self._limits = model, batch_axes, queue, limits
        self._ports = {port.name: port for port in model.inputs}
        caches = find_decoder(model).get("states", [])
        self._cache_shapes = {cache["input"]: cache["shape"][1:] for cache in caches}
        if not state:
            pairs = [(a, b) for a in model.outputs for b in model.inputs if _is_next_value(a, b)]
            by_input = {fed.name: output.name for output, fed in pairs}
            by_input |= {cache["input"]: cache["output"] for cache in caches}
            state = {output: fed for fed, output in by_input.items()}
        self.links = dict(model.stream(state).links) if state else {}
        self._open: dict[int | str, _Sequence] = {}

    def __len__(self) -> int:
        return len(self._open)

    async def run(self, asked: Parameters, inputs: Values) -> Values:
        """The requests of one sequence run in the order of their arrival."""
        name = asked.sequence_id
        sequence = self._start(name) if asked.sequence_start else self._open.get(name)
        if sequence is None:
            raise InvalidInput(
                f"sequence {name!r} is not open: it needs sequence_start, has ended, or was idle "
                f"for {self._limits.sequence_timeout} seconds"
            )

        def step(_: list[Values]) -> list[Values | Exception]:
            if sequence.stream is None and not asked.sequence_start:
                raise InvalidInput(f"the first request of sequence {name!r} failed")
            stream = sequence.stream or self._model.stream(self.links, self._first_state(inputs))
            outputs = stream.run(inputs)
            sequence.stream = stream
            return [outputs]

        sequence.requests += 1
        if sequence.expiry:
            sequence.expiry.cancel()
        try:
            return await self._queue.run(sequence, inputs, self._queue.max_rows, step)
        finally:
            sequence.requests -= 1
            if asked.sequence_end or (sequence.stream is None and not sequence.requests):
                self._close(name, sequence)
            elif not sequence.requests:
                later = asyncio.get_running_loop().call_later
                sequence.expiry = later(self._limits.sequence_timeout, self._close, name, sequence)

    def _start(self, name: int | str) -> _Sequence:
        if not self.links:
            raise InvalidInput("the model has no state that the server knows of; --state names one")
        if not self._limits.max_sequences:
            raise InvalidInput("this server keeps no sequences, so pass the state as an input")
        if name in self._open:
            self._close(name, self._open[name])
        if len(self._open) >= self._limits.max_sequences:
            raise Refusal(
                503, f"the model has {len(self._open)} open sequences, which is the limit"
            )
        self._open[name] = _Sequence()
        return self._open[name]

    def _close(self, name: int | str, sequence: _Sequence) -> None:
        if sequence.expiry:
            sequence.expiry.cancel()
            sequence.expiry = None
        if self._open.get(name) is sequence:
            del self._open[name]

    def _first_state(self, inputs: Values) -> Values:
        """Zeros. A free axis has the extent of its name in the inputs, or else of their batch."""
        extents: dict[object, int] = {}  # By name, and the rows under None.
        for name, value in inputs.items():
            declared = self._ports[name].shape if name in self._ports else None
            pairs = zip(declared or (), getattr(value, "shape", ()), strict=False)
            for axis, (symbol, extent) in enumerate(pairs):
                if isinstance(symbol, str):
                    extents.setdefault(symbol, extent)
                if axis == self._batch_axes.get(name, 0) and not isinstance(symbol, int):
                    extents.setdefault(None, extent)
        rows = extents.get(None, 1)
        state: Values = {}
        for name in self.links.values():
            port = self._ports[name]
            if name in inputs or port.shape is None or port.is_optional or port.has_default:
                continue
            shape = [n if isinstance(n, int) else extents.get(n, rows) for n in port.shape]
            shape[1:] = self._cache_shapes.get(name, shape[1:])
            state[name] = [] if port.is_sequence else np.zeros(shape, port.dtype)
        return state
