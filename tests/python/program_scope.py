"""The graphs that random programs are written into, and what is known about their values.

A shape holds numbers and `Size`s. Two axes with one `Size` are equally long when run, which is all
that the generator needs to keep a program valid for every input size.
"""

import itertools
from dataclasses import dataclass, field

import numpy as np
from onnx import TensorProto, helper, numpy_helper

END = 2**63 - 1


@dataclass(eq=False)
class Size:
    """An extent that is known only when run."""

    is_short: bool = False  # Under ten, so that loops over it may nest.
    is_wild: bool = False  # A product of others. Carrying it round a loop could be exponential.


@dataclass(frozen=True)
class Value:
    """A float32 tensor."""

    name: str
    shape: tuple


@dataclass(frozen=True)
class Sequence:
    name: str
    shape: tuple  # Of every element.
    least: int  # It has at least this many.


def derived(*extents):
    """A size no greater than the sum of these and a small number."""
    return Size(is_wild=any(isinstance(size, Size) and size.is_wild for size in extents))


def replaced(shape, axis, *extents):
    return (*shape[:axis], *extents, *shape[axis + 1 :])


def declare(value, kind=TensorProto.INT64):
    """A name alone is a scalar."""
    if isinstance(value, str):
        return helper.make_tensor_value_info(value, kind, [])
    if isinstance(value, Sequence):
        return helper.make_tensor_sequence_value_info(value.name, TensorProto.FLOAT, None)
    shape = [size if isinstance(size, int) else None for size in value.shape]
    return helper.make_tensor_value_info(value.name, TensorProto.FLOAT, shape)


@dataclass
class Program:
    """What all the graphs of one model share."""

    rng: object
    edges: list  # Makers of values that are not mild.
    suits_onnx_runtime: bool = True
    numbers: object = field(default_factory=itertools.count)
    initializers: list = field(default_factory=list)
    constants: dict = field(default_factory=dict)
    shadows: dict = field(default_factory=dict)  # An outer name, and the inner one that takes it.


class Scope:
    """One graph under construction, which sees the values of the graphs around it."""

    def __init__(self, program, outer=None):
        self.program, self.rng, self.outer = program, program.rng, outer
        self.depth = outer.depth + 1 if outer else 0
        self.in_loop = bool(outer and outer.in_loop)
        self.values = list(outer.values) if outer else []
        self.sequences = list(outer.sequences) if outer else []
        self.counters = list(outer.counters) if outer else []  # int64 scalars, never negative.
        self.steps = list(outer.steps) if outer else []  # (counter, the extent that it is under)
        self.filled = set(outer.filled) if outer else set()  # Sizes that are not 0 here.
        self.nodes, self.mentioned, self.read = [], set(), set()

    def chance(self, probability):
        return self.rng.random() < probability

    def fresh(self):
        """Names have one length, so that one can replace another in the serialised model."""
        return f"_v{next(self.program.numbers):04}_"

    def emit_many(self, op, inputs, count, **attributes):
        outputs = [self.fresh() for _ in range(count)]
        names = [getattr(value, "name", value) for value in inputs]
        self.mentioned.update(names)
        if op not in ("Shape", "Size"):
            self.read.update(names)
        self.nodes.append(helper.make_node(op, names, outputs, **attributes))
        return outputs

    def emit(self, op, *inputs, **attributes):
        return self.emit_many(op, inputs, 1, **attributes)[0]

    def initializer(self, array):
        name = self.fresh()
        self.program.initializers.append(numpy_helper.from_array(array, name))
        return name

    def constant(self, value, dtype=np.int64):
        key = repr(value), dtype
        if key not in self.program.constants:
            self.program.constants[key] = self.initializer(np.array(value, dtype))
        return self.program.constants[key]

    def weights(self, *shape):
        values = [self.rng.uniform(-1, 1) for _ in range(int(np.prod(shape)))]
        return Value(self.initializer(np.array(values, np.float32).reshape(shape)), shape)

    def pick(self, fits=None):
        """A recent value, more often than not. None if none fits."""
        fitting = [value for value in self.values if fits is None or fits(value.shape)]
        return self.rng.choice(fitting[-4:] if self.chance(0.6) else fitting) if fitting else None

    def own_unread(self):
        """The values made here that nothing has read."""
        own = self.values[len(self.outer.values) if self.outer else 0 :]
        return [value for value in own if value.name not in self.read]

    def knows(self, shape):
        return all(isinstance(size, int) or self.holder(size) for size in shape)

    def holder(self, size):
        return next((value for value in self.values if size in value.shape), None)

    def is_filled(self, size):
        return size in self.filled if isinstance(size, Size) else size > 0

    def dimensions(self, shape):
        """The shape, as an int64 vector. A name in it is a vector of one element."""
        if all(isinstance(size, int) for size in shape):
            return self.constant(list(shape))
        parts = [self.dimension(size) for size in shape]
        return parts[0] if len(parts) == 1 else self.emit("Concat", *parts, axis=0)

    def dimension(self, size):
        if not isinstance(size, Size):
            return size if isinstance(size, str) else self.constant([size])
        holder = self.holder(size)
        axis = holder.shape.index(size)
        return self.emit("Shape", holder, start=axis, end=axis + 1)

    def length(self, size):
        """The extent, as an int64 scalar."""
        if isinstance(size, int):
            return self.constant(size)
        return self.emit("Squeeze", self.dimension(size), self.constant([0]))

    def number(self):
        """A small int64 scalar, from counters, shapes or data."""
        counter = self.rng.choice(self.counters[-3:] if self.chance(0.7) else self.counters)
        if self.chance(0.2):
            return self.emit("Add", counter, self.emit("Size", self.pick()))
        if self.chance(0.3):
            return self.emit("Gather", "picks", self.emit("Mod", counter, self.constant(5)))
        return counter

    def condition(self):
        """Decided by integers alone, so that rounding cannot change the path."""
        remainder = self.emit("Mod", self.number(), self.constant(self.rng.choice([2, 3, 4])))
        return self.emit(self.rng.choice(["Less", "Greater"]), remainder, self.constant(1))

    def graph(self, inputs, outputs, kinds=()):
        """`kinds` has the element types of leading scalar outputs that are not int64."""
        declared = []
        for output, kind in itertools.zip_longest(outputs, kinds, fillvalue=TensorProto.INT64):
            declared.append(declare(output, kind))
            # ONNX Runtime wants each output to be made here, and once.
            declared[-1].name = self.emit("Identity", output)
        if self.outer:
            self.shadow([info.name for info in inputs] + [self.nodes[0].output[0]])
            self.outer.mentioned |= self.mentioned
            self.outer.read |= self.read
        return helper.make_graph(self.nodes, self.fresh(), inputs, declared)

    def shadow(self, names):
        """Has one of these names replaced by that of an outer value which this graph ignores."""
        shadows, outer = self.program.shadows, self.outer.pick().name
        if outer.startswith("_v") and outer not in self.mentioned and outer not in shadows:
            shadows[outer] = self.rng.choice(names)
