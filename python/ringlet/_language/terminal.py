"""`ringlet generate` and `ringlet chat`."""

import contextlib
import json
import sys
import time
from collections.abc import Iterator
from typing import Any

from ringlet._errors import InvalidInput
from ringlet._language.decoder import CHUNK
from ringlet._language.model import LanguageModel, Prompt

# A model's text must not drive the terminal.
_CONTROL_CHARACTERS = {code: f"\\x{code:02x}" for code in (*range(32), *range(127, 160))}
del _CONTROL_CHARACTERS[ord("\n")], _CONTROL_CHARACTERS[ord("\t")]


def _show_progress(done: int, total: int) -> None:
    if total > CHUNK and sys.stderr.isatty():
        line = f"reading the prompt: {done} of {total} tokens" if done < total else ""
        print(f"\r\x1b[K{line}", end="", file=sys.stderr, flush=True)


def _write(
    model: LanguageModel, prompt: Prompt, sampling: dict[str, Any], as_json: bool
) -> Iterator[str]:
    """Print each piece as it comes, or else a line of JSON at the end, and pass the pieces on."""
    times = [time.perf_counter()]

    def progress(done: int, total: int) -> None:
        times[1:] = [time.perf_counter()]
        _show_progress(done, total)

    generation = model.generate(prompt, progress=progress, **sampling)
    escapes = _CONTROL_CHARACTERS if sys.stdout.isatty() else {}
    pieces = []
    for piece in generation:
        pieces.append(piece)
        yield piece
        if not as_json:
            sys.stdout.write(piece.translate(escapes))
            sys.stdout.flush()
    steps = max(len(generation.tokens) - 1, 0)  # The prompt's last step gave the first token.
    result = {
        "text": "".join(pieces),
        "tokens": generation.tokens,
        "prompt_tokens": generation.prompt_tokens,
        "finish_reason": generation.finish_reason,
        "prompt_ms": (times[-1] - times[0]) * 1e3,
        "tokens_per_second": steps / (time.perf_counter() - times[-1]),
    }
    print(json.dumps(result) if as_json else "", flush=True)


def _opening(system: str | None) -> list[dict[str, str]]:
    return [] if system is None else [{"role": "system", "content": system}]


def generate(
    model: LanguageModel,
    text: str,
    sampling: dict[str, Any],
    *,
    as_message: bool,
    system: str | None,
    as_json: bool,
) -> None:
    text = sys.stdin.read() if text == "-" else text
    messages = [*_opening(system), {"role": "user", "content": text}]
    list(_write(model, messages if as_message or system is not None else text, sampling, as_json))


def _lines() -> Iterator[str]:
    if not sys.stdin.isatty():
        yield from (line.rstrip("\r\n") for line in sys.stdin)
        return
    print("/new starts again, Ctrl-C stops an answer, and Ctrl-D leaves.", file=sys.stderr)
    with contextlib.suppress(ImportError):
        import readline  # noqa: F401  It gives input() its editing keys.
    try:
        while True:
            yield input("> ")
    except EOFError:
        print(file=sys.stderr)


def chat(
    model: LanguageModel, sampling: dict[str, Any], *, system: str | None, as_json: bool
) -> None:
    """Answer each line of standard input."""
    model.generate([*_opening(system), {"role": "user", "content": ""}], **sampling)  # Or refuse.
    messages = _opening(system)
    for line in filter(str.strip, _lines()):
        if line.strip() == "/new":
            messages = _opening(system)
            continue
        question = {"role": "user", "content": line}
        answer = ""
        try:
            for piece in _write(model, [*messages, question], sampling, as_json):
                answer += piece
        except (KeyboardInterrupt, InvalidInput) as error:
            if not sys.stdin.isatty():
                raise
            if isinstance(error, InvalidInput):
                print(f"error: {error}", file=sys.stderr)
                continue
            print()
        messages += [question, {"role": "assistant", "content": answer}]
