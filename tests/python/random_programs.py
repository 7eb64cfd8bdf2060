"""Seeded random ONNX programs: nested If, Loop and Scan over views, sequences and growing values.

Every tensor is float32 [rows, 3]. Values with the same `rows` tag have the same number of rows
when run, which is all that the generator needs to keep a program valid for every input size.
"""

import itertools
import random
from dataclasses import dataclass

import numpy as np
from onnx import TensorProto, helper, numpy_helper

WIDTH = 3


@dataclass(frozen=True)
class Value:
    name: str
    rows: object  # 1, WIDTH, or a tag for a number that is known only when run.


def matrix(name, rows=None):
    return helper.make_tensor_value_info(name, TensorProto.FLOAT, [rows, WIDTH])


def scalar(name, kind):
    return helper.make_tensor_value_info(name, kind, [])


class Scope:
    """One graph under construction, which sees the values of the graphs around it."""

    def __init__(self, rng, names, visible, depth=0, counters=()):
        self.rng, self.names, self.depth = rng, names, depth
        self.values, self.counters, self.nodes = list(visible), list(counters), []

    def fresh(self):
        return f"v{next(self.names)}"

    def emit(self, op, *inputs, count=1, **attributes):
        outputs = [self.fresh() for _ in range(count)]
        names = [getattr(value, "name", value) for value in inputs]
        self.nodes.append(helper.make_node(op, names, outputs, **attributes))
        return outputs[0] if op not in ("If", "Loop", "Scan") else outputs

    def constant(self, value, dtype=np.int64):
        return self.emit("Constant", value=numpy_helper.from_array(np.array(value, dtype)))

    def weights(self, *shape):
        values = [self.rng.uniform(-1, 1) for _ in range(int(np.prod(shape)))]
        return self.constant(np.reshape(values, shape), np.float32)

    def pick(self, rows=None):
        """A recent value, more often than not."""
        fitting = [value for value in self.values if rows is None or value.rows == rows]
        return self.rng.choice(fitting[-4:] if self.rng.random() < 0.6 else fitting)

    def inner(self, *arguments, counters=()):
        visible, counters = self.values + list(arguments), self.counters + list(counters)
        return Scope(self.rng, self.names, visible, self.depth + 1, counters)

    def grow(self, count):
        for _ in range(count):
            makers = SIMPLE + (NESTED if self.depth < 3 else [])
            self.values += self.rng.choice(makers)(self)

    def graph(self, inputs, outputs, leading=()):
        """ONNX Runtime wants each output to be made here, and once."""
        names = [self.emit("Identity", output) for output in outputs]
        results = [
            matrix(name) if isinstance(output, Value) else helper.make_empty_tensor_value_info(name)
            for name, output in zip(names, outputs, strict=True)
        ]
        return helper.make_graph(self.nodes, self.fresh(), inputs, [*leading, *results])

    def condition(self):
        """Decided by integers alone, so that rounding cannot change the path."""
        length = self.emit("Size", self.pick())
        number = self.emit("Add", self.rng.choice(self.counters), length)
        remainder = self.emit("Mod", number, self.constant(self.rng.choice([2, 3])))
        return self.emit("Greater", remainder, self.constant(0))


def unary(scope):
    x = scope.pick()
    return [Value(scope.emit(scope.rng.choice(["Neg", "Tanh", "Relu", "Sigmoid"]), x), x.rows)]


def binary(scope):
    a = scope.pick()
    b = scope.pick(scope.rng.choice([a.rows, a.rows, 1]))
    op = scope.rng.choice(["Add", "Sub", "Mul", "Max"])
    y = scope.emit(op, *scope.rng.sample([a, b], 2))
    return [Value(scope.emit("Sin", y) if op == "Mul" else y, a.rows)]


def product(scope):
    x = scope.pick()
    square = scope.rng.choice([scope.weights(WIDTH, WIDTH), scope.emit("Tanh", scope.pick(WIDTH))])
    return [Value(scope.emit("MatMul", x, square), x.rows)]


def total(scope):
    return [Value(scope.emit("ReduceSum", scope.emit("Sin", scope.pick()), scope.constant([0])), 1)]


def softmax(scope):
    x = scope.pick()
    return [Value(scope.emit("Softmax", x), x.rows)]


def transposed(scope):
    return [Value(scope.emit("Transpose", scope.pick(WIDTH)), WIDTH)]


def shuffled(scope):
    x = scope.pick()
    flat = scope.emit("Transpose", x)
    return [Value(scope.emit("Reshape", flat, scope.emit("Shape", x), allowzero=1), x.rows)]


def sliced(scope):
    x, end = scope.pick(), 2**63 - 1
    start, stop, axis, step, rows = scope.rng.choice(
        [(-1, -end, 1, -1, x.rows), (1, end, 0, 1, object()), (0, 2, 0, 1, object())]
    )
    limits = [scope.constant([number]) for number in (start, stop, axis, step)]
    return [Value(scope.emit("Slice", x, *limits), rows)]


def expanded(scope):
    x = scope.pick()
    return [Value(scope.emit("Expand", scope.pick(1), scope.emit("Shape", x)), x.rows)]


def concatenated(scope):
    """At most one part grows, so that nested loops stay small."""
    parts = scope.rng.sample([scope.pick(), scope.pick(scope.rng.choice([1, WIDTH]))], 2)
    return [Value(scope.emit("Concat", *parts, axis=0), object())]


def position(scope):
    return scope.emit("Mod", scope.rng.choice(scope.counters), scope.constant([WIDTH]))


def gathered(scope):
    return [Value(scope.emit("Gather", scope.pick(WIDTH), position(scope)), 1)]


def scattered(scope):
    index = scope.emit("Unsqueeze", position(scope), scope.constant([0]))
    return [Value(scope.emit("ScatterND", scope.pick(WIDTH), index, scope.pick(1)), WIDTH)]


def branches(scope):
    tags = [scope.rng.choice([scope.pick().rows, None]) for _ in range(scope.rng.randint(1, 3))]
    arms = {}
    for name in "then_branch", "else_branch":
        arm = scope.inner()
        arm.grow(scope.rng.randint(0, 3))
        arms[name] = arm.graph([], [arm.pick(rows) for rows in tags])
    names = scope.emit("If", scope.condition(), count=len(tags), **arms)
    return [Value(name, rows or object()) for name, rows in zip(names, tags, strict=True)]


def loop(scope):
    rng = scope.rng
    initial = [scope.pick() for _ in range(rng.randint(1, 3))]
    varies = [rng.random() < 0.3 for _ in initial]
    carried = [
        Value(scope.fresh(), object() if free else x.rows)
        for x, free in zip(initial, varies, strict=True)
    ]
    counter, going, collected = scope.fresh(), scope.fresh(), scope.fresh()
    body = scope.inner(*carried, counters=[counter])
    body.grow(rng.randint(0, 5))
    following = [
        body.pick(None if free else x.rows) for x, free in zip(carried, varies, strict=True)
    ]
    again = body.condition() if rng.random() < 0.3 else body.emit("Identity", going)
    inputs = [
        scalar(counter, TensorProto.INT64),
        scalar(going, TensorProto.BOOL),
        helper.make_tensor_sequence_value_info(collected, TensorProto.FLOAT, None),
        *(matrix(x.name) for x in carried),
    ]
    longer = body.emit("SequenceInsert", collected, body.pick())
    graph = body.graph(
        inputs, [longer, *following, body.pick(1)], [scalar(again, TensorProto.BOOL)]
    )

    count = rng.choice(["trips", scope.constant(rng.randint(0, 3))])
    start = [scope.constant(True, np.bool_), scope.emit("SequenceConstruct", scope.pick(1))]
    sequence, *last, rows = scope.emit(
        "Loop", count, *start, *initial, count=len(initial) + 2, body=graph
    )
    joined = scope.emit("ConcatFromSequence", sequence, axis=0)
    few = scope.emit("Slice", joined, scope.constant([-7]), scope.constant([2**31]))
    flat = scope.emit("Reshape", rows, scope.constant([-1, WIDTH]))
    results = [Value(few, object()), Value(flat, object())]
    tags = [object() if free else x.rows for x, free in zip(initial, varies, strict=True)]
    return results + [Value(name, tag) for name, tag in zip(last, tags, strict=True)]


def scan(scope):
    start = scope.pick()
    state, row = Value(scope.fresh(), start.rows), Value(scope.fresh(), 1)
    body = scope.inner(state, row)
    body.grow(scope.rng.randint(1, 4))
    inputs = [matrix(state.name), matrix(row.name, 1)]
    graph = body.graph(inputs, [body.pick(start.rows), body.pick(1)])
    scanned = scope.emit("Unsqueeze", scope.pick(WIDTH), scope.constant([1]))
    direction = {"scan_input_directions": [scope.rng.randint(0, 1)]}
    last, rows = scope.emit(
        "Scan", start, scanned, count=2, body=graph, num_scan_inputs=1, **direction
    )
    return [Value(last, start.rows), Value(scope.emit("Squeeze", rows, scope.constant([1])), WIDTH)]


SIMPLE = [unary, binary, binary, binary, product, total, softmax, transposed, shuffled, sliced]
SIMPLE += [expanded, concatenated, gathered, scattered]
NESTED = [branches, loop, loop, scan]


def random_program(seed):
    rng = random.Random(seed)
    inputs = [Value("x", object()), Value("row", 1), Value("square", WIDTH)]
    scope = Scope(rng, itertools.count(), inputs, counters=["trips"])
    scope.grow(rng.randint(3, 9))
    declared = [matrix("x"), matrix("row", 1), matrix("square", WIDTH)]
    graph = scope.graph([*declared, scalar("trips", TensorProto.INT64)], scope.values[-5:])
    return helper.make_model(graph, ir_version=10, opset_imports=[helper.make_opsetid("", 21)])


def random_inputs(seed):
    """Several sizes for one compilation, returning to the first."""
    rng = np.random.default_rng(seed)
    for rows, trips in (4, 3), (1, 0), (0, 2), (7, 1), (4, 3):
        shapes = {"x": rows, "row": 1, "square": WIDTH}
        feed = {
            name: rng.uniform(-1, 1, (n, WIDTH)).astype(np.float32) for name, n in shapes.items()
        }
        yield feed | {"trips": np.array(trips)}
