"""The commands that are written in Python. src/cli/in_python.cpp has their flags."""

import json
import os
import shutil
import signal
import sys
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from ringlet._arguments import AsTyped
from ringlet._errors import Error, InvalidInput
from ringlet._language import terminal
from ringlet._language.model import LanguageModel
from ringlet._language.sampling import Sampling

_BAD_USAGE, _REFUSED, _FAULT = 2, 3, 4


class _UsageError(Exception):
    pass


@contextmanager
def _as_usage() -> Iterator[None]:
    try:
        yield
    except InvalidInput as error:
        raise _UsageError(error) from None


class _Arguments:
    """Each word is NAME=TEXT."""

    def __init__(self, words: tuple[str, ...]) -> None:
        self.pairs = [(word.partition("=")[0], word.partition("=")[2]) for word in words]
        self.last = dict(self.pairs)
        self.options: dict[str, Any] = {
            name.removeprefix("option."): AsTyped(text)
            for name, text in self.pairs
            if name.startswith("option.")
        }
        if "threads" in self.options:
            self.options["threads"] = int(self.options["threads"])

    def every(self, name: str) -> list[str]:
        return [text for each, text in self.pairs if each == name]

    def parsed(self, **kinds: Callable[[str], object]) -> dict[str, Any]:
        """Those of these flags that were given."""
        values = {}
        for name in kinds.keys() & self.last.keys():
            try:
                values[name] = kinds[name](self.last[name])
            except ValueError:
                what = "a whole number" if kinds[name] is int else "a number"
                flag = "--" + name.replace("_", "-")
                raise _UsageError(f"{flag} must be {what}, not {self.last[name]!r}") from None
        return values

    def sampling(self) -> dict[str, Any]:
        asked = self.parsed(max_tokens=int, temperature=float, top_k=int, top_p=float)
        asked["stop"] = self.every("stop")
        asked["seed"] = int(self.options["seed"]) if "seed" in self.options else None
        with _as_usage():
            Sampling(**asked)
        return asked

    def language_model(self) -> LanguageModel:
        return LanguageModel(
            self.last["model"], drafts="no_drafts" not in self.last, **self.options
        )


def _generate(given: _Arguments) -> None:
    sampling = given.sampling()
    terminal.generate(
        given.language_model(),
        given.last["prompt"],
        sampling,
        as_message="chat" in given.last,
        system=given.last.get("system"),
        as_json="json" in given.last,
    )


def _chat(given: _Arguments) -> None:
    sampling, system = given.sampling(), given.last.get("system")
    terminal.chat(given.language_model(), sampling, system=system, as_json="json" in given.last)


def _serve(given: _Arguments) -> None:
    from ringlet.serve import Limits, application, run

    counts = dict.fromkeys(
        ["max_body", "max_queue", "max_batch", "max_context", "max_sequences"], int
    )
    with _as_usage():
        limits = Limits(**given.parsed(sequence_timeout=float, **counts))
    address = given.parsed(port=int, host=str)
    if not 0 <= address.get("port", 0) < 2**16:
        raise _UsageError(f"--port must be from 0 to 65535, not {address['port']}")
    links = [text.split("=", 1) for text in given.every("state")]
    if any(len(link) != 2 for link in links):
        raise _UsageError("--state takes OUTPUT=INPUT")
    app = application(
        *given.every("model"),
        limits=limits,
        api_key=given.last.get("api_key", os.environ.get("RINGLET_API_KEY")),
        state=dict(links),
        **given.options,
    )

    def announce(url: str) -> None:
        for served in app.state.models.values():
            print(served.describe(), file=sys.stderr)
        print(
            json.dumps({"url": url}) if "json" in given.last else f"listening on {url}", flush=True
        )

    run(app, on_listening=announce, **address)


def _bench(given: _Arguments) -> None:
    from ringlet.serve import Limits, _bench

    asked = given.parsed(clients=int, runs=int, seconds=float, depth=int)
    if not 1 <= asked.get("clients", 0) <= _bench.MAX_CLIENTS:
        raise _UsageError(f"--clients must be given, and be from 1 to {_bench.MAX_CLIENTS}")
    with _as_usage():
        limits = Limits(max_queue=2 * asked["clients"], **given.parsed(max_batch=int))
    inputs = [pair for pair in given.pairs if pair[0] in ("input", "data", "dim", "shape")]
    result = _bench.measure(given.last["model"], given.options, limits, inputs, **asked)
    print(json.dumps(result) if "json" in given.last else _bench.describe(result))


def _devices(given: _Arguments) -> None:
    from ringlet._check.command import main

    sys.exit(main(given.every("target"), given.last["devices"], as_json="json" in given.last))


def main(command: str, *words: str) -> None:
    """Carry out a command, and exit with the status that docs/cli.md gives."""
    warnings.showwarning = lambda message, *_, **__: print(f"warning: {message}", file=sys.stderr)
    if command in ("generate", "chat"):
        signal.signal(signal.SIGPIPE, signal.SIG_DFL)
        sys.stdout.reconfigure(errors="replace")  # type: ignore[union-attr]
        sys.stdin.reconfigure(errors="surrogateescape")  # type: ignore[union-attr]
    given = _Arguments(words)
    try:
        commands = {
            "generate": _generate,
            "chat": _chat,
            "serve": _serve,
            "bench": _bench,
            "devices": _devices,
        }
        commands[command](given)
    except KeyboardInterrupt:
        print(file=sys.stderr)
        sys.exit(128 + signal.SIGINT)
    except (_UsageError, Error, ImportError, OSError) as error:
        print(f"error: {error}", file=sys.stderr)
        is_fault = type(error) is Error
        sys.exit(_BAD_USAGE if isinstance(error, _UsageError) else _FAULT if is_fault else _REFUSED)
    finally:
        for folder in given.every("temporary"):  # From src/cli/preparation.cpp.
            shutil.rmtree(folder, ignore_errors=True)
