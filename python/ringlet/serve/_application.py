"""Puts the models, the routes and the gate together as an ASGI application."""

import os
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager
from typing import Any, NoReturn

from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4, generate_latest
from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.middleware import Middleware
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from ringlet._errors import InvalidInput
from ringlet.serve import _inference, _openai
from ringlet.serve._gate import Gate
from ringlet.serve._limits import RUN_TIMEOUT, Limits, Refusal
from ringlet.serve._metrics import Metrics
from ringlet.serve._served import Served


def _leave_to_the_gate(request: Request, error: Exception) -> NoReturn:
    assert isinstance(error, HTTPException)
    raise Refusal(error.status_code, f"{request.method} {request.scope['path']}: {error.detail}")


def application(
    *models: str | os.PathLike[str],
    limits: Limits = Limits(),  # noqa: B008  It is frozen.
    api_key: str | None = None,
    state: Mapping[str, str] | None = None,
    **options: Any,
) -> Starlette:
    """Load the models, and return the ASGI application that serves them.

    Each is a file, a folder, or a name on the Hugging Face hub. With `api_key`, every request but a
    check of health must have it as a bearer token. `state` has the outputs that feed inputs in a
    sequence, as `Model.stream` takes them. `options` are those of `ringlet.load`.
    """
    if not models:
        raise InvalidInput("there must be a model to serve")
    if api_key is not None and not api_key.strip():
        raise InvalidInput("the API key is empty")
    options.setdefault("timeout", RUN_TIMEOUT)
    metrics = Metrics()
    served: dict[str, Served] = {}
    for source in models:
        each = Served(source, options, state or {}, limits, metrics)
        if served.setdefault(each.name, each) is not each:
            raise InvalidInput(f"two of the models would be named {each.name!r}")
    for output in state or ():
        if not any(output in each.state for each in served.values()):
            raise InvalidInput(f"no model has an output {output!r} to keep as its state")

    async def scrape(_: Request) -> Response:
        return Response(generate_latest(metrics.registry), media_type=CONTENT_TYPE_PLAIN_0_0_4)

    @asynccontextmanager
    async def lifespan(_: Starlette) -> AsyncIterator[None]:
        yield
        for each in served.values():
            each.close()

    app = Starlette(
        routes=[*_inference.ROUTES, *_openai.ROUTES, Route("/metrics", scrape)],
        middleware=[Middleware(Gate, limits, api_key, metrics)],
        exception_handlers={HTTPException: _leave_to_the_gate},
        lifespan=lifespan,
    )
    app.router.redirect_slashes = False
    app.state.models = served
    return app
