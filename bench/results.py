"""What the scoreboard measured, how two measurements compare, and the JSON that keeps them."""

import json
import statistics
from collections.abc import Iterable
from dataclasses import asdict, dataclass, field
from pathlib import Path

from floors import Limits, Work

# A figure has regressed when it grew by more than this share of itself plus this amount. The
# share covers drift on a shared machine, and the amount covers the jitter of very small models.
ALLOWANCES = {"run_ms": (0.10, 0.0), "load_ms": (0.25, 5.0), "memory_mb": (0.10, 2.0)}


@dataclass
class Result:
    """One engine on one model. An engine that is `wrong` has figures; other failures have none."""

    status: str = "ok"  # Or wrong, refuses, fails, crashes, hangs, absent.
    detail: str = ""
    run_ms: float | None = None
    load_ms: float | None = None
    memory_mb: float | None = None


Row = dict[str, Result]  # By engine.


@dataclass
class Results:
    machine: str
    threads: int
    versions: dict[str, str] = field(default_factory=dict)
    models: dict[str, Row] = field(default_factory=dict)
    limits: Limits | None = None
    work: dict[str, Work] = field(default_factory=dict)  # By model.

    def save(self, path: Path) -> None:
        """Write by renaming, so that an interruption leaves the previous file whole."""
        partial = path.with_name(path.name + ".partial")
        partial.write_text(json.dumps(asdict(self), indent=1) + "\n")
        partial.replace(path)

    @classmethod
    def read(cls, path: Path) -> "Results":
        stored = json.loads(path.read_text())
        models = {
            name: {engine: Result(**result) for engine, result in row.items()}
            for name, row in stored["models"].items()
        }
        limits = Limits(**stored["limits"]) if stored.get("limits") else None
        work = {name: Work(**counts) for name, counts in stored.get("work", {}).items()}
        return cls(stored["machine"], stored["threads"], stored["versions"], models, limits, work)


def ratio(over: Result | None, under: Result | None, figure: str) -> float | None:
    """Divide one figure by another. A wrong answer has no ratio, however fast it came."""
    if over is None or under is None or (over.status, under.status) != ("ok", "ok"):
        return None
    top, bottom = getattr(over, figure), getattr(under, figure)
    return top / bottom if top and bottom else None


def geometric_mean(ratios: Iterable[float | None]) -> tuple[float, int] | None:
    """Return the mean of the ratios that exist, and how many do."""
    known = [value for value in ratios if value is not None]
    return (statistics.geometric_mean(known), len(known)) if known else None


def regressions(old: Result, new: Result) -> list[str]:
    """Name what got worse."""
    if old.status != "ok":
        return []
    if new.status != "ok":
        return [new.status]
    return [
        figure.partition("_")[0]
        for figure, (share, amount) in ALLOWANCES.items()
        if getattr(new, figure) > getattr(old, figure) * (1 + share) + amount
    ]
