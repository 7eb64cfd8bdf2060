"""A running batch of sequences of any lengths, which they join and leave between its steps."""

from collections.abc import Sequence

import numpy as np

from ringlet._language.decoder import Decoder
from ringlet._stream import Stream
from ringlet._values import Array


class Batch:
    def __init__(self, decoder: Decoder, stream: Stream, lengths: list[int]) -> None:
        self._decoder = decoder
        self._stream = stream
        self.lengths = lengths

    def step(self, tokens: Sequence[int]) -> Array:
        """Add a token to each sequence, and give the logits [rows, words]."""
        logits = self._decoder.step(self._stream, [[token] for token in tokens], self.lengths)
        self.lengths = [length + 1 for length in self.lengths]
        return logits[:, -1]

    def select(self, rows: Sequence[int], joiner: "Batch | None" = None) -> None:
        """As `Stream.select`. It uses up the joiner."""
        lengths = self.lengths + (joiner.lengths if joiner else [])
        lengths = [lengths[row] for row in rows]
        if not self._decoder.is_ragged:
            for batch in filter(None, [self, joiner]):
                batch._align_right(max(lengths))
        self._stream.select(rows, joiner._stream if joiner else None)
        self.lengths = lengths

    def alone(self, row: int) -> "Batch":
        """Give a batch that has a copy of one sequence."""
        copy = Batch(self._decoder, self._stream.fork(), self.lengths)
        copy.select([row])
        return copy

    def _align_right(self, width: int) -> None:
        """Pad or crop the caches on the left. Their sequences all end at the last position."""
        extra = width - max(self.lengths)
        if extra == 0:
            return
        caches = self._stream.state()
        for name, cache in caches.items():
            padding = [(0, 0)] * (cache.ndim - 2) + [(max(extra, 0), 0), (0, 0)]
            caches[name] = np.pad(cache, padding)[..., -width:, :]
        self._stream.set_state(caches)
