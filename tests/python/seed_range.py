"""The command line of the random tests, which checks a range of seeds."""

import argparse
import collections
import faulthandler
import functools
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import ringlet


def report(check, seed, **options):
    try:
        faults, tally = check(seed, **options)
    except ringlet.Error as error:
        faults, tally = [f"{type(error).__name__}: {error}"], collections.Counter()
    for fault in faults[:1]:
        print(f"seed {seed}: {fault}", flush=True)
    return tally + collections.Counter({"models": 1, "mismatches": bool(faults)})


def main(description, check, serialised):
    """`check` gives a seed's faults and a tally, and `serialised` its model."""
    parser = argparse.ArgumentParser(description=description.splitlines()[0])
    parser.add_argument("first", type=int, help="the first seed")
    parser.add_argument("end", type=int, nargs="?", help="the seed after the last")
    parser.add_argument("--target", default="cpu")
    parser.add_argument("--jobs", type=int, default=1, help="how many processes to use")
    parser.add_argument("--no-onnxruntime", action="store_true", help="use the reference alone")
    parser.add_argument("--save", type=Path, help="write the first model to this file")
    arguments = parser.parse_args()
    faulthandler.enable()
    if arguments.save:
        arguments.save.write_bytes(serialised(arguments.first))

    seeds = range(arguments.first, arguments.end or arguments.first + 1)
    run = functools.partial(
        report, check, target=arguments.target, with_onnx_runtime=not arguments.no_onnxruntime
    )
    with ProcessPoolExecutor(arguments.jobs) as pool:
        tallies = pool.map(run, seeds, chunksize=50) if arguments.jobs > 1 else map(run, seeds)
        total = sum(tallies, collections.Counter())
    mismatches = total.pop("mismatches", 0)
    print(
        *(f"{count} {what}" for what, count in total.items()), f"{mismatches} mismatches", sep=", "
    )
    return int(mismatches > 0)
