"""Converts a frozen TensorFlow graph with tf2onnx: _tensorflow.py GRAPH.pb MODEL.onnx [OUTPUT...].

It is run as a script, by a Python that may have tf2onnx but not Ringlet.
"""

import importlib.util
import os
import sys
from typing import Any

NO_RESULT = {"Assert", "Const", "NoOp", "Placeholder"}


def _tensor(name: str) -> str:
    return name if ":" in name else f"{name}:0"


def _unread(graph: Any) -> list[str]:
    read = {name.lstrip("^").split(":")[0] for node in graph.node for name in node.input}
    return [node.name for node in graph.node if node.name not in read and node.op not in NO_RESULT]


def convert(path: str, converted: str, outputs: list[str]) -> None:
    """Inputs and outputs take the names of their nodes, with no ":0"."""
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    import tensorflow as tf
    import tf2onnx

    tf.get_logger().setLevel("ERROR")
    graph = tf.compat.v1.GraphDef()
    with open(path, "rb") as file:
        graph.ParseFromString(file.read())
    inputs = [node.name for node in graph.node if node.op == "Placeholder"]
    outputs = outputs or _unread(graph)
    tf2onnx.convert.from_graph_def(
        graph,
        input_names=[*map(_tensor, inputs)],
        output_names=[*map(_tensor, outputs)],
        tensors_to_rename={_tensor(name): name for name in inputs + outputs},
        opset=17,
        output_path=converted,
    )


if __name__ == "__main__":
    if importlib.util.find_spec("tf2onnx") is None:
        sys.exit(
            f"a TensorFlow graph needs tf2onnx, which {sys.executable} lacks. Install it there, "
            "or set RINGLET_TF2ONNX_PYTHON to a Python that has it."
        )
    try:
        convert(sys.argv[1], sys.argv[2], sys.argv[3:])
    except Exception as error:
        sys.exit(f"tf2onnx: {type(error).__name__}: {error}")
