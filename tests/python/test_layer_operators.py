"""Products, normalisations, softmax and losses."""

import numpy as np
import pytest

from operator_kit import check, draw, floats, ints, onnx_reference, refuses

CLOSE = {"rtol": 1e-4, "atol": 1e-5}


@pytest.mark.parametrize("bias", [(), (5,), (3, 1), (3, 5)])
def test_gemm(bias):
    inputs = [draw(4, 3), draw(5, 4), draw(*bias)]
    check("Gemm", 9, inputs, transA=1, transB=1, alpha=0.5, beta=-2.0, **CLOSE)


def test_gemm_edges():
    a, b = draw(1, 4), draw(4, 2)
    check("Gemm", 13, [a, b, floats(np.nan)], expected=[a @ b], beta=0.0)
    refuses("Gemm", 13, [a, b, draw(3, 2)], "cannot broadcast")


@pytest.mark.parametrize(
    ("a", "b"), [((4,), (4,)), ((2, 1, 3, 4), (5, 4, 2)), ((4,), (2, 4, 3)), ((3, 0), (0, 2))]
)
def test_matmul(a, b):
    check("MatMul", 13, [draw(*a), draw(*b)], **CLOSE)


def test_grouped_matmul():
    x, weights, bias, groups = draw(3, 4), draw(2, 4, 5), draw(2, 5), ints([0, 1], [1, 1], [1, 0])
    expected = np.einsum("mk,mskn->msn", x, weights[groups]) + bias[groups]
    check("GroupedMatMul", 29, [x, weights, groups, bias], expected=[expected], **CLOSE)
    check("GroupedMatMul", 29, [x[:0], weights, groups[:0]], expected=[expected[:0]])
    refuses("GroupedMatMul", 29, [x, weights, groups - 1], "names no group")


def statistics(*shape):
    return [*(draw(*shape, seed=seed) for seed in range(3)), np.abs(draw(*shape, seed=3))]


def test_batch_normalization():
    x = draw(2, 3, 4)
    check("BatchNormalization", 9, [x, *statistics(3)], epsilon=0.1, momentum=0.5)
    check("BatchNormalization", 15, [draw(4, 3), *statistics(3)])
    check("BatchNormalization", 7, [x, *statistics(3, 4)], spatial=0, **CLOSE)
    check("BatchNormalization", 15, [x, *statistics(3)], outputs=3, training_mode=1, **CLOSE)


@pytest.mark.parametrize(("axis", "shape"), [(-1, (4,)), (1, (3, 4)), (1, (1,)), (2, (2, 1, 4))])
def test_layer_and_rms_normalization(axis, shape):
    inputs = [draw(2, 3, 4) + 5, draw(*shape), draw(*shape, seed=1)]
    node = {"axis": axis, "oracle": onnx_reference, **CLOSE}
    check("LayerNormalization", 17, inputs, outputs=3, **node)
    check("LayerNormalization", 17, inputs[:2], **node)
    check("RMSNormalization", 23, inputs[:2], **node)


def test_half_precision_statistics_do_not_overflow():
    x = np.float16([[-1000, 1000]])
    check("LayerNormalization", 17, [x, np.float16([1, 1])], expected=[x / 1000])


def test_instance_and_group_normalization():
    x = draw(2, 4, 3, 5)
    check("InstanceNormalization", 7, [x, *statistics(4)[:2]], **CLOSE)
    check("GroupNormalization", 21, [x, *statistics(4)[:2]], num_groups=2, **CLOSE)
    scale, bias = statistics(2)[:2]
    groups = x.reshape(2, 2, -1)
    unit = (groups - groups.mean(2, keepdims=True)) / np.sqrt(groups.var(2, keepdims=True) + 1e-5)
    expected = (unit * scale[:, None] + bias[:, None]).reshape(x.shape)
    check("GroupNormalization", 18, [x, scale, bias], expected=[expected], num_groups=2, **CLOSE)


def test_other_normalisations():
    x = draw(2, 5, 3, 4)
    x[0, :, 0, 0] = 0
    check("LpNormalization", 7, [x], axis=1, p=1)
    check("LpNormalization", 7, [x], axis=1)
    check("MeanVarianceNormalization", 13, [x], **CLOSE)
    check("LRN", 13, [x], size=3, alpha=0.5, bias=2.0)
    check("LRN", 13, [x], size=4, alpha=0.5, oracle=onnx_reference)


@pytest.mark.parametrize("op", ["Softmax", "LogSoftmax", "Hardmax"])
@pytest.mark.parametrize("opset", [11, 13])
@pytest.mark.parametrize("axis", [{}, {"axis": 0}, {"axis": -2}])
def test_softmax(op, opset, axis):
    check(op, opset, [draw(2, 3, 4).round()], **axis)


@pytest.mark.parametrize("op", ["NegativeLogLikelihoodLoss", "SoftmaxCrossEntropyLoss"])
@pytest.mark.parametrize("reduction", ["none", "sum", "mean"])
def test_losses(op, reduction):
    inputs = [draw(2, 3, 2), ints([0, -100], [2, 1]), floats(1, 2, 3)]
    check(op, 13, inputs, reduction=reduction, ignore_index=-100, oracle=onnx_reference)
    refuses(op, 13, inputs, "not one of the classes", reduction=reduction)
