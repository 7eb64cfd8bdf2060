"""What every request passes: the key, the limits, and a watch for its client leaving."""

import asyncio
import hmac
import re
import time
import zlib
from contextlib import ExitStack

from starlette.datastructures import Headers
from starlette.requests import ClientDisconnect, Request
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from ringlet.serve._errors import as_refusal, error_response
from ringlet.serve._limits import PATIENCE, Limits, Refusal
from ringlet.serve._metrics import Metrics

_OPEN_PATHS = {"/v2/health/live", "/v2/health/ready", "/health"}
_LOCAL_PAGE = re.compile(r"https?://(localhost|127\.0\.0\.1|\[::1\])(:\d+)?")
_CLIENT_LEFT = 499
_GZIP_OR_ZLIB = 32 + zlib.MAX_WBITS


class Exchange(ExitStack):
    """One request. What is pushed on it runs when the answer ends, or the client leaves."""

    body = b""
    model = ""
    status = 0  # Once the answer has begun.
    is_answered = False

    @staticmethod
    def of(request: Request) -> "Exchange":
        exchange: Exchange = request.scope["ringlet.exchange"]
        return exchange


class Gate:
    def __init__(self, app: ASGIApp, limits: Limits, api_key: str | None, metrics: Metrics) -> None:
        self._app, self._limits, self._metrics = app, limits, metrics
        self._key = None if api_key is None else api_key.encode(errors="surrogateescape")
        self._held = 0
        metrics.queue.set_function(lambda: self._held)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        began = time.perf_counter()
        path = scope["path"].removeprefix(scope.get("root_path", "").rstrip("/"))
        is_openai = path.startswith("/v1/")
        exchange = Exchange()

        async def answer(message: Message) -> None:
            exchange.status = message.get("status", exchange.status)
            exchange.is_answered = "status" not in message and not message.get("more_body")
            try:
                await send(message)
            except OSError:
                raise ClientDisconnect from None

        try:
            with exchange:
                headers = Headers(scope=scope)
                if path not in _OPEN_PATHS:
                    self._authorise(headers)
                if scope["method"] == "POST":
                    self._admit(exchange, is_openai)
                    exchange.body = await self._read_body(headers, Request(scope, receive))
                await self._run_while_wanted(
                    {**scope, "ringlet.exchange": exchange}, receive, answer
                )
        except ClientDisconnect:
            exchange.status = _CLIENT_LEFT
        except Exception as error:
            refusal = as_refusal(error)
            if not exchange.status:
                await error_response(refusal, is_openai)(scope, receive, send)
            exchange.status = refusal.status
        if scope["method"] == "POST":
            self._metrics.requests.labels(exchange.model, exchange.status).inc()
            self._metrics.seconds.labels(exchange.model).observe(time.perf_counter() - began)

    def _authorise(self, headers: Headers) -> None:
        if self._key is None:
            # Any page that the user opens can have the browser post to loopback.
            if "origin" in headers and not _LOCAL_PAGE.fullmatch(headers["origin"]):
                raise Refusal(403, "a server with no API key takes no requests from web pages")
            return
        scheme, _, token = headers.get("authorization", "").partition(" ")
        if scheme.lower() != "bearer" or not hmac.compare_digest(
            token.encode("latin-1"), self._key
        ):
            raise Refusal(401, "the API key is missing or wrong", "invalid_api_key")

    def _admit(self, exchange: Exchange, is_openai: bool) -> None:
        def leave() -> None:
            self._held -= 1

        if self._held >= self._limits.max_queue:
            message = f"the queue is full, with {self._held} requests"
            raise Refusal(429 if is_openai else 503, message, "rate_limit_exceeded")
        self._held += 1
        exchange.callback(leave)

    async def _read_body(self, headers: Headers, request: Request) -> bytes:
        most = self._limits.max_body

        def require_within(size: int) -> None:
            if size > most:
                raise Refusal(413, f"the body is larger than the limit of {most} bytes")

        if headers.get("content-length", "").isdecimal():
            require_within(int(headers["content-length"][:20]))
        encoding = headers.get("content-encoding", "identity").lower()
        if encoding not in ("identity", "gzip", "deflate"):
            raise Refusal(415, f"the content encoding must be gzip or deflate, not {encoding!r}")
        pieces, size = [], 0
        try:
            async with asyncio.timeout(PATIENCE):
                async for piece in request.stream():
                    pieces.append(piece)
                    require_within(size := size + len(piece))
            body = b"".join(pieces)
            if encoding != "identity":
                body = zlib.decompressobj(_GZIP_OR_ZLIB).decompress(body, most + 1)
        except TimeoutError:
            raise Refusal(408, f"the body did not arrive within {PATIENCE} seconds") from None
        except zlib.error as error:
            raise Refusal(400, f"the body is not {encoding}: {error}") from None
        require_within(len(body))
        return body

    async def _run_while_wanted(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def never() -> Message:
            return await asyncio.Future[Message]()

        async def cancel_on_leaving() -> None:
            while (await receive())["type"] != "http.disconnect":
                pass
            if not scope["ringlet.exchange"].is_answered:
                handling.cancel()

        handling = asyncio.ensure_future(self._app(scope, never, send))
        watching = asyncio.create_task(cancel_on_leaving())
        try:
            await handling
        except asyncio.CancelledError:
            if not watching.done():
                raise
            raise ClientDisconnect from None
        finally:
            watching.cancel()
