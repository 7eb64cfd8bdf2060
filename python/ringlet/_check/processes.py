"""Verifies each model in a process of its own, so that a crash or a hang costs only one result."""

import os
import re
import signal
import subprocess
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import TypeAlias, TypeVar

PROGRAM = Path(__file__).parents[1] / "bin" / "ringlet"
MAX_PROCESSES = 8  # Each takes some hundred megabytes of the device's memory.

Words: TypeAlias = Sequence[str | Path]
Result = TypeVar("Result")


@dataclass(frozen=True)
class Outcome:
    failure: str
    """Empty if there was none."""
    printed: str = ""


def run(words: Words, seconds: float, deadline: float, **settings: str) -> Outcome:
    seconds = min(seconds, deadline - time.monotonic())
    if seconds <= 0:
        return Outcome("was not run, as the time is up")
    with subprocess.Popen(
        words,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        errors="replace",
        env=os.environ | settings,
        start_new_session=True,
    ) as process:
        try:
            printed = process.communicate(timeout=seconds)[0]
        except subprocess.TimeoutExpired:
            os.killpg(process.pid, signal.SIGKILL)
            return Outcome(f"was stopped after {seconds:.0f} s", process.communicate()[0])
    status = process.returncode
    if status < 0:
        return Outcome(f"died of {signal.Signals(-status).name}", printed)
    return Outcome(f"ended with status {status}" if status else "", printed)


def for_each(folders: Sequence[Path], action: Callable[[Path], Result]) -> dict[str, Result]:
    with ThreadPoolExecutor(min(len(os.sched_getaffinity(0)), MAX_PROCESSES)) as pool:
        return dict(zip([each.name for each in folders], pool.map(action, folders), strict=True))


def report(title: str, outcomes: dict[str, Outcome]) -> bool:
    """Only the first few failures are told in full, as one fault may fail every model."""
    failed = {name: outcome for name, outcome in outcomes.items() if outcome.failure}
    print(f"{title}: {len(outcomes) - len(failed)} of {len(outcomes)} passed")
    for number, (name, outcome) in enumerate(failed.items()):
        print(f"  {name} {outcome.failure}")
        for line in outcome.printed.splitlines()[: 12 if number < 4 else 0]:
            print(f"    {line[:200]}")
    return not failed


def flags_of(folder: Path) -> list[str]:
    path = folder / "flags.txt"
    return path.read_text().split() if path.exists() else []


def suits(folder: Path, target: str) -> bool:
    return target.startswith("cuda") or "tf32" not in flags_of(folder)


def kernel_switches(folder: Path) -> str:
    """A kernel model is so small that it would be fused, which only some are meant to be."""
    switches = "lazy,units=4,no_host_floats"
    return switches if folder.name.startswith("fused") else f"{switches},skip=fuse_steps"


def kinds_in(code: bytes) -> set[str]:
    """The kernels that some sources or binaries name, among other things."""
    names = re.findall(rb"ringlet_(\w+?)(?:_\d+)?\b", code)  # A unit numbers its kernels.
    return {name.decode() for name in names}


def kinds_launched(cache: Path) -> set[str]:
    """With the switch `lazy`, a cache that started empty has only the kernels that launched."""
    return kinds_in(b"\0".join(path.read_bytes() for path in cache.rglob("*") if path.is_file()))
