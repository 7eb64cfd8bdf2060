"""Runs seeded random ONNX programs on a target, on the reference and on ONNX Runtime.

    python tests/python/random_programs.py 0 20000 --target cpu --jobs 2
    python tests/python/random_programs.py 17 --save failed.onnx

Of every four programs, one is mild, two have masks, infinities and the like, and one is float16
throughout. Each is compiled once and run at several sizes, and on inputs with whole numbers,
outliers, NaN and infinities. Every disagreement is printed with its seed, and makes the exit
status 1.
"""

import collections
import random
import sys
import warnings
from dataclasses import dataclass

import numpy as np
from onnx import TensorProto, helper, numpy_helper

import ringlet
from program_control import grow
from program_edges import EDGES
from program_peer import onnx_runtime_outputs
from program_scope import Program, Scope, Size, Value, declare
from seed_range import main


def mild(rng, shape):
    return rng.uniform(-1, 1, shape)


def whole_numbers(rng, shape):
    """Sometimes a mask."""
    return rng.integers(*rng.choice([(0, 2), (-2, 3)]), shape)


def with_outliers(rng, shape):
    return mild(rng, shape) * np.where(rng.random(shape) < 0.05, 100, 1)


def with_specials(rng, shape):
    specials = rng.choice([np.nan, np.inf, -np.inf, -0.0], shape)
    return np.where(rng.random(shape) < 0.06, specials, mild(rng, shape))


# For each run: the lengths of `x`, `series` and `loose`, `trips`, and how the elements are drawn.
# ONNX Runtime gets the first few: it refuses or crashes on too many that have empty inputs.
FEEDS = [(4, 5, 4, 3, mild), (1, 1, 1, 0, mild), (3, 4, 3, 2, whole_numbers)]
FEEDS += [(4, 3, 1, 2, with_outliers), (3, 5, 3, 1, with_specials)]
PEER_RUNS = len(FEEDS)
FEEDS += [(0, 0, 1, 2, mild), (6, 70, 1, 1, mild), (4, 5, 4, 3, mild)]
TOLERANCES = {np.float32: 1e-4, np.float16: 2e-2}


@dataclass(frozen=True)
class Sample:
    """The serialised model, twice: with inner names that shadow outer ones, and without."""

    shadowed: bytes
    plain: bytes
    dtype: type
    twins: int  # The last outputs are this many of the first, cast to float32.
    suits_onnx_runtime: bool


def narrow(graph):
    """Turns every float32 into float16."""
    for info in [*graph.input, *graph.output]:
        is_sequence = info.type.HasField("sequence_type")
        tensor = (info.type.sequence_type.elem_type if is_sequence else info.type).tensor_type
        if tensor.elem_type == TensorProto.FLOAT:
            tensor.elem_type = TensorProto.FLOAT16
    for tensor in graph.initializer:
        if tensor.data_type == TensorProto.FLOAT:
            values = numpy_helper.to_array(tensor).astype(np.float16)
            tensor.CopyFrom(numpy_helper.from_array(values, tensor.name))
    for attribute in (attribute for node in graph.node for attribute in node.attribute):
        if attribute.HasField("g"):
            narrow(attribute.g)
        elif attribute.name in ("to", "dtype") and attribute.i == TensorProto.FLOAT:
            attribute.i = TensorProto.FLOAT16


def add_twins(graph, values):
    """Each value gets a second user, which must see the number that the output shows."""
    for index, value in enumerate(values):
        twin = Value(f"twin{index}", value.shape)
        graph.node.append(helper.make_node("Cast", [value.name], [twin.name], to=TensorProto.FLOAT))
        graph.output.append(declare(twin))


def random_program(seed):
    is_half = seed % 4 == 3
    program = Program(random.Random(seed), EDGES if seed % 4 in (1, 2) else [])
    scope = Scope(program)
    rows = Size(is_short=True)
    scope.values = [Value("x", (rows, 3)), Value("series", (Size(), 3))]
    scope.values += [Value("cube", (2, rows, 4)), Value("square", (3, 3))]
    scope.counters = ["trips"]
    inputs = [declare(value) for value in [*scope.values, Value("loose", (Size(),)), "trips"]]
    inputs.append(helper.make_tensor_value_info("picks", TensorProto.INT64, [5]))

    grow(scope, scope.rng.randint(2, 4))
    outputs = [*scope.own_unread()[-8:], scope.pick(), *scope.sequences[-1:]]
    graph = scope.graph(inputs, outputs)
    graph.initializer.extend(program.initializers)
    twinned = [value for value in outputs if isinstance(value, Value)] if is_half else []
    if is_half:
        narrow(graph)
        add_twins(graph, twinned)
    model = helper.make_model(graph, ir_version=10, opset_imports=[helper.make_opsetid("", 21)])
    shadowed = plain = model.SerializeToString()
    for outer, inner in reversed(program.shadows.items()):
        shadowed = shadowed.replace(inner.encode(), outer.encode())
    dtype = np.float16 if is_half else np.float32
    return Sample(shadowed, plain, dtype, len(twinned), program.suits_onnx_runtime)


def random_inputs(seed, dtype):
    rng = np.random.default_rng(seed)
    for rows, steps, loose, trips, draw in FEEDS:
        shapes = {"x": (rows, 3), "series": (steps, 3), "cube": (2, rows, 4), "square": (3, 3)}
        shapes["loose"] = (loose,)
        feed = {name: draw(rng, shape).astype(dtype) for name, shape in shapes.items()}
        yield feed | {"trips": np.array(trips), "picks": rng.integers(0, 6, 5)}


def outputs_of(model, feed):
    """None if the run fails in the one way that a random program may."""
    try:
        return list(model.run(feed).values())
    except ringlet.RunError as error:
        if "empty sequence" not in str(error):
            raise
        return None


def difference(got, wanted, tolerance):
    """Says how two lists of tensors and sequences differ, if they do."""
    if got is None or wanted is None:
        return None if got is wanted else "only one of the two failed"
    if len(got) != len(wanted):
        return f"{len(got)} elements for {len(wanted)}"
    for index, (a, b) in enumerate(zip(got, wanted, strict=True)):
        if isinstance(b, list):
            if found := difference(a, b, tolerance):
                return f"output {index}: {found}"
        elif a.shape != b.shape or a.dtype != b.dtype:
            return f"output {index} is {a.dtype}{a.shape} for {b.dtype}{b.shape}"
        elif (wrong := ~np.isclose(a, b, tolerance, tolerance, equal_nan=True)).any():
            return f"output {index} has {a[wrong][0]:.6g} for {b[wrong][0]:.6g}"
    return None


def is_chaotic(reference, feed, wanted, dtype):
    """Whether a change in the inputs' last places grows as large as a fault would be."""
    rng, reach = np.random.default_rng(0), 2 * np.finfo(dtype).eps
    for _ in range(8):
        nudged = dict(feed)
        for name, x in feed.items():
            if x.dtype == dtype:
                size = np.nan_to_num(np.abs(x), posinf=0).clip(1)
                nudged[name] = x + (size * rng.uniform(-reach, reach, x.shape)).astype(dtype)
        if difference(outputs_of(reference, nudged), wanted, TOLERANCES[dtype] / 2):
            return True
    return False


def peer_outputs(sample, feeds):
    """What ONNX Runtime gives, by the number of the run."""
    if not sample.suits_onnx_runtime:
        return {}
    runs = dict(enumerate(onnx_runtime_outputs(sample.plain, feeds[:PEER_RUNS])))
    # Whether these pass on a NaN there depends on where it is.
    if any(word in sample.plain for word in (b"ReduceMax", b"ReduceMin", b"\x03max")):
        runs = {index: run for index, run in runs.items() if FEEDS[index][-1] is not with_specials}
    return runs


def check(seed, target="cpu", with_onnx_runtime=True):
    """Returns the disagreements, and a tally of what was compared."""
    sample = random_program(seed)
    feeds, untouched = (list(random_inputs(seed, sample.dtype)) for _ in range(2))
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ringlet.ModelWarning)
        model = ringlet.load(sample.shadowed, target, threads=1)
        reference = ringlet.load(sample.plain, "reference")
    # Every run comes first, so that a later one that disturbed an earlier output would show.
    results = {target: {index: outputs_of(model, feed) for index, feed in enumerate(feeds)}}
    if with_onnx_runtime:
        results["onnxruntime"] = peer_outputs(sample, untouched)

    faults, tally = [], collections.Counter()
    for index, feed in enumerate(untouched):
        if difference(list(feeds[index].values()), list(feed.values()), 0):
            faults.append(f"{target}, run {index}: an input was written to")
        if sample.twins and (own := results[target][index]):
            shown = [x.astype(np.float32) for x in own[: sample.twins]]
            if found := difference(own[-sample.twins :], shown, 0):
                faults.append(f"{target}, run {index}: a value has two numbers: {found}")
        if index == 0 and (whole := results[target][index]):
            alone = [model.run(feed, [port.name])[port.name] for port in model.outputs]
            if found := difference(alone, whole, 0):
                faults.append(f"{target}, run {index}: an output differs when it is alone: {found}")
        wanted = outputs_of(reference, feed)
        for engine, runs in results.items():
            if index not in runs:
                continue
            found = difference(runs[index], wanted, TOLERANCES[sample.dtype])
            if found and engine == "onnxruntime" and runs[index] is None:
                tally[f"runs that {engine} refused"] += 1
            elif found and is_chaotic(reference, feed, wanted, sample.dtype):
                tally["runs too chaotic to compare"] += 1
            else:
                tally[f"runs compared on {engine}"] += 1
                faults += [f"{engine}, run {index}: {found}"] if found else []
    return faults, tally


if __name__ == "__main__":
    sys.exit(main(__doc__, check, lambda seed: random_program(seed).shadowed))
