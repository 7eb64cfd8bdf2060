"""Runs seeded random networks on a target, on the reference and on ONNX Runtime.

    python tests/python/random_networks.py 0 5000 --jobs 2
    python tests/python/random_networks.py 17 --save failed.onnx

They mix views, elementwise work and products, so that layouts and fusions meet in every order.
Their values are mild, or whole, or have holes, outliers, NaN and infinities. Each output may be off
only by a little of the magnitudes that it is computed from. Every disagreement is printed with its
seed, and makes the exit status 1.
"""

import collections
import math
import random
import sys

import numpy as np
from onnx import TensorProto, helper, numpy_helper

import ringlet
from program_peer import onnx_runtime_outputs
from seed_range import main

KINDS = "mild", "mild", "whole", "holes", "outliers", "non-finite"
ACTIVATIONS = "Relu", "Neg", "Tanh", "HardSwish"  # The first two keep whole numbers whole.
# Of an output's magnitude. Sixteen layers may each round a float16 by half of 2^-10.
TOLERANCES = {np.float32: 2**-14, np.float16: 2**-7}


class Network:
    """Each layer takes a value and its shape, and returns a new value and its shape."""

    def __init__(self, seed):
        self.rng, self.numbers = random.Random(seed), np.random.default_rng(seed)
        self.nodes, self.weights, self.inputs, self.feed, self.shapes = [], [], [], {}, {}
        self.kind = self.rng.choice(KINDS)
        self.dtype = self.rng.choice([np.float32] * 4 + [np.float16])
        # A short network with enough channels and pixels for Winograd's method.
        self.is_wide = self.rng.random() < 0.4

    def draw(self, shape, scale=1):
        if self.kind == "whole":
            return self.numbers.integers(-2, 3, shape).astype(self.dtype)
        return np.asarray(self.numbers.uniform(-scale, scale, shape), self.dtype)

    def box(self, shape, longest):
        """A few neighbouring pixels, in one channel or in all."""
        starts = [self.rng.randrange(n) for n in shape]
        box = [slice(start, start + self.rng.randint(1, longest)) for start in starts]
        if len(shape) > 2 and self.rng.random() < 0.6:
            box[1] = slice(None)
        return tuple(box)

    def image(self, shape):
        x = self.draw(shape)
        for _ in range(self.rng.randint(1, 3)):
            if self.kind in ("holes", "whole"):
                x[self.box(shape, 8)] = 0
            elif self.kind == "outliers":
                x[self.box(shape, 1)] *= 10 ** self.rng.uniform(1, 9 if x.itemsize == 4 else 2)
            elif self.kind == "non-finite":
                x[self.box(shape, 1)] = self.rng.choice([np.nan, np.inf, -np.inf])
        return x

    def filters(self, shape):
        """Some have taps of zero, as causal ones do, or read only a few channels each."""
        weights = self.draw(shape, 2 / math.sqrt(math.prod(shape[1:])))
        if self.rng.random() < 0.3:
            kept = self.rng.choice([shape[2:], shape[:2] + [1] * len(shape[2:])])
            weights *= self.numbers.random(kept) < 0.5
        return self.constant(weights)

    def constant(self, value):
        self.weights.append(numpy_helper.from_array(np.asarray(value), f"c{len(self.weights)}"))
        return self.weights[-1].name

    def input(self, value):
        name = f"x{len(self.inputs)}"
        declared = [self.rng.choice([n, n, None]) for n in value.shape]
        element_type = helper.np_dtype_to_tensor_dtype(value.dtype)
        self.inputs.append(helper.make_tensor_value_info(name, element_type, declared))
        self.feed[name] = value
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
        choices = ACTIVATIONS[:2] if self.kind == "whole" else ACTIVATIONS
        return self.node(self.rng.choice(choices), x), shape

    def mask(self, x, shape):
        mask = np.ones([self.rng.choice([n, n, 1]) for n in shape], self.dtype)
        mask[self.box(mask.shape, 6)] = 0
        return self.node("Mul", x, self.rng.choice([self.input, self.constant])(mask)), shape

    def arithmetic(self, x, shape):
        repeated = [self.rng.choice([n, 1]) for n in shape][self.rng.randint(0, len(shape)) :]
        other = self.rng.choice([self.input, self.constant])(self.draw(repeated))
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
        spatial = len(shape) - 2
        taps, filters = [self.rng.choice([1, 3])] * spatial, self.rng.choice([1, 4])
        dilations = [1] * spatial
        if self.is_wide:
            taps, filters = [3] * spatial, self.rng.choice([16, 29, 32])
            if spatial == 1 or self.rng.random() < 0.3:
                taps, axis = [1] * spatial, self.rng.randrange(spatial)
                taps[axis], dilations[axis] = self.rng.choice([3, 5, 7]), self.rng.choice([1, 1, 2])
        operands = [x, self.filters([filters, shape[1], *taps])]
        operands += [self.constant(self.draw([filters]))] * self.rng.randint(0, 1)
        pads = [n // 2 * dilation for n, dilation in zip(taps, dilations, strict=True)]
        y = self.node("Conv", *operands, pads=pads * 2, dilations=dilations)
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
        layers += [self.matmul, self.mask]
        layers += [] if self.kind == "whole" else [self.mean, self.softmax, self.pool]
        shape, choices = [self.rng.randint(1, 4) for _ in range(4)], [layers] * 16
        if self.is_wide:
            sides = self.rng.choice([[self.rng.randint(7, 12) for _ in range(2)]] * 2 + [[100]])
            shape = [1, self.rng.choice([16, 27, 32]), *sides]
            between = [self.activation, self.mask, self.arithmetic, self.residual]
            choices = [between, [self.conv], between, [*between, self.conv], layers]
        self.shapes[self.input(self.image(shape))] = shape
        for layers in choices:
            names = list(self.shapes)
            x = self.rng.choice(names) if self.rng.random() < 0.1 else names[-1]
            y, shape = self.rng.choice(layers)(x, list(self.shapes[x]))
            self.shapes[y] = shape
        used = {name for node in self.nodes for name in node.input}
        outputs = [y for y in self.shapes if y not in used]
        return model_of(self.nodes, self.inputs, outputs, self.weights)


def model_of(nodes, inputs, outputs, weights):
    declared = [helper.make_empty_tensor_value_info(name) for name in outputs]
    graph = helper.make_graph(nodes, "network", inputs, declared, weights)
    return helper.make_model(graph, ir_version=10, opset_imports=[helper.make_opsetid("", 17)])


def magnitudes_of(network):
    """What each value would be if nothing cancelled. Its rounding errors scale with that."""

    def magnitude(array):
        return np.abs(array).astype(np.float32) if array.dtype.kind == "f" else array

    # A float16 below 2^-14 is rounded as coarsely as one of that size.
    constants = {"one": 1, "floor": 2**-14 if network.dtype == np.float16 else 0}
    weights = [numpy_helper.from_array(np.float32(x), name) for name, x in constants.items()]
    weights += [
        numpy_helper.from_array(magnitude(numpy_helper.to_array(each)), each.name)
        for each in network.weights
    ]
    nodes = []
    for node in network.nodes:
        x, y = node.input[0], node.output[0]
        if node.op_type == "Softmax":
            nodes.append(helper.make_node("ReduceMax", [x], [y + "m"], axes=[node.attribute[0].i]))
            twin = helper.make_node("Sum", [x, y + "m", "one"], [y + "t"])
        else:
            op_type = "Identity" if node.op_type in ACTIVATIONS else node.op_type
            twin = helper.make_node(op_type.replace("Sub", "Add"), node.input, [y + "t"])
            twin.attribute.extend(node.attribute)
        nodes += [twin, helper.make_node("Add", [y + "t", "floor"], [y])]
    feed = {name: magnitude(x) for name, x in network.feed.items()}
    inputs = [helper.make_tensor_value_info(n, TensorProto.FLOAT, x.shape) for n, x in feed.items()]
    names = [node.output[0] for node in network.nodes]
    return ringlet.load(model_of(nodes, inputs, names, weights), "reference").run(feed)


def allowed_error(network, wanted, magnitude):
    error = TOLERANCES[network.dtype] * magnitude
    if network.kind == "whole":
        return np.where(magnitude < 2 ** np.finfo(network.dtype).nmant, 0, error)
    if network.kind == "mild" and network.dtype == np.float32:
        return np.minimum(error, 1e-4 * (1 + np.abs(wanted)))
    # A finite value may come of an infinite one, as through Relu, and is then bounded by nothing.
    return np.nan_to_num(error, nan=np.inf, posinf=np.inf)


def difference(got, wanted, allowed, where=True):
    if got.shape != wanted.shape or got.dtype != wanted.dtype:
        return f"is {got.dtype}{got.shape} for {wanted.dtype}{wanted.shape}"
    with np.errstate(invalid="ignore"):
        is_near = np.isfinite(got) & (np.abs(got.astype(np.float64) - wanted) <= allowed)
    is_same = (got == wanted) | (np.isnan(got) & np.isnan(wanted))
    wrong = np.argwhere(~np.where(np.isfinite(wanted), is_near, is_same) & where)
    if len(wrong) == 0:
        return None
    at = tuple(wrong[0].tolist())
    return f"has {len(wrong)} wrong, such as {got[at]} at {at} for {wanted[at]} ± {allowed[at]:.2g}"


def check(seed, target="cpu", with_onnx_runtime=True):
    """Returns the disagreements, and a tally of what was compared."""
    network = Network(seed)
    model, feed = network.model().SerializeToString(), network.feed
    magnitudes = magnitudes_of(network)
    largest = np.finfo(network.dtype).max
    if any((m[np.isfinite(m)] > largest).any() for m in magnitudes.values()):
        return [], collections.Counter(["that may overflow"])

    wanted = ringlet.load(model, "reference").run(feed)
    results = {target: ringlet.load(model, target, threads=1 + seed % 2).run(feed).values()}
    if with_onnx_runtime and (outputs := onnx_runtime_outputs(model, [feed])[0]):
        results["onnxruntime"] = outputs
    faults = []
    for engine, outputs in results.items():
        for got, (name, value) in zip(outputs, wanted.items(), strict=True):
            allowed = allowed_error(network, value, magnitudes[name])
            # ONNX Runtime's activations have their own ways with NaN and infinities.
            where = engine == target or np.isfinite(magnitudes[name])
            if found := difference(got, value, allowed, where):
                faults.append(f"{engine}, {network.kind} values: {name} {found}")
    return faults, collections.Counter(f"compared on {engine}" for engine in results)


if __name__ == "__main__":
    sys.exit(main(__doc__, check, lambda seed: Network(seed).model().SerializeToString()))
