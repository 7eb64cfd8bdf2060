"""Graphs of any size, in which each node's extents build on those of the nodes before it."""

from collections.abc import Callable

import numpy as np
import onnx
import onnx.parser
from numpy.typing import NDArray

Feed = dict[str, NDArray[np.generic]]
Job = tuple[onnx.ModelProto, Feed]

CONSTANTS = ", ".join(f"int64[1] i{value} = {{{value}}}" for value in range(9))


def model_of(inputs: list[str], outputs: list[str], lines: list[str]) -> onnx.ModelProto:
    return onnx.parser.parse_model(f"""<ir_version: 8, opset_import: ["" : 18]>
      main ({", ".join(inputs)}) => ({", ".join(outputs)})
        <{CONSTANTS}, int64[1] rest = {{-1}}, int64[1] end = {{{2**62}}},
         float[1] zero = {{0}}, float[1] one = {{1}}, float[1] two = {{2}}, float[1] three = {{3}},
         float[1, 1, 3] taps = {{0.25, 0.5, 0.25}}> {{ {" ".join(lines)} }}""")


def noise(*shape: int) -> NDArray[np.float32]:
    return np.random.default_rng(shape).standard_normal(shape, np.float32)


def repeated(block: str, count: int) -> list[str]:
    """Number each `#` in the block, and each `@` as the block after it."""
    return [block.replace("#", f"_{i}").replace("@", f"_{i + 1}") for i in range(count)]


def shared_axis(count: int) -> Job:
    """A sum of inputs that each have a free batch."""
    inputs = ["float[batch, 8] x_0", *repeated("float[batch, 8] a#", count)]
    feed: Feed = {name.split()[-1]: noise(4, 8) for name in inputs}
    return model_of(inputs, [f"x_{count}"], repeated("x@ = Add (x#, a#)", count)), feed


def same_padding(count: int) -> Job:
    """Convolutions that compute their own padding, as TensorFlow's ports to PyTorch do."""
    block = """n# = Shape <start = 2> (x#)  length# = Cast <to = 1> (n#)
      ratio# = Div (length#, STEP)  steps# = Ceil (ratio#)  last# = Sub (steps#, one)
      start# = Mul (last#, STEP)  covered# = Add (start#, three)  gap# = Sub (covered#, length#)
      short# = Max (gap#, zero)  total# = Cast <to = 7> (short#)
      before# = Div (total#, i2)  after# = Sub (total#, before#)
      pads# = Concat <axis = 0> (i0, i0, before#, i0, i0, after#)  padded# = Pad (x#, pads#)
      x@ = Conv <strides = [STRIDE]> (padded#, taps)"""
    lines = [
        line.replace("STEP", "two" if i < 3 else "one").replace("STRIDE", "2" if i < 3 else "1")
        for i, line in enumerate(repeated(block, count))
    ]
    return model_of(["float[b, 1, n] x_0"], [f"x_{count}"], lines), {"x_0": noise(1, 1, 99)}


def window_padding(count: int) -> Job:
    """Blocks that pad to whole windows, roll, and crop again, as Swin's do."""
    block = """n# = Shape <end = 1> (x#)  over# = Mod (n#, i7)  gap# = Sub (i7, over#)
      more# = Mod (gap#, i7)  pads# = Concat <axis = 0> (i0, i0, more#, i0)
      padded# = Pad (x#, pads#)  head# = Slice (padded#, i0, i3)  tail# = Slice (padded#, i3, end)
      rolled# = Concat <axis = 0> (tail#, head#)
      cut# = Concat <axis = 0> (rest, i7, i8)  windows# = Reshape (rolled#, cut#)
      mixed# = Softmax <axis = 1> (windows#)
      whole# = Concat <axis = 0> (rest, i8)  joined# = Reshape (mixed#, whole#)
      cropped# = Slice (joined#, i0, n#)  x@ = Add (x#, cropped#)"""
    model = model_of(["float[n, 8] x_0"], [f"x_{count}"], repeated(block, count))
    return model, {"x_0": noise(16, 8)}


def split_by_data(count: int) -> Job:
    """A Split whose sizes are an input."""
    parts = repeated("part#", count)
    lines = [f"{', '.join(parts)} = Split <axis = 1> (x, sizes)"]
    sizes = np.arange(count) % 3
    feed: Feed = {"x": noise(2, int(sizes.sum())), "sizes": sizes}
    return model_of(["float[b, n] x", f"int64[{count}] sizes"], parts, lines), feed


def split_and_join(count: int) -> Job:
    """A Split into equal parts of a free axis, and a Concat of them all in reverse."""
    parts = repeated("part#", count)
    lines = [
        f"{', '.join(parts)} = Split <axis = 1, num_outputs = {count}> (x)",
        f"y = Concat <axis = 1> ({', '.join(reversed(parts))})",
    ]
    return model_of(["float[b, n] x"], ["y"], lines), {"x": noise(2, 2 * count)}


def squeezes(count: int) -> Job:
    """Squeezes with no axes, each of an input of its own."""
    inputs = repeated("float[b, t] x#", count)
    lines = repeated("flat# = Squeeze (x#)  y# = Relu (flat#)", count)
    feed: Feed = {f"x_{i}": noise(1 + i % 2, 3) for i in range(count)}
    return model_of(inputs, repeated("y#", count), lines), feed


GRAPHS: dict[str, Callable[[int], Job]] = {
    "a sum of free batches": shared_axis,
    "computed SAME padding": same_padding,
    "padding to windows": window_padding,
    "a Split by data": split_by_data,
    "a Split and a Concat": split_and_join,
    "Squeezes with no axes": squeezes,
}
