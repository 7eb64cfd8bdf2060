"""Measure what each precision gains in time and costs in accuracy, as a Markdown table.

    python bench/precision.py MODEL_FOLDER... [--threads N] [--seconds S]

Each folder is in the model-zoo layout. The first data set is timed, and its first output is
compared with float32's. int8 is calibrated on the other data sets, if there are any.
"""

import argparse
import statistics
import time
from pathlib import Path

import numpy as np

import ringlet
from data_sets import read_data_sets
from engines import Feed

PRECISIONS = ("f32", "bf16", "f16", "int8", "int4")
TURNS = 3


def median_seconds(model: ringlet.Model, feed: Feed, seconds: float) -> float:
    model.run(feed)
    times: list[float] = []
    while sum(times) < seconds:
        began = time.perf_counter()
        model.run(feed)
        times.append(time.perf_counter() - began)
    return statistics.median(times)


def measure(folder: Path, threads: int, seconds: float) -> list[str]:
    feed, *others = (data.inputs for data in read_data_sets(folder))
    models = [
        ringlet.load(
            folder / "model.onnx",
            threads=threads,
            precision=precision,
            calibration=(others or [feed]) if precision == "int8" else None,
        )
        for precision in PRECISIONS
    ]
    # They take turns, so that a change in the machine's speed meets them all.
    turns = [[median_seconds(m, feed, seconds / TURNS) for m in models] for _ in range(TURNS)]
    base, *times = np.min(turns, axis=0)
    exact, *results = (next(iter(model.run(feed).values())) for model in models)

    cells = [folder.name, f"{base * 1e3:.3g}"]
    for taken, result in zip(times, results, strict=True):
        if result.shape == exact.shape:
            error = f"{100 * np.linalg.norm(result - exact) / np.linalg.norm(exact):.2g}%"
        else:
            error = "another shape"
        cells.append(f"{base / taken:.2f}, {error}")
    return cells


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folders", nargs="+", type=Path)
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--seconds", type=float, default=1, help="of timing for each precision")
    arguments = parser.parse_args()
    print("| Model | f32, ms |", " | ".join(PRECISIONS[1:]), "|")
    print("| --- |" + " ---: |" * len(PRECISIONS))
    for folder in arguments.folders:
        print("|", " | ".join(measure(folder, arguments.threads, arguments.seconds)), "|")


if __name__ == "__main__":
    main()
