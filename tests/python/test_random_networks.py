"""Random networks give the same on the CPU as on the reference, which runs no passes.

They mix views, elementwise work and products, so that layouts and fusions meet in every order.
"""

import math
import os
import random

import numpy as np
import pytest
from onnx import TensorProto, helper, numpy_helper

import ringlet

NETWORKS = int(os.environ.get("RINGLET_RANDOM_NETWORKS", "100"))


class Network:
    """Each layer takes a value and its shape, and returns a new value and its shape."""

    def __init__(self, seed):
        self.rng, self.numbers = random.Random(seed), np.random.default_rng(seed)
        self.nodes, self.weights, self.inputs, self.feed, self.shapes = [], [], [], {}, {}

    def draw(self, shape):
        return self.numbers.uniform(-1, 1, shape).astype(np.float32)

    def constant(self, value):
        self.weights.append(numpy_helper.from_array(np.asarray(value), f"c{len(self.weights)}"))
        return self.weights[-1].name

    def input(self, shape):
        name = f"x{len(self.inputs)}"
        declared = [self.rng.choice([n, n, None]) for n in shape]
        self.inputs.append(helper.make_tensor_value_info(name, TensorProto.FLOAT, declared))
        self.feed[name] = self.draw(shape)
        return name

    def node(self, op_type, *inputs, **attributes):
        name = f"v{len(self.nodes)}"
        self.nodes.append(helper.make_node(op_type, inputs, [name], **attributes))
        return name

    def axis(self, shape):
        return self.rng.randrange(len(shape))

    def transpose(self, x, shape):
        order = self.rng.sample(range(len(shape)), len(shape))
        return self.node("Transpose", x, perm=order), [shape[axis] for axis in order]

    def reshape(self, x, shape):
        at = self.axis(shape)
        if len(shape) > 3 or (len(shape) > 2 and self.rng.random() < 0.5):
            at = min(at, len(shape) - 2)
            shape = [*shape[:at], shape[at] * shape[at + 1], *shape[at + 2 :]]
        else:
            part = self.rng.choice([n for n in range(1, shape[at] + 1) if shape[at] % n == 0])
            shape = [*shape[:at], part, shape[at] // part, *shape[at + 1 :]]
        return self.node("Reshape", x, self.constant(shape)), shape

    def slice(self, x, shape):
        axis, step = self.axis(shape), self.rng.choice([1, 2, -1])
        start, end = self.rng.randrange(shape[axis]), 999 if step > 0 else -999
        shape[axis] = len(range(shape[axis])[start:end:step])
        return self.node("Slice", x, *(self.constant([n]) for n in (start, end, axis, step))), shape

    def expand(self, x, shape):
        shape = [2 if n == 1 else n for n in shape]
        return self.node("Expand", x, self.constant(shape)), shape

    def activation(self, x, shape):
        return self.node(self.rng.choice(["Tanh", "Relu", "Neg", "HardSwish"]), x), shape

    def arithmetic(self, x, shape):
        repeated = [self.rng.choice([n, 1]) for n in shape][self.rng.randint(0, len(shape)) :]
        other = self.rng.choice([self.input, lambda s: self.constant(self.draw(s))])(repeated)
        return self.node(self.rng.choice(["Add", "Sub", "Mul"]), x, other), shape

    def peer(self, shape):
        return self.rng.choice([name for name, other in self.shapes.items() if other == shape])

    def residual(self, x, shape):
        return self.node("Add", self.peer(shape), x), shape

    def concat(self, x, shape):
        axis, other = self.axis(shape), self.peer(shape)
        shape[axis] *= 2
        return self.node("Concat", x, other, axis=axis), shape

    def pad(self, x, shape):
        amounts = [self.rng.choice([0, 0, 1]) if axis > 1 else 0 for axis in range(len(shape))]
        padded = self.node("Pad", x, self.constant(amounts + [0] * len(shape)))
        return padded, [n + added for n, added in zip(shape, amounts, strict=True)]

    def gather(self, x, shape):
        axis = self.axis(shape)
        indices = self.numbers.integers(0, shape[axis], 3)
        shape[axis] = 3
        return self.node("Gather", x, self.constant(indices), axis=axis), shape

    def mean(self, x, shape):
        axis = self.axis(shape)
        shape[axis] = 1
        return self.node("ReduceMean", x, axes=[axis]), shape

    def softmax(self, x, shape):
        return self.node("Softmax", x, axis=self.axis(shape)), shape

    def matmul(self, x, shape):
        return self.node("MatMul", x, self.constant(self.draw([shape[-1], 4]))), [*shape[:-1], 4]

    def conv(self, x, shape):
        if len(shape) < 3:
            return self.matmul(x, shape)
        spatial, taps, filters = len(shape) - 2, self.rng.choice([1, 3]), self.rng.choice([1, 4])
        weights = self.constant(self.draw([filters, shape[1]] + [taps] * spatial) / taps)
        y = self.node("Conv", x, weights, pads=[taps // 2] * 2 * spatial)
        return y, [shape[0], filters, *shape[2:]]

    def pool(self, x, shape):
        if len(shape) < 3:
            return self.mean(x, shape)
        spatial, stride = len(shape) - 2, self.rng.choice([1, 2])
        window = {"kernel_shape": [3] * spatial, "pads": [1] * 2 * spatial}
        y = self.node("AveragePool", x, strides=[stride] * spatial, count_include_pad=1, **window)
        return y, shape[:2] + [math.ceil(n / stride) for n in shape[2:]]

    def model(self):
        layers = [self.transpose, self.reshape, self.arithmetic, self.conv, self.activation] * 2
        layers += [self.slice, self.expand, self.residual, self.concat, self.pad, self.gather]
        layers += [self.mean, self.softmax, self.matmul, self.pool]
        shape = [self.rng.randint(1, 4) for _ in range(4)]
        self.shapes[self.input(shape)] = shape
        for _ in range(16):
            names = list(self.shapes)
            x = self.rng.choice(names) if self.rng.random() < 0.1 else names[-1]
            y, shape = self.rng.choice(layers)(x, list(self.shapes[x]))
            self.shapes[y] = shape
        used = {name for node in self.nodes for name in node.input}
        outputs = [helper.make_empty_tensor_value_info(y) for y in self.shapes if y not in used]
        graph = helper.make_graph(self.nodes, "network", self.inputs, outputs, self.weights)
        return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)])


@pytest.mark.parametrize("seed", range(NETWORKS))
def test_cpu_agrees_with_reference(seed):
    network = Network(seed)
    model = network.model()
    got, wanted = (ringlet.load(model, target=t).run(network.feed) for t in ("cpu", "reference"))
    for name, value in wanted.items():
        np.testing.assert_allclose(got[name], value, rtol=1e-4, atol=1e-4, strict=True)
