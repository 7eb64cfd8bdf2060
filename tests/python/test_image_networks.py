"""Random convolutional networks give the same as on ONNX Runtime.

Their images are large enough to be tiled depth-first, and they have enough channels for Winograd's
method and for concats that are written in place.
"""

import math
import os
import random

import numpy as np
import onnxruntime
import pytest
from onnx import TensorProto, helper, numpy_helper

import ringlet
from harness import command, save

NETWORKS = int(os.environ.get("RINGLET_RANDOM_NETWORKS", "40"))


class ImageNetwork:
    """Each layer takes a value and its channels, and returns a new value and its channels."""

    def __init__(self, seed):
        self.rng, self.numbers = random.Random(seed), np.random.default_rng(seed)
        self.nodes, self.weights = [], []
        self.axes = self.rng.choice([1, 2, 2])
        self.channels = self.rng.choice([3, 16, 24])

    def weight(self, *shape):
        value = self.numbers.normal(0, math.prod(shape[1:]) ** -0.5, shape).astype(np.float32)
        self.weights.append(numpy_helper.from_array(value, f"w{len(self.weights)}"))
        return self.weights[-1].name

    def node(self, op_type, *inputs, **attributes):
        self.nodes.append(helper.make_node(op_type, inputs, [f"v{len(self.nodes)}"], **attributes))
        return self.nodes[-1].output[0]

    def convolve(self, x, channels, filters, group=1, stride=1):
        taps = [self.rng.choice([1, 3, 3, 3, 5, 7]) for _ in range(self.axes)]
        dilation = self.rng.choice([1, 1, 1, 3])
        y = self.node(
            "Conv",
            x,
            self.weight(filters, channels // group, *taps),
            self.weight(filters),
            group=group,
            pads=[n // 2 * dilation for n in taps] * 2,
            dilations=[dilation] * self.axes,
            strides=[stride] * self.axes,
        )
        return self.node(self.rng.choice(["Relu", "LeakyRelu", "HardSwish", "Identity"]), y)

    def dense(self, x, channels):
        filters = self.rng.choice([8, 16, 32, 40])
        return self.convolve(x, channels, filters, stride=self.rng.choice([1, 1, 2])), filters

    def depthwise(self, x, channels):
        return self.convolve(x, channels, channels, channels, self.rng.choice([1, 2])), channels

    def transposed(self, x, channels):
        weights = self.weight(channels, 16, *[self.rng.choice([2, 4, 7])] * self.axes)
        y = self.node("ConvTranspose", x, weights, strides=[2] * self.axes)
        return self.pool(y, 16, stride=2)

    def pool(self, x, channels, stride=1):
        window = {"kernel_shape": [3] * self.axes, "pads": [1] * 2 * self.axes}
        op_type = self.rng.choice(["MaxPool", "AveragePool"])
        return self.node(op_type, x, strides=[stride] * self.axes, **window), channels

    def residual(self, x, channels):
        return self.node("Add", x, self.convolve(x, channels, channels)), channels

    def concat(self, x, channels):
        parts = [(x, channels), self.pool(x, channels), (self.convolve(x, channels, 16), 16)]
        names, widths = zip(*self.rng.choices(parts, k=self.rng.randint(2, 3)), strict=True)
        return self.node("Concat", *names, axis=1), sum(widths)

    def model(self):
        x, channels = "x", self.channels
        layers = [self.dense, self.depthwise, self.residual, self.concat] * 2
        for layer in self.rng.choices([*layers, self.pool, self.transposed], k=5):
            x, channels = (self.dense if channels > 64 else layer)(x, channels)
        declared = [None, self.channels] + [None] * self.axes
        graph = helper.make_graph(
            self.nodes,
            "network",
            [helper.make_tensor_value_info("x", TensorProto.FLOAT, declared)],
            [helper.make_tensor_value_info(x, TensorProto.FLOAT, None)],
            self.weights,
        )
        return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)

    def image(self, pixels):
        sides = [round(pixels ** (1 / self.axes) * self.rng.uniform(0.8, 1.2)) for _ in range(2)]
        shape = [self.rng.choice([1, 1, 2]), self.channels, *sides[: self.axes]]
        return self.numbers.uniform(-1, 1, shape).astype(np.float32)


@pytest.mark.parametrize("seed", range(NETWORKS))
def test_cpu_agrees_with_onnx_runtime(seed):
    network = ImageNetwork(seed)
    source = network.model().SerializeToString()
    model, peer = ringlet.load(source, threads=1 + seed % 3), onnxruntime.InferenceSession(source)
    for pixels in (16_000, 9, 700):
        feed = {"x": network.image(pixels)}
        (got,), (wanted,) = model.run(feed).values(), peer.run(None, feed)
        np.testing.assert_allclose(got, wanted, atol=3e-5 * np.abs(wanted).max(), strict=True)


def test_the_networks_have_chains_and_concats_in_place(tmp_path):
    paths = [save(tmp_path / str(seed), ImageNetwork(seed).model()) for seed in range(10)]
    steps = [command("compile", path, "--emit", "steps").out for path in paths]
    assert sum("chain" in each for each in steps) >= 3
    assert sum("reserve" in each for each in steps) >= 2


def test_a_chain_is_saved_as_a_fusion_node(tmp_path):
    for seed in range(10):
        network = ImageNetwork(seed)
        path = save(tmp_path / str(seed), network.model())
        if 'fusion kind="chain"' in command("compile", path, "--emit", "optimized").out:
            break
    else:
        pytest.fail("no network has a chain")
    model, feed = ringlet.load(path), {"x": network.image(16_000)}
    model.save(tmp_path / "saved.ringlet")
    np.testing.assert_equal(ringlet.load(tmp_path / "saved.ringlet").run(feed), model.run(feed))
