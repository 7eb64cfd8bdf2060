"""Compare Ringlet's stream with onnxruntime on builder folders: check.py FOLDER...

Each decoder reads a prompt, a second prompt and some single tokens, which pass any sliding window.
The reference is onnxruntime with float32 activations. The file lets an engine round them to 8
bits, so the bound on the logits is twice the most that onnxruntime's own rounding costs.
"""

import json
import os
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

import numpy as np
import onnx
import onnxruntime as ort
from numpy.typing import NDArray

import ringlet

Array = NDArray[Any]
Feed = dict[str, Array]
LENGTHS = 40, 7, *[1] * 20
LEAST_BOUND = 1e-3


class Decoder:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.model = onnx.load(folder / "model.onnx", load_external_data=False)
        self.config = json.loads((folder / "genai_config.json").read_text())["model"]["decoder"]
        self.shapes = {i.name: i.type.tensor_type.shape.dim for i in self.model.graph.input}
        pasts = {name.partition(".")[2]: name for name in self.shapes if name.startswith("past")}
        presents = [o.name for o in self.model.graph.output if o.name.startswith("present")]
        self.links = {name: pasts[name.partition(".")[2]] for name in presents}

    def initial(self) -> Feed:
        """Caches start empty, but a sliding one always has the size of its window."""
        extents = {
            "batch_size": 1,
            "kv_cache_dim": self.config["head_size"],
            "past_sequence_length": 0,
            "past_sliding_length": self.config.get("sliding_window", {}).get("window_size"),
        }
        return {
            name: np.zeros([d.dim_value or extents[d.dim_param] for d in self.shapes[name]], "f")
            for name in self.links.values()
        }

    def feeds(self) -> Iterator[Feed]:
        random = np.random.default_rng(0)
        for length, end in zip(LENGTHS, np.cumsum(LENGTHS), strict=True):
            positions = np.arange(end - length, end)[None]
            if len(self.shapes.get("position_ids", ())) == 3:  # Time, height and width.
                positions = np.stack([positions] * 3)
            feed = {
                "input_ids": random.integers(3, 500, (1, length)),
                "attention_mask": np.ones((1, end), np.int64),
                "position_ids": positions,
            }
            yield {name: value for name, value in feed.items() if name in self.shapes}

    def on_onnxruntime(self, rounding: bool) -> list[Array]:
        model = onnx.load_from_string(self.model.SerializeToString())
        for attribute in (a for node in model.graph.node for a in node.attribute):
            if attribute.name == "accuracy_level" and not rounding:
                attribute.i = 0
        options = ort.SessionOptions()
        options.log_severity_level = 3
        options.add_session_config_entry(
            "session.model_external_initializers_file_folder_path", str(self.folder)
        )
        session = ort.InferenceSession(model.SerializeToString(), options, ["CPUExecutionProvider"])
        state, logits = self.initial(), []
        for feed in self.feeds():
            scores, *presents = session.run(["logits", *self.links], feed | state)
            state = dict(zip(self.links.values(), presents, strict=True))
            logits.append(scores)
        return logits

    def on_ringlet(self) -> list[Array]:
        stream = ringlet.load(self.folder / "model.onnx").stream(self.links, initial=self.initial())
        return [stream.run(feed)["logits"].copy() for feed in self.feeds()]

    def distance(self, got: list[Array], wanted: list[Array]) -> float:
        """The worst token's error norm over the norm of its logits. Rounding may send a token to
        another expert, so with experts it is the worst median of a prompt or of the steps."""
        if [a.shape for a in got] != [b.shape for b in wanted]:
            return np.inf
        first, second, *steps = (
            np.linalg.norm(a - b, axis=-1) / np.linalg.norm(b, axis=-1)
            for a, b in zip(got, wanted, strict=True)
        )
        has_experts = any(node.op_type.endswith("MoE") for node in self.model.graph.node)
        summary = np.median if has_experts else np.max
        return float(np.max([summary(part) for part in (first, second, steps)]))


def agrees(folder: Path) -> bool:
    decoder = Decoder(folder)
    wanted = decoder.on_onnxruntime(rounding=False)
    bound = max(2 * decoder.distance(decoder.on_onnxruntime(rounding=True), wanted), LEAST_BOUND)
    try:
        error = decoder.distance(decoder.on_ringlet(), wanted)
    except ringlet.Error as refusal:
        print(f"{folder.name}: {' '.join(str(refusal).split())[:200]}", flush=True)
        return False
    print(f"{folder.name}: error {error:.2g}, bound {bound:.2g}", flush=True)
    return error <= bound


if __name__ == "__main__":
    folders = [Path(name).resolve() for name in sys.argv[1:]] or sys.exit(__doc__)
    failed = [folder.name for folder in folders if not agrees(folder)]
    print(f"{len(folders) - len(failed)} of {len(folders)} agree", *failed)
    sys.exit(bool(failed))
