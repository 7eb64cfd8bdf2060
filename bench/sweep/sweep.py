"""Times single operators, at realistic sizes, on Ringlet and on ONNX Runtime.

    python bench/sweep/sweep.py                 # every case
    python bench/sweep/sweep.py Resize int64    # those whose name holds one of these words
    python bench/sweep/sweep.py --dynamic       # with every axis of every input symbolic

Each case has a process of its own, with caps on time and memory. Both engines get one thread, and
take turns. A time is the least processor time of a run, and the ratio is Ringlet's over ONNX
Runtime's. A case at --worst or above is timed up to twice more, and keeps its best ratio. The exit
status is 1 if it stays there, or if a case fails or gives other results.
"""

import argparse
import math
import multiprocessing
import os
import resource
import statistics
import sys
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass

os.environ.update(ORT_DISABLE_TELEMETRY="1", OPENBLAS_NUM_THREADS="1")

import numpy as np
import onnxruntime as ort

import array_cases
import domain_cases
import network_cases
import ringlet
from cases import CASES, Array


@dataclass(frozen=True)
class Timing:
    ours: float
    theirs: float
    differs: bool
    peak_mb: int

    @property
    def ratio(self) -> float:
        return self.ours / self.theirs


def differs(got: Array, wanted: Array, tolerance: float | None) -> bool:
    if got.shape != wanted.shape or got.dtype != wanted.dtype:
        return True
    if tolerance is None or got.size == 0:
        return False
    if got.dtype.kind in "Ob" or got.dtype == np.int64:
        return not np.array_equal(got, wanted)
    got, wanted = got.astype(np.float64), wanted.astype(np.float64)
    return not np.abs(got - wanted).max() <= tolerance * np.abs(wanted).max() + 1e-30


def cpu_seconds(run: Callable[[], object], repeats: int) -> float:
    """By the thread's clock: under RLIMIT_CPU the process's moves only at each tick."""
    start = time.thread_time()
    for _ in range(repeats):
        run()
    return (time.thread_time() - start) / repeats


def measure(name: str, arguments: argparse.Namespace) -> Timing | None:
    """Return None if ONNX Runtime cannot run the case."""
    resource.setrlimit(resource.RLIMIT_AS, (3 << 30, 3 << 30))
    resource.setrlimit(resource.RLIMIT_CPU, (arguments.cap, arguments.cap + 1))
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    model, feed = CASES[name].build(arguments.dynamic)
    options = ort.SessionOptions()
    options.intra_op_num_threads = 1
    options.log_severity_level = 4
    try:
        session = ort.InferenceSession(model, options, providers=["CPUExecutionProvider"])
        wanted = session.run(None, feed)
    except Exception:
        return None
    compiled = ringlet.load(model, threads=1)
    pairs = zip(compiled.run(feed).values(), wanted, strict=True)
    is_wrong = any(differs(got, right, CASES[name].tolerance) for got, right in pairs)
    del pairs, wanted
    runs = (lambda: compiled.run(feed)), (lambda: session.run(None, feed))
    best = [cpu_seconds(run, 1) for run in runs]
    end = time.thread_time() + arguments.seconds - sum(best)
    while time.thread_time() < end:
        best = [
            min(least, cpu_seconds(run, math.ceil(0.003 / least)))
            for run, least in zip(runs, best, strict=True)
        ]
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss >> 10
    return Timing(best[0], best[1], is_wrong, peak)


def settled(name: str, arguments: argparse.Namespace) -> Timing | None:
    """Measure a case, and again if it looks slow, as a busy machine can make it seem."""
    timings = []
    for _ in range(3):
        with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as child:
            timing = child.submit(measure, name, arguments).result()
        if timing is None or timing.ratio < arguments.worst:
            return timing
        timings.append(timing)
    return min(timings, key=lambda each: each.ratio)


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("words", nargs="*", help="run only the cases whose name holds one")
    parser.add_argument("--dynamic", action="store_true", help="make the inputs' axes symbolic")
    parser.add_argument("--seconds", type=float, default=0.08, help="to measure each case for")
    parser.add_argument("--cap", type=int, default=30, help="the seconds that a case may take")
    parser.add_argument("--worst", type=float, default=1.5, help="the ratio that is a fault")
    arguments = parser.parse_args()
    for family in *array_cases.FAMILIES, *network_cases.FAMILIES, *domain_cases.FAMILIES:
        family()
    ratios, faults = [], 0
    print(f"{'case':46} {'Ringlet ms':>11} {'ORT ms':>10} {'ratio':>8}", flush=True)
    for name in CASES:
        if arguments.words and not any(word in name for word in arguments.words):
            continue
        try:
            timing = settled(name, arguments)
        except Exception as error:
            faults += 1
            print(f"{name:46} FAILED: {' '.join(str(error).split())[:150]}", flush=True)
            continue
        if timing is None:
            print(f"{name:46} skipped, as ONNX Runtime cannot run it", flush=True)
            continue
        ratios.append(timing.ratio)
        faults += timing.differs
        marks = " SLOW" * (timing.ratio >= arguments.worst) + " DIFFERS" * timing.differs
        marks += f" ({timing.peak_mb} MB)" * (timing.peak_mb > 500)
        times = f"{timing.ours * 1e3:11.3f} {timing.theirs * 1e3:10.3f}"
        print(f"{name:46} {times} {timing.ratio:8.2f}{marks}", flush=True)
    slow = sum(ratio >= arguments.worst for ratio in ratios)
    print(
        f"{slow} of {len(ratios)} at {arguments.worst:g}x or slower, geometric mean "
        f"{statistics.geometric_mean(ratios or [1]):.2f}, {faults} fail or differ"
    )
    return int(slow + faults > 0 or not ratios)


if __name__ == "__main__":
    sys.exit(main())
