"""The ways to run a session, each as a call that can be made again on another session.

A constructor has the parameters of the method that it stands for.
"""

from collections.abc import Callable, Sequence
from functools import partial, wraps
from typing import Any, Protocol

import onnxruntime

from .difference import Outputs

Session = Any


class Call(Protocol):
    def redo(self, other: Session) -> Any:
        """Make the call on another session, with all of its effects, and return its result."""

    def copy(self, other: Session) -> tuple["Call", Callable[[], Any]]:
        """Return a call that writes to nothing of the application's, and what makes it."""

    def outputs(self, session: Session, result: Any) -> Outputs:
        """Return what the call produced, given what it returned."""


class Run:
    method = "run"

    def __init__(self, output_names: Any, input_feed: Any, run_options: Any = None) -> None:
        self.names = output_names
        self.arguments = (output_names, input_feed, run_options)

    def redo(self, other: Session) -> Any:
        return getattr(other, self.method)(*self.arguments)

    def copy(self, other: Session) -> tuple[Call, Callable[[], Any]]:
        return self, partial(self.redo, other)

    def outputs(self, session: Session, result: Any) -> Outputs:
        names = self.names or [output.name for output in session.get_outputs()]
        return dict(zip(names, result, strict=True))


class RunWithValues(Run):
    method = "run_with_ort_values"

    def __init__(self, output_names: Any, input_dict_ort_values: Any, run_options: Any = None):
        super().__init__(output_names, input_dict_ort_values, run_options)


class RunWithVectors:
    def __init__(
        self,
        run_options: Any,
        feed_names: Sequence[str],
        feeds: Any,
        fetch_names: Sequence[str],
        fetches: Any,
        fetch_devices: Any,
    ) -> None:
        self.request = (run_options, feed_names, feeds, fetch_names)
        self.names, self.fetches, self.devices = fetch_names, fetches, fetch_devices

    def redo(self, other: Session) -> Any:
        return other.run_with_ortvaluevector(*self.request, self.fetches, self.devices)

    def copy(self, other: Session) -> tuple[Call, Callable[[], Any]]:
        call = RunWithVectors(*self.request, type(self.fetches)(), self.devices)
        return call, partial(call.redo, other)

    def outputs(self, session: Session, result: Any) -> Outputs:
        return {name: onnxruntime.OrtValue(self.fetches[i]) for i, name in enumerate(self.names)}


class RunWithBinding:
    def __init__(self, iobinding: Any, run_options: Any = None) -> None:
        self.binding, self.options = iobinding, run_options

    def redo(self, other: Session) -> Any:
        binding = _bind_again(self.binding, other, "input", "output")
        other.run_with_iobinding(binding, self.options)
        # Without the note, so that a later call still knows which outputs to allocate.
        bind = onnxruntime.IOBinding.bind_ortvalue_output.__wrapped__
        for name, value in zip(_notes(binding, "output"), binding.get_outputs(), strict=True):
            bind(self.binding, name, value)

    def copy(self, other: Session) -> tuple[Call, Callable[[], Any]]:
        binding = _bind_again(self.binding, other, "input")
        for name in _notes(self.binding, "output"):
            binding.bind_output(name)
        return RunWithBinding(binding), partial(other.run_with_iobinding, binding, self.options)

    def outputs(self, session: Session, result: Any) -> Outputs:
        return dict(zip(_notes(self.binding, "output"), self.binding.get_outputs(), strict=True))


CALLS: dict[str, Callable[..., Call]] = {
    "run": Run,
    "run_with_ort_values": RunWithValues,
    "run_with_ortvaluevector": RunWithVectors,
    "run_with_iobinding": RunWithBinding,
}


def _notes(binding: Any, side: str) -> dict[str, Any]:
    """How each input or output was bound, which a binding does not tell."""
    notes: dict[str, Any] = vars(binding).setdefault(f"_ringlet_{side}s", {})
    return notes


def _bind_again(binding: Any, other: Session, *sides: str) -> Any:
    again = other.io_binding()
    for side in sides:
        for name, (method, arguments, keywords) in _notes(binding, side).items():
            getattr(again, method)(name, *arguments, **keywords)
    return again


def _noting(bind: Callable[..., None], side: str) -> Callable[..., None]:
    @wraps(bind)
    def bind_and_note(self: Any, name: str, *arguments: Any, **keywords: Any) -> None:
        bind(self, name, *arguments, **keywords)
        _notes(self, side)[name] = (bind.__name__, arguments, keywords)

    return bind_and_note


def _forgetting(clear: Callable[..., None], side: str) -> Callable[..., None]:
    @wraps(clear)
    def clear_and_forget(self: Any) -> None:
        clear(self)
        _notes(self, side).clear()

    return clear_and_forget


def note_bindings() -> None:
    """Have every IOBinding remember what it is given."""
    binding = onnxruntime.IOBinding
    binding.bind_cpu_input = _noting(binding.bind_cpu_input, "input")
    for side in ("input", "output"):
        for method in (f"bind_{side}", f"bind_ortvalue_{side}"):
            setattr(binding, method, _noting(getattr(binding, method), side))
        clear = f"clear_binding_{side}s"
        setattr(binding, clear, _forgetting(getattr(binding, clear), side))
