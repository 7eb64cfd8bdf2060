"""The sequences, branches, loops and scans of random programs."""

import numpy as np
from onnx import TensorProto

import program_tensors as tensors
from program_scope import END, Scope, Sequence, Size, Value, declare, derived, replaced

DEEPEST = 3


def grow(scope, count):
    """Adds this many random pieces to the scope."""
    for _ in range(count):
        draw = scope.rng.random()
        if scope.depth < DEEPEST and draw < (0.2 if scope.depth else 0.55):
            scope.rng.choice([branches, loop, loop, loop, scan])(scope)
        elif draw > 0.9:
            use_sequence(scope)
        elif scope.steps and scope.chance(0.4) and (x := tensors.step_slice(scope)):
            work_on_step(scope, x)
        else:
            tensors.chain(scope, scope.pick(), scope.rng.randint(1, 2))


def work_on_step(scope, x):
    """Often a product, as in a recurrent cell, and sometimes one that has two users."""
    scope.values.append(x)
    x = tensors.chain(scope, x, scope.rng.randint(0, 2))
    if scope.chance(0.6):
        x = tensors.chain(scope, x, 1, [tensors.product] * 3 + [tensors.product_from_left])
    for _ in range(scope.rng.choice([1, 1, 2])):
        tensors.chain(scope, x, scope.rng.randint(0, 2))


# Sequences ---------------------------------------------------------------------------------------


def new_sequence(scope, shape, length):
    if length == 0:
        return Sequence(scope.emit("SequenceEmpty", dtype=TensorProto.FLOAT), shape, 0)
    elements = [tensors.fitted(scope, shape) for _ in range(length)]
    return Sequence(scope.emit("SequenceConstruct", *elements), shape, length)


def inserted(scope, sequence, anywhere):
    operands = [sequence, tensors.fitted(scope, sequence.shape)]
    if anywhere:
        operands.append(scope.constant(scope.rng.randint(-sequence.least, sequence.least)))
    return Sequence(scope.emit("SequenceInsert", *operands), sequence.shape, sequence.least + 1)


def place_in(scope, sequence):
    if scope.chance(0.3):
        return scope.emit("Mod", scope.number(), scope.emit("SequenceLength", sequence))
    return scope.constant(scope.rng.randrange(-sequence.least, sequence.least))


def joined(scope, sequence):
    """Joining no elements is an error, which every engine must then report."""
    if sequence.least == 0 and (scope.depth > 0 or scope.chance(0.3)):
        sequence = inserted(scope, sequence, False)
    shape = sequence.shape
    stack = not shape or (len(shape) < 3 and scope.chance(0.5))
    axis = scope.rng.randrange(len(shape) + stack)
    name = scope.emit("ConcatFromSequence", sequence, axis=axis, new_axis=int(stack))
    return Value(name, (*shape[:axis], Size(is_wild=True), *shape[axis + (not stack) :]))


def use_sequence(scope):
    """Every earlier version of a sequence stays visible, so sequences share their elements."""
    if not scope.sequences or scope.chance(0.3):
        scope.sequences.append(new_sequence(scope, scope.pick().shape, scope.rng.randint(0, 3)))
    for _ in range(scope.rng.randint(1, 3)):
        sequence, draw = scope.rng.choice(scope.sequences[-3:]), scope.rng.random()
        if draw < 0.1:
            scope.counters.append(scope.emit("SequenceLength", sequence))
        elif draw < 0.4 or sequence.least == 0:
            scope.sequences.append(inserted(scope, sequence, scope.chance(0.5)))
        elif draw < 0.55:
            name = scope.emit("SequenceErase", sequence, place_in(scope, sequence))
            scope.sequences.append(Sequence(name, sequence.shape, sequence.least - 1))
        elif draw < 0.8:
            name = scope.emit("SequenceAt", sequence, place_in(scope, sequence))
            scope.values.append(Value(name, sequence.shape))
        else:
            scope.values.append(joined(scope, sequence))


# Branches ----------------------------------------------------------------------------------------


def observed(scope, shape):
    """A value of this shape, which depends on what the scope has not read yet."""
    x = tensors.fitted(scope, shape)
    others = [value for value in scope.own_unread() if value != x]
    if not others or scope.chance(0.3):
        return x
    total = scope.emit("Sum", x, *(tensors.digest(scope, value) for value in others[-2:]))
    return tensors.squashed(scope, total, shape)


def branches(scope):
    subjects = [scope.pick() for _ in range(scope.rng.randint(1, 2))]
    axes = [tensors.any_axis(scope, x) if scope.chance(0.3) else None for x in subjects]
    sequences = scope.sequences[-1:] if scope.chance(0.4) else []
    guarded = tensors.any_axis(scope, subjects[0], lambda size: isinstance(size, Size))
    guarded = subjects[0].shape[guarded] if guarded is not None and scope.chance(0.3) else None

    arms = {}
    for name in "then_branch", "else_branch":
        arm = Scope(scope.program, scope)
        if guarded and name == "then_branch":
            arm.filled.add(guarded)
        grow(arm, scope.rng.randint(0, 2))
        outputs = [
            tensors.concatenated(arm, x, axis)
            if axis is not None and scope.chance(0.6)
            else observed(arm, x.shape)
            for x, axis in zip(subjects, axes, strict=True)
        ]
        outputs += [inserted(arm, s, False) if scope.chance(0.5) else s for s in sequences]
        arms[name] = arm.graph([], outputs)

    if guarded:
        condition = scope.emit("Greater", scope.length(guarded), scope.constant(0))
    else:
        condition = scope.condition()
    names = scope.emit_many("If", [condition], len(subjects) + len(sequences), **arms)
    for name, x, axis in zip(names, subjects, axes, strict=False):
        shape = x.shape if axis is None else replaced(x.shape, axis, derived(x.shape[axis]))
        scope.values.append(Value(name, shape))
    scope.sequences += [Sequence(names[-1], s.shape, s.least) for s in sequences]


# What a loop can carry ---------------------------------------------------------------------------


class Steady:
    """Keeps its shape. It may be updated, passed through, or swapped with anything that fits."""

    def __init__(self, scope, body):
        self.initial = scope.pick()
        self.argument = Value(scope.fresh(), self.initial.shape)
        body.values.append(self.argument)

    def advance(self, body):
        shape = self.argument.shape
        if body.chance(0.3):
            return body.pick(lambda other: other == shape)
        return tensors.squashed(body, body.emit("Add", self.argument, observed(body, shape)), shape)

    def leave(self, scope, name):
        scope.values.append(Value(name, self.initial.shape))


class Scattered(Steady):
    def advance(self, body):
        x = self.argument
        for _ in range(body.rng.choice([1, 1, 2])):
            body.values.append(x := tensors.scattered(body, x) or x)
        return x


class Growing:
    """A cache. The old value stays visible, and is sometimes appended to a second time."""

    def __init__(self, scope, body):
        self.initial = scope.pick(len)
        self.axis = tensors.any_axis(scope, self.initial)
        if scope.chance(0.25):
            self.initial = tensors.cut(scope, self.initial, self.axis, 0, 0)
        self.argument = self.resized(scope.fresh())
        body.values.append(self.argument)

    def resized(self, name):
        shape = self.initial.shape
        return Value(name, replaced(shape, self.axis, derived(shape[self.axis])))

    def advance(self, body):
        versions = [self.argument]
        for _ in range(body.rng.choice([1, 1, 1, 2])):
            versions.append(tensors.concatenated(body, body.rng.choice(versions), self.axis))
            body.values.append(versions[-1])
        if body.chance(0.4):
            body.values.append(tensors.digest(body, body.rng.choice(versions)))
        x = body.rng.choice(versions[1:])
        if body.chance(0.2):
            x = tensors.cut(body, x, self.axis, *body.rng.choice([(-4, END), (0, -1), (1, END)]))
        return x

    def leave(self, scope, name):
        scope.values.append(self.resized(name))


class Forked(Growing):
    """Two caches continue the same one, and either may go on."""

    def advance(self, body):
        forks = [tensors.concatenated(body, self.argument, self.axis) for _ in range(2)]
        then, otherwise = (Scope(body.program, body).graph([], [x]) for x in forks)
        body.values += [tensors.digest(body, x) for x in forks]
        return self.resized(
            body.emit("If", body.condition(), then_branch=then, else_branch=otherwise)
        )


class Resized(Growing):
    """Becomes anything that differs from it on one axis only."""

    def advance(self, body):
        shape, axis = self.argument.shape, self.axis
        x = body.pick(
            lambda other: len(other) == len(shape) and replaced(other, axis, shape[axis]) == shape
        )
        is_wild = isinstance(x.shape[axis], Size) and x.shape[axis].is_wild
        return tensors.cut(body, x, axis, -9, END) if is_wild else x


class Counter:
    def __init__(self, scope, body):
        self.initial, self.argument = scope.number(), scope.fresh()
        body.counters.append(self.argument)

    def advance(self, body):
        stride = body.constant(body.rng.randint(1, 3)) if body.chance(0.6) else "trips"
        if body.chance(0.2):
            stride = body.emit("Mod", body.number(), body.constant(3))
        return body.emit("Add", self.argument, stride)

    def leave(self, scope, name):
        scope.counters.append(name)
        scope.values.append(Value(scope.emit("Sin", tensors.real(scope, name)), ()))


class Collected:
    """A sequence that is appended to, and usually joined afterwards."""

    def __init__(self, scope, body):
        if scope.sequences and scope.chance(0.3):
            self.initial = scope.rng.choice(scope.sequences)
        else:
            self.initial = new_sequence(scope, scope.pick().shape, scope.rng.choice([0, 0, 1, 2]))
        self.argument = Sequence(scope.fresh(), self.initial.shape, self.initial.least)
        if scope.chance(0.3):
            body.sequences.append(self.argument)

    def advance(self, body):
        sequence = self.argument
        for _ in range(body.rng.choice([1, 1, 1, 1, 1, 2])):
            sequence = inserted(body, sequence, body.chance(0.2))
        if body.chance(0.1):
            body.values.append(tensors.digest(body, joined(body, sequence)))
        if self.initial.least and body.chance(0.3):
            name = body.emit("SequenceErase", sequence, place_in(body, sequence))
            sequence = Sequence(name, sequence.shape, sequence.least - 1)
        return sequence

    def leave(self, scope, name):
        sequence = Sequence(name, self.initial.shape, self.initial.least)
        if scope.chance(0.25):
            scope.sequences.append(sequence)
        if scope.chance(0.85):
            scope.values.append(joined(scope, sequence))


class Ragged:
    """A sequence of elements that may differ on the axis along which they are then joined."""

    def __init__(self, scope, body):
        self.first = scope.pick(len)
        self.axis = tensors.any_axis(scope, self.first)
        self.initial = scope.emit("SequenceConstruct", self.first)
        self.argument = Sequence(scope.fresh(), self.first.shape, 1)

    def advance(self, body):
        start = body.emit("Mod", body.number(), body.constant([3]))
        limits = [start, body.constant([END]), body.constant([self.axis])]
        element = body.emit("Slice", tensors.fitted(body, self.first.shape), *limits)
        return Sequence(body.emit("SequenceInsert", self.argument, element), self.first.shape, 2)

    def leave(self, scope, name):
        name = scope.emit("ConcatFromSequence", name, axis=self.axis)
        scope.values.append(Value(name, replaced(self.first.shape, self.axis, Size(is_wild=True))))


CARRIED = [Steady] * 6 + [Growing] * 3 + [Collected] * 4
CARRIED += [Scattered, Scattered, Forked, Resized, Counter, Ragged]


# Loops and scans ---------------------------------------------------------------------------------


def extent_to_loop_over(scope):
    """Only an outermost loop may be long, and then no loop nests in it."""
    long = scope.values[1].shape[0]
    if not scope.in_loop and scope.chance(0.25):
        return long
    sizes = [size for value in scope.values for size in value.shape]
    short = [size for size in sizes if (size < 5 if isinstance(size, int) else size.is_short)]
    return scope.rng.choice(short + [sizes[0]] * (len(short) // 2))


def open_body(scope, size):
    body = Scope(scope.program, scope)
    body.in_loop = True
    body.filled.add(size)
    if isinstance(size, Size) and not size.is_short:
        body.depth = DEEPEST
    return body


def rows_of(scope, body):
    """Scan outputs, which observe most of what nothing else has read."""
    values = body.own_unread()[-3:] if body.chance(0.85) else []
    values += [body.pick()] if body.chance(0.3) else []
    fits = [len(x.shape) < 4 and scope.knows(x.shape) for x in values]
    return [x if ok else tensors.digest(body, x) for x, ok in zip(values, fits, strict=True)]


def settled(scope, name, shape, axis):
    """With no iterations, ONNX leaves the extents of the other axes open."""
    length = scope.emit("Shape", name, start=axis, end=axis + 1)
    dimensions = scope.dimensions(replaced(shape, axis, length))
    return Value(scope.emit("Reshape", name, dimensions, allowzero=1), shape)


def still_below(body, counter, length):
    """Whether the next iteration is below the length, in one of the ways that exporters say it."""
    following, draw = body.emit("Add", counter, body.constant(1)), body.rng.random()
    if draw < 0.3:
        length = body.emit("Add", length, body.emit("Min", "trips", body.constant(0)))
    elif draw < 0.5:
        following, length = (body.emit("Add", x, x) for x in (following, length))
    return body.emit("Less", following, length)


def loop_control(scope, body, size, counter, going):
    """The count, the first condition and the next, and whether just `size` iterations run."""
    length, draw = scope.length(size), scope.rng.random()
    if draw < 0.65:
        count, enter, again = length, scope.constant(True, np.bool_), going
    else:
        beyond = scope.emit("Add", length, scope.constant(3))
        count = scope.rng.choice(["", scope.constant(END), beyond])
        enter = scope.emit("Less", scope.constant(0), length)
        again = still_below(body, counter, length)
    if scope.chance(0.8):
        return count, enter, again, True
    if scope.chance(0.3):
        enter = scope.emit("And", enter, scope.condition())
    return count, enter, body.emit("And", again, body.emit("Not", body.condition())), False


def loop(scope):
    rng, size = scope.rng, extent_to_loop_over(scope)
    if scope.chance(0.1):
        size = rng.randint(0, 1)
    body, counter, going = open_body(scope, size), scope.fresh(), scope.fresh()
    # TensorFlow ignores the iteration number, and carries an int32 of its own.
    clock = scope.fresh() if scope.chance(0.15) else None
    tick = rng.choice([1, 1, 2])
    step = body.emit("Cast", clock, to=TensorProto.INT64) if clock and tick == 1 else counter
    body.counters.append(step)
    body.steps.append((step, size))
    states = [rng.choice(CARRIED)(scope, body) for _ in range(rng.choice([0, 1, 1, 2, 2, 3]))]
    if isinstance(size, Size) and scope.chance(0.2):
        body.values.append(tensors.unless_empty(body, size))
    if scope.chance(0.3) and (x := tensors.step_slice(body)):
        work_on_step(body, x)
    grow(body, rng.randint(0, 2))
    following = [state.advance(body) for state in states]
    grow(body, rng.choice([0, 0, 1]))
    rows = rows_of(scope, body)
    numbers = [rng.choice(body.counters[-2:])] if scope.chance(0.15) or not states + rows else []

    count, enter, again, is_exact = loop_control(scope, body, size, counter, going)
    inputs = [declare(counter), declare(going, TensorProto.BOOL)]
    inputs += [declare(state.argument) for state in states]
    operands, kinds = [count, enter, *(state.initial for state in states)], [TensorProto.BOOL]
    if clock:
        following.insert(0, body.emit("Add", clock, body.constant(tick, np.int32)))
        limit = scope.emit("Add", scope.length(size), scope.emit("Min", "trips", scope.constant(0)))
        limit = scope.emit("Mul", limit, scope.constant(tick))
        below = body.emit("Less", following[0], scope.emit("Cast", limit, to=TensorProto.INT32))
        again = below if is_exact else body.emit("And", below, again)
        inputs.insert(2, declare(clock, TensorProto.INT32))
        operands.insert(2, scope.constant(0, np.int32))
        kinds.append(TensorProto.INT32)
    graph = body.graph(inputs, [again, *following, *rows, *numbers], kinds)
    names = scope.emit_many("Loop", operands, len(graph.output) - 1, body=graph)[bool(clock) :]

    trips = size if is_exact and size != 0 else Size()
    stacked = [
        settled(scope, name, (trips, *x.shape), 0)
        for name, x in zip(names[len(states) :], rows, strict=False)
    ]
    stacked += [Value(scope.emit("Sin", tensors.real(scope, names[-1])), (trips,)) for _ in numbers]
    for state, name in zip(states, names, strict=False):
        if scope.chance(0.9):
            state.leave(scope, name)
    scope.values += stacked


def scan(scope):
    rng, size = scope.rng, extent_to_loop_over(scope)
    scanned = [scope.pick(lambda shape: size in shape) for _ in range(rng.randint(1, 2))]
    axes = [x.shape.index(size) for x in scanned]
    body = open_body(scope, size)
    states = [
        rng.choice([Steady, Steady, Scattered])(scope, body) for _ in range(rng.randint(0, 2))
    ]
    slices = [
        Value(scope.fresh(), replaced(x.shape, a)) for x, a in zip(scanned, axes, strict=True)
    ]
    body.values += slices[1:]
    work_on_step(body, slices[0])
    grow(body, rng.randint(0, 2))
    following = [state.advance(body) for state in states]
    rows = rows_of(scope, body) or [slices[0]]
    row_axes = [rng.randint(0, len(x.shape)) for x in rows]

    inputs = [declare(x) for x in [state.argument for state in states] + slices]
    names = scope.emit_many(
        "Scan",
        [state.initial for state in states] + scanned,
        len(states) + len(rows),
        body=body.graph(inputs, following + rows),
        num_scan_inputs=len(scanned),
        scan_input_axes=axes,
        scan_input_directions=[rng.randint(0, 1) for _ in scanned],
        scan_output_axes=row_axes,
        scan_output_directions=[rng.randint(0, 1) for _ in rows],
    )
    for state, name in zip(states, names, strict=False):
        state.leave(scope, name)
    for name, x, axis in zip(names[len(states) :], rows, row_axes, strict=True):
        scope.values.append(settled(scope, name, (*x.shape[:axis], size, *x.shape[axis:]), axis))
