"""Random loops that have independent lanes, or would have but for one node.

Every value of a body has one shape of three axes, which are often equally long, so that a mistaken
axis still fits. Most nodes mix one of the two axes that are not the lanes. In half the loops, one
node mixes the lanes.
"""

import collections
import sys

import numpy as np
from onnx import TensorProto, helper, numpy_helper

import ringlet
from program_peer import onnx_runtime_outputs
from random_programs import is_chaotic
from seed_range import main

# The lanes come first here, and are then moved to any axis.
SHAPES = [(12, 12, 12), (17, 17, 3), (33, 2, 33), (80, 1, 16), (130, 3, 4), (64, 5, 1), (3, 20, 20)]
TABLE_SIZE = 7


class Program:
    def __init__(self, seed):
        self.random = np.random.default_rng(seed)
        self.lanes = self.pick(range(3))
        count, *self.shape = self.pick(SHAPES)
        self.shape.insert(self.lanes, count)
        self.symbolic = self.pick([None, None, self.lanes, self.pick(range(3))])
        self.is_pinned = False  # Whether some constant has the symbolic axis's extent.
        self.weights, self.nodes, self.names = [], [], 0
        self.model = self.build()

    def pick(self, choices):
        return choices[self.random.integers(len(choices))]

    def name(self):
        self.names += 1
        return f"v{self.names}"

    def add(self, op_type, *inputs, results=1, **attributes):
        outputs = [self.name() for _ in range(results)]
        self.nodes.append(helper.make_node(op_type, inputs, outputs, **attributes))
        return outputs[0]

    def constant(self, value):
        self.weights.append(numpy_helper.from_array(np.asarray(value), self.name()))
        return self.weights[-1].name

    def noise(self, *shape, scale=1.0):
        return self.constant(self.random.uniform(-scale, scale, shape).astype(np.float32))

    def extent(self, axis):
        self.is_pinned |= axis == self.symbolic
        return self.shape[axis]

    def slice(self, x, axis, start, end, step=1):
        return self.add("Slice", x, *(self.constant([each]) for each in (start, end, axis, step)))

    def sources(self):
        """Something that broadcasts to the shape, and that no carried float leads to."""
        kind = self.pick(["row", "row", "thin row", "weights", "weights", "iteration", "table"])
        if kind == "weights":
            kept = [self.random.random() < 0.6 and axis != self.symbolic for axis in range(3)]
            shape = [n if keep else 1 for n, keep in zip(self.shape, kept, strict=True)]
            return self.noise(*shape[self.pick([0, 0, 1]) :])
        if kind == "iteration":
            return self.add("Sin", self.add("Cast", "i", to=TensorProto.FLOAT))
        if kind == "table":
            return self.add("Gather", self.noise(TABLE_SIZE), "codes")
        time = self.pick(["i", self.add("Sub", self.constant(-1), "i")])
        whole = self.slice("x", 1 + self.pick(range(3)), 0, 1) if kind == "thin row" else "x"
        return self.add("Gather", whole, time)

    def elementwise(self, x, other):
        return self.add(self.pick(["Add", "Mul", "Sub", "Max"]), x, other)

    # Each of these mixes the elements along `axis`, and perhaps along no other.

    def reduced(self, x, axis):
        op_type = self.pick(["ReduceMean", "ReduceMax"])
        if self.random.random() < 0.5:
            return self.elementwise(x, self.add(op_type, self.add("Mul", x, x), axes=[axis]))
        total = self.add(op_type, x, axes=[axis], keepdims=0)
        return self.elementwise(x, self.add("Unsqueeze", total, self.constant([axis])))

    def softmax(self, x, axis):
        return self.add("Softmax", x, axis=axis)

    def accumulated(self, x, axis):
        return self.add("CumSum", self.add("Mul", x, self.noise(scale=0.1)), self.constant(axis))

    def reversed(self, x, axis):
        return self.slice(x, axis, -1, -(2**40), -1)

    def rolled(self, x, axis):
        parts = self.slice(x, axis, 1, self.extent(axis)), self.slice(x, axis, 0, 1)
        return self.add("Concat", *parts, axis=axis)

    def shifted(self, x, axis):
        padded = self.add("Pad", x, self.constant([int(each == axis) for each in range(6)]))
        return self.slice(padded, axis, 0, -1)

    def first(self, x, axis):
        return self.elementwise(x, self.slice(x, axis, 0, 1))

    def shuffled(self, x, axis):
        order = self.random.permutation(self.extent(axis))
        return self.add("Gather", x, self.constant(order), axis=axis)

    def sorted(self, x, axis):
        return self.add("TopK", x, self.constant([self.extent(axis)]), axis=axis, results=2)

    def multiplied(self, x, axis):
        n = self.extent(axis)
        weights = self.noise(n, n, scale=n**-0.5)
        if axis == 1:
            return self.add("MatMul", weights, x)
        swap = [2, 1, 0] if axis == 0 else [0, 1, 2]
        product = self.add("MatMul", self.add("Transpose", x, perm=swap), weights)
        return self.add("Transpose", product, perm=swap)

    def swapped(self, x, axis):
        others = [a for a in range(3) if a != axis and self.shape[a] == self.shape[axis]]
        if not others:
            return self.first(x, axis)
        order, other = [0, 1, 2], self.pick(others)
        self.extent(axis), self.extent(other)
        order[axis], order[other] = other, axis
        return self.elementwise(
            self.pick([x, self.sources()]), self.add("Transpose", x, perm=order)
        )

    def regrouped(self, x, axis):
        """The same elements under the extents in another order."""
        shape = [self.extent(each) for each in range(3)]
        other = list(shape)
        other[axis], other[axis - 1] = shape[axis - 1], shape[axis]
        mixed = self.reduced(self.add("Reshape", x, self.constant(other)), axis)
        return self.add("Reshape", mixed, self.constant(shape))

    def mixed(self, x, axis, is_plain):
        mixers = [self.reduced, self.softmax, self.accumulated, self.reversed, self.rolled]
        mixers += [self.shifted, self.first, self.shuffled, self.sorted, self.multiplied]
        mixers += [self.swapped, self.regrouped]
        return (self.reduced if is_plain else self.pick(mixers))(x, axis)

    def body(self, states):
        is_plain = self.random.random() < 0.35  # Only maps and reductions, as in a selective scan.
        values, count = list(states), self.random.integers(2, 8)
        spoiler = self.random.integers(2 * count)
        for position in range(count):
            x = self.pick(values[-2:])
            if position == spoiler:
                values.append(self.mixed(x, self.lanes, is_plain=False))
            elif self.random.random() < 0.4:
                values.append(self.mixed(x, (self.lanes + self.pick([1, 2])) % 3, is_plain))
            else:
                other = self.pick([self.sources(), self.sources(), self.pick(values)])
                values.append(self.add("Tanh", self.elementwise(x, other)))
        carried = [self.add("Tanh", values[-1])]
        carried += [self.pick([*values, carried[0]]) for _ in states[1:]]
        codes = self.add("Add", "codes", self.constant(3))
        carried.append(self.add("Mod", codes, self.constant(TABLE_SIZE)))
        rows = []
        for _ in range(self.pick([0, 1, 1, 2])):
            row = self.pick([*values, carried[0], self.sources()])
            if row in values and self.random.random() < 0.6:
                row = self.add("ReduceMean", row, axes=[self.pick(range(3))], keepdims=0)
            rows.append(row)
        return [self.add("Identity", each) for each in ["go", *carried, *rows]]

    def build(self):
        def typed(name, dtype=TensorProto.FLOAT, shape=None):
            return helper.make_tensor_value_info(name, dtype, shape)

        states = [f"h{index}" for index in range(self.pick([1, 1, 2, 3]))]
        yielded = self.body(states)
        dtypes = [TensorProto.FLOAT] * len(yielded)
        dtypes[0], dtypes[1 + len(states)] = TensorProto.BOOL, TensorProto.INT64
        arguments = [typed("i", TensorProto.INT64, []), typed("go", TensorProto.BOOL, [])]
        arguments += [*map(typed, states), typed("codes", TensorProto.INT64)]
        body = helper.make_graph(self.nodes, "body", arguments, list(map(typed, yielded, dtypes)))

        self.nodes = []
        start = self.add("Gather", "x", self.constant(0))
        zeros = self.add("ConstantOfShape", self.add("Shape", start))
        initial = [self.pick([start, zeros, self.add("Neg", start)]) for _ in states]
        codes = self.add("Mul", start, self.constant(np.float32(TABLE_SIZE - 1)))
        initial.append(self.add("Cast", codes, to=TensorProto.INT64))
        self.add("Loop", "n", "", *initial, results=len(yielded) - 1, body=body)
        outputs = list(map(typed, self.nodes[-1].output, dtypes[1:]))
        shape = ["some" if axis == self.symbolic else n for axis, n in enumerate(self.shape)]
        inputs = [typed("x", shape=["steps", *shape]), typed("n", TensorProto.INT64, [])]
        graph = helper.make_graph(self.nodes, "lanes", inputs, outputs, self.weights)
        return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)

    def feeds(self):
        """One with enough work to share, and one that is short and perhaps of another shape."""
        for count in 6, self.pick([0, 1, 3]):
            shape = list(self.shape)
            if count < 6 and self.symbolic is not None and not self.is_pinned:
                shape[self.symbolic] = self.pick([1, 2, 40])
            x = self.random.uniform(-1, 1, (6, *shape)).astype(np.float32)
            yield {"x": x, "n": np.array(count)}


def is_close(got, wanted):
    # With no iteration, nothing says what shape a row would have had.
    if wanted.size == 0:
        return got.size == 0
    return got.shape == wanted.shape and np.allclose(got, wanted, 1e-3, 1e-3, equal_nan=True)


def check(seed, target="cpu", with_onnx_runtime=True):
    """Returns the disagreements, and a tally of what was compared."""
    program = Program(seed)
    model, feeds = program.model.SerializeToString(), list(program.feeds())
    reference, compiled = ringlet.load(model, "reference"), ringlet.load(model, target, threads=3)
    results = {target: [compiled.run(feed).values() for feed in feeds]}
    if with_onnx_runtime:
        results["onnxruntime"] = onnx_runtime_outputs(model, feeds)
    faults, tally = [], collections.Counter()
    for index, feed in enumerate(feeds):
        wanted = reference.run(feed)
        for engine, runs in results.items():
            if runs[index] is None:
                continue
            pairs = zip(runs[index], wanted.items(), strict=True)
            wrong = [name for got, (name, value) in pairs if not is_close(got, value)]
            if wrong and is_chaotic(reference, feed, list(wanted.values()), np.float32):
                tally["runs too chaotic to compare"] += 1
            else:
                tally[f"runs compared on {engine}"] += 1
                faults += [f"{engine}, run {index}: {name} differs" for name in wrong]
    if target == "cpu":
        kernels = ringlet.profile(compiled, feeds[1], runs=1).kernels
        tally["as one kernel"] += any(kernel.name == "lanes" for kernel in kernels)
    return faults, tally


if __name__ == "__main__":
    sys.exit(main(__doc__, check, lambda seed: Program(seed).model.SerializeToString()))
