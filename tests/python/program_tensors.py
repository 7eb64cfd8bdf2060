"""The straight-line parts of random programs.

Each maker takes a scope and a subject, and returns a new value, or None if the subject does not
suit it. Values stay near [-1, 1], so that one absolute tolerance serves.
"""

import math

import numpy as np
from onnx import TensorProto

from program_scope import END, Size, Value, derived, replaced


def any_axis(scope, x, fits=None):
    axes = [axis for axis, size in enumerate(x.shape) if fits is None or fits(size)]
    return scope.rng.choice(axes) if axes else None


def broadcasts(shape, to):
    pairs = zip(reversed(shape), reversed(to), strict=False)
    return len(shape) <= len(to) and all(a in (1, b) for a, b in pairs)


def partner(scope, shape):
    """A value that broadcasts to the shape."""
    found = scope.pick(lambda other: broadcasts(other, shape))
    if found and scope.chance(0.85):
        return found
    return scope.weights(*(size if size in (2, 3, 4) else 1 for size in shape))


def fitted(scope, shape):
    """A value of just this shape."""
    found = scope.pick(lambda other: other == shape)
    if found and scope.chance(0.8):
        return found
    source = partner(scope, shape)
    if scope.chance(0.5):
        source = scope.emit("Sin", scope.emit("Add", source, real(scope, scope.number())))
    return Value(scope.emit("Expand", source, scope.dimensions(shape)), shape)


def real(scope, integer):
    return scope.emit("Cast", integer, to=TensorProto.FLOAT)


def squashed(scope, name, shape):
    return Value(scope.emit(scope.rng.choice(["Tanh", "Sin"]), name), shape)


def unary(scope, x):
    op = scope.rng.choice(["Neg", "Tanh", "Relu", "Sigmoid", "Abs", "Cos"])
    return Value(scope.emit(op, x), x.shape)


def binary(scope, x):
    op = scope.rng.choice(["Add", "Sub", "Mul", "Max"])
    y = scope.emit(op, *scope.rng.sample([x, partner(scope, x.shape)], 2))
    return squashed(scope, y, x.shape) if scope.in_loop and op != "Max" else Value(y, x.shape)


def outer_product(scope, x):
    other = scope.pick(lambda shape: len(shape) == 1) or scope.weights(2)
    if len(x.shape) > 2:
        return None
    column = scope.emit("Unsqueeze", x, scope.constant([-1]))
    return Value(scope.emit("Mul", column, other), x.shape + other.shape)


def loosely_broadcast(scope, x):
    """The input `loose` is as long as `x`, or else has one element."""
    rows = scope.values[0].shape[0]
    if rows not in x.shape:
        return None
    shape = [-1] + [1] * (len(x.shape) - 1 - x.shape.index(rows))
    loose = scope.emit("Reshape", "loose", scope.constant(shape))
    return Value(scope.emit("Mul", x, loose), x.shape)


def product(scope, x):
    if not x.shape:
        return None
    inner = x.shape[-1]
    other = scope.pick(lambda shape: len(shape) == 2 and shape[0] == inner)
    if isinstance(inner, int) and (other is None or scope.chance(0.6)):
        other = scope.weights(inner, *scope.rng.choice([(), (2,), (3,), (3,), (4,)]))
    if other is None:
        return None
    shape = x.shape[:-1] + other.shape[1:]
    return squashed(scope, scope.emit("MatMul", x, other), shape)


def product_from_left(scope, x):
    if len(x.shape) < 2 or not isinstance(x.shape[-2], int):
        return None
    shape = (*x.shape[:-2], 3, x.shape[-1])
    return squashed(scope, scope.emit("MatMul", scope.weights(3, x.shape[-2]), x), shape)


def reduction(scope, x):
    if not x.shape:
        return None
    if scope.chance(0.7):
        x = scope.rng.choice([unary, binary])(scope, x)
        if scope.chance(0.2):
            scope.values.append(x)
    axes = sorted({any_axis(scope, x) for _ in range(scope.rng.randint(1, 2))})
    ops = ["ReduceSum", "ReduceSum", "ReduceSumSquare", "ReduceMax", "ReduceMin"]
    if all(scope.is_filled(x.shape[axis]) for axis in axes):
        ops.append("ReduceMean")
    keep = scope.rng.randint(0, 1)
    y = scope.emit(scope.rng.choice(ops), x, scope.constant(axes), keepdims=keep)
    shape = [1 if a in axes else size for a, size in enumerate(x.shape) if keep or a not in axes]
    return Value(scope.emit("Tanh", y), tuple(shape))


def digest(scope, x):
    """One number that depends on every element."""
    return Value(scope.emit("Atan", scope.emit("ReduceSum", x, keepdims=0)), ())


def along_axis(scope, x):
    axis = any_axis(scope, x)
    if axis is None:
        return None
    if scope.chance(0.6):
        return Value(scope.emit("Softmax", x, axis=axis), x.shape)
    return squashed(scope, scope.emit("CumSum", x, scope.constant(axis)), x.shape)


def transposed(scope, x):
    if len(x.shape) < 2:
        return None
    order = scope.rng.sample(range(len(x.shape)), len(x.shape))
    return Value(scope.emit("Transpose", x, perm=order), tuple(x.shape[axis] for axis in order))


def reshaped(scope, x):
    if 1 in x.shape:
        axis = x.shape.index(1)
        return Value(scope.emit("Squeeze", x, scope.constant([axis])), replaced(x.shape, axis))
    if len(x.shape) < 3 and scope.chance(0.5):
        return unsqueezed(scope, x, scope.rng.randint(0, len(x.shape)))
    if scope.chance(0.5):
        shape = x.shape[::-1]
        return Value(scope.emit("Reshape", x, scope.dimensions(shape), allowzero=1), shape)
    is_static = all(isinstance(size, int) for size in x.shape)
    size = math.prod(x.shape) if is_static else Size(is_wild=True)
    return Value(scope.emit("Reshape", x, scope.constant([-1])), (size,))


def unsqueezed(scope, x, axis):
    shape = (*x.shape[:axis], 1, *x.shape[axis:])
    return Value(scope.emit("Unsqueeze", x, scope.constant([axis])), shape)


def cut(scope, x, axis, start, stop, step=1):
    size = x.shape[axis]
    if isinstance(size, int):
        size = len(range(size)[start:stop:step]) or Size()
    elif step != -1:
        size = derived(size) if start >= 0 else Size(is_short=True)
    limits = [scope.constant([number]) for number in (start, stop, axis, step)]
    return Value(scope.emit("Slice", x, *limits), replaced(x.shape, axis, size))


def sliced(scope, x):
    axis = any_axis(scope, x)
    limits = scope.rng.choice([(-1, -END, -1), (1, END), (0, 2), (0, -1), (0, END, 2), (-3, END)])
    return None if axis is None else cut(scope, x, axis, *limits)


def filtered(scope, x):
    """Keeps the positions that the input `picks` chooses: a size that depends on data."""
    axis = any_axis(scope, x, lambda size: size in (2, 3, 4))
    if axis is None:
        return None
    picks = scope.emit("Slice", "picks", scope.constant([0]), scope.constant([x.shape[axis]]))
    odd = scope.emit("Mod", scope.emit("Add", picks, scope.number()), scope.constant(2))
    kept = scope.emit("Reshape", scope.emit("NonZero", odd), scope.constant([-1]))
    shape = replaced(x.shape, axis, Size(is_short=True))
    return Value(scope.emit("Gather", x, kept, axis=axis), shape)


def first_of(scope, x):
    """Has a valid shape only because the axis is not empty here."""
    axis = any_axis(scope, x, lambda size: size in scope.filled and scope.is_filled(size))
    if axis is None:
        return None
    first = scope.emit("Slice", x, *(scope.constant([number]) for number in (0, 1, axis)))
    return Value(scope.emit("Squeeze", first, scope.constant([axis])), replaced(x.shape, axis))


def prefix(scope, x):
    """As long as a counter says, as a causal mask is."""
    axis = any_axis(scope, x)
    if axis is None:
        return None
    stop = scope.emit("Add", scope.counters[-1], scope.constant([1]))
    y = scope.emit("Slice", x, scope.constant([0]), stop, scope.constant([axis]))
    return Value(y, replaced(x.shape, axis, derived(x.shape[axis])))


def unless_empty(scope, size):
    """Invariant work that would fail if it were done when this size is 0."""
    x = scope.holder(size)
    if scope.chance(0.5):
        axis = x.shape.index(size)
        ends = scope.emit("Gather", x, scope.constant([0, -1]), axis=axis)
        return Value(ends, replaced(x.shape, axis, 2))
    gaps = scope.emit("Sub", scope.dimension(size), scope.constant(1))
    ramp = scope.emit("CumSum", scope.emit("Expand", scope.weights(), gaps), scope.constant(0))
    if scope.chance(0.5):
        ramp = scope.emit("Add", ramp, real(scope, scope.counters[-1]))
    return digest(scope, squashed(scope, ramp, (Size(),)))


def expanded(scope, x):
    wider = scope.pick(lambda shape: shape != x.shape and broadcasts(x.shape, shape))
    return wider and Value(scope.emit("Expand", x, scope.emit("Shape", wider)), wider.shape)


def concatenated(scope, x, axis=None):
    """The other part is short, so that a value grows by little in each iteration."""
    axis = any_axis(scope, x) if axis is None else axis
    if axis is None:
        return None
    extra = scope.rng.choice([1, 1, 1, 2, 3, scope.values[0].shape[0]])
    parts = [x, fitted(scope, replaced(x.shape, axis, extra))]
    if scope.chance(0.15):
        parts.reverse()
    size = x.shape[axis]
    size = size + extra if isinstance(size, int) and isinstance(extra, int) else derived(size)
    return Value(scope.emit("Concat", *parts, axis=axis), replaced(x.shape, axis, size))


def position(scope, size):
    """A scalar that is in range only because the axis is not empty here."""
    steps = [counter for counter, limit in scope.steps if limit == size]
    if steps and scope.chance(0.6):
        return steps[-1]
    if scope.chance(0.2):
        return scope.constant(scope.rng.choice([0, -1]))
    return scope.emit("Mod", scope.number(), scope.length(size))


def gathered(scope, x):
    axis = any_axis(scope, x, scope.is_filled)
    if axis is None:
        return None
    index, kept = position(scope, x.shape[axis]), scope.rng.choice([(), (1,), (2,)])
    if kept:
        index = scope.emit("Expand", index, scope.constant(list(kept)))
    return Value(scope.emit("Gather", x, index, axis=axis), replaced(x.shape, axis, *kept))


def scattered(scope, x):
    """The updates are sometimes a view of the very tensor that they go into."""
    axis = any_axis(scope, x, scope.is_filled)
    if axis is None:
        return None
    shape, index = replaced(x.shape, axis, 1), position(scope, x.shape[axis])
    updates = cut(scope, x, axis, -1, END) if scope.chance(0.2) else fitted(scope, shape)
    how = scope.rng.choice(["none", "none", "max"])
    if axis == 0 and scope.chance(0.6):
        index = scope.emit("Reshape", index, scope.constant([1, 1]))
        return Value(scope.emit("ScatterND", x, index, updates, reduction=how), x.shape)
    index = scope.emit("Expand", index, scope.dimensions(shape))
    y = scope.emit("ScatterElements", x, index, updates, axis=axis, reduction=how)
    return Value(y, x.shape)


def counted(scope, x):
    scale = scope.emit("Mul", real(scope, scope.number()), scope.constant(0.25, np.float32))
    return squashed(scope, scope.emit("Add", x, scale), x.shape)


def step_window(scope, x, axis, counter):
    """Two positions, of which the next iteration sees one again."""
    amounts = [0] * len(x.shape) + [int(i == axis) for i in range(len(x.shape))]
    padded = scope.emit("Pad", x, scope.constant(amounts))
    start = scope.emit("Unsqueeze", counter, scope.constant([0]))
    stop = scope.emit("Add", start, scope.constant(2))
    y = scope.emit("Slice", padded, start, stop, scope.constant([axis]))
    return Value(y, replaced(x.shape, axis, 2))


def step_slice(scope):
    """The part of some value that belongs to this iteration of some loop."""
    counter, size = scope.rng.choice(scope.steps[-1:] * 3 + scope.steps)
    x = scope.holder(size) if scope.chance(0.3) else scope.pick(lambda shape: size in shape)
    if x is None:
        return None
    axis, form = x.shape.index(size), scope.rng.random()
    if form > 0.85:
        return step_window(scope, x, axis, counter)
    if form < 0.15:
        last = scope.emit("Sub", scope.length(size), scope.constant(1))
        counter = scope.emit("Sub", last, counter)
    elif form < 0.25:
        counter = scope.emit("Sub", scope.constant(-1), counter)
        return Value(scope.emit("Gather", x, counter, axis=axis), replaced(x.shape, axis))
    elif form < 0.4:
        counter = scope.emit("Div", counter, scope.constant(2))
    if scope.chance(0.7):
        return Value(scope.emit("Gather", x, counter, axis=axis), replaced(x.shape, axis))
    start = scope.emit("Unsqueeze", counter, scope.constant([0]))
    width = scope.rng.choice([1, 1, 2])
    stop = scope.emit("Add", start, scope.constant(width))
    y = scope.emit("Slice", x, start, stop, scope.constant([axis]))
    return Value(y, replaced(x.shape, axis, 1 if width == 1 else Size(is_short=True)))


ARITHMETIC = [unary, binary, binary, binary, product, product, product_from_left, outer_product]
ARITHMETIC += [reduction, reduction, along_axis, loosely_broadcast, counted]
MOVEMENT = [transposed, transposed, reshaped, sliced, expanded, concatenated, gathered, gathered]
MOVEMENT += [scattered, filtered, first_of, prefix]


def chain(scope, x, length, makers=ARITHMETIC + MOVEMENT):
    """Applies several makers, each to the result of the last."""
    for _ in range(length):
        if y := scope.rng.choice(makers)(scope, x):
            scope.values.append(x := y)
        edges = scope.program.edges
        if edges and scope.chance(0.2) and (y := scope.rng.choice(edges)(scope, x)):
            scope.values.append(x := y)
    return x
