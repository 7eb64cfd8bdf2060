"""Guesses the next tokens from what followed the same words earlier in the text."""

# A wrong draft wastes part of a step, so there is none without a match of this many tokens.
_SHORTEST_MATCH = 3
_LONGEST_DRAFT = 7  # A step of 8 tokens is still bound by reading the weights.


class Drafts:
    def __init__(self, text: list[int]) -> None:
        """The caller goes on appending to `text`."""
        self._text = text
        self._follows: dict[tuple[int, ...], int] = {}  # Where the latest of each match ends.
        self._indexed = _SHORTEST_MATCH

    def guess(self, most: int) -> list[int]:
        """The longer the match, the longer the draft."""
        text = self._text
        for end in range(self._indexed, len(text)):
            self._follows[tuple(text[end - _SHORTEST_MATCH : end])] = end
        self._indexed = max(self._indexed, len(text))
        start = self._follows.get(tuple(text[-_SHORTEST_MATCH:]))
        if start is None:
            return []
        matched = _SHORTEST_MATCH
        while (
            matched < min(start, _LONGEST_DRAFT + 2) and text[start - matched - 1] == text[~matched]
        ):
            matched += 1
        period = len(text) - start
        return [text[start + i % period] for i in range(min(matched - 2, most))]
