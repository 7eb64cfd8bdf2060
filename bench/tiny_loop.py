"""Makes a Loop that does so little that its time is the engine's overhead for an iteration."""

import json
from pathlib import Path

import numpy as np
import onnx
import onnx.parser

NAME = "tiny-loop"
ITERATIONS = 10_000  # Enough for the cost of the call to vanish.
TEXT = """
<ir_version: 8, opset_import: ["" : 17]>
tiny_loop (int64 count, float[16] start, float[16] scale, float[16] shift) => (float[16] last) {
  last = Loop(count, "", start) <
    body = step (int64 trip, bool going, float[16] state) => (bool go_on, float[16] next) {
      go_on = Identity(going)
      scaled = Mul(state, scale)
      shifted = Add(scaled, shift)
      next = Tanh(shifted)
    }>
}
"""


def write(parent: Path) -> Path:
    """Write the model, its inputs and NumPy's result in a new folder in `parent`, and return it."""
    folder = parent / NAME
    data_set = folder / "test_data_set_0"
    data_set.mkdir(parents=True)
    onnx.save(onnx.parser.parse_model(TEXT), folder / "model.onnx")
    (folder / "data.json").write_text(json.dumps({"rtol": 1e-3, "atol": 1e-5}))

    start, scale, shift = np.random.default_rng(0).uniform(-1, 1, (3, 16)).astype(np.float32)
    state = start
    for _ in range(ITERATIONS):
        state = np.tanh(state * scale + shift)
    inputs = {
        "count": np.array(ITERATIONS),
        "start": start,
        "scale": scale,
        "shift": shift,
    }
    for stem, values in ("input", inputs), ("output", {"last": state}):
        for index, (name, value) in enumerate(values.items()):
            tensor = onnx.numpy_helper.from_array(value, name)
            onnx.save_tensor(tensor, data_set / f"{stem}_{index}.pb")
    return folder
