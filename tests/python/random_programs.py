"""Runs seeded random ONNX programs on a target, on the reference and on ONNX Runtime.

    python tests/python/random_programs.py 0 20000 --target cpu --jobs 2
    python tests/python/random_programs.py 17 --save failed.onnx

Each program is compiled once and run at several sizes. Every disagreement is printed with its
seed, and makes the exit status 1.
"""

import argparse
import collections
import faulthandler
import functools
import random
import sys
import warnings
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
from onnx import TensorProto, helper

import ringlet
from program_control import grow
from program_peer import onnx_runtime_outputs
from program_scope import Program, Scope, Size, Value, declare

# For each run: the lengths of `x`, `series` and `loose`, and `trips`. The last repeats the first.
FEEDS = (4, 5, 4, 3), (1, 1, 1, 0), (0, 0, 1, 2), (6, 70, 1, 1), (4, 5, 4, 3)


def random_program(seed):
    """The serialised model, twice: with inner names that shadow outer ones, and without."""
    program = Program(random.Random(seed))
    scope = Scope(program)
    rows = Size(is_short=True)
    scope.values = [Value("x", (rows, 3)), Value("series", (Size(), 3))]
    scope.values += [Value("cube", (2, rows, 4)), Value("square", (3, 3))]
    scope.counters = ["trips"]
    inputs = [declare(value) for value in [*scope.values, Value("loose", (Size(),)), "trips"]]
    inputs.append(helper.make_tensor_value_info("picks", TensorProto.INT64, [5]))

    grow(scope, scope.rng.randint(2, 4))
    outputs = [*scope.own_unread()[-8:], scope.pick(), *scope.sequences[-1:]]
    graph = scope.graph(inputs, outputs)
    graph.initializer.extend(program.initializers)
    model = helper.make_model(graph, ir_version=10, opset_imports=[helper.make_opsetid("", 21)])
    shadowed = plain = model.SerializeToString()
    for outer, inner in reversed(program.shadows.items()):
        shadowed = shadowed.replace(inner.encode(), outer.encode())
    return shadowed, plain


def random_inputs(seed):
    rng = np.random.default_rng(seed)
    for rows, steps, loose, trips in FEEDS:
        shapes = {"x": (rows, 3), "series": (steps, 3), "cube": (2, rows, 4), "square": (3, 3)}
        shapes["loose"] = (loose,)
        feed = {
            name: rng.uniform(-1, 1, shape).astype(np.float32) for name, shape in shapes.items()
        }
        yield feed | {"trips": np.array(trips), "picks": rng.integers(0, 6, 5)}


def outputs_of(model, feed):
    """None if the run fails in the one way that a random program may."""
    try:
        return list(model.run(feed).values())
    except ringlet.RunError as error:
        if "empty sequence" not in str(error):
            raise
        return None


def difference(got, wanted, tolerance=1e-4):
    """Says how two lists of tensors and sequences differ, if they do."""
    if got is None or wanted is None:
        return None if got is wanted else "only one of the two failed"
    if len(got) != len(wanted):
        return f"{len(got)} elements for {len(wanted)}"
    for index, (a, b) in enumerate(zip(got, wanted, strict=True)):
        if isinstance(b, list):
            if found := difference(a, b, tolerance):
                return f"output {index}: {found}"
        elif a.shape != b.shape or a.dtype != b.dtype:
            return f"output {index} is {a.dtype}{a.shape} for {b.dtype}{b.shape}"
        elif not (np.abs(a - b) <= tolerance * (1 + np.abs(b))).all():
            return f"output {index} is off by {np.abs(a - b).max():.3g}"
    return None


def is_chaotic(reference, feed, wanted):
    """Whether a change in the inputs' last places grows as large as a fault would be."""
    rng = np.random.default_rng(0)
    nudged = dict(feed)
    for name, x in feed.items():
        if x.dtype == np.float32:
            nudged[name] = x + rng.uniform(-2e-7, 2e-7, x.shape).astype(np.float32)
    return difference(outputs_of(reference, nudged), wanted, 5e-5) is not None


def check(seed, target="cpu", with_onnx_runtime=True):
    """Returns the disagreements, and a tally of what was compared."""
    shadowed, plain = random_program(seed)
    feeds, untouched = list(random_inputs(seed)), list(random_inputs(seed))
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ringlet.ModelWarning)
        model = ringlet.load(shadowed, target, threads=1)
        reference = ringlet.load(plain, "reference")
    # Every run comes first, so that a later one that disturbed an earlier output would show.
    results = {target: [outputs_of(model, feed) for feed in feeds]}
    if with_onnx_runtime:
        # It refuses or crashes on too many of the runs that have empty inputs.
        results["onnxruntime"] = onnx_runtime_outputs(plain, untouched[:2])

    faults, tally = [], collections.Counter()
    for index, feed in enumerate(untouched):
        if difference(list(feeds[index].values()), list(feed.values()), 0):
            faults.append(f"{target}, run {index}: an input was written to")
        wanted = outputs_of(reference, feed)
        for engine, runs in results.items():
            if index >= len(runs):
                continue
            found = difference(runs[index], wanted)
            if found and engine == "onnxruntime" and runs[index] is None:
                tally[f"runs that {engine} refused"] += 1
            elif found and is_chaotic(reference, feed, wanted):
                tally["runs too chaotic to compare"] += 1
            else:
                tally[f"runs compared on {engine}"] += 1
                faults += [f"{engine}, run {index}: {found}"] if found else []
    return faults, tally


def report(seed, **options):
    try:
        faults, tally = check(seed, **options)
    except ringlet.Error as error:
        faults, tally = [f"{type(error).__name__}: {error}"], collections.Counter()
    for fault in faults[:1]:
        print(f"seed {seed}: {fault}", flush=True)
    return tally + collections.Counter({"programs": 1, "mismatches": bool(faults)})


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("first", type=int, help="the first seed")
    parser.add_argument("end", type=int, nargs="?", help="the seed after the last")
    parser.add_argument("--target", default="cpu")
    parser.add_argument("--jobs", type=int, default=1, help="how many processes to use")
    parser.add_argument("--no-onnxruntime", action="store_true", help="use the reference alone")
    parser.add_argument("--save", type=Path, help="write the first program to this file")
    arguments = parser.parse_args()
    faulthandler.enable()
    if arguments.save:
        arguments.save.write_bytes(random_program(arguments.first)[0])

    seeds = range(arguments.first, arguments.end or arguments.first + 1)
    run = functools.partial(
        report, target=arguments.target, with_onnx_runtime=not arguments.no_onnxruntime
    )
    with ProcessPoolExecutor(arguments.jobs) as pool:
        tallies = pool.map(run, seeds, chunksize=50) if arguments.jobs > 1 else map(run, seeds)
        total = sum(tallies, collections.Counter())
    mismatches = total.pop("mismatches", 0)
    print(
        *(f"{count} {what}" for what, count in total.items()), f"{mismatches} mismatches", sep=", "
    )
    return int(mismatches > 0)


if __name__ == "__main__":
    sys.exit(main())
