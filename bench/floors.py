"""The least time that a model could take: its work, over what the machine can do at best."""

import json
import os
import subprocess
from dataclasses import dataclass
from pathlib import Path

from worker import run_command


@dataclass
class Limits:
    """Rates for each second, of all the threads together."""

    multiply_adds: float  # Of float32.
    bandwidths: list[list[float]]  # Rising sizes of a working set, each with the bytes read.

    def bandwidth(self, working_set: int) -> float:
        """Return the best rate at this size or beyond, rounding the size down."""
        sizes = [size for size, _ in self.bandwidths]
        nearest = max((size for size in sizes if size <= working_set), default=0)
        return max(rate for size, rate in self.bandwidths if size >= nearest)


@dataclass
class Work:
    """What one run asks for."""

    multiply_adds: int
    read_bytes: int  # Of weights, inputs and KV caches, counting none twice.
    looped_bytes: int  # What the products that run more than once read and write, in all.

    def floors(self, limits: Limits) -> dict[str, float]:
        """Return the seconds that each limit needs on its own."""
        traffic = max(self.read_bytes, self.looped_bytes)
        return {
            "arithmetic": self.multiply_adds / limits.multiply_adds,
            "bandwidth": traffic / limits.bandwidth(self.read_bytes),
        }


def measure_limits(threads: int, scratch: Path) -> Limits:
    program, source = scratch / "limits", Path(__file__).with_name("limits.cpp")
    flags = ["-std=c++20", "-O2", "-march=native", "-ffp-contract=fast", "-pthread"]
    subprocess.run([os.environ.get("CXX", "c++"), *flags, source, "-o", program], check=True)
    return Limits(**json.loads(subprocess.check_output([str(program), str(threads)])))


def count_work(folder: Path, threads: int) -> Work:
    """Profile the model on its first data set."""
    inputs = "--data", folder / "test_data_set_0"
    flags = "--runs", 1, "--threads", threads, "--json"
    profile = json.loads(run_command("profile", folder / "model.onnx", *inputs, *flags))
    looped = [step for step in profile["steps"] if step["multiply_adds"] and step["calls"] > 1]
    looped_bytes = sum(step["bytes"] for step in looped)
    return Work(
        profile["multiply_adds"], profile["weight_bytes"] + profile["input_bytes"], looped_bytes
    )
