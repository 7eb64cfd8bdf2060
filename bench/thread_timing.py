"""Times a seeded model on 1 to 16 threads of the CPU, as rows of gpu_check.py's second table.

Each row has Ringlet's gain over one thread, the gain that `profile` estimates, and ONNX Runtime's
time on as many threads. Both engines are checked against PyTorch.
"""

import argparse
import dataclasses
import importlib.util
import os
import warnings

import torch

import ringlet
from gpu_models import Workload, workloads
from gpu_timing import Runner, export, median_milliseconds

THREADS = (1, 2, 4, 8, 16)


def ours(model: bytes, threads: int) -> Runner:
    compiled = ringlet.load(model, threads=threads)
    return lambda x: compiled.run({"x": x})["y"]


def onnx_runtime(model: bytes, threads: int) -> Runner:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = threads, 3
    session = onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])
    return lambda x: session.run(None, {"x": x})[0]


def estimated_gain(model: bytes, work: Workload, threads: int) -> float:
    feed = {"x": work.example.numpy()}
    estimate = ringlet.profile(model, feed, runs=1, estimate=threads).estimate
    assert estimate is not None
    return estimate.one_thread_ms / estimate.ms


def compare(name: str, work: Workload, seconds: float) -> None:
    wanted = work.module.eval()(work.example).numpy()
    model = export(work)
    alone = None
    for threads in (count for count in THREADS if count <= len(os.sched_getaffinity(0))):
        own = median_milliseconds(ours(model, threads), work, wanted, seconds)
        alone = alone or own
        gains = [f"{gain:.1f}" for gain in (alone / own, estimated_gain(model, work, threads))]
        peer = ["-", "-"]
        if importlib.util.find_spec("onnxruntime"):
            theirs = median_milliseconds(onnx_runtime(model, threads), work, wanted, seconds)
            peer = [f"{theirs:.3f}", f"{theirs / own:.2f}"]
        print("|", " | ".join([name, str(threads), f"{own:.3f}", *gains, *peer]), "|", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", choices=workloads(small=True))
    parser.add_argument("--small", action="store_true", help="shrink the model")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    torch.set_grad_enabled(False)
    torch.manual_seed(0)
    work = dataclasses.replace(workloads(arguments.small)[arguments.model](), precision="f32")
    compare(arguments.model, work, 0.05 if arguments.small else 0.3)


if __name__ == "__main__":
    main()
