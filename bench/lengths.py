"""Checks that a new input length on every run costs little more than repeating each length.

    python bench/lengths.py build/models/minilm

The model's inputs are [batch, length] integers. The exit status is 1 if the cost is over 5%.
"""

import argparse
import random
import statistics
import sys
import time
from collections import defaultdict
from pathlib import Path

import numpy as np

import ringlet
from data_sets import read_data_sets

LENGTHS = range(8, 129, 3)
ROUNDS = 15
MOST_RATIO = 1.05


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="in the model-zoo layout")
    parser.add_argument("--threads", type=int, default=2)
    arguments = parser.parse_args()
    model = ringlet.load(arguments.folder / "model.onnx", threads=arguments.threads)
    sample = read_data_sets(arguments.folder, 1)[0].inputs
    feeds = {n: {name: np.resize(x, (1, n)) for name, x in sample.items()} for n in LENGTHS}

    # Each length is run twice in a row: the first run follows another length, and the second not.
    order = random.Random(1)
    new: dict[int, list[float]] = defaultdict(list)
    repeated: dict[int, list[float]] = defaultdict(list)
    for _ in range(ROUNDS):
        for length in order.sample(LENGTHS, len(LENGTHS)):
            for times in new, repeated:
                began = time.perf_counter()
                model.run(feeds[length])
                times[length].append(time.perf_counter() - began)

    changing, steady = (
        1e3 * statistics.mean(map(statistics.median, times.values())) for times in (new, repeated)
    )
    print(f"New length {changing:.2f} ms, same length {steady:.2f} ms: {changing / steady:.3f}")
    return int(changing > MOST_RATIO * steady)


if __name__ == "__main__":
    sys.exit(main())
