"""Changes onnxruntime.InferenceSession so that every new session has Ringlet first.

The class is changed in place. That also reaches subclasses, and modules that imported it by name.
"""

import logging
import os
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import partial, wraps
from time import perf_counter
from typing import Any

import onnxruntime

from .. import _registration as provider
from .calls import CALLS, Session, note_bindings
from .ledger import Ledger
from .watch import SPIN_SECONDS, Watch, watched, watched_async

RINGLET, CPU = provider.get_ep_name(), "CPUExecutionProvider"
SPIN_KEY = "session.intra_op.spin_duration_us"


@dataclass(frozen=True)
class Settings:
    options: Mapping[str, object]  # The provider's.
    ledger: Ledger
    warn: Callable[[str], None]
    compares: bool = False


def install(options: Mapping[str, object]) -> None:
    """Do the work of ringlet.provider.install(). Under `ringlet exec`, the report stays."""
    settings: Settings | None = getattr(onnxruntime.InferenceSession, "_ringlet_settings", None)
    if settings is None:
        warn = partial(logging.getLogger("ringlet").warning, "ringlet: %s")
        _apply(Settings(options, Ledger(None), warn))
    else:
        _apply(Settings(options, settings.ledger, settings.warn, settings.compares))


def install_for_command(folder: str, options: Mapping[str, object], compares: bool) -> None:
    _apply(Settings(options, Ledger(folder), lambda message: None, compares))


def _apply(settings: Settings) -> None:
    sessions = onnxruntime.InferenceSession
    if not hasattr(sessions, "_ringlet_settings"):
        sessions._create_inference_session = _placing(sessions._create_inference_session)
        sessions._ringlet_watch = None
        for name, describe in CALLS.items():
            if hasattr(sessions, name):  # An older version gets only as far as being reported.
                setattr(sessions, name, watched(getattr(sessions, name), describe))
        if hasattr(sessions, "run_async"):
            sessions.run_async = watched_async(sessions.run_async)
        note_bindings()
    sessions._ringlet_settings = settings


class StandIn(str):
    """Ringlet's name, which also equals that of the provider that would have been first.

    Applications check that they got the provider that they asked for, and give up if not.
    """

    displaced: str

    def __eq__(self, other: object) -> bool:
        return other in (RINGLET, self.displaced)

    def __ne__(self, other: object) -> bool:
        return not self == other

    def __reduce__(self) -> tuple[Any, ...]:
        return str, (RINGLET,)

    __hash__ = str.__hash__


class Providers(list[str]):
    """A session's providers, which also equal the list that it would have had without Ringlet."""

    def __init__(self, others: list[str]) -> None:
        first = StandIn(RINGLET)
        first.displaced = others[0]
        super().__init__([first, *others])

    def __eq__(self, other: object) -> bool:
        return other in (self[:], self[1:])

    def __ne__(self, other: object) -> bool:
        return not self == other

    def __reduce__(self) -> tuple[Any, ...]:
        return list, (self[:],)


def _with_ringlet(providers: Any, provider_options: Any, ours: Mapping[str, object]) -> list[Any]:
    """The application's providers, in whichever form, as pairs after Ringlet."""
    if providers is None:
        pairs: list[Any] = []
    elif provider_options is None:
        pairs = [(each, {}) if isinstance(each, str) else each for each in providers]
    else:
        pairs = list(zip(providers, provider_options, strict=True))
    theirs: dict[str, object] = next((options for name, options in pairs if name == RINGLET), {})
    return [(RINGLET, {**theirs, **ours}), *(pair for pair in pairs if pair[0] != RINGLET)]


def _config_entry(options: Any, key: str) -> str | None:
    with suppress(RuntimeError):
        return str(options.get_session_config_entry(key))
    return None


@contextmanager
def _changed(options: Any, **changes: object) -> Iterator[None]:
    """SessionOptions cannot be copied, so the application's own are changed for a moment."""
    before = {name: getattr(options, name) for name in changes}
    try:
        for name, value in changes.items():
            setattr(options, name, value)
        yield
    finally:
        for name, value in before.items():
            setattr(options, name, value)


def _obstacle(options: Any, providers: Any) -> str | None:
    """Why the session had better be left as the application wants it."""
    provider.register()
    if not providers and options.has_providers():
        return "its SessionOptions choose the devices"
    if _config_entry(options, "ep.context_enable") == "1":
        return "the application saves the model that its own provider compiles"
    return None


def _name_of(session: Session) -> str:
    if session._model_path:
        return str(os.path.abspath(session._model_path))
    return f"{session.get_modelmeta().graph_name} ({len(session._model_bytes)} bytes in memory)"


def _twin_maker(session: Session, options: Any, settings: Settings) -> Callable[[], Session]:
    source = os.path.abspath(session._model_path) if session._model_path else session._model_bytes
    changes: dict[str, object] = {"optimized_model_filepath": "", "enable_profiling": False}
    if threads := settings.options.get("threads"):
        changes["intra_op_num_threads"] = threads

    def make() -> Session:
        class Twin(onnxruntime.InferenceSession):  # type: ignore[misc]
            _create_inference_session = (
                onnxruntime.InferenceSession._create_inference_session.__wrapped__
            )

        with _changed(options, **changes):
            return Twin(source, options, [CPU], enable_fallback=0)

    return make


def _watch(session: Session, options: Any, seconds: float, settings: Settings) -> None:
    """Record where a session that has Ringlet was placed, and stand by it if Ringlet has a part."""
    placement = provider.last_placement()
    if placement is None or RINGLET not in session._providers:
        raise RuntimeError("ONNX Runtime did not offer it to Ringlet")
    name = _name_of(session)
    reasons = "\n".join(
        f"{reason} ({count} {'node' if count == 1 else 'nodes'})"
        for reason, count in placement.declined.items()
    )
    if placement.total == 0:
        reasons = "ONNX Runtime reduced it to constants"
    account = settings.ledger.account(name, placement.total, placement.claimed, reasons)
    account.record.sessions += 1
    account.record.load_seconds += seconds
    session._providers = Providers([each for each in session._providers if each != RINGLET])
    if placement.claimed == 0:
        return
    session._ringlet_watch = Watch(
        account,
        _twin_maker(session, options, settings),
        lambda message: settings.warn(f"{name}: {message}"),
        settings.compares,
    )
    session.disable_fallback()  # The watch does that, without a word on standard output.
    if settings.compares:
        session._ringlet_watch.prepare_twin()  # While the model's file is still there.


def _try_ringlet(
    session: Session, create: Callable[..., None], providers: Any, provider_options: Any
) -> str | None:
    """Create the session with Ringlet first, or say why not."""
    settings: Settings = session._ringlet_settings
    options = session._sess_options or onnxruntime.SessionOptions()
    if obstacle := _obstacle(options, providers):
        return obstacle
    if options.optimized_model_filepath:  # Only a session that compiles nothing can write it.
        create(providers, provider_options)
    if settings.compares and _config_entry(options, SPIN_KEY) is None:
        options.add_session_config_entry(SPIN_KEY, str(round(SPIN_SECONDS * 1e6)))
    session._sess_options = options
    began = perf_counter()
    with _changed(options, optimized_model_filepath=""):
        create(_with_ringlet(providers, provider_options, settings.options), None)
    _watch(session, options, perf_counter() - began, settings)
    return None


def _placing(method: Callable[..., None]) -> Callable[..., None]:
    """Wrap what both the constructor and set_providers() end in."""

    @wraps(method)
    def create_session(self: Session, providers: Any, provider_options: Any, *rest: Any) -> None:
        def create(chosen: Any, chosen_options: Any) -> None:
            method(self, chosen, chosen_options, *rest)

        options = self._sess_options
        self._ringlet_watch = None
        try:
            obstacle = _try_ringlet(self, create, providers, provider_options)
        except Exception as error:
            obstacle = str(error)
        if obstacle is None:
            return
        self._sess_options = options
        create(providers, provider_options)  # If this fails too, it does so as it always has.
        name = _name_of(self)
        self._ringlet_settings.ledger.account(name, reasons=obstacle).record.sessions += 1
        self._ringlet_settings.warn(f"{name} is not on Ringlet: {obstacle}")

    return create_session
