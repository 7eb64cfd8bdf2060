"""The routes of OpenAI's protocol: completions, chat completions and the list of models."""

import asyncio
import time
import uuid
from collections.abc import AsyncIterator
from dataclasses import fields, replace
from typing import Annotated, Any

from pydantic import ConfigDict, Field
from starlette.concurrency import run_in_threadpool
from starlette.requests import Request
from starlette.responses import Response, StreamingResponse
from starlette.routing import Route

from ringlet._errors import InvalidInput
from ringlet._language.completion import Completion
from ringlet._language.sampling import Sampling
from ringlet._language.tokenizer import PromptTooLong
from ringlet.serve._errors import as_refusal, json_bytes, json_response, openai_error
from ringlet.serve._gate import Exchange
from ringlet.serve._scheduler import Job, Piece
from ringlet.serve._served import Served, find_model
from ringlet.serve._tensors import Strict

# What Ringlet does not do, with the values that ask for nothing. Other keys are ignored.
_UNSUPPORTED: dict[str, list[object]] = {
    "tools": [], "functions": [], "tool_choice": ["none", "auto"], "logit_bias": [], "logprobs": [],
    "top_logprobs": [], "echo": [], "suffix": [], "best_of": [1], "audio": [],
    "response_format": [{"type": "text"}], "modalities": [["text"]],
    "repetition_penalty": [1], "min_p": [], "stop_token_ids": [],
}  # fmt: skip
_STARTED = int(time.time())


class _StreamOptions(Strict):
    include_usage: bool | None = None


class _Asked(Strict):
    model_config = ConfigDict(strict=True, extra="allow")  # Sampling checks its own.

    model: str
    n: Annotated[int, Field(ge=1)] | None = None
    stream: bool | None = None
    stream_options: _StreamOptions | None = None


class _Text(_Asked):
    prompt: Any


class _Chat(_Asked):
    messages: Annotated[list[dict[str, Any]], Field(min_length=1, fail_fast=True)]


def _sampling_of(asked: _Asked) -> Sampling:
    given = {key: value for key, value in (asked.model_extra or {}).items() if value is not None}
    for key, neutral in _UNSUPPORTED.items():
        if given.get(key) and given[key] not in neutral:
            raise InvalidInput(f"{key} is not supported")
    settings = {"temperature": 1, "max_tokens": None if isinstance(asked, _Chat) else 16}
    settings |= {field.name: given[field.name] for field in fields(Sampling) if field.name in given}
    settings["max_tokens"] = given.get("max_completion_tokens", settings["max_tokens"])
    if settings.get("top_k") == -1:  # As other servers spell "all".
        del settings["top_k"]
    return Sampling(**settings)  # type: ignore[arg-type]


def _prompts_of(asked: _Text | _Chat) -> list[Any]:
    if isinstance(asked, _Chat):
        return [asked.messages]
    first = asked.prompt[0] if isinstance(asked.prompt, list) and asked.prompt else None
    return asked.prompt if isinstance(first, str | list) else [asked.prompt]


def _begin(served: Served, body: _Text | _Chat) -> list[Completion]:
    """One for each choice of each prompt."""
    assert served.language
    language, sampling, prompts = served.language[0], _sampling_of(body), _prompts_of(body)
    choices, most = body.n or 1, served.limits.max_batch
    if len(prompts) * choices > most:
        raise InvalidInput(
            f"{len(prompts) * choices} choices are asked for, but the limit is {most}"
        )
    context = min(language.context_length, served.limits.max_context)
    completions = []
    for prompt in prompts:
        for choice in range(choices):
            seed = None if sampling.seed is None else sampling.seed + choice
            completion = language._begin(prompt, replace(sampling, seed=seed), context)
            if (sampling.max_tokens or 0) > completion.room:
                raise PromptTooLong(
                    f"the prompt has {len(completion.prompt)} tokens and max_tokens is "
                    f"{sampling.max_tokens}, but the context is {context}"
                )
            completions.append(completion)
    return completions


class _Answer:
    """The completions of one request, which end with it."""

    def __init__(self, asked: _Text | _Chat, completions: list[Completion]) -> None:
        self._asked, self._completions = asked, completions
        self._is_chat = isinstance(asked, _Chat)
        self._queue: asyncio.Queue[Piece | Exception] = asyncio.Queue()
        kind = "chat.completion.chunk" if asked.stream else "chat.completion"
        self._header = {
            "id": f"{'chat' * self._is_chat}cmpl-{uuid.uuid4().hex}",
            "object": kind if self._is_chat else "text_completion",
            "created": int(time.time()),
            "model": asked.model,
        }

    def start(self, served: Served, exchange: Exchange) -> None:
        assert served.language
        for number, completion in enumerate(self._completions):
            if completion.finish_reason:
                self._queue.put_nowait((number, "", completion.finish_reason))
                continue
            job = Job(number, completion, self._queue)
            exchange.callback(job.cancel)
            served.language[1].submit(job)

    async def _pieces(self) -> AsyncIterator[Piece]:
        unfinished = len(self._completions)
        while unfinished:
            piece = await self._queue.get()
            if isinstance(piece, Exception):
                raise piece
            unfinished -= piece[2] is not None
            yield piece

    def _choice(self, number: int, text: str, reason: str | None, **message: str) -> dict[str, Any]:
        key = "delta" if self._asked.stream else "message"
        content = {key: message | {"content": text}} if self._is_chat else {"text": text}
        return {"index": number, **content, "logprobs": None, "finish_reason": reason}

    def _usage(self) -> dict[str, int]:
        read = sum(len(each.prompt) for each in self._completions[:: self._asked.n or 1])
        written = sum(len(each.tokens) for each in self._completions)
        return {"prompt_tokens": read, "completion_tokens": written, "total_tokens": read + written}

    async def whole(self) -> dict[str, Any]:
        pieces = [piece async for piece in self._pieces()]
        choices = []
        for number, completion in enumerate(self._completions):
            text = "".join(piece[1] for piece in pieces if piece[0] == number)
            choices.append(self._choice(number, text, completion.finish_reason, role="assistant"))
        return self._header | {"choices": choices, "usage": self._usage()}

    async def events(self) -> AsyncIterator[bytes]:
        def event(content: dict[str, Any]) -> bytes:
            return b"data: %b\n\n" % json_bytes(content)

        for number in range(len(self._completions) if self._is_chat else 0):
            yield event(
                self._header | {"choices": [self._choice(number, "", None, role="assistant")]}
            )
        try:
            async for piece in self._pieces():
                yield event(self._header | {"choices": [self._choice(*piece)]})
            if self._asked.stream_options and self._asked.stream_options.include_usage:
                yield event(self._header | {"choices": [], "usage": self._usage()})
        except Exception as error:  # The status has been sent.
            yield event(openai_error(as_refusal(error)))
        yield b"data: [DONE]\n\n"


async def _complete(request: Request, kind: type[_Text] | type[_Chat]) -> Response:
    exchange = Exchange.of(request)
    asked = kind.model_validate_json(exchange.body)
    served = find_model(request, asked.model)
    if served.language is None:
        raise InvalidInput(f"{served.name} is no language model, and takes only tensors, under /v2")
    answer = _Answer(asked, await run_in_threadpool(_begin, served, asked))
    answer.start(served, exchange)
    if not asked.stream:
        return json_response(await answer.whole())
    headers = {"Cache-Control": "no-cache"}
    return StreamingResponse(answer.events(), headers=headers, media_type="text/event-stream")


async def _complete_text(request: Request) -> Response:
    return await _complete(request, _Text)


async def _complete_chat(request: Request) -> Response:
    return await _complete(request, _Chat)


def _card_of(served: Served) -> dict[str, Any]:
    return {"id": served.name, "object": "model", "created": _STARTED, "owned_by": "ringlet"}


async def _models(request: Request) -> Response:
    cards = [_card_of(each) for each in request.app.state.models.values() if each.language]
    return json_response({"object": "list", "data": cards})


async def _model(request: Request) -> Response:
    return json_response(_card_of(find_model(request, request.path_params["name"])))


ROUTES = [
    Route("/v1/chat/completions", _complete_chat, methods=["POST"]),
    Route("/v1/completions", _complete_text, methods=["POST"]),
    Route("/v1/models", _models),
    Route("/v1/models/{name:path}", _model),
]
