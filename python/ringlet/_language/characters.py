"""Turns tokens into text as they come, a whole character at a time."""

import codecs
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from ringlet._language.tokenizer import Tokenizer

_LEAD_TOKENS = 4  # Enough for a character, and to show whether a word starts with a space.
_UNFINISHED = "\N{REPLACEMENT CHARACTER}"


class Characters:
    def __init__(self, tokenizer: "Tokenizer", before: list[int]) -> None:
        """The text goes on from the tokens `before`."""
        self._tokenizer = tokenizer
        self._utf8 = codecs.getincrementaldecoder("utf-8")("replace")
        # A token's text depends on those before it, so the last whole piece is decoded again.
        self._window = [each for token in before[-_LEAD_TOKENS:] for each in self._mended(token)]
        self._piece = len(self._window)  # Where the new tokens begin.
        self._given = len(self._window_text())

    def add(self, token: int) -> str:
        # A model may have more logits than its tokenizer has words.
        if token in self._tokenizer.hidden or self._tokenizer.compiled.id_to_token(token) is None:
            return ""
        self._window += self._mended(token)
        text = self._window_text()
        new = text.rstrip(_UNFINISHED)[self._given :]
        self._given += len(new)
        if new and not text.endswith(_UNFINISHED):
            del self._window[: self._piece]
            self._piece, self._given = len(self._window), len(self._window_text())
        return new

    def _window_text(self) -> str:
        return self._tokenizer.compiled.decode(self._window, False)

    def _mended(self, token: int) -> list[int]:
        """Let byte fallback see only valid UTF-8, as one stray byte spoils a whole run of them."""
        byte = self._tokenizer.fallback_bytes.get(token, b"")
        valid = self._utf8.decode(byte, final=not byte).encode()
        return [self._tokenizer.fallback_tokens[each] for each in valid] + ([] if byte else [token])
