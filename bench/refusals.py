"""Checks that a model which is past a limit costs little to load, and prints a Markdown table.

The exit status is 1 if one takes too long or too much. docs/limits.md gives the limits.
"""

import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

import numpy as np
import onnx.parser
from onnx import ModelProto, helper, numpy_helper

import ringlet
from report import markdown_table, number

MOST_SECONDS = 1
MOST_BYTES = 200e6
OPSETS = 'opset_import: ["" : 18, "local" : 1]'
PROGRAM = Path(ringlet.__file__).parent / "bin" / "ringlet"
# A child's peak starts at its parent's size, so the command is started from a small process.
LAUNCHER = """import os, sys
_, status, usage = os.wait4(os.posix_spawn(sys.argv[1], sys.argv[1:], os.environ), 0)
print(os.waitstatus_to_exitcode(status), usage.ru_utime + usage.ru_stime, usage.ru_maxrss)"""


def parse(text: str, **weights: object) -> ModelProto:
    model = onnx.parser.parse_model(f"<ir_version: 8, {OPSETS}>{text}")
    for name, value in weights.items():
        model.graph.initializer.append(numpy_helper.from_array(np.asarray(value), name))
    return model


def field(tag: int, content: bytes) -> bytes:
    """Return a protobuf field, for what the onnx package refuses to build."""
    length = bytes(len(content) >> shift & 0x7F | 0x80 for shift in (0, 7, 14, 21)) + b"\0"
    return bytes([tag << 3 | 2]) + length + content


def nested_bodies() -> bytes:
    graph = b""
    for _ in range(5000):
        graph = field(1, field(5, field(6, graph)))
    return field(7, graph)


def functions(levels: int, leaf: str = "b = Neg (a)") -> ModelProto:
    header = f'<domain: "local", {OPSETS}>'
    text = (
        f"main (float x) => (y) {{ y = local.f{levels} (x) }} {header} f0 (a) => (b) {{ {leaf} }}"
    )
    for i in range(levels):
        text += f"{header} f{i + 1} (a) => (c) {{ b = local.f{i} (a)  c = local.f{i} (b) }}"
    return parse(text)


def reshaping(rank: int) -> ModelProto:
    text = """main (float[1] x) => (y) {
      shape = ConstantOfShape <value = int64[1] {1}> (n)  y = Reshape (x, shape)
    }"""
    return parse(text, n=[rank])


def reshaping_by_data(rank: int) -> ModelProto:
    return parse(f"main (float[n] x, int64[{rank}] shape) => (y) {{ y = Reshape (x, shape) }}")


def deep_size() -> ModelProto:
    steps = " ".join(f"p{i} = Mul (s{i}, a)  s{i + 1} = Div (p{i}, b)" for i in range(5000))
    return parse(f"main (float[n] x) => (s5000) {{ s0 = Shape (x) {steps} }}", a=1000, b=1001)


def sparse() -> ModelProto:
    model = parse("main () => (y) { y = Neg (w) }")
    one = numpy_helper.from_array(np.ones(1, np.int64), "w")
    model.graph.sparse_initializer.append(helper.make_sparse_tensor(one, one, [10**9]))
    return model


def repeated_weights() -> ModelProto:
    text = "main (float[1,n] x) => (y) { w = ConstantOfShape (shape)  y = MatMul (x, w) }"
    return parse(text, shape=[20_000, 20_000])


def doubling_constants() -> ModelProto:
    steps = " ".join(f"c{i + 1} = Concat <axis = 0> (c{i}, c{i})" for i in range(30))
    return parse(f"main (int64 i) => (y) {{ {steps} y = Gather (c30, i) }}", c0=np.arange(1024))


def long_range() -> ModelProto:
    text = "main () => (y) { all = Range (a, b, c)  y = ReduceSum (all) }"
    return parse(text, a=0, b=10**11, c=1)


# Those of folding are not refused, but left to the run.
MODELS: dict[str, tuple[Callable[[], ModelProto | bytes], str]] = {
    "5,000 nested bodies": (nested_bodies, "refused"),
    "10 million nodes": (lambda: field(7, b"\x0a\0" * 10**7), "refused"),
    "functions that double 100 times": (lambda: functions(100), "refused"),
    "functions that copy 6 GB": (
        lambda: functions(16, f'b = Neg <__a = "{"a" * 10**5}"> (a)'),
        "refused",
    ),
    "rank 4,096": (lambda: reshaping(4096), "refused"),
    "rank 4,096, from an input": (lambda: reshaping_by_data(4096), "refused"),
    "a shape of a billion extents": (lambda: reshaping(10**9), "refused"),
    "a size that is divided 5,000 times": (deep_size, "loaded"),
    "a sparse tensor of 8 GB": (sparse, "refused"),
    "repeated weights of 1.6 GB": (repeated_weights, "refused"),
    "constants that double 30 times": (doubling_constants, "loaded"),
    "a Range of 800 GB": (long_range, "loaded"),
}


def load(path: Path) -> tuple[str, float, int]:
    """Return how compiling ends, its processor time, and its peak memory."""
    words = [sys.executable, "-S", "-c", LAUNCHER, str(PROGRAM), "compile", str(path)]
    printed = subprocess.run(words, capture_output=True, text=True, check=True).stdout
    status, seconds, kibibytes = printed.split()[-3:]
    outcome = {"0": "loaded", "3": "refused"}.get(status, f"status {status}")
    return outcome, float(seconds), 1024 * int(kibibytes)


def main() -> int:
    rows = [["Model", "Outcome", "ms", "MB"]]
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "model.onnx")
        for name, (make, expected) in MODELS.items():
            model = make()
            path.write_bytes(model if isinstance(model, bytes) else model.SerializeToString())
            outcome, seconds, peak = load(path)
            passes = outcome == expected and seconds < MOST_SECONDS and peak < MOST_BYTES
            verdict = outcome if passes else f"FAILS: {outcome}"
            rows.append([name, verdict, number(1e3 * seconds), number(peak / 1e6)])
    table = markdown_table(rows)
    print(table)
    return int("FAILS" in table)


if __name__ == "__main__":
    sys.exit(main())
