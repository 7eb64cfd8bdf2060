"""Times a seeded model on a GPU beside other engines, as a row of gpu_check.py's table.

Each time is the median of whole runs, from an input in host memory to an output in host memory.
Every engine is checked against PyTorch in float32 on the processor.
"""

import argparse
import copy
import io
import statistics
import sys
import time
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

import ringlet
from gpu_models import Workload, workloads

Array = NDArray[Any]
Runner = Callable[[Array], Array]

# Of an output's error norm over its own norm.
TOLERANCE = {"f32": 1e-4, "f16": 2e-2}
DEVICE = "cuda" if torch.cuda.is_available() else "cpu"


class Absent(Exception):
    """An engine is not installed, or cannot run this kind of model."""


def on_device(work: Workload) -> tuple[Any, Any]:
    """The module and its input as a user of PyTorch would run them at this precision."""
    module, example = copy.deepcopy(work.module).to(DEVICE), work.example.to(DEVICE)
    if work.precision == "f16":
        module = module.half()
        example = example.half() if example.is_floating_point() else example
    if example.ndim == 4:
        module = module.to(memory_format=torch.channels_last)
        example = example.contiguous(memory_format=torch.channels_last)
    return module, example.clone()


def export(work: Workload) -> bytes:
    """At the workload's precision, with float32 at its edges."""

    class Narrowed(torch.nn.Module):  # type: ignore[misc]
        def __init__(self) -> None:
            super().__init__()
            self.inner = copy.deepcopy(work.module).half()

        def forward(self, x: Any) -> Any:
            return self.inner(x.half() if x.is_floating_point() else x).float()

    module, example = work.module, work.example
    if work.precision == "f16":
        module, example = Narrowed().to(DEVICE), example.to(DEVICE)
    file = io.BytesIO()
    names = {"input_names": ["x"], "output_names": ["y"]}
    torch.onnx.export(module.eval(), (example,), file, opset_version=17, dynamo=False, **names)
    return file.getvalue()


def eager(work: Workload) -> Runner:
    module, example = on_device(work)
    return lambda x: module(example.copy_(torch.from_numpy(x))).float().cpu().numpy()


def captured(work: Workload) -> Runner:
    if DEVICE != "cuda" or not work.can_capture:
        raise Absent
    module, example = on_device(work)
    side = torch.cuda.Stream()
    side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):
        for _ in range(4):  # TorchScript and cuDNN each tune themselves in their first runs.
            module(example)
    torch.cuda.current_stream().wait_stream(side)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        output = module(example).float()

    def run(x: Array, _weights: Any = module) -> Array:
        example.copy_(torch.from_numpy(x))
        graph.replay()
        result: Array = output.cpu().numpy()
        return result

    return run


def onnx_runtime(model: bytes) -> Runner:
    try:
        import onnxruntime
    except ImportError:
        raise Absent from None
    if "CUDAExecutionProvider" not in onnxruntime.get_available_providers():
        raise Absent
    session = onnxruntime.InferenceSession(
        model, providers=[("CUDAExecutionProvider", {"use_tf32": 0})]
    )
    if session.get_providers()[0] != "CUDAExecutionProvider":
        raise Absent
    return lambda x: session.run(None, {"x": x})[0]


def ours(model: bytes, work: Workload, target: str) -> Runner:
    compiled = ringlet.load(model, target, precision=work.precision)
    if DEVICE == "cuda" and not target.startswith("opencl"):
        shared = compiled.run({"x": work.example.to(DEVICE)}, on_device=True)["y"]
        copied = compiled.run({"x": work.example.numpy()})["y"]
        np.testing.assert_allclose(torch.from_dlpack(shared).cpu().numpy(), copied, 1e-3, 1e-3)
    return lambda x: compiled.run({"x": x})["y"]


def median_milliseconds(run: Runner, work: Workload, wanted: Array, seconds: float) -> float:
    x = work.example.numpy()
    for _ in range(6):  # Ringlet records a graph in its third run, so later ones check replay.
        error = np.linalg.norm(run(x) - wanted) / np.linalg.norm(wanted)
        if not error <= TOLERANCE[work.precision]:
            raise AssertionError(f"the relative error is {error:.2g}")
    times: list[float] = []
    while len(times) < 3 or sum(times) < seconds:
        start = time.perf_counter()
        run(x)
        times.append(time.perf_counter() - start)
    return statistics.median(times) * 1e3


def compare(name: str, work: Workload, target: str, seconds: float) -> bool:
    """Prints a row of the table, and says whether Ringlet was right."""
    wanted = work.module.eval()(work.example).numpy()
    model = export(work)
    engines: dict[str, Callable[[], Runner]] = {
        "Ringlet": lambda: ours(model, work, target),
        "PyTorch": lambda: eager(work),
        "PyTorch graph": lambda: captured(work),
        "ONNX Runtime": lambda: onnx_runtime(model),
    }
    times, cells = {}, []
    for engine, make in engines.items():
        try:
            times[engine] = median_milliseconds(make(), work, wanted, seconds)
            cells.append(f"{times[engine]:.3f}")
        except Absent:
            cells.append("-")
        except Exception as error:  # One engine's failure is a result, and the others still run.
            print(f"{name} on {engine}: {error}", file=sys.stderr)
            cells.append("fails")
    own = times.pop("Ringlet", None)
    ratio = f"{min(times.values()) / own:.2f}" if own and times else "-"
    print("|", " | ".join([name, work.precision, *cells, ratio]), "|", flush=True)
    return own is not None


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", choices=workloads(small=True))
    parser.add_argument("target")
    parser.add_argument("--small", action="store_true", help="shrink the model, for PoCL")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    torch.set_grad_enabled(False)
    torch.backends.cudnn.allow_tf32 = False
    torch.backends.cudnn.benchmark = True
    torch.manual_seed(0)
    work = workloads(arguments.small)[arguments.model]()
    return int(not compare(arguments.model, work, arguments.target, 0.1 if arguments.small else 1))


if __name__ == "__main__":
    sys.exit(main())
