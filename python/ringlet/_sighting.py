"""One look at an inner value."""

from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True, eq=False)
class Sighting:
    """A value from `Model.watch`, as it was at one moment of the run."""

    name: str
    value: Any
    """An array, a list of arrays, or None for an absent optional."""
    iterations: tuple[int, ...]
    """One for each loop around it, outermost first."""
    place: str
    """Its node and the bodies around that, in words."""
