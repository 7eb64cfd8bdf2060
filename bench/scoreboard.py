"""Measures Ringlet beside ONNX Runtime and OpenVINO, and prints Markdown tables.

A ratio above 1 is in Ringlet's favour. The exit status is 1 if Ringlet gives no right answer
for some model, or has regressed from the baseline. docs/performance.md describes the method.
"""

import argparse
import fnmatch
import os
import re
import statistics
import sys
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass, field
from pathlib import Path

import report
import tiny_loop
from data_sets import (
    DataSet,
    Tolerance,
    disagreement,
    model_folders,
    read_data_sets,
    read_tolerance,
)
from engines import ENGINES
from floors import count_work, measure_limits
from results import Result, Results, Row, regressions
from worker import EngineError, Worker, run_command


@dataclass(frozen=True)
class Plan:
    """How much to measure, for each engine on each model."""

    threads: int
    batch: int  # Copies of each data set.
    loads: int  # Fresh processes.
    rounds: int  # Turns in each process.
    seconds: float  # Of timed runs, over all the turns.
    data_sets: int | None  # How many to check; None is all.
    timeout: float
    floors: bool


@dataclass
class Entrant:
    """What is known so far of one engine on one model."""

    engine: str
    first_results: list[float] = field(default_factory=list)
    runs: list[float] = field(default_factory=list)
    peaks: list[int] = field(default_factory=list)
    disagreement: str | None = None
    error: EngineError | None = None

    @contextmanager
    def recording_errors(self) -> Iterator[None]:
        try:
            yield
        except EngineError as error:
            self.error = error

    def result(self) -> Result:
        if self.error:
            return Result(self.error.status, self.error.detail)
        run = statistics.median(self.runs)
        return Result(
            status="wrong" if self.disagreement else "ok",
            detail=self.disagreement or "",
            run_ms=1e3 * run,
            load_ms=1e3 * max(0.0, min(self.first_results) - run),
            memory_mb=max(self.peaks) / 1e6,
        )


def surviving(entrants: list[Entrant]) -> list[Entrant]:
    return [entrant for entrant in entrants if entrant.error is None]


def warm_page_cache(folder: Path) -> None:
    for path in filter(Path.is_file, folder.iterdir()):
        with path.open("rb", buffering=0) as file:
            while file.read(1 << 20):
                pass


def take_turns(entrants: list[Entrant], workers: dict[str, Worker], plan: Plan) -> None:
    turn = plan.seconds / (plan.loads * plan.rounds)
    for _ in range(plan.rounds):
        for entrant in surviving(entrants):
            with entrant.recording_errors():
                entrant.runs += workers[entrant.engine].ask("time_runs", turn)


def check(worker: Worker, data_sets: list[DataSet], tolerance: Tolerance) -> str | None:
    for data_set in data_sets:
        if how := disagreement(worker.ask("outputs", data_set.inputs), data_set, tolerance):
            return how
    return None


def model_for(engine: str, folder: Path, scratch: Path) -> str:
    """Return the path that the engine is to load."""
    if engine != "saved":
        return str(folder / "model.onnx")
    run_command("compile", folder / "model.onnx", "-o", scratch / "model.ringlet")
    with (scratch / "model.ringlet").open("rb") as file:
        os.fsync(file)  # Or the system would write it back during the timed runs.
    return str(scratch / "model.ringlet")


def measure(
    folder: Path, engines: list[str], plan: Plan, versions: dict[str, str], scratch: Path
) -> Row:
    """Score one model, and note in `versions` the version of each engine that started."""
    data_sets = [each.repeated(plan.batch) for each in read_data_sets(folder, plan.data_sets)]
    tolerance = read_tolerance(folder)
    entrants = [Entrant(engine) for engine in engines]
    jobs = {}
    for entrant in entrants:
        with entrant.recording_errors():
            path = model_for(entrant.engine, folder, scratch)
            jobs[entrant.engine] = path, plan.threads, data_sets[0].inputs
    warm_page_cache(folder)
    for load in range(plan.loads):
        with ExitStack() as stack:
            workers = {}
            for entrant in surviving(entrants):
                worker = stack.enter_context(closing(Worker(plan.timeout)))
                workers[entrant.engine] = worker
                with entrant.recording_errors():
                    versions[entrant.engine] = worker.ask("start", entrant.engine)
                    entrant.first_results.append(worker.ask("load", *jobs[entrant.engine]))
            take_turns(entrants, workers, plan)
            for entrant in surviving(entrants):
                with entrant.recording_errors():
                    entrant.peaks.append(workers[entrant.engine].ask("peak_memory"))
                    if load == 0:  # Last, since larger data sets would raise the peak.
                        entrant.disagreement = check(workers[entrant.engine], data_sets, tolerance)
    return {entrant.engine: entrant.result() for entrant in entrants}


def describe_machine() -> str:
    facts = dict(re.findall(r"^(.+?)\s*: (.*)$", Path("/proc/cpuinfo").read_text(), re.MULTILINE))
    features = ("avx2", "avx512f", "avx512_vnni", "amx_tile")
    return ", ".join(
        [
            facts.get("model name", os.uname().machine),
            *(f"{key} {facts[key]}" for key in ("cpu family", "model") if key in facts),
            f"{len(os.sched_getaffinity(0))} cores",
            *(feature for feature in features if feature in facts.get("flags", "").split()),
        ]
    )


def has_failed(results: Results, baseline: Results | None) -> bool:
    for name, row in results.models.items():
        new = row.get("ringlet")
        old = baseline.models.get(name, {}).get("ringlet") if baseline else None
        if new and (new.status != "ok" or (old and regressions(old, new))):
            return True
    return False


def make_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add(
        "paths",
        nargs="*",
        type=Path,
        metavar="DIR",
        help="a model's folder, or a folder of them",
    )
    add(
        "--skip",
        action="append",
        default=[],
        metavar="GLOB",
        help="leave out models by name",
    )
    add(
        "--loop",
        action="store_true",
        help="also time a Loop of Mul, Add and Tanh on 16 floats",
    )
    add(
        "--engines",
        nargs="+",
        choices=ENGINES,
        help="default: all; with --quick, ringlet and onnxruntime",
    )
    add("--threads", type=int, default=2, help="default: 2")
    add("--batch", type=int, default=1, help="repeat the data along its first axis; no floors")
    add(
        "--quick",
        action="store_true",
        help="load once, time briefly, check data set 0 alone",
    )
    add(
        "--seconds",
        type=float,
        help="of timed runs, an engine and model; default: 1.5, or 0.4",
    )
    add(
        "--loads",
        type=int,
        help="fresh processes, an engine and model; default: 2, or 1",
    )
    add(
        "--floors",
        action=argparse.BooleanOptionalAction,
        help="show each model's share of its floor; default: yes, but not with --quick",
    )
    add("--rounds", type=int, default=3, help="turns in each process; default: 3")
    add(
        "--timeout",
        type=float,
        default=120,
        help="seconds until an engine counts as hung",
    )
    add("--json", type=Path, metavar="FILE", help="keep the results, after each model")
    add("--baseline", type=Path, metavar="FILE", help="compare with an earlier --json")
    return parser


def make_plan(options: argparse.Namespace) -> Plan:
    return Plan(
        threads=options.threads,
        batch=options.batch,
        loads=options.loads or (1 if options.quick else 2),
        rounds=options.rounds,
        seconds=options.seconds or (0.4 if options.quick else 1.5),
        data_sets=1 if options.quick else None,
        timeout=options.timeout,
        floors=options.batch == 1
        and (not options.quick if options.floors is None else options.floors),
    )


def choose_folders(paths: list[Path], skipped: list[str]) -> list[Path]:
    folders: dict[str, Path] = {}
    for path in paths:
        found = model_folders(path.resolve())
        if not found:
            raise ValueError(f"no model.onnx in {path}, or in a folder there")
        for folder in found:
            if any(fnmatch.fnmatch(folder.name, pattern) for pattern in skipped):
                continue
            if not (folder / "test_data_set_0").is_dir():
                raise ValueError(f"no test_data_set_0 in {folder}")
            if folders.setdefault(folder.name, folder) != folder:
                raise ValueError(f"two models are called {folder.name}")
    return list(folders.values())


def read_baseline(path: Path, threads: int) -> Results:
    try:
        baseline = Results.read(path)
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise ValueError(f"cannot read results from {path}: {error}") from None
    if baseline.threads != threads:
        raise ValueError(f"{path} was measured with --threads {baseline.threads}")
    return baseline


def main(arguments: list[str]) -> int:
    parser = make_parser()
    options = parser.parse_args(arguments)
    plan = make_plan(options)
    engines = options.engines or (["ringlet", "onnxruntime"] if options.quick else list(ENGINES))
    try:
        folders = choose_folders(options.paths, options.skip)
        baseline = read_baseline(options.baseline, plan.threads) if options.baseline else None
    except ValueError as error:
        parser.error(str(error))
    if not folders and not options.loop:
        parser.error("nothing to measure: give a model's folder, or --loop")
    if min(plan.threads, plan.batch, plan.loads, plan.rounds) < 1:
        parser.error("--threads, --batch, --loads and --rounds must be at least 1")

    results = Results(describe_machine(), plan.threads)
    with tempfile.TemporaryDirectory() as scratch:
        if plan.floors and folders and "ringlet" in engines:
            results.limits = measure_limits(plan.threads, Path(scratch))
        if options.loop:
            folders.append(tiny_loop.write(Path(scratch)))
        for number, folder in enumerate(folders, 1):
            print(
                f"[{number}/{len(folders)}] {report.plain(folder.name)}",
                file=sys.stderr,
            )
            row = measure(folder, engines, plan, results.versions, Path(scratch))
            results.models[folder.name] = row
            if results.limits and row["ringlet"].status == "ok" and folder.name != tiny_loop.NAME:
                results.work[folder.name] = count_work(folder, plan.threads)
            if options.json:
                results.save(options.json)
    print(report.markdown(results, baseline))
    return int(has_failed(results, baseline))


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
