"""One completion as it grows: logits go in, and whole characters come out until it ends."""

from typing import TYPE_CHECKING, Literal

from ringlet._language.characters import Characters
from ringlet._language.sampling import Sampler, Sampling
from ringlet._values import Array

if TYPE_CHECKING:
    from ringlet._language.tokenizer import Tokenizer


class Completion:
    def __init__(
        self,
        tokenizer: "Tokenizer",
        prompt: list[int],
        sampling: Sampling,
        context: int,
        is_reply: bool,
    ) -> None:
        self.prompt = prompt
        self.tokens: list[int] = []
        """Those that were chosen, with the one that ended it."""
        self.room = context - len(prompt)
        """How many tokens it may have."""
        if sampling.max_tokens is not None:
            self.room = min(self.room, sampling.max_tokens)
        self.finish_reason: Literal["stop", "length"] | None = None if self.room else "length"

        self._sampler = Sampler(sampling)
        self._stops = sampling.stops
        self._ends = {tokenizer.controls[x] for x in self._stops if x in tokenizer.controls}
        self._ends |= set() if sampling.ignore_eos else tokenizer.ends
        self._characters = Characters(tokenizer, [] if is_reply else prompt)
        self._held = ""  # Text that may turn out to begin a stop string.

    def advance(self, logits: Array) -> str:
        """Choose the next token, and give the text that is now certain."""
        token = self._sampler.choose(logits)
        self.tokens.append(token)
        text = ""
        if token in self._ends:
            self.finish_reason = "stop"
        else:
            text = self._characters.add(token)
            self.finish_reason = "length" if len(self.tokens) == self.room else None
        return self._before_any_stop(text) if self._stops else text

    def _before_any_stop(self, more: str) -> str:
        text = self._held + more
        found = [at for stop in self._stops if (at := text.find(stop)) >= 0]
        if found:
            self.finish_reason = "stop"
            return text[: min(found)]
        certain = len(text) if self.finish_reason else 0
        while certain < len(text) and not any(x.startswith(text[certain:]) for x in self._stops):
            certain += 1
        self._held = text[certain:]
        return text[:certain]
