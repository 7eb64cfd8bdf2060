"""Chooses the models to run on each GPU, and makes the report."""

import json
import math
import os
import platform
import re
import shutil
import sys
import tempfile
import time
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from ringlet._check import processes
from ringlet._check.models import MODELS
from ringlet._check.processes import PROGRAM, Outcome, for_each, kernel_switches
from ringlet._core import version

SECONDS_EACH = 45
# Once every kind has been launched, further models start only within so long of the beginning.
SECONDS_FOR_MORE = 30
# Those that choose devices, libraries and chips. A report is made to be shared, so no others.
VARIABLES = re.compile(
    r"RINGLET_DEBUG|(CUDA|HIP|ROCR)_VISIBLE_DEVICES|CUDA_HOME|ROCM_PATH|HSA_OVERRIDE_GFX_VERSION"
    r"|OCL_ICD_VENDORS|LD_LIBRARY_PATH"
)
DRIVER_VERSIONS = "/sys/module/nvidia/version", "/sys/module/amdgpu/version"


@dataclass(frozen=True)
class Check:
    target: str
    models: dict[str, Outcome]
    not_run: list[str]
    launched: list[str]
    not_launched: list[str]
    seconds: float

    @property
    def failed(self) -> list[str]:
        return [name for name, outcome in self.models.items() if outcome.failure]


def cover(kinds: set[str], printed: dict[Path, set[str]]) -> list[Path]:
    """Few models that between them print these kinds, and little else to compile."""
    chosen: list[Path] = []
    while useful := [folder for folder in printed if printed[folder] & kinds]:
        chosen.append(max(useful, key=lambda each: len(printed[each] & kinds) / len(printed[each])))
        kinds = kinds - printed[chosen[-1]]
    return chosen


def verify_words(folder: Path, target: str) -> list[str]:
    return ["verify", str(folder), "--target", target, *processes.flags_of(folder)]


def check(target: str, folders: list[Path], cache: Path) -> Check:
    start = time.monotonic()

    def run(folder: Path, words: list[str]) -> Outcome:
        settings = {"RINGLET_DEBUG": kernel_switches(folder), "RINGLET_CACHE_DIR": str(cache)}
        # PoCL would compile each kernel a second time, for its size of group.
        settings["POCL_WORK_GROUP_SPECIALIZATION"] = "0"
        return processes.run([PROGRAM, *words], SECONDS_EACH, math.inf, **settings)

    def list_kinds(folder: Path) -> set[str]:
        flags = " ".join(processes.flags_of(folder))
        words = ["compile", str(folder / "model.onnx"), "--target", target, "--emit", "kernels"]
        listing = run(folder, words + re.findall(r"--precision|(?<=--precision )\w+", flags))
        # A model that cannot even be listed is a kind of its own, so that it runs and fails.
        return {folder.name} if listing.failure else processes.kinds_in(listing.printed.encode())

    def verify(folder: Path) -> Outcome:
        if sys.stderr.isatty():
            print(f"\r\x1b[KChecking {target}: {folder.name}", end="", file=sys.stderr, flush=True)
        return run(folder, verify_words(folder, target))

    def verify_in_time(folder: Path) -> Outcome | None:
        return verify(folder) if time.monotonic() - start < SECONDS_FOR_MORE else None

    waiting = dict(zip(folders, for_each(folders, list_kinds).values(), strict=True))
    kinds = set().union(*waiting.values())
    outcomes: dict[str, Outcome] = {}
    missing = kinds
    # A model may print a kernel that its sizes do not launch. After a failure, one round is enough.
    while not any(each.failure for each in outcomes.values()) and (
        batch := cover(missing, waiting)
    ):
        outcomes |= for_each(batch, verify)
        waiting = {folder: printed for folder, printed in waiting.items() if folder not in batch}
        missing = kinds - processes.kinds_launched(cache)

    more = for_each(sorted(waiting, key=lambda each: "library" not in each.name), verify_in_time)
    outcomes |= {name: outcome for name, outcome in more.items() if outcome is not None}
    if sys.stderr.isatty():
        print("\r\x1b[K", end="", file=sys.stderr, flush=True)
    launched = kinds & processes.kinds_launched(cache)
    not_run = [name for name in more if name not in outcomes]
    seconds = round(time.monotonic() - start, 1)
    return Check(target, outcomes, not_run, sorted(launched), sorted(kinds - launched), seconds)


def describe_system() -> dict[str, str]:
    facts = {"Ringlet": version, "Python": platform.python_version(), "System": platform.platform()}
    for path in map(Path, DRIVER_VERSIONS):
        if os.access(path, os.R_OK):
            facts[path.parent.name] = path.read_text().strip()
    return facts | {name: value for name, value in os.environ.items() if VARIABLES.fullmatch(name)}


def print_check(result: Check, models: Path) -> None:
    processes.report(f"\nModels on {result.target}, in {result.seconds:.0f} s", result.models)
    total = len(result.launched) + len(result.not_launched)
    print(f"Kinds of kernel launched: {len(result.launched)} of {total}")
    if result.not_launched:
        print("  not", ", ".join(result.not_launched))
    if result.not_run:
        print(f"Left out to save time: {len(result.not_run)} models of other sizes and types")
    for folder in [models / name for name in result.failed[:1]]:
        words = " ".join(verify_words(folder, result.target))
        print("To repeat the first failure:")
        print(f"  RINGLET_DEBUG={kernel_switches(folder)} ringlet {words}")


def main(targets: list[str], devices_json: str, *, as_json: bool) -> int:
    """The command has listed the devices, as JSON for us or as a table on its output."""
    facts = describe_system()
    if not as_json:
        print("", *(f"{name}: {value}" for name, value in facts.items()), sep="\n", flush=True)
    models = Path(tempfile.mkdtemp(prefix="ringlet-check-"))
    checks: list[Check] = []
    try:
        folders = [model.write(models) for model in MODELS]
        for target in targets:
            with tempfile.TemporaryDirectory() as cache:
                suited = [folder for folder in folders if processes.suits(folder, target)]
                checks.append(check(target, suited, Path(cache)))
            if not as_json:
                print_check(checks[-1], models)
    finally:
        has_failed = any(each.failed for each in checks)
        if not has_failed:
            shutil.rmtree(models)
    if as_json:
        members: dict[str, Any] = json.loads(devices_json)
        members |= {"system": facts, "checks": [asdict(each) for each in checks]}
        print(json.dumps(members | {"models": str(models) if has_failed else None}, indent=2))
    return int(has_failed)
