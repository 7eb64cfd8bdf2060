"""Checks that Ringlet's costs grow no faster than the job does, and prints Markdown tables.

The exit status is 1 if one grows too fast. docs/performance.md describes the method.
"""

import argparse
import multiprocessing
import statistics
import sys
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import onnx
import onnx.parser

import ringlet
from growing_graphs import GRAPHS
from report import markdown_table, number
from worker import memory

MOST_GROWTH = 12  # Of time and of memory, for ten times the iterations or nodes.
MOST_STEP_GROWTH = 2  # Copying the cache would make it nearly ten.
MEMORY_GRAIN = 2 << 20  # Memory comes in huge pages, so the smaller peak is taken as at least one.
ROWS, WIDTH = 4, 64
HEADS, USUAL_LENGTH = 12, 512  # Of BERT.
REPEATS = 5
NODES_IN_A_BLOCK = 20  # At most, in the graphs whose extents grow.

HEADER = '<ir_version: 8, opset_import: ["" : 17]>'
STEP = "go_on = Identity(going)\n next = Add(state, row)"
ROW = f"float[{ROWS}, 1, {WIDTH}]"
BODY = f"step (int64 trip, bool going, {ROW} state"
MAIN = f"main (int64 count, {ROW} row) => (float[] all)"


def growing_concat(axis: int) -> str:
    return f"""{MAIN} {{
      last, all = Loop(count, "", row, row) <
        body = {BODY}, float[] so_far) => (bool go_on, {ROW} next, float[] longer) {{
          {STEP}
          longer = Concat<axis = {axis}>(so_far, next)
        }}>
    }}"""


# In each, the last element of the result is one more than the number of iterations.
LOOPS = {
    "scan output": f"""{MAIN} {{
      last, all = Loop(count, "", row) <
        body = {BODY}) => (bool go_on, {ROW} next, {ROW} kept) {{
          {STEP}
          kept = Identity(next)
        }}>
    }}""",
    "scan output of unknown length": f"""{MAIN} {{
      start = Constant<value = bool {{1}}>()
      last, all = Loop("", start, row) <
        body = {BODY}) => (bool go_on, {ROW} next, {ROW} kept) {{
          one = Constant<value = int64 {{1}}>()
          done = Add(trip, one)
          go_on = Less(done, count)
          next = Add(state, row)
          kept = Identity(next)
        }}>
    }}""",
    "sequence append": f"""{MAIN} {{
      none = SequenceEmpty()
      last, items = Loop(count, "", row, none) <
        body = {BODY}, seq(float[]) so_far) => (bool go_on, {ROW} next, seq(float[]) longer) {{
          {STEP}
          longer = SequenceInsert(so_far, next)
        }}>
      all = ConcatFromSequence<axis = 0>(items)
    }}""",
    "concat on the first axis": growing_concat(0),
    "concat on an inner axis": growing_concat(1),
}

# A step that reads only the end of its cache, so that whatever grows with the cache is overhead.
STREAM = f"""main ({ROW} row, float[{ROWS}, length, {WIDTH}] past)
    => (float[] present, float[] recent) {{
  present = Concat<axis = 1>(past, row)
  starts = Constant<value = int64[1] {{-2}}>()
  ends = Constant<value = int64[1] {{2147483647}}>()
  axes = Constant<value = int64[1] {{1}}>()
  window = Slice(present, starts, ends, axes)
  recent = ReduceSum(window, axes)
}}"""

ATTENTION = f"""main (float[{HEADS}, length, {WIDTH}] x) => (float[] y) {{
  keys = Transpose<perm = [0, 2, 1]>(x)
  scores = MatMul(x, keys)
  weights = Softmax(scores)
  y = MatMul(weights, x)
}}"""

ONES = np.ones((ROWS, 1, WIDTH), np.float32)
Costs = tuple[float, int]  # Seconds, and bytes at the peak.


def load(text: str) -> ringlet.Model:
    return ringlet.load(onnx.parser.parse_model(HEADER + text), threads=1)


def costs_of(action: Callable[[], object]) -> Costs:
    """Return the action's time, and the memory that it adds."""
    Path("/proc/self/clear_refs").write_text("5")  # Resets the high-water mark.
    before, start = memory("VmRSS"), time.process_time()
    result = action()
    costs = time.process_time() - start, memory("VmHWM") - before
    del result
    return costs


def run_loop(name: str, count: int) -> Costs:
    model = load(LOOPS[name])
    model.run({"count": 1, "row": ONES})

    def run() -> object:
        result = model.run({"count": count, "row": ONES})["all"]
        if result.flat[-1] != count + 1:
            raise AssertionError(f"{name} gives a wrong result")
        return result

    return costs_of(run)


def attend(length: int) -> Costs:
    model, x = load(ATTENTION), np.ones((HEADS, length, WIDTH), np.float32)
    model.run({"x": x[:, :1]})
    return costs_of(lambda: model.run({"x": x}))


def chain(nodes: int) -> bytes:
    kinds = ["Add(v{}, row)", "Tanh(v{})", "Softmax(v{})", "Mul(v{}, row)"]
    lines = [f"v{i + 1} = {kinds[i % len(kinds)].format(i)}" for i in range(nodes)]
    text = f"main ({ROW} v0, {ROW} row) => (float[] v{nodes}) {{ {' '.join(lines)} }}"
    return bytes(onnx.parser.parse_model(HEADER + text).SerializeToString())


def load_model(content: bytes) -> Costs:
    ringlet.load(chain(4), threads=1)
    return costs_of(lambda: ringlet.load(content, threads=1))


def least_costs(job: Callable[..., Costs], *arguments: object) -> Costs:
    """Do the job in fresh processes, so that none finds memory that another has touched."""
    with multiprocessing.get_context("fork").Pool(1, maxtasksperchild=1) as pool:
        times, peaks = zip(*(pool.apply(job, arguments) for _ in range(REPEATS)), strict=True)
    return min(times), min(peaks)


def step_seconds(length: int) -> float:
    """Return the time of a stream's step at about this length of cache."""
    past = np.ones((ROWS, length, WIDTH), np.float32)
    stream = load(STREAM).stream(output_to_input={"present": "past"}, initial={"past": past})
    steps, means = 20, []
    for _ in range(REPEATS):
        start = time.process_time()
        for _ in range(steps):
            recent = stream.run({"row": ONES})["recent"]
        means.append((time.process_time() - start) / steps)
        if not (recent == 2).all():
            raise AssertionError("the stream gives a wrong result")
    return statistics.median(means)


def growth_cells(small: float, large: float, bound: float, least: float = 0) -> list[str]:
    growth = large / max(small, least)
    return [number(small), number(large), f"{'EXCEEDS ' if growth > bound else ''}{growth:.1f}"]


def costs_row(name: str, small: Costs, large: Costs) -> list[str]:
    times = growth_cells(1e3 * small[0], 1e3 * large[0], MOST_GROWTH)
    peaks = growth_cells(small[1] / 1e6, large[1] / 1e6, MOST_GROWTH, MEMORY_GRAIN / 1e6)
    return [name, *times, *peaks]


def main(arguments: list[str]) -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--size", type=int, default=10_000, help="the smaller one; default: 10000")
    parser.add_argument("--only", choices=["loops", "load", "extents", "stream", "attention"])
    options = parser.parse_args(arguments)
    if options.size < 1:
        parser.error("--size must be at least 1")
    sizes = options.size, 10 * options.size

    rows = [[f"{sizes[0]} and {sizes[1]}", "ms", "ms", "growth", "MB", "MB", "growth"]]
    if options.only in (None, "loops"):
        for name in LOOPS:
            few, many = (least_costs(run_loop, name, size) for size in sizes)
            rows.append(costs_row(name, few, many))
    if options.only in (None, "load"):
        few, many = (least_costs(load_model, chain(size)) for size in sizes)
        rows.append(costs_row("loading a chain of nodes", few, many))
    if options.only in (None, "extents"):
        counts = [max(size // NODES_IN_A_BLOCK, 1) for size in sizes]
        for name, make in GRAPHS.items():
            models = (make(count)[0].SerializeToString() for count in counts)
            few, many = (least_costs(load_model, model) for model in models)
            rows.append(costs_row(f"loading {name}, at {counts[0]} and {counts[1]}", few, many))
    if options.only in (None, "stream"):
        small, large = (1e3 * step_seconds(size) for size in sizes)
        rows.append(["a stream's step", *growth_cells(small, large, MOST_STEP_GROWTH), "", "", ""])
    if options.only in (None, "attention"):
        short, long = (least_costs(attend, USUAL_LENGTH * times)[1] / 1e6 for times in (1, 10))
        peaks = growth_cells(short, long, MOST_GROWTH, MEMORY_GRAIN / 1e6)
        rows.append([f"attention, at {USUAL_LENGTH} and {10 * USUAL_LENGTH}", "", "", "", *peaks])
    table = markdown_table(rows)
    print(table)
    return int("EXCEEDS" in table)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
