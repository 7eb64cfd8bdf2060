"""What the tools return. The names of the attributes are those of the command's JSON."""

from __future__ import annotations

import os
from dataclasses import dataclass, field, is_dataclass
from functools import cache
from types import UnionType
from typing import Any, Literal, get_args, get_origin, get_type_hints

from ringlet import _core
from ringlet._arguments import encode_path


@dataclass(frozen=True)
class Report:
    """Its `str` is what the command prints."""

    notes: tuple[str, ...]
    """What the command says on standard error, such as how it filled in an input."""
    _text: str = field(repr=False)

    def __str__(self) -> str:
        return self._text.rstrip("\n")


@dataclass(frozen=True)
class Visit:
    """One run of one body."""

    op_type: str
    node: str
    body: str
    """The attribute that holds it, such as "then_branch"."""
    iteration: int | None


@dataclass(frozen=True)
class Place:
    """A value, and the node that computes it. An input or an initializer has no node."""

    value: str
    op_type: str | None
    node: str | None
    path: tuple[Visit, ...]
    """The bodies around it, outermost first."""


@dataclass(frozen=True)
class FirstDifference(Place):
    against: str
    needs: Literal["nothing", "earlier_nodes", "whole_body"]
    """What else must run for the node to differ."""
    iteration: int | None
    """For a Loop that differs only as a whole: the first after which it does."""
    mismatch: str
    largest_difference: float
    rms: float


@dataclass(frozen=True)
class FirstTie(Place):
    """Where a difference starts that no node is at fault for."""

    against: str
    count: int
    """The elements that were rounded the other way. Zero if the node rounds inside."""
    rms: float
    """The greatest error norm of an output, over its own norm."""
    spread: float
    """The same for the trusted engine, once its weights move in their last places."""


@dataclass(frozen=True)
class FirstNaN(Place):
    count: int


@dataclass(frozen=True)
class UnreachedBody:
    path: tuple[Visit, ...]
    nodes: int
    is_certain: bool
    """False if there were too many iterations to follow."""


@dataclass(frozen=True)
class OutputCheck:
    name: str
    mismatch: str | None
    largest_difference: float
    rms: float
    """The error's norm over the expected output's."""


@dataclass(frozen=True)
class RunCheck:
    against: str
    """An engine, or the name of a data set."""
    outputs: tuple[OutputCheck, ...]


@dataclass(frozen=True)
class Failure:
    path: str
    message: str


@dataclass(frozen=True)
class OutputDrift:
    """How far an output is from the float32 model's, over all runs."""

    name: str
    relative_error: float
    largest_difference: float
    choices: int
    """A choice is an integer, or the position of the largest float along the last axis."""
    same_choices: int
    runs_of_another_shape: int


@dataclass(frozen=True)
class PrecisionCost:
    precision: str
    outputs: tuple[OutputDrift, ...]


@dataclass(frozen=True)
class ModelCheck:
    path: str
    status: Literal["ok", "rounding", "mismatch", "error"]
    runs: tuple[RunCheck, ...]
    errors: tuple[Failure, ...]
    late_compilations: int
    cost: PrecisionCost | None
    first_difference: FirstDifference | None
    first_tie: FirstTie | None
    first_nan: FirstNaN | None
    unreached: tuple[UnreachedBody, ...] | None
    """None if they were not looked for."""


@dataclass(frozen=True)
class Verification(Report):
    """True if every model passed."""

    passed: int
    failed: int
    skipped: tuple[str, ...]
    """The folders that have no data sets."""
    models: tuple[ModelCheck, ...]

    def __bool__(self) -> bool:
        return self.failed == 0

    def __str__(self) -> str:
        errors = (f"error in {e.path}: {e.message}" for model in self.models for e in model.errors)
        return "\n".join([*errors, super().__str__()])

    @property
    def largest_difference(self) -> float:
        """In any output of any run."""
        outputs = (each for model in self.models for run in model.runs for each in run.outputs)
        return max((each.largest_difference for each in outputs), default=0.0)

    @property
    def first_difference(self) -> FirstDifference | None:
        """Of the first model that has one."""
        return next(filter(None, (model.first_difference for model in self.models)), None)

    @property
    def first_nan(self) -> FirstNaN | None:
        """Of the first model that has one."""
        return next(filter(None, (model.first_nan for model in self.models)), None)


@dataclass(frozen=True)
class Reduction(Report):
    first_difference: FirstDifference
    original_nodes: int
    nodes: int
    input_elements: int
    mismatch: str
    """Of the model that was written."""


@dataclass(frozen=True)
class Repair(Report):
    changes: dict[str, int]
    """How many there were of each kind."""
    copied: tuple[str, ...]
    """The files of external data that were written beside the output."""


@dataclass(frozen=True)
class Cost:
    """Of one run."""

    ms: float
    multiply_adds: int
    bytes: int


@dataclass(frozen=True)
class NodeName:
    op_type: str
    name: str


@dataclass(frozen=True)
class ProfiledBody(Cost):
    name: str
    """The attribute that holds it, which is empty for the main graph."""
    nodes: tuple[ProfiledNode, ...]


@dataclass(frozen=True)
class ProfiledNode(Cost):
    """Its cost includes its bodies'."""

    op_type: str
    name: str
    own_ms: float
    iterations: int
    fused: tuple[NodeName, ...]
    """The other nodes that its steps stand for."""
    bodies: tuple[ProfiledBody, ...]


@dataclass(frozen=True)
class ProfiledKernel(Cost):
    name: str
    calls: int


@dataclass(frozen=True)
class ProfiledOperator(Cost):
    """All the nodes of one type, without their bodies."""

    op_type: str
    nodes: int


@dataclass(frozen=True)
class ProfiledStep(Cost):
    index: int
    kernel: str
    shapes: str
    nodes: tuple[NodeName, ...]
    calls: int


@dataclass(frozen=True)
class EstimatedStep:
    index: int
    ms: float
    one_thread_ms: float
    barriers: int
    tasks: int


@dataclass(frozen=True)
class Estimate:
    """What a run would take on so many threads, by its tasks and barriers."""

    threads: int
    ms: float
    one_thread_ms: float
    steps: tuple[EstimatedStep, ...] = field(repr=False)
    """The slowest first."""


@dataclass(frozen=True)
class Profile(Report):
    """It keeps the model and the inputs, for `write_trace`."""

    target: str
    threads: int
    runs: int
    run_ms: float
    """The median time of a run that nothing watches."""
    multiply_adds: int
    bytes: int
    weight_bytes: int
    input_bytes: int
    launches: int | None
    """Of one run. It and the next two are None unless the target is a GPU."""
    waits: int | None
    uploaded_bytes: int | None
    graph: ProfiledBody = field(repr=False)
    kernels: tuple[ProfiledKernel, ...] = field(repr=False)
    operators: tuple[ProfiledOperator, ...] = field(repr=False)
    steps: tuple[ProfiledStep, ...] = field(repr=False)
    estimate: Estimate | None = field(repr=False)
    _handle: _core.Report = field(repr=False)
    _model: object = field(repr=False)  # It keeps the callbacks alive, for write_trace.

    def write_html(self, path: str | os.PathLike[str]) -> None:
        """Write one page, with a flame view and the tables."""
        self._handle.write_html(encode_path(path, "a path"))

    def write_trace(self, path: str | os.PathLike[str]) -> None:
        """Run the model once more, and write a timeline that Perfetto opens.

        To stay near 100,000 events, it has only the first calls of each step.
        """
        self._handle.write_trace(encode_path(path, "a path"))


_types_of_fields = cache(get_type_hints)


def _decode(kind: Any, value: Any) -> Any:
    """Turn what `json` parsed into the declared type."""
    if value is None:
        return None
    if get_origin(kind) is UnionType:
        return _decode(get_args(kind)[0], value)
    if get_origin(kind) is tuple:
        return tuple(_decode(get_args(kind)[0], item) for item in value)
    if isinstance(kind, type) and is_dataclass(kind):
        fields = _types_of_fields(kind).items()
        return kind(**{name: _decode(own, value[name]) for name, own in fields})
    return float(value) if kind is float else value  # NaN and the infinities come as strings.
