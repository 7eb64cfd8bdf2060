"""Compares the throughput of several callers with that of one caller who has all the threads.

The callers share one model, or have one each. The exit status is 1 if they get under 0.9 of it.
"""

import argparse
import statistics
import sys
import time
import warnings
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import ringlet
from data_sets import read_data_sets
from engines import Feed

BOUND = 0.9
ROUNDS = 5


def throughput(models: list[ringlet.Model], feed: Feed, seconds: float) -> float:
    """Return the runs in a second, with one caller for each item."""
    start = time.perf_counter()

    def call(model: ringlet.Model) -> int:
        runs = 0
        while time.perf_counter() - start < seconds:
            model.run(feed)
            runs += 1
        return runs

    with ThreadPoolExecutor(len(models)) as callers:
        return sum(callers.map(call, models)) / (time.perf_counter() - start)


def ratios(folder: Path, callers: int, seconds: float) -> tuple[float, float]:
    feed = read_data_sets(folder, 1)[0].inputs
    models = [ringlet.load(folder / "model.onnx") for _ in range(callers)]
    groups = models[:1], models[:1] * callers, models
    rounds = [[throughput(group, feed, seconds) for group in groups] for _ in range(ROUNDS)]
    return (
        statistics.median(shared / alone for alone, shared, _ in rounds),
        statistics.median(apart / alone for alone, _, apart in rounds),
    )


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folders", nargs="+", type=Path, metavar="DIR", help="a model's folder")
    parser.add_argument("--callers", type=int, default=4)
    parser.add_argument("--seconds", type=float, default=0.4, help="for each turn")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore", ringlet.ModelWarning)
    print("| Model | One model | A model each |\n| --- | ---: | ---: |")
    lowest = BOUND
    for folder in arguments.folders:
        shared, apart = ratios(folder, arguments.callers, arguments.seconds)
        print(f"| {folder.name} | {shared:.2f} | {apart:.2f} |", flush=True)
        lowest = min(lowest, shared, apart)
    return int(lowest < BOUND)


if __name__ == "__main__":
    sys.exit(main())
