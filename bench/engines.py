"""The engines on the scoreboard, behind one interface.

Each is imported by its own function, so that a process holds one engine only and the import is
over before the clock starts.
"""

import os
import sys
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from numpy.typing import NDArray

Array = NDArray[Any]
Feed = dict[str, Array]
Run = Callable[[Feed], list[Array]]


@dataclass(frozen=True)
class Engine:
    version: str
    load: Callable[[str, int], Run]  # From a model's path and a number of threads.


def import_ringlet() -> Engine:
    import ringlet

    warnings.simplefilter("ignore", ringlet.ModelWarning)

    def load(path: str, threads: int) -> Run:
        model = ringlet.load(path, target="cpu", threads=threads)
        return lambda feed: list(model.run(feed).values())

    return Engine(ringlet.__version__, load)


def import_onnxruntime() -> Engine:
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    import onnxruntime

    def load(path: str, threads: int) -> Run:
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = threads
        options.log_severity_level = 4
        session = onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"])
        return lambda feed: list(session.run(None, feed))

    return Engine(onnxruntime.__version__, load)


def import_provider() -> Engine:
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    import onnxruntime

    import ringlet.provider

    ringlet.provider.register()

    def load(path: str, threads: int) -> Run:
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = threads
        options.log_severity_level = 4
        options.add_session_config_entry("session.disable_cpu_ep_fallback", "1")
        names = ringlet.provider.get_ep_names()
        session = onnxruntime.InferenceSession(path, options, names, enable_fallback=False)
        placement = ringlet.provider.last_placement()
        if placement is None or placement.regions != 1 or placement.declined:
            raise RuntimeError(f"the model is not one fused node: {placement}")
        return lambda feed: session.run(None, feed)

    return Engine(ringlet.__version__, load)


def import_openvino() -> Engine:
    # OpenVINO sends nothing when its telemetry package cannot be imported.
    sys.modules["openvino_telemetry"] = None  # type: ignore[assignment]
    import openvino

    core = openvino.Core()
    core.get_versions("CPU")  # Loads the plugin, which is a part of importing.

    def load(path: str, threads: int) -> Run:
        settings = {
            "INFERENCE_NUM_THREADS": str(threads),
            "PERFORMANCE_HINT": "LATENCY",
            "INFERENCE_PRECISION_HINT": "f32",
            "KV_CACHE_PRECISION": "f32",
            "DYNAMIC_QUANTIZATION_GROUP_SIZE": "0",
        }
        request = core.compile_model(path, "CPU", settings).create_infer_request()
        return lambda feed: list(
            request.infer(feed, share_inputs=True, share_outputs=True).to_tuple()
        )

    return Engine(openvino.__version__.partition("-")[0], load)


ENGINES = {
    "ringlet": import_ringlet,
    "saved": import_ringlet,  # Is given a .ringlet file.
    "provider": import_provider,
    "onnxruntime": import_onnxruntime,
    "openvino": import_openvino,
}
TITLES = {
    "ringlet": "Ringlet",
    "saved": "Saved .ringlet",
    "provider": "Provider",
    "onnxruntime": "ONNX Runtime",
    "openvino": "OpenVINO",
}
