"""How far apart two engines' outputs are."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

Outputs = Mapping[str, Any]

# An output that should be 0 holds only rounding error, which is no measure of itself. This is where
# the absolute and the relative tolerance of `ringlet verify` meet.
LEAST_SCALE = 0.1


@dataclass
class Difference:
    """The largest difference between floats, as a share of its output's largest magnitude."""

    relative: float = 0
    absolute: float = 0
    output: str = ""
    is_unequal: bool = False  # A type, a shape, an integer or a string differs.

    def __bool__(self) -> bool:
        return self.is_unequal or self.absolute > 0

    def include(self, output: str, actual: Any, expected: Any) -> None:
        """Take in two values of any kind that a session gives."""
        actual, expected = _plain(actual), _plain(expected)
        if isinstance(actual, dict) and isinstance(expected, dict):
            self.include(output, [*actual, *actual.values()], [*expected, *expected.values()])
        elif isinstance(actual, list) and isinstance(expected, list):
            self.is_unequal |= len(actual) != len(expected)
            for pair in zip(actual, expected, strict=False):
                self.include(output, *pair)
        else:
            self._include_arrays(output, np.asarray(actual), np.asarray(expected))

    def _include_arrays(self, output: str, actual: Any, expected: Any) -> None:
        if (actual.dtype, actual.shape) != (expected.dtype, expected.shape):
            self.is_unequal = True
        elif actual.dtype.kind not in "fc":
            self.is_unequal |= not np.array_equal(actual, expected)
        elif actual.size > 0:
            relative, absolute = _distance(actual, expected)
            if relative > self.relative:
                self.relative, self.absolute, self.output = relative, absolute, output


def _plain(value: Any) -> Any:
    if not hasattr(value, "is_tensor"):
        return value
    return value.numpy() if value.has_value() else None


def _distance(actual: Any, expected: Any) -> tuple[float, float]:
    with np.errstate(all="ignore"):
        differs = (actual != expected) & ~(np.isnan(actual) & np.isnan(expected))
        if not differs.any():
            return 0, 0
        wide = np.result_type(actual.dtype, np.float32)
        absolute = float(np.abs(np.subtract(actual, expected, dtype=wide))[differs].max())
        scale = float(np.abs(expected).max(initial=0, where=np.isfinite(expected)))
    if not math.isfinite(absolute):
        return math.inf, math.inf
    return absolute / max(scale, absolute, LEAST_SCALE), absolute


def difference(actual: Outputs, expected: Outputs) -> Difference:
    found = Difference()
    for name, value in expected.items():
        found.include(name, actual[name], value)
    return found
