"""Checks that memory stays flat over many runs of changing shapes, some of which end early.

The exit status is 1 if it grows. docs/limits.md describes the method.
"""

import argparse
import contextlib
import ctypes
import signal
import sys
from collections import Counter
from types import FrameType

import numpy as np
import onnx.parser

import ringlet
from report import markdown_table, number
from worker import memory

# One leaked allocation of the smallest size in each failing run would come to twice this.
MOST_BYTES_A_RUN = 2
# Resident memory moves by whole huge pages, whatever is in use.
MOST_RESIDENT_GROWTH = 8 << 20
WIDTH = 32
ENDLESS = 2**62

# A loop with a cache, a sequence, a product and an index, and then a part that is compiled late.
MODEL = f"""<ir_version: 8, opset_import: ["" : 18]>
main (float[n,{WIDTH}] x, float[{WIDTH},{WIDTH}] w, int64 trips, int64 kept, int64 at,
      int64[k] axes, int64[1] width) => (row, sums, positive, joined) {{
  none = SequenceEmpty ()
  last, cache, items = Loop (trips, "", x, x, none) <body = step
      (int64 i, bool go, float[] h, float[] past, seq(float[]) list)
      => (bool on, float[] next, float[] present, seq(float[]) longer) {{
    on = Identity (go)
    product = MatMul (h, w)
    next = Tanh (product)
    keeps = Less (i, kept)
    present, longer = If (keeps) <
      then_branch = a () => (p, q) {{
        p = Concat <axis = 0> (past, next)
        q = SequenceInsert (list, h)
      }},
      else_branch = b () => (r, s) {{ r = Identity (past)  s = Identity (list) }}>
  }}>
  row = Gather (cache, at)
  positive = NonZero (last)
  joined = ConcatFromSequence <axis = 0> (items)
  ones = ConstantOfShape (width)
  wide = Concat <axis = 0> (row, ones)
  peak = ReduceMax (wide)
  scaled = Mul (cache, peak)
  sums = ReduceSum (scaled, axes)
}}"""


class Cancelled(Exception):
    """What the signal's handler raises, as Ctrl-C's raises KeyboardInterrupt."""


class HeapSummary(ctypes.Structure):
    """glibc's struct mallinfo2."""

    _fields_ = [("numbers", ctypes.c_size_t * 10)]


def heap_in_use() -> int:
    summarise = ctypes.CDLL(None).mallinfo2
    summarise.restype = HeapSummary
    numbers = summarise().numbers
    return int(numbers[4] + numbers[7])  # In mapped blocks, and in the heap.


def cancel(_number: int, _frame: FrameType | None) -> None:
    raise Cancelled


class Workload:
    """Seeded runs, of which about one in eight ends early."""

    def __init__(self, threads: int) -> None:
        source = onnx.parser.parse_model(MODEL)
        self.plain = ringlet.load(source, threads=threads)
        self.limited = ringlet.load(source, threads=threads, memory_limit="4M", timeout=0.002)
        self.random = np.random.default_rng(0)
        self.rows = self.random.standard_normal((300, WIDTH), np.float32)
        self.outcomes: Counter[str] = Counter()

    def feed(self, rows: int, trips: int) -> dict[str, object]:
        sizes = {"trips": trips, "kept": 8, "at": 0, "axes": [[0], [1], [0, 1]][rows % 3]}
        return {"x": self.rows[:rows], "w": self.rows[:WIDTH], "width": [1], **sizes}

    def run(self, index: int) -> None:
        feed = self.feed(int(self.random.integers(1, 300)), int(self.random.integers(1, 6)))
        model = self.limited if index % 2 else self.plain
        if index % 5000 == 0:
            feed["trips"] = ENDLESS
            signal.setitimer(signal.ITIMER_REAL, 0.01)
        elif index % 200 == 1:
            feed["trips"] = ENDLESS
        elif index % 50 == 3:
            feed["width"] = [10**7]
        elif index % 20 in (4, 5):
            feed["at"] = 10**6
        elif index % 100 == 6:
            feed["axes"] = [2 + index]
        elif index % 100 == 8:
            feed["x"] = self.rows[0]
        try:
            model.run(feed)
            self.outcomes["succeeded"] += 1
        except Cancelled:
            self.outcomes["cancelled"] += 1
        except (ringlet.RunError, ringlet.InvalidInput) as error:
            limits = [limit for limit in ("timeout", "memory limit") if limit in str(error)]
            self.outcomes[f"passed the {limits[0]}" if limits else "failed"] += 1

    def settle(self) -> tuple[int, int]:
        """Return the bytes in use and resident, once small runs have let spare buffers go."""
        for _ in range(64):
            for model in (self.plain, self.limited):
                with contextlib.suppress(ringlet.RunError):  # The machine may be busy.
                    model.run(self.feed(1, 1))
        return heap_in_use(), memory("VmRSS")


def main(arguments: list[str]) -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=100_000, help="default: 100000")
    parser.add_argument("--threads", type=int, default=1, help="default: 1")
    options = parser.parse_args(arguments)
    if options.runs < 10:
        parser.error("--runs must be at least 10")
    signal.signal(signal.SIGALRM, cancel)

    workload = Workload(options.threads)
    tenth = options.runs // 10
    samples = []
    for start in range(0, 11 * tenth, tenth):  # The first tenth warms up.
        for index in range(start, start + tenth):
            workload.run(index)
        samples.append(workload.settle())

    rows = [["Runs after warming up", "KB in use", "MB resident"]]
    rows += [[str(i * tenth), number(a / 1e3), number(b / 1e6)] for i, (a, b) in enumerate(samples)]
    print(markdown_table(rows))
    print(", ".join(f"{count} {outcome}" for outcome, count in workload.outcomes.most_common()))
    in_use, resident = (last - first for first, last in zip(samples[0], samples[-1], strict=True))
    grows = in_use > MOST_BYTES_A_RUN * options.runs or resident > MOST_RESIDENT_GROWTH
    print(f"{'GROWS' if grows else 'Flat'}: {in_use} more bytes in use, and {resident} resident")
    return int(grows)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
