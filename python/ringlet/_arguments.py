"""Checks the arguments that are not tensors, and puts them as the extension module takes them."""

import os
import re
from collections.abc import Iterable, Mapping, Sequence
from numbers import Integral
from typing import Any

from ringlet._errors import InvalidInput


class AsTyped(str):
    """An option's value as the command line has it, for the library to parse."""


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


def _escaped(name: object, what: str) -> bytes:
    """The first character might be taken for the start of a number, or of anything else."""
    return re.sub(rb"^[^A-Za-z_]|[\\,=\]]", rb"\\\g<0>", encode_text(name, what))


def _encode_outputs(names: Any) -> bytes:
    listed = [_escaped(name, "an output's name") for name in as_names(names)]
    if not listed or not all(listed):
        raise InvalidInput("outputs must have at least one name, and none that is empty")
    return b",".join(listed)


def _encode_extent(extent: object) -> bytes:
    if isinstance(extent, Integral):
        return b"%d" % int(extent)
    return b"?" if extent is None else _escaped(extent, "an extent that is not an int or None")


def as_shape(shape: object) -> Sequence[object]:
    if isinstance(shape, str | bytes) or not isinstance(shape, Sequence):
        raise InvalidInput(f"a shape must be a tuple of extents, not {type(shape).__name__}")
    return shape


def _encode_shapes(shapes: object) -> bytes:
    return b",".join(
        b"%b=[%b]"
        % (_escaped(name, "an input's name"), b",".join(map(_encode_extent, as_shape(shape))))
        for name, shape in as_dict(shapes, "shapes").items()
    )


def encode_option(value: object, name: str) -> bytes:
    """The library parses the text, and says what is wrong with it."""
    if isinstance(value, AsTyped):
        return encode_text(value, name)
    if name == "outputs":
        return _encode_outputs(value)
    if name == "shapes":
        return _encode_shapes(value)
    if isinstance(value, os.PathLike) or name == "cache":
        return encode_path(value, name)
    return encode_text(str(value), name)
