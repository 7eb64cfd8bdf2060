"""Checks the arguments that are not tensors, and puts them as the extension module takes them."""

import os
from collections.abc import Iterable, Mapping
from typing import Any

from ringlet._errors import InvalidInput


def as_dict(values: object, what: str) -> dict[str, Any]:
    if not isinstance(values, Mapping):
        raise InvalidInput(f"{what} must be a dict of name to value, not {type(values).__name__}")
    return dict(values)


def as_names(names: Iterable[str], what: str = "outputs") -> list[str]:
    if isinstance(names, str | bytes) or not isinstance(names, Iterable):
        raise InvalidInput(f"{what} must be a list of names, not {type(names).__name__}")
    return list(names)


def _without_nulls(encoded: bytes, what: str) -> bytes:
    if b"\0" in encoded:
        raise InvalidInput(f"{what} cannot contain a null character")
    return encoded


def encode_text(text: object, what: str) -> bytes:
    if not isinstance(text, str):
        raise InvalidInput(f"{what} must be a str, not {type(text).__name__}")
    return _without_nulls(text.encode(errors="surrogateescape"), what)


def encode_path(path: object, what: str) -> bytes:
    if not isinstance(path, str | os.PathLike):
        raise InvalidInput(f"{what} must be a str or a Path, not {type(path).__name__}")
    return _without_nulls(os.fsencode(path), what)


def encode_option(value: object, name: str) -> bytes:
    """The library parses the text, and says what is wrong with it."""
    if isinstance(value, os.PathLike) or name == "cache":
        return encode_path(value, name)
    return encode_text(str(value), name)
