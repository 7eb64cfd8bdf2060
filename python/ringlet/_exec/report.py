"""Says what became of each model. `ringlet exec` runs this when its command has ended.

It needs only the standard library.
"""

import json
import math
import os
import sys
from collections.abc import Iterator
from pathlib import Path

from .ledger import Record, read_notes, read_records
from .static_runtimes import static_runtimes

NO_SESSION = (
    "no model ran on Ringlet. The command made no onnxruntime.InferenceSession and no native "
    "session, or it ignores PYTHONPATH or LD_PRELOAD, as Python does under -I, -E or -S."
)


def _counted(count: int, noun: str) -> str:
    return f"{count} {noun}{'' if count == 1 else 's'}"


def _duration(seconds: float) -> str:
    if seconds < 1e-3:
        return f"{seconds * 1e6:.4g} us"
    return f"{seconds * 1e3:.4g} ms" if seconds < 1 else f"{seconds:.4g} s"


def _quote(text: str) -> str:
    return json.dumps(text, ensure_ascii=not text.isprintable())


def _on_one_line(message: str) -> str:
    """A message may quote the model, so it gets to move nothing on the terminal."""
    return "".join(each if each.isprintable() else " " for each in message)


def _speed_up(model: Record) -> float:
    return float(model.cpu_seconds / model.compared_seconds) if model.compared_seconds else math.inf


def _placement(model: Record) -> str:
    if model.claimed == 0:
        return "not on Ringlet"
    share = "wholly" if model.claimed == model.nodes else f"{model.claimed} of {model.nodes} nodes"
    calls = f"{_counted(model.calls, 'call')} in {_duration(model.seconds)}"
    sessions = f"; {model.sessions} sessions" if model.sessions > 1 else ""
    return f"{share} on Ringlet; {calls if model.calls else 'no calls'}{sessions}"


def _difference(model: Record) -> str:
    if model.is_random:
        return "its outputs are random, so they cannot be compared"
    parts = []
    if model.unequal:
        parts.append(f"shapes, integers or strings DIFFER in {_counted(model.unequal, 'call')}")
    if model.relative:
        where = f"{model.absolute:.2g} in {_quote(model.read('output'))}"
        parts.append(
            f"floats differ by up to {model.relative:.2g} of an output's largest ({where})"
        )
    return "; ".join(parts) or "the outputs are identical"


def _details(model: Record) -> Iterator[str]:
    yield _placement(model)
    yield from (f"because {reason}" for reason in model.read("reasons").splitlines())
    yield from model.read("remarks").splitlines()
    if model.reruns:
        calls = _counted(model.reruns, "call")
        yield f"the CPU provider took {calls} after this failure: {model.read('failure')}"
    if model.compared:
        yield (
            f"speed-up {_speed_up(model):.2f}: {_duration(model.compared_seconds)} against "
            f"the CPU provider's {_duration(model.cpu_seconds)}; "
            f"loading {_duration(model.load_seconds)} against {_duration(model.cpu_load_seconds)}"
        )
        yield _difference(model)
    if model.compared < model.calls and model.cpu_failure:
        calls = _counted(model.calls - model.compared, "call")
        yield f"{calls} could not be compared: {model.read('cpu_failure')}"


def as_text(models: list[Record], notes: list[str]) -> str:
    if models:
        placed = sum(model.claimed > 0 for model in models)
        notes = [*notes, f"{placed} of {_counted(len(models), 'model')} on Ringlet"]
    lines = [f"ringlet: {note}" for note in notes or [NO_SESSION]]
    for model in models:
        name = model.read("name")
        lines.append(f"  {name if name.isprintable() else _quote(name)}")
        lines += (f"    {detail}" for detail in _details(model))
    return "\n".join(map(_on_one_line, lines)) + "\n"


def _number(value: float) -> float | str:
    """JSON has no infinity."""
    return value if math.isfinite(value) else "Infinity"


def _comparison_fields(model: Record) -> dict[str, object]:
    return {
        "calls": model.compared,
        "ms": model.compared_seconds * 1e3,
        "cpu_ms": model.cpu_seconds * 1e3,
        "cpu_load_ms": model.cpu_load_seconds * 1e3,
        "speed_up": _number(_speed_up(model)),
        "random": bool(model.is_random),
        "unequal_calls": model.unequal,
        "relative_difference": _number(model.relative),
        "absolute_difference": _number(model.absolute),
        "output": model.read("output"),
    }


def _fields(model: Record) -> dict[str, object]:
    share = "whole" if model.claimed == model.nodes else "part"
    return {
        "name": model.read("name"),
        "placement": share if model.claimed else "none",
        "nodes": model.nodes,
        "claimed_nodes": model.claimed,
        "reasons": model.read("reasons").splitlines(),
        "remarks": model.read("remarks").splitlines(),
        "sessions": model.sessions,
        "load_ms": model.load_seconds * 1e3,
        "calls": model.calls,
        "ms": model.seconds * 1e3,
        "rerun_calls": model.reruns,
        "failure": model.read("failure"),
        "comparison": _comparison_fields(model) if model.compared else None,
    }


def as_json(models: list[Record], notes: list[str]) -> str:
    return json.dumps({"models": [*map(_fields, models)], "notes": notes}, indent=2) + "\n"


def _write(report: str, path: str, models: list[Record]) -> None:
    names = (model.read("name") for model in models) if os.path.exists(path) else ()
    if any(os.path.exists(name) and os.path.samefile(name, path) for name in names):
        raise FileExistsError(f"{_quote(path)} is one of the files that are read; write to another")
    Path(path).write_text(report, encoding="utf-8")


def main(folder: str, form: str, path: str, program: str) -> None:
    """Write the report to `path`, or to standard error if that is empty or cannot be written."""
    models, notes = read_records(Path(folder)), read_notes(Path(folder))
    if not models:
        notes += (
            f"{file} has ONNX Runtime linked statically, where exec cannot reach it. Link it to "
            "libonnxruntime.so, or have it register Ringlet's provider itself."
            for file in static_runtimes(Path(folder), program)
        )
    report = as_json(models, notes) if form == "json" else as_text(models, notes)
    if not path:
        sys.stderr.write(report)
        return
    try:
        _write(report, path, models)
    except OSError as error:
        sys.exit(f"{report}error: {error}")
