"""The parts of random programs that make masks, whole numbers, infinities, hashes and float16.

Thresholds are numbers that no simple value meets, so that a last-place error seldom crosses one.
"""

import numpy as np
from onnx import TensorProto

from program_scope import Value
from program_tensors import any_axis, partner, real, squashed


def single(scope, number):
    return scope.constant(number, np.float32)


def half(scope, number):
    return scope.constant(number, np.float16)


def mask_of(scope, x):
    op = scope.rng.choice(["Less", "Greater", "LessOrEqual", "GreaterOrEqual"])
    return scope.emit(op, x, single(scope, scope.rng.choice([-0.2137, 0.3137])))


def whole_of(scope, x):
    """Whole numbers from -3 to 3, and -0 among them."""
    return scope.emit("Round", scope.emit("Mul", scope.emit("Tanh", x), single(scope, 3.137)))


def masked(scope, x):
    mask = mask_of(scope, partner(scope, x.shape))
    if scope.chance(0.4):
        return Value(scope.emit("Mul", x, real(scope, mask)), x.shape)
    return Value(scope.emit("Where", mask, x, partner(scope, x.shape)), x.shape)


def whole(scope, x):
    return Value(scope.emit("Div", whole_of(scope, x), single(scope, 4)), x.shape)


def cleaned(scope, x):
    test = scope.emit(scope.rng.choice(["IsNaN", "IsNaN", "IsInf"]), x)
    return Value(scope.emit("Where", test, single(scope, 0.25), x), x.shape)


def without_nan(scope, name, shape):
    return Value(scope.emit("Where", scope.emit("IsNaN", name), single(scope, 0), name), shape)


def masked_softmax(scope, x):
    """A row that is all masked gives NaN, which is then replaced."""
    axis = any_axis(scope, x)
    if axis is None:
        return None
    scores = scope.emit("Where", mask_of(scope, x), single(scope, -np.inf), x)
    return without_nan(scope, scope.emit("Softmax", scores, axis=axis), x.shape)


def log_of_tiny(scope, x):
    """The probabilities are subnormal, which ONNX Runtime does not compute."""
    scope.program.suits_onnx_runtime = False
    axis = any_axis(scope, x)
    scores = scope.emit("Where", mask_of(scope, x), single(scope, -89), scope.emit("Tanh", x))
    if axis is None or scope.chance(0.5):
        tiny = scope.emit(scope.rng.choice(["Sigmoid", "Softplus"]), scores)
    else:
        tiny = scope.emit("Softmax", scores, axis=axis)
    return Value(scope.emit("Div", scope.emit("Log", tiny), single(scope, 64)), x.shape)


def powered(scope, x):
    edge = single(scope, scope.rng.choice([-np.inf, np.inf, -0.0]))
    base = scope.emit("Where", mask_of(scope, x), edge, whole_of(scope, x))
    power = scope.emit("Pow", base, single(scope, scope.rng.choice([0.5, -0.5, 0, 2, 3, 4, -2])))
    return without_nan(scope, scope.emit("Atan", power), x.shape)


def hashed(scope, x):
    """The product wraps."""
    factor = scope.constant(scope.rng.choice([2**62, 6364136223846793005, -(2**61) - 1]))
    product = scope.emit("Mul", scope.rng.choice([scope.number(), scope.emit("Size", x)]), factor)
    op, limit = scope.rng.choice([("Less", 0), ("Mod", 3), ("Div", 2**61)])
    digit = real(scope, scope.emit(op, product, scope.constant(limit)))
    return squashed(scope, scope.emit("Add", x, digit), x.shape)


def half_norm(scope, x):
    """The squares are beyond float16, and the result is exactly 1 or -1."""
    axis = any_axis(scope, x)
    if axis is None:
        return None
    y = scope.emit("Where", mask_of(scope, x), single(scope, 512), single(scope, -512))
    y = scope.emit("Cast", y, to=TensorProto.FLOAT16)
    if before := scope.rng.choice([None, "Neg", "Relu", "Abs"]):
        y = scope.emit("Sub", scope.emit(before, y), half(scope, 256 * (before == "Relu")))
    squares = scope.emit("Mul", y, y) if scope.chance(0.5) else scope.emit("Pow", y, half(scope, 2))
    variance = scope.emit("ReduceMean", squares, scope.constant([axis]))
    y = scope.emit("Div", y, scope.emit("Sqrt", scope.emit("Add", variance, half(scope, 1e-5))))
    return Value(real(scope, y), x.shape)


def half_best(scope, x):
    """However float16 scores are rounded, the best of them is among them."""
    if not x.shape or not isinstance(x.shape[-1], int):
        return None
    scope.program.suits_onnx_runtime = False  # There, some users see a score rounded and some not.
    rows = scope.emit(
        "Cast", without_nan(scope, whole_of(scope, x), x.shape), to=TensorProto.FLOAT16
    )
    weights = scope.emit("Cast", scope.weights(x.shape[-1], 3), to=TensorProto.FLOAT16)
    scores = scope.emit("MatMul", rows, weights)
    best = scope.emit_many("TopK", [scores, scope.constant([1])], 2)[0]
    is_best = scope.emit("Equal", scope.emit("Sub", scores, best), half(scope, 0))
    found = scope.emit("ReduceMax", real(scope, is_best), scope.constant([-1]))
    return Value(scope.emit("Mul", x, found), x.shape)


EDGES = [masked, masked, whole, cleaned, masked_softmax, powered, hashed, half_norm] * 2
EDGES += [log_of_tiny, half_best]
