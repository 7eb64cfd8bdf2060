"""Puts an exception as each protocol's clients expect it."""

import json
import logging
from typing import Any

from pydantic import ValidationError
from starlette.responses import Response

from ringlet._errors import InvalidInput, RunError, Unsupported
from ringlet._language.tokenizer import PromptTooLong
from ringlet.serve._limits import Refusal

_LONGEST_MESSAGE = 2000  # It may quote the request.


def json_bytes(content: object) -> bytes:
    return json.dumps(content, separators=(",", ":")).encode()


def json_response(content: object, status: int = 200) -> Response:
    return Response(json_bytes(content), status, media_type="application/json")


def as_refusal(error: Exception) -> Refusal:
    if isinstance(error, Refusal):
        return error
    if isinstance(error, ValidationError):
        faults = error.errors(include_url=False, include_input=False)[:3]
        places = [".".join(map(str, fault["loc"])) or "the body" for fault in faults]
        return Refusal(
            400, "; ".join(f"{at}: {x['msg']}" for at, x in zip(places, faults, strict=True))
        )
    if isinstance(error, PromptTooLong):
        return Refusal(400, str(error), "context_length_exceeded")
    if isinstance(error, InvalidInput | RunError | Unsupported):
        return Refusal(400, str(error))
    logging.getLogger("ringlet.serve").error("a request failed", exc_info=error)
    return Refusal(500, "the server failed, and its log says why")


def openai_error(refusal: Refusal) -> dict[str, Any]:
    kind = "invalid_request_error" if refusal.status < 500 else "server_error"
    message = str(refusal)[:_LONGEST_MESSAGE]
    return {"error": {"message": message, "type": kind, "param": None, "code": refusal.code}}


def error_response(refusal: Refusal, is_openai: bool) -> Response:
    plain = {"error": str(refusal)[:_LONGEST_MESSAGE]}
    response = json_response(openai_error(refusal) if is_openai else plain, refusal.status)
    if refusal.status in (429, 503):
        response.headers["Retry-After"] = "1"
    if refusal.status == 401:
        response.headers["WWW-Authenticate"] = "Bearer"
    return response
