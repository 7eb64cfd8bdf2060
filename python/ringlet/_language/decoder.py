"""Drives a decoder's stream: makes its masks and positions, and knows which tokens it holds."""

import sys
from collections.abc import Sequence
from typing import Any

import numpy as np

from ringlet._errors import InvalidInput, Unsupported
from ringlet._model import Model
from ringlet._stream import Stream
from ringlet._tools import find_decoder
from ringlet._values import Array

CHUNK = 256  # Tokens of a prompt in one step. It bounds memory, and how long other work waits.
# More logits than these cost more than a step does, so such a prompt's last token is read apart.
_MOST_UNWANTED_LOGITS = 32
_STEP_INPUTS = {
    "input_ids", "attention_mask", "position_ids", "cache_position", "use_cache_branch",
    "num_logits_to_keep",
}  # fmt: skip


class Decoder:
    """What all the sequences of one model share."""

    def __init__(self, model: Model) -> None:
        found = find_decoder(model)
        logits = next((port for port in model.outputs if port.name == "logits"), None)
        if "states" not in found or logits is None:
            raise Unsupported(
                "the model is not a decoder: one that reads input_ids, gives logits, and has "
                "outputs named present* for inputs named past*, as Optimum's task "
                "text-generation-with-past exports it"
            )
        ports = {port.name: port for port in model.inputs}
        shapes = {state["input"]: state["shape"] for state in found["states"]}
        self._ports = {name: port for name, port in ports.items() if name in _STEP_INPUTS}
        for name, port in ports.items():
            if not (name in shapes or name in self._ports or port.has_default or port.is_optional):
                raise Unsupported(f"the decoder needs {name!r}, which does not come from text")
        self._model = model
        self._links = {state["output"]: state["input"] for state in found["states"]}
        self._first = {name: np.zeros(shape, ports[name].dtype) for name, shape in shapes.items()}

        self.is_ragged: bool = found["is_ragged"]
        """Whether a short sequence of a batch is padded on the right, and otherwise on the left."""
        self.only_grows = all(len(shape) > 2 and shape[-2] == 0 for shape in shapes.values())
        """Whether every state is a KV cache that keeps all its positions."""
        self.mixes_tokens: bool = found["mixes_tokens"]
        """Whether a token's logits depend on what else is in its step."""
        self.rotation_switch: int = found["rotation_switch"] or sys.maxsize
        """A longer text has other rotary tables, even for the keys of its first tokens."""
        self.gives_all_logits = (logits.shape or ())[1:2] != (1,)
        """Or else only the last position's."""
        first_axes = [(ports[name].shape or (1,))[0] for name in ["input_ids", *shapes]]
        self.can_batch = (
            not self.mixes_tokens
            and not any(isinstance(extent, int) for extent in first_axes)
            and "attention_mask" in ports
            and (self.is_ragged or (self.only_grows and "position_ids" in ports))
        )

    def new_stream(self) -> Stream:
        return self._model.stream(self._links, self._first)

    def step(
        self,
        stream: Stream,
        tokens: Sequence[Sequence[int]],
        lengths: Sequence[int],
        wanted: int = 1,
    ) -> Array:
        """Add tokens to sequences of these lengths, and give the logits [rows, positions, words].

        Those of the last `wanted` positions are there, unless the model gives only the very last.
        If none is wanted, none is computed.
        """
        count, past = len(tokens[0]), max(lengths)
        inputs: dict[str, Any] = {}
        for name, port in self._ports.items():
            if name == "input_ids":
                inputs[name] = np.array(tokens, port.dtype)
            elif name == "attention_mask":
                inputs[name] = mask = np.ones((len(tokens), past + count), port.dtype)
                for row, length in enumerate(lengths):
                    if length < past:
                        padding = (
                            np.s_[length + count :] if self.is_ragged else np.s_[: past - length]
                        )
                        mask[row, padding] = 0
            elif name == "position_ids":
                positions = np.add.outer(lengths, np.arange(count)).astype(port.dtype)
                if port.shape is not None and len(port.shape) == 3:  # Time, height and width.
                    kinds = port.shape[0] if isinstance(port.shape[0], int) else 3
                    positions = np.stack([positions] * kinds)
                inputs[name] = positions
            elif name == "cache_position":
                inputs[name] = np.arange(past, past + count, dtype=port.dtype)
            else:
                value = past > 0 if name == "use_cache_branch" else max(wanted, 1)
                inputs[name] = np.full([1] * len(port.shape or ()), value, port.dtype)
        if not wanted:
            stream.run(inputs, outputs=[])
            return np.empty((len(tokens), 0, 0))
        logits: Array = stream.run(inputs)["logits"]
        return logits.reshape(len(tokens), -1, logits.shape[-1])


class Context:
    """One sequence's stream, and the tokens that it has read."""

    def __init__(self, decoder: Decoder) -> None:
        self.decoder = decoder
        self.stream = decoder.new_stream()
        self.tokens: list[int] = []
        self.can_rewind = decoder.only_grows

    def read(self, tokens: list[int], wanted: int = 1) -> Array:
        """Give the logits [positions, words], as `Decoder.step` does."""
        logits: Array = self.decoder.step(self.stream, [tokens], [len(self.tokens)], wanted)[0]
        self.tokens += tokens
        return logits

    def read_chunk(self, text: list[int]) -> Array | None:
        """Read more of a text whose start this has. At its end, give the last token's logits."""
        if len(self.tokens) <= self.decoder.rotation_switch < len(text):
            return self._read_past_the_switch(text)
        rest = text[len(self.tokens) : len(self.tokens) + CHUNK + 1]
        may_split = self.decoder.gives_all_logits and not self.decoder.mixes_tokens
        if len(rest) > (_MOST_UNWANTED_LOGITS if may_split else CHUNK):
            self.read(rest[:-1], wanted=0)
            return None
        logits: Array = self.read(rest)[-1]
        return logits

    def _read_past_the_switch(self, text: list[int]) -> Array | None:
        """Start again, with a step that is long enough for the other rotary tables."""
        self.keep(0)
        self.read(text[: self.decoder.rotation_switch + 1], wanted=0)
        if len(self.tokens) < len(text):
            return None
        self.keep(len(text) - 1)
        logits: Array = self.read(text[len(self.tokens) :])[-1]
        return logits

    def keep_start_of(self, text: list[int]) -> None:
        """Forget what the text does not begin with, and its last token, whose logits are needed."""
        pairs = enumerate(zip(self.tokens, text, strict=False))
        common = min(next((at for at, (a, b) in pairs if a != b), len(self.tokens)), len(text) - 1)
        self.keep(0 if common <= self.decoder.rotation_switch < len(self.tokens) else common)

    def keep(self, count: int) -> None:
        """Forget all but the first tokens, or every one if the states cannot go back."""
        if count > 0:
            try:
                self.stream.rewind(len(self.tokens) - count)
            except (InvalidInput, Unsupported):
                count, self.can_rewind = 0, False
        if count == 0:
            self.stream.reset()
        del self.tokens[count:]
