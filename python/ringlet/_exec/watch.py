"""Stands by a session that is on Ringlet: counts its calls, compares them, and rescues them."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property, wraps
from time import perf_counter, sleep
from typing import Any

import onnxruntime

from .calls import Call, Run, Session
from .difference import Outputs, difference
from .files import ModelFiles
from .ledger import Account

# In a comparison, ONNX Runtime's idle threads spin for as long as Ringlet's do. Its own 40 ms would
# take cores from Ringlet's call, and with none at all Silero takes it twice as long.
SPIN_SECONDS = 0.002
SETTLING_SECONDS = 1.25 * SPIN_SECONDS
# Waking threads and refilling caches take about 0.2 ms, which a longer call hardly shows.
LONGEST_WARMED_CALL = 0.01
TERMINATED = "terminate flag"  # In ONNX Runtime's error for a run that the application ended.


@dataclass(frozen=True)
class Rehearsal:
    """What the CPU provider made of a call."""

    outputs: Outputs
    seconds: float


def _run_copy(call: Call, session: Session) -> Rehearsal:
    copy, run = call.copy(session)
    began = perf_counter()
    result = run()
    seconds = perf_counter() - began
    return Rehearsal(copy.outputs(session, result), seconds)


def _warm_up(call: Call, session: Session) -> None:
    """Repeat a call until this session's threads are awake, and the other's are asleep."""
    _, run = call.copy(session)
    until = perf_counter() + SETTLING_SECONDS
    run()
    while perf_counter() < until:
        run()


def _unwatched(session: Session) -> Session:
    """The same session, without its watch or what a subclass adds."""
    bare = object.__new__(onnxruntime.InferenceSession)
    vars(bare).update(vars(session), _ringlet_watch=None)
    return bare


class Watch:
    def __init__(
        self,
        account: Account,
        files: ModelFiles,
        make_twin: Callable[[], Session],
        warn: Callable[[str], None],
        compares: bool,
    ) -> None:
        self.account = account
        self.files = files
        self.compares = compares
        self.has_given_up = False
        self._make_twin = make_twin
        self._warn = warn
        self._knows_if_random = False
        self._settled_at = 0.0  # When Ringlet's threads fall asleep after a long call.

    @cached_property
    def twin(self) -> Session:
        """The same model on the CPU provider."""
        began = perf_counter()
        twin = self._make_twin()
        self.account.record.cpu_load_seconds += perf_counter() - began
        return twin

    def prepare_twin(self) -> bool:
        try:
            return self.twin is not None
        except Exception as error:
            self.compares = False
            self.cannot_compare(error)
            return False

    def remark(self, text: str) -> None:
        """Say something of the session, in the report or as a warning."""
        record = self.account.record
        earlier = record.remarks.decode().splitlines()
        record.write("remarks", "\n".join(dict.fromkeys([*earlier, text])))
        self._warn(text)

    def count(self, seconds: float) -> None:
        record = self.account.record
        record.calls += 1
        record.seconds += seconds

    def rehearse(self, call: Call, session: Session) -> Rehearsal | None:
        """Make a call on the twin. That comes first, as the real one may overwrite its inputs."""
        sleep(max(0.0, self._settled_at - perf_counter()))
        try:
            rehearsal = _run_copy(call, self.twin)
            if not self._knows_if_random:
                self._knows_if_random = True
                if difference(_run_copy(call, self.twin).outputs, rehearsal.outputs):
                    self.account.record.is_random = True
            # Extra runs would move a seeded model along its sequence.
            if rehearsal.seconds > LONGEST_WARMED_CALL or self.account.record.is_random:
                sleep(SETTLING_SECONDS)
                return rehearsal
            _warm_up(call, self.twin)
            rehearsal = _run_copy(call, self.twin)
        except Exception as error:
            self.cannot_compare(error)
            return None
        with suppress(Exception):  # The real call will deal with that.
            _warm_up(call, _unwatched(session))
        return rehearsal

    def compare(self, call: Call, result: Any, seconds: float, rehearsal: Rehearsal) -> None:
        if rehearsal.seconds > LONGEST_WARMED_CALL:
            self._settled_at = perf_counter() + SETTLING_SECONDS
        try:
            found = difference(call.outputs(self.twin, result), rehearsal.outputs)
        except Exception as error:  # Such as for a type that NumPy lacks.
            self.cannot_compare(error)
            return
        record = self.account.record
        record.compared += 1
        record.compared_seconds += seconds
        record.cpu_seconds += rehearsal.seconds
        record.unequal += found.is_unequal
        if found.relative > record.relative:
            record.relative, record.absolute = found.relative, found.absolute
            record.write("output", found.output)

    def cannot_compare(self, error: Exception) -> None:
        self.account.record.write("cpu_failure", str(error))

    def rescue(self, call: Call, failure: str) -> Any:
        """Make on the twin a call that failed, and if that works then all later ones too.

        If the twin fails as well, its error is the one that the application is used to.
        """
        result = call.redo(self.twin)
        self.account.record.reruns += 1
        if not self.has_given_up:
            self.has_given_up = True
            self.account.record.write("failure", failure)
            self._warn(f"a call failed, so the CPU provider takes over: {failure}")
        return result

    def can_rescue(self, failure: str) -> bool:
        """Whether Ringlet may be at fault, and there is a twin to turn to."""
        return "Ringlet" in failure and TERMINATED not in failure and self.prepare_twin()


def watched(method: Callable[..., Any], describe: Callable[..., Call]) -> Callable[..., Any]:
    """Wrap a session's method of running. `describe` takes the same arguments."""

    @wraps(method)
    def run(self: Session, *arguments: Any, **keywords: Any) -> Any:
        watch: Watch | None = self._ringlet_watch
        if watch is None:
            return method(self, *arguments, **keywords)
        if watch.has_given_up:
            return watch.rescue(describe(*arguments, **keywords), "")
        rehearsal = None
        if watch.compares:
            rehearsal = watch.rehearse(describe(*arguments, **keywords), self)
        began = perf_counter()
        try:
            result = method(self, *arguments, **keywords)
        except Exception as error:
            failure = str(error)
            if not watch.can_rescue(failure):
                raise
        else:
            seconds = perf_counter() - began
            watch.count(seconds)
            if rehearsal is not None:
                watch.compare(describe(*arguments, **keywords), result, seconds, rehearsal)
            return result
        return watch.rescue(describe(*arguments, **keywords), failure)

    return run


def watched_async(method: Callable[..., None]) -> Callable[..., None]:
    @wraps(method)
    def run_async(
        self: Session,
        output_names: Any,
        input_feed: Any,
        callback: Callable[[Any, Any, str], None],
        user_data: Any,
        run_options: Any = None,
    ) -> None:
        watch: Watch | None = self._ringlet_watch
        if watch is None:
            return method(self, output_names, input_feed, callback, user_data, run_options)
        call = Run(output_names, input_feed, run_options)
        rehearsal = watch.rehearse(call, self) if watch.compares else None

        def finish(result: Any, data: Any, failure: str) -> None:
            seconds = perf_counter() - began
            if not failure:
                watch.count(seconds)
                if rehearsal is not None:
                    watch.compare(call, result, seconds, rehearsal)
            elif watch.can_rescue(failure):
                try:
                    result, failure = watch.rescue(call, failure), ""
                except Exception as error:
                    failure = str(error)
            callback(result, data, failure)

        began = perf_counter()
        return method(self, output_names, input_feed, finish, user_data, run_options)

    return run_async
