"""Checks every kind of kernel and the cases on a GPU, and then times some models there.

Each model has a process and a time limit, so one that crashes or hangs costs only its own result.
scripts/check-gpu runs this.
"""

import argparse
import importlib.util
import os
import re
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from ringlet._check.processes import (
    PROGRAM,
    Outcome,
    Words,
    flags_of,
    for_each,
    kernel_switches,
    kinds_launched,
    report,
    run,
    suits,
)

ROOT = Path(__file__).parents[1]
SANITIZER_TOOLS = ("memcheck", "racecheck", "synccheck")
TIMED = ("recurrence", "fixed-point", "mamba", "resnet50", "bert")
TIMED_ON_CPU = ("recurrence", "fixed-point", "mamba", "resnet50")
MATRIX_CORES = {"gemm_cores", "attention_cores"}
OPENCL_ONLY = {"attention_merge"}


def kernel_kinds() -> set[str]:
    """The name of each kernel that Ringlet can print."""
    text = "".join(path.read_text() for path in (ROOT / "src" / "gpu").rglob("*.cpp"))
    return set(
        re.findall(r'(?:(?:print\(\s*\*?registry_?,|reduction\()\s*"|\{"ringlet_)(\w+)"', text)
    )


@dataclass(frozen=True)
class Checker:
    target: str
    scratch: Path
    seconds_each: float
    deadline: float

    def make(self, maker: str) -> list[Path]:
        """Writes the models of a script, and gives those that suit the target."""
        out = self.scratch / maker
        words: Words = [sys.executable, ROOT / "tests" / "cases" / f"{maker}.py", out]
        subprocess.run(words, check=True, stdout=subprocess.DEVNULL)
        folders = sorted(path.parent for path in out.glob("*/model.onnx"))
        return [each for each in folders if suits(each, self.target)]

    @property
    def is_cuda(self) -> bool:
        return self.target.startswith("cuda")

    def verify(
        self,
        folders: list[Path],
        debug: Callable[[Path], str],
        under: Words = (),
        deadline: float | None = None,
    ) -> dict[str, Outcome]:
        def one(folder: Path) -> Outcome:
            words: Words = [PROGRAM, "verify", folder, "--target", self.target, *flags_of(folder)]
            settings = {
                "RINGLET_DEBUG": debug(folder),
                "RINGLET_CACHE_DIR": str(self.scratch / "cache"),
            }
            return run([*under, *words], self.seconds_each, deadline or self.deadline, **settings)

        return for_each(folders, one)

    def check_kernels(self, folders: list[Path]) -> bool:
        """It comes first: the cache then has only these kernels, and only those that launched."""
        is_right = report("Kernel models", self.verify(folders, kernel_switches))
        launched = kinds_launched(self.scratch / "cache")
        wanted = kernel_kinds() - (
            MATRIX_CORES if self.target.startswith("opencl") else OPENCL_ONLY
        )
        if self.target.startswith("hip") and not launched & MATRIX_CORES:
            print("No matrix cores were used. That is right only before gfx90a, and on gfx10.")
            wanted -= MATRIX_CORES
        missing = sorted(wanted - launched)
        print(f"Kinds of kernel launched: {len(wanted) - len(missing)} of {len(wanted)}")
        if missing:
            print("  not", ", ".join(missing))
        return is_right and not missing

    def sanitize(self, folders: list[Path]) -> bool:
        """It has a third of the time that is left."""
        toolkit = Path(os.environ.get("CUDA_HOME", "/usr/local/cuda"), "bin")
        program = shutil.which("compute-sanitizer") or shutil.which(toolkit / "compute-sanitizer")
        if not self.is_cuda or program is None:
            print("Not sanitized: that needs CUDA and compute-sanitizer")
            return True
        deadline = (2 * time.monotonic() + self.deadline) / 3

        def debug(folder: Path) -> str:
            """The libraries' kernels are not ours to check. Ours take their place."""
            return f"{kernel_switches(folder)},skip=cublas,skip=cudnn"

        is_right = True
        for tool in SANITIZER_TOOLS:
            under = [program, "--tool", tool, "--error-exitcode", "1", "--print-limit", "3"]
            outcomes = self.verify(folders, debug, under, deadline)
            if all("Device not supported" in each.printed for each in outcomes.values()):
                print("Not sanitized: compute-sanitizer does not support this device")
                return True
            is_right &= report(f"Under {tool}", outcomes)
        return is_right

    def time_models(self, small: bool) -> bool:
        if importlib.util.find_spec("torch") is None:
            print("Not timed: that needs PyTorch")
            return True
        print("\nMilliseconds a run\n")
        print("| Model | Precision | Ringlet | PyTorch | PyTorch graph | ONNX Runtime | Speed-up |")
        print("| --- " * 7 + "|")
        is_right = self.print_rows("gpu_timing.py", TIMED, [self.target, *["--small"] * small])
        print("\nMilliseconds a run on the CPU\n")
        print("| Model | Threads | Ringlet | Gain | Estimated gain | ONNX Runtime | Speed-up |")
        print("| --- " * 7 + "|")
        return self.print_rows("thread_timing.py", TIMED_ON_CPU, ["--small"] * small) and is_right

    def print_rows(self, script: str, models: Sequence[str], flags: Words) -> bool:
        is_right = True
        for name in models:
            words: Words = [sys.executable, Path(__file__).with_name(script), name, *flags]
            outcome = run(words, 2 * self.seconds_each, self.deadline)
            print(outcome.printed[-2000:], end="")
            if outcome.failure:
                print(name, outcome.failure)
                is_right = False
        return is_right


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--target", default="cuda")
    parser.add_argument("--seconds", type=float, default=480, help="the limit for all the work")
    parser.add_argument("--seconds-each", type=float, default=45, help="twice that if timed")
    parser.add_argument("--small", action="store_true", help="shrink the timed models, for PoCL")
    arguments = parser.parse_args()
    deadline = time.monotonic() + arguments.seconds
    print(run([PROGRAM, "devices"], arguments.seconds_each, deadline).printed)

    with tempfile.TemporaryDirectory() as scratch:
        checker = Checker(arguments.target, Path(scratch), arguments.seconds_each, deadline)
        kernel_models = checker.make("make_kernel_models")
        verdicts = [
            checker.check_kernels(kernel_models),
            report("Cases", checker.verify(checker.make("make_cases"), lambda _: "no_host_floats")),
            checker.sanitize(kernel_models),
            checker.time_models(arguments.small),
        ]
    return int(not all(verdicts))


if __name__ == "__main__":
    sys.exit(main())
