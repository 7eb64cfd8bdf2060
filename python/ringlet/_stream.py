"""Running a model again and again, with some outputs fed back."""

import contextlib
import operator
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any, SupportsIndex

from ringlet import _core
from ringlet._arguments import as_dict, as_names
from ringlet._errors import InvalidInput

if TYPE_CHECKING:
    from ringlet._model import Model


def _as_int64(number: SupportsIndex, what: str) -> int:
    with contextlib.suppress(TypeError):
        if abs(whole := operator.index(number)) < 2**63:
            return whole
    raise InvalidInput(f"{what} must be an integer of 64 bits, not {number!r}")


class Stream:
    """A model and the state that it carries from run to run, from `Model.stream`.

    While it is running, any other use of it raises `InvalidInput`: give each thread a fork.
    """

    __module__ = "ringlet"

    model: "Model"
    links: tuple[tuple[str, str], ...]
    """Each fed-back output's name, and that of the input which it feeds."""

    def __init__(self, model: "Model", patterns: dict[str, str], core: _core.Stream) -> None:
        self.model = model
        self.links = tuple(core.links())
        self._patterns = patterns
        self._core = core

    def run(
        self,
        inputs: Mapping[str, Any],
        outputs: Iterable[str] | None = None,
        out: Mapping[str, Any] | None = None,
        *,
        on_device: bool = False,
        timeout: float | None = None,
    ) -> dict[str, Any]:
        """As `Model.run`, but fed-back inputs may be left out, and fed-back outputs are.

        A merged decoder's placeholder leaves its input unchanged. A run that fails leaves
        them all so.
        """
        if type(inputs) is not dict:
            inputs = as_dict(inputs, "the inputs")
        if outputs is None and out is None and not on_device and timeout is None:
            return self._core.run(inputs)
        names = self._choose(outputs)
        return self._core.run_with(
            inputs,
            names,
            {} if out is None else as_dict(out, "out"),
            bool(on_device),
            float(timeout or 0),
        )

    def _choose(self, outputs: Iterable[str] | None) -> list[str]:
        fed_back = dict(self.links)
        if outputs is None:
            return [port.name for port in self.model.outputs if port.name not in fed_back]
        names = as_names(outputs)
        for name in names:
            if name in fed_back:
                raise InvalidInput(f"output {name!r} is fed back; state() has it after the run")
        return names

    def state(self) -> dict[str, Any]:
        """Return a copy of what each fed-back input will be in the next run."""
        return {name: self._core.state(name) for _, name in self.links}

    def set_state(self, values: Mapping[str, Any]) -> None:
        """Replace some fed-back inputs with copies of these, or on failure none of them."""
        unchanged = self._core.fork()
        try:
            for name, value in as_dict(values, "the state").items():
                self._core.set_state(name, value)
        except BaseException:
            self._core = unchanged
            raise

    def rewind(self, count: SupportsIndex) -> None:
        """Take back the last `count` positions that runs wrote to the KV caches.

        It fails, and changes nothing, if a state has been replaced since then: a recurrent state,
        or a window that has dropped positions.
        """
        self._core.rewind(_as_int64(count, "the count"))

    def select(self, rows: Iterable[SupportsIndex], other: "Stream | None" = None) -> None:
        """Make sequence i of each state, on its first axis, what sequence `rows[i]` was.

        The sequences of `other`, a stream of the same model, are numbered after this one's. The
        shorter KV caches are then padded with zeros.
        """
        if not isinstance(rows, Iterable):
            raise InvalidInput(f"the rows must be a list of integers, not {rows!r}")
        if other is not None and not isinstance(other, Stream):
            raise InvalidInput(f"the other rows must be a stream's, not {type(other).__name__}'s")
        numbers = [_as_int64(row, "each row") for row in rows]
        self._core.select(numbers, None if other is None else other._core)

    def reset(self) -> None:
        """Go back to the initial values."""
        self._core.reset()

    def fork(self) -> "Stream":
        """Return a stream that goes on from the same state, independently."""
        return Stream(self.model, self._patterns, self._core.fork())

    __copy__ = fork

    def __getstate__(self) -> dict[str, Any]:
        copy = self.fork()
        now = copy.state()
        copy.reset()
        initial = copy.state()
        # Where both are None the input may well be one that cannot be absent, and has not been set.
        now = {name: x for name, x in now.items() if x is not None or initial[name] is not None}
        return {"model": self.model, "patterns": self._patterns, "initial": initial, "now": now}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(vars(state["model"].stream(state["patterns"], state["initial"])))
        self.set_state(state["now"])

    def __repr__(self) -> str:
        return f"<ringlet.Stream {', '.join(f'{output} -> {fed}' for output, fed in self.links)}>"
