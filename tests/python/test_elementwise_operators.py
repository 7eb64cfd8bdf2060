"""Arithmetic, activations, casts and generators, in each of their opset forms."""

import numpy as np
import pytest
from onnx import TensorProto, numpy_helper

from operator_kit import TARGETS, build, check, draw, floats, ints, refuses, run

X = draw(3, 5) * 3
SPECIAL = floats(0, -0.0, 1, -1, np.inf, -np.inf, np.nan, 1e-30, 90, -90)


@pytest.mark.parametrize(
    ("op_type", "opset", "attributes"),
    [
        ("Celu", 12, {"alpha": 2.0}),
        ("Elu", 7, {"alpha": 0.5}),
        ("Gelu", 20, {}),
        ("Gelu", 20, {"approximate": "tanh"}),
        ("HardSigmoid", 7, {}),
        ("HardSwish", 14, {}),
        ("LeakyRelu", 7, {}),
        ("LeakyRelu", 7, {"alpha": 3.0}),
        ("LeakyRelu", 7, {"alpha": -1.0}),
        ("Mish", 18, {}),
        ("Selu", 7, {}),
        ("Shrink", 9, {"bias": 1.0, "lambd": 1.5}),
        ("Softplus", 7, {}),
        ("Softsign", 7, {}),
        ("ThresholdedRelu", 10, {}),
        ("Clip", 7, {"min": -1.0}),
        ("Clip", 10, {"min": 1.0, "max": 2.0}),
    ],
)
def test_activation(op_type, opset, attributes):
    check(op_type, opset, [X], **attributes)


@pytest.mark.parametrize("op_type", ["Relu", "LeakyRelu", "Abs", "Neg", "Floor", "Tanh", "IsNaN"])
def test_special_values(op_type):
    check(op_type, 13, [SPECIAL])


def test_clip_with_inputs():
    check("Clip", 11, [X, None, np.float32(1)])
    check("Clip", 12, [draw(9, dtype=np.int8), np.int8(-2), np.int8(3)])
    check("Clip", 13, [X, np.float32(2), np.float32(1)])


@pytest.mark.parametrize("op_type", ["Add", "Sub", "Mul", "Div", "Less", "Greater", "PRelu"])
def test_broadcasting(op_type):
    check(op_type, 7, [draw(2, 3, 4), draw(3, 1)])
    refuses(op_type, 7, [draw(2, 3), draw(2)], "broadcast")


@pytest.mark.parametrize("op_type", ["Sum", "Mean", "Min", "Max"])
def test_variadic(op_type):
    check(op_type, 7, [X])
    check(op_type, 8, [X, draw(5), draw(2, 1, 1)])


@pytest.mark.parametrize("exponent", [0, 1, 2, 3, 4, 0.5, -0.5, -1, -2, 2.5])
def test_power(exponent):
    check("Pow", 7, [X, np.float32(exponent)])
    check("Pow", 7, [abs(X), np.full((1, 1, 1), exponent, np.float32)])


def test_mixed_and_integer_arithmetic():
    check("Pow", 12, [X, ints(-1, 0, 1, 2, 3)])
    check("Pow", 12, [ints(2, 9, 10), floats(0.5)])
    check("Pow", 12, [ints(3, -3), np.int32(39)], expected=[ints(3**39, -(3**39))])
    check("Pow", 12, [floats(-1), np.int64(2**24 + 1)], expected=[floats(-1)])
    check("Div", 7, [ints(7, -7, 7, -7), ints(2, 2, -2, -2)])
    check("Mod", 10, [ints(7, -7, 7, -7), ints(2, 2, -2, -2)])
    check("Mod", 10, [X, floats(-2)], fmod=1)
    check("Where", 9, [X > 0, draw(5), np.float32(7)])
    refuses("Add", 13, [X, ints(1)], "element type")
    refuses("Sqrt", 13, [ints(4)], "float")


def test_cast():
    check("Cast", 7, [X], to=TensorProto.INT32)
    check("Cast", 9, [SPECIAL], to=TensorProto.BOOL)
    check("Cast", 9, [ints(200, -129, 2**40 + 1)], to=TensorProto.INT8)
    check("Cast", 9, [np.array(["1.5", "-INF", "1e3"], object)], to=TensorProto.FLOAT)
    check("Cast", 9, [ints(-3, 2**40)], to=TensorProto.STRING)


def test_constants():
    check("Constant", 9, [], value=numpy_helper.from_array(X))
    check("Constant", 12, [], value_int=3)
    check("Constant", 12, [], value_ints=[3, 4])
    check("Constant", 12, [], value_float=0.5)
    check("Constant", 12, [], value_floats=[0.5, 2.0])
    check("Constant", 12, [], value_string="a")
    check("Constant", 12, [], value_strings=["a", ""])
    check("ConstantOfShape", 9, [ints(2, 0)])
    check("ConstantOfShape", 9, [ints()], value=numpy_helper.from_array(ints(2**62 + 1)))
    check("EyeLike", 9, [X], k=-1, dtype=TensorProto.INT64)
    refuses("ConstantOfShape", 9, [ints(2, -1)], "negative")


@pytest.mark.parametrize("dtype", [np.int32, np.int64, np.float32])
@pytest.mark.parametrize(
    "bounds", [(0, 5, 1), (2, 9, 3), (9, 2, -3), (3, 3, 1), (5, 0, 2)], ids=str
)
def test_range(bounds, dtype):
    check("Range", 11, [dtype(bound) for bound in bounds])


def test_range_refuses():
    refuses("Range", 11, list(ints(0, 5, 0)), "delta is 0")
    refuses("Range", 11, list(ints(-(2**63), 2**63 - 1, 2**62)), "spans more")
    refuses("Range", 11, list(floats(0, 5, 0)), "not finite")


@pytest.mark.parametrize("target", TARGETS)
def test_distributions(target):
    def sample(op_type, inputs, **attributes):
        return run(*build(op_type, 15, inputs, seed=1.0, **attributes), target)[0]

    normal = sample("RandomNormal", [], shape=[40_000], mean=3.0, scale=2.0)
    assert (normal.mean(), normal.std()) == pytest.approx((3, 2), abs=0.05)
    uniform = sample("RandomUniformLike", [draw(40_000)], low=-1.0, high=3.0)
    assert (uniform.min(), uniform.mean(), uniform.max()) == pytest.approx((-1, 1, 3), abs=0.05)
    events = sample("Bernoulli", [np.tile(floats(0, 0.25, 1), (10_000, 1))])
    assert events.mean(0) == pytest.approx([0, 0.25, 1], abs=0.02)
    classes = sample("Multinomial", [np.log(floats(1, 3, 6))[None]], sample_size=10_000)
    assert np.bincount(classes[0]) / 10_000 == pytest.approx([0.1, 0.3, 0.6], abs=0.02)
    logits = np.full((2, 1025), -np.inf, np.float32)
    logits[0, [0, 700]], logits[1, [513, 1024]] = 1e4, -1e4
    rows = sample("Multinomial", [logits], sample_size=100)
    assert [set(row) for row in rows] == [{0, 700}, {513, 1024}]


@pytest.mark.parametrize("target", TARGETS)
def test_dropout(target):
    check("Dropout", 7, [X], ratio=0.3)
    x = draw(10_000)
    model, feed = build("Dropout", 13, [x, np.float32(0.75), np.True_], outputs=2, seed=1)
    y, kept = run(model, feed, target)
    assert kept.mean() == pytest.approx(0.25, abs=0.02)
    np.testing.assert_array_equal(y, np.where(kept, x * 4, 0))
