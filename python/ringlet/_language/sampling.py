"""What a caller asks of a completion, and how each token is chosen."""

import math
import numbers
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ringlet._errors import InvalidInput, RunError
from ringlet._values import Array

MAX_STOPS, MAX_STOP_LENGTH = 16, 256


def _require_between(name: str, value: object, kind: type, low: float, high: float) -> None:
    is_number = isinstance(value, kind) and not isinstance(value, bool)
    if not is_number or not low <= value <= high:  # type: ignore[operator]
        what = "a whole number" if kind is numbers.Integral else "a number"
        bounds = f"from {low} to {high}" if high < 2**31 else f"of at least {low}"
        raise InvalidInput(f"{name} must be {what} {bounds}, not {value!r:.40}")


@dataclass(frozen=True)
class Sampling:
    max_tokens: int | None = None
    temperature: float = 0
    top_k: int = 0
    top_p: float = 1
    seed: int | None = None
    stop: str | Sequence[str] = ()
    frequency_penalty: float = 0
    presence_penalty: float = 0
    ignore_eos: bool = False

    def __post_init__(self) -> None:
        if self.max_tokens is not None:
            _require_between("max_tokens", self.max_tokens, numbers.Integral, 0, math.inf)
        if self.seed is not None and not isinstance(self.seed, numbers.Integral):
            raise InvalidInput(f"seed must be a whole number, not {self.seed!r:.40}")
        if not isinstance(self.ignore_eos, bool):
            raise InvalidInput(f"ignore_eos must be true or false, not {self.ignore_eos!r:.40}")
        _require_between("temperature", self.temperature, numbers.Real, 0, 1000)
        _require_between("top_k", self.top_k, numbers.Integral, 0, math.inf)
        _require_between("top_p", self.top_p, numbers.Real, 0, 1)
        _require_between("frequency_penalty", self.frequency_penalty, numbers.Real, -2, 2)
        _require_between("presence_penalty", self.presence_penalty, numbers.Real, -2, 2)
        if not (
            isinstance(self.stop, Sequence)
            and len(self.stops) <= MAX_STOPS
            and all(isinstance(x, str) and 0 < len(x) <= MAX_STOP_LENGTH for x in self.stops)
        ):
            raise InvalidInput(
                f"stop takes up to {MAX_STOPS} strings, each of 1 to {MAX_STOP_LENGTH} characters"
            )

    @property
    def stops(self) -> Sequence[str]:
        return [self.stop] if isinstance(self.stop, str) else self.stop


class Sampler:
    """Draws one number for each token, so neither drafts nor a batch change a seeded text."""

    def __init__(self, sampling: Sampling) -> None:
        self._asked = sampling
        seed = None if sampling.seed is None else int(sampling.seed) % 2**64
        self._random = np.random.default_rng(seed)
        self._counts: Counter[int] = Counter()

    def choose(self, logits: Array) -> int:
        asked = self._asked
        if logits.dtype != np.float32:
            logits = logits.astype(np.float32)
        if self._counts and (asked.frequency_penalty or asked.presence_penalty):
            counts = np.fromiter(self._counts.values(), np.float32)
            logits = logits.copy()
            logits[list(self._counts)] -= counts * asked.frequency_penalty + asked.presence_penalty
        token = int(logits.argmax())  # A NaN, if there is one.
        if not math.isfinite(logits[token]):
            raise RunError(f"the model gave a logit of {logits[token]}")
        if asked.temperature > 0:
            token = self._draw(logits - logits[token])
        self._counts[token] += 1
        return token

    def _draw(self, logits: Array) -> int:
        """The largest of the logits is 0."""
        asked = self._asked
        tokens = np.arange(len(logits))
        if 0 < asked.top_k < len(logits):
            tokens = np.sort(np.argpartition(logits, -asked.top_k)[-asked.top_k :])
            logits = logits[tokens]
        with np.errstate(over="ignore"):
            weights = np.exp(logits.astype(np.float64) / asked.temperature)
        if asked.top_p < 1:
            total = weights.sum()
            # The lighter ones add up to less than is cut, so only these few need sorting.
            kept = np.flatnonzero(weights >= min(total * (1 - asked.top_p) / len(weights), 1))
            kept = kept[np.argsort(-weights[kept], kind="stable")]
            kept = np.sort(kept[: np.searchsorted(weights[kept].cumsum(), total * asked.top_p) + 1])
            tokens, weights = tokens[kept], weights[kept]
        totals = weights.cumsum()
        return int(
            tokens[np.searchsorted(totals[:-1], self._random.random() * totals[-1], "right")]
        )
