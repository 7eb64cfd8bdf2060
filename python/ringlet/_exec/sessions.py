"""Changes onnxruntime.InferenceSession so that new sessions have Ringlet first.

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
from .files import ModelFiles
from .ledger import Account, Ledger
from .providers import (
    CPU,
    MIGRAPHX,
    RINGLET,
    Pairs,
    Providers,
    accelerators,
    as_pairs,
    has_migraphx,
    offer_migraphx,
    preferred,
)
from .watch import SPIN_SECONDS, Watch, watched, watched_async

SPIN_KEY = "session.intra_op.spin_duration_us"
DATA_FOLDER_KEY = "session.model_external_initializers_file_folder_path"

Create = Callable[[Any, Any], None]  # Takes providers and their options.


@dataclass(frozen=True)
class Settings:
    options: Mapping[str, object]  # The provider's.
    ledger: Ledger
    warn: Callable[[str], None]
    compares: bool = False

    @property
    def stands_in_for_migraphx(self) -> bool:
        return str(self.options.get("target")).startswith("hip")


def install(options: Mapping[str, object]) -> None:
    """Do the work of ringlet.provider.install(). Under `ringlet exec`, the report stays."""
    settings: Settings | None = getattr(onnxruntime.InferenceSession, "_ringlet_settings", None)
    if settings is None:
        warn = partial(logging.getLogger("ringlet").warning, "ringlet: %s")
        _apply(Settings(options, Ledger(None), warn))
    else:
        _apply(Settings(options, settings.ledger, settings.warn, settings.compares))


def install_for_command(folder: str, options: Mapping[str, object], compares: int) -> None:
    _apply(Settings(options, Ledger(folder), lambda message: None, bool(compares)))


def _apply(settings: Settings) -> None:
    sessions = onnxruntime.InferenceSession
    if not hasattr(sessions, "_ringlet_settings"):
        sessions._create_inference_session = _placing(sessions._create_inference_session)
        sessions._reset_session = _keeping_model(sessions._reset_session)
        sessions._ringlet_watch = None
        for name, describe in CALLS.items():
            if hasattr(sessions, name):  # An older version gets only as far as being reported.
                setattr(sessions, name, watched(getattr(sessions, name), describe))
        if hasattr(sessions, "run_async"):
            sessions.run_async = watched_async(sessions.run_async)
        note_bindings()
    sessions._ringlet_settings = settings
    if settings.stands_in_for_migraphx:
        offer_migraphx()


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


def _twin_maker(
    files: ModelFiles, options: Any, ours: Mapping[str, object]
) -> Callable[[], Session]:
    """`ours` has the options that Ringlet was given."""
    changes: dict[str, object] = {"optimized_model_filepath": "", "enable_profiling": False}
    if threads := int(str(ours.get("threads", 0))):
        changes["intra_op_num_threads"] = threads

    def require_unchanged() -> None:
        if changed := files.changed_file():
            raise RuntimeError(f"{changed} has changed since the session was made")

    def make() -> Session:
        class Twin(onnxruntime.InferenceSession):  # type: ignore[misc]
            _create_inference_session = (
                onnxruntime.InferenceSession._create_inference_session.__wrapped__
            )

        for limit in ("timeout", "memory_limit"):
            if str(ours.get(limit, "")).strip("0."):
                raise RuntimeError(f"it would not keep to the {limit}")
        require_unchanged()
        with _changed(options, **changes):
            twin = Twin(files.source, options, [CPU], enable_fallback=0)
        require_unchanged()
        return twin

    return make


def _record_placement(session: Session, seconds: float, settings: Settings) -> Account:
    placement = provider.last_placement()
    if placement is None or RINGLET not in session._providers:
        raise RuntimeError("ONNX Runtime did not offer it to Ringlet")
    name = _name_of(session)
    account = settings.ledger.account(name, placement.total, placement.claimed, placement.reasons)
    account.record.sessions += 1
    account.record.load_seconds += seconds
    return account


def _create_with_ringlet(session: Session, create: Create, options: Any, pairs: Pairs) -> None:
    """Put Ringlet first, and stand by the session if Ringlet has a part in it."""
    settings: Settings = session._ringlet_settings
    ours = {**dict(pairs).get(RINGLET, {}), **settings.options}
    remarks: list[str] = []
    if replaces := settings.stands_in_for_migraphx and MIGRAPHX in dict(pairs):
        ours, remarks = provider.from_migraphx(dict(pairs)[MIGRAPHX], ours)
        pairs = [pair for pair in pairs if pair[0] != MIGRAPHX or has_migraphx()]
    if settings.compares and _config_entry(options, SPIN_KEY) is None:
        options.add_session_config_entry(SPIN_KEY, str(round(SPIN_SECONDS * 1e6)))
    source = session._model_path or session._model_bytes
    files = ModelFiles(source, _config_entry(options, DATA_FOLDER_KEY))
    session._sess_options = options
    began = perf_counter()
    # The provider sees a run's options only if nodes run on the thread that called.
    sequential = onnxruntime.ExecutionMode.ORT_SEQUENTIAL
    with _changed(options, optimized_model_filepath="", execution_mode=sequential):
        create([(RINGLET, ours), *(pair for pair in pairs if pair[0] != RINGLET)], None)
    account = _record_placement(session, perf_counter() - began, settings)
    others = [each for each in session._providers if each != RINGLET]
    session._providers = Providers(list(dict.fromkeys([MIGRAPHX] * replaces + others)))
    if account.record.claimed == 0:
        return
    name = _name_of(session)
    watch = session._ringlet_watch = Watch(
        account,
        files,
        _twin_maker(files, options, ours),
        lambda message: settings.warn(f"{name}: {message}"),
        settings.compares,
    )
    if displaced := [each for each in preferred(dict(pairs)) if each in others]:
        remarks.append(f"Ringlet goes ahead of {', '.join(displaced)}")
    for remark in remarks:
        watch.remark(remark)
    session.disable_fallback()  # The watch does that, without a word on standard output.
    if settings.compares:
        watch.prepare_twin()  # While the model's file is still there.


def _place(session: Session, create: Create, providers: Any, provider_options: Any) -> str | None:
    """Create the session with Ringlet first, or else as the application asked, and say why."""
    given = session._sess_options

    def create_as_asked() -> None:
        session._sess_options = given
        create(providers, provider_options)  # If this fails, it does so as it always has.

    try:
        options = given or onnxruntime.SessionOptions()
        obstacle = _obstacle(options, providers)
        if obstacle is None:
            pairs = as_pairs(providers, provider_options)
            has_target = "target" in session._ringlet_settings.options
            rivals = [] if has_target else accelerators(dict(pairs))
            # Only a session that compiles nothing can write an optimised model.
            if rivals or options.optimized_model_filepath:
                create_as_asked()
            if working := [name for name in rivals if name in session._providers]:
                return f"it has {working[0]}, and no target was given"
            rest = [pair for pair in pairs if pair[0] not in rivals]
            _create_with_ringlet(session, create, options, rest)
            return None
    except Exception as error:
        obstacle = str(error)
    create_as_asked()
    return obstacle


def _placing(method: Callable[..., None]) -> Callable[..., None]:
    """Wrap what both the constructor and set_providers() end in."""

    @wraps(method)
    def create_session(self: Session, providers: Any, provider_options: Any, *rest: Any) -> None:
        def create(chosen: Any, chosen_options: Any) -> None:
            method(self, chosen, chosen_options, *rest)

        self._ringlet_watch = None
        obstacle = _place(self, create, providers, provider_options)
        if obstacle is not None:
            name = _name_of(self)
            self._ringlet_settings.ledger.account(name, reasons=obstacle).record.sessions += 1
            self._ringlet_settings.warn(f"{name} is not on Ringlet: {obstacle}")

    return create_session


def _keeping_model(method: Callable[..., None]) -> Callable[..., None]:
    """Wrap what set_providers() calls to drop the session and load its file again."""

    @wraps(method)
    def reset_session(self: Session, *arguments: Any) -> None:
        watch: Watch | None = self._ringlet_watch
        if watch is not None and (changed := watch.files.changed_file()):
            watch.remark(f"set_providers() left the session as it was, as {changed} has changed")
        else:
            method(self, *arguments)

    return reset_session
