"""Networks in the QDQ form, whose activations stay in 8 bits."""

import numpy as np
import pytest
from onnx import TensorProto, helper, numpy_helper

from operator_kit import TARGETS, draw, onnx_runtime, run


class Network:
    """Its scales are powers of two, so that every order of the arithmetic gives the same codes."""

    def __init__(self, dtype):
        self.dtype = dtype
        self.nodes, self.weights = [], []
        self.random = np.random.default_rng(0)

    def constant(self, value):
        self.weights.append(numpy_helper.from_array(np.asarray(value), f"w{len(self.weights)}"))
        return self.weights[-1].name

    def node(self, op_type, *inputs, **attributes):
        names = [x if isinstance(x, str) else self.constant(x) for x in inputs]
        self.nodes.append(helper.make_node(op_type, names, [f"v{len(self.nodes)}"], **attributes))
        return self.nodes[-1].output[0]

    def coded(self, x, scale=1 / 32, zero=100):
        by = np.float32(scale), self.dtype(np.iinfo(self.dtype).min + zero)
        return self.node("DequantizeLinear", self.node("QuantizeLinear", x, *by), *by)

    def conv(self, x, inputs, outputs, size, group=1, **window):
        codes = self.random.integers(-60, 61, (outputs, inputs // group, size, size), np.int8)
        scales = np.float32(2.0 ** -self.random.integers(7, 10, outputs))
        filters = self.node("DequantizeLinear", codes, scales, np.zeros(outputs, np.int8), axis=0)
        units = self.random.integers(-999, 1000, outputs, np.int32)
        bias = self.node("DequantizeLinear", units, scales / 32, axis=0)
        return self.node("Conv", x, filters, bias, group=group, pads=[size // 2] * 4, **window)

    def model(self, shape, y):
        inputs = [helper.make_tensor_value_info("x", TensorProto.FLOAT, shape)]
        outputs = [helper.make_empty_tensor_value_info(y)]
        graph = helper.make_graph(self.nodes, "network", inputs, outputs, self.weights)
        return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=10)


def detector(dtype, shape):
    n = Network(dtype)
    x = n.coded(n.node("Relu", n.conv(n.coded("x"), 3, 24, 3, strides=[2, 2])), zero=0)
    x = n.coded(n.node("MaxPool", x, kernel_shape=[3, 3], pads=[1] * 4), zero=0)
    y = n.coded(n.conv(x, 24, 24, 3, group=24))
    gate = n.coded(n.node("HardSigmoid", y, alpha=0.25), scale=1 / 256, zero=0)
    y = n.coded(n.node("Mul", y, gate), zero=20)
    y = n.coded(n.conv(y, 24, 24, 3, group=6), scale=1 / 16)
    y = n.coded(n.node("Add", x, y), scale=1 / 8)
    y = n.coded(n.node("Concat", x, y, axis=1))
    y = n.coded(n.node("Resize", y, "", np.float32([1, 1, 2, 2])))
    return n.model(shape, n.coded(n.conv(y, 48, 10, 1), scale=1 / 8))


@pytest.mark.parametrize("dtype", [np.uint8, np.int8])
@pytest.mark.parametrize("shape", [(2, 3, 21, 18), ("n", 3, "h", "w")])
def test_a_network_gives_the_codes_that_its_operators_define(dtype, shape):
    model, feed = detector(dtype, shape), {"x": draw(2, 3, 21, 18)}
    (expected,) = onnx_runtime(model, feed)
    assert len(np.unique(expected)) > 50
    for target in TARGETS:
        np.testing.assert_array_equal(run(model, feed, target)[0], expected)
