"""The tools that check, time and repair a model, each as the command of the same name does."""

import json
import os
import warnings
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Literal, TypeAlias, TypeVar

import numpy as np

from ringlet import _core
from ringlet._arguments import as_dict, as_shape, encode_option, encode_path, encode_text
from ringlet._errors import InvalidInput, ModelWarning
from ringlet._model import Message, Model, encoded_options, load
from ringlet._operators import as_operators, encode_operators
from ringlet._package import find_onnxruntime
from ringlet._values import Port, prepare_input
from ringlet.reports import Profile, Reduction, Repair, Report, Verification, _decode

Path: TypeAlias = str | os.PathLike[str]
Source: TypeAlias = Model | Path | bytes | bytearray | memoryview | Message
Inputs: TypeAlias = Mapping[str, Any] | Path | None
Dims: TypeAlias = Mapping[str, int] | None
Shapes: TypeAlias = Mapping[str, Sequence[int]] | None
Engine: TypeAlias = Literal["reference", "onnxruntime"]
SomeReport = TypeVar("SomeReport", bound=Report)


def _model_of(source: Source, options: dict[str, Any]) -> Model:
    if not isinstance(source, Model):
        return load(source, **options)
    if options:
        raise InvalidInput(f"the model is already loaded, so it cannot take {', '.join(options)}")
    return source


def _named(name: object, text: bytes) -> bytes:
    return encode_text(name, "a name") + b"=" + text


def _encode_shape(shape: object) -> bytes:
    if any(isinstance(extent, str | None) for extent in as_shape(shape)):
        raise InvalidInput("an input is filled in at a shape of numbers: load() frees extents")
    return encode_text("x".join(map(str, as_shape(shape))), "a shape")


def _settings(
    ports: Sequence[Port] | None, inputs: Inputs, dims: Dims, filled: Shapes, **others: object
) -> _core.Settings:
    """Without `ports` the declared types are unknown, so the library parses each scalar."""
    texts = [(key, encode_option(value, key)) for key, value in others.items() if value is not None]
    for name, extent in as_dict(dims or {}, "dims").items():
        texts.append(("dim", _named(name, encode_option(extent, "an extent"))))
    for name, shape in as_dict(filled or {}, "shapes").items():
        texts.append(("shape", _named(name, _encode_shape(shape))))
    if others.get("against") == "onnxruntime" and (library := find_onnxruntime()):
        texts.append(("onnxruntime", os.fsencode(library)))
    if isinstance(inputs, str | os.PathLike):
        texts.append(("data", encode_path(os.path.abspath(inputs), "the inputs")))
        inputs = None

    declared = {port.name: port for port in ports or ()}
    values = {}
    for name, value in as_dict({} if inputs is None else inputs, "the inputs").items():
        if isinstance(value, os.PathLike):
            texts.append(("input", _named(name, encode_path(os.path.abspath(value), name))))
        elif ports is None and isinstance(value, str | int | float | np.number | np.bool_):
            texts.append(("input", _named(name, encode_text(str(value), name))))
        elif value is not None:
            port = declared.get(name, Port(name, None, None, False, False, False))
            values[encode_text(name, "an input's name")] = prepare_input(port, value)
    return _core.Settings(texts, values)


def _read(kind: type[SomeReport], report: _core.Report, model: Model | None = None) -> SomeReport:
    members = json.loads(report.json())
    for message in members["warnings"]:
        warnings.warn(message, ModelWarning, stacklevel=3)
    private = {"_text": report.text(), "_handle": report, "_model": model}
    decoded: SomeReport = _decode(kind, members | private)
    return decoded


def verify(
    source: Source,
    inputs: Inputs = None,
    *,
    against: Engine = "reference",
    rtol: float | None = None,
    atol: float | None = None,
    stop_at_nan: bool = False,
    outputs_only: bool = False,
    dims: Dims = None,
    shapes: Shapes = None,
    **options: Any,
) -> Verification:
    """Check a model against another engine, or a model zoo folder against its stored outputs.

    The result is true if all agree. Otherwise it names the first node that differs, unless
    `outputs_only` is set. `stop_at_nan` fails at the first NaN in any inner value.

    `source` is a loaded model, or what `load` takes, and `options` are those of `load`. `inputs` is
    what `run` takes, or the path of a .npz file or of a data set. An input that is left out is
    filled in, with the extents that `dims` gives to named axes and `shapes` to inputs.

    A folder takes no inputs, and may hold many models' folders. Their errors are not raised, but
    become part of the result.
    """
    asked = {
        "against": against,
        "rtol": rtol,
        "atol": atol,
        "stop_at_nan": int(bool(stop_at_nan)),
        "outputs_only": int(bool(outputs_only)),
    }
    if not (isinstance(source, str | os.PathLike) and os.path.isdir(source)):
        model = _model_of(source, options)
        settings = _settings(model.inputs, inputs, dims, shapes, **asked)
        return _read(Verification, settings.verify(model._core))
    settings = _settings((), inputs, dims, shapes, **asked)
    custom = options["operators"] = as_operators(options.get("operators"))
    with encoded_options(os.path.join(source, "model.onnx"), **options) as encoded:
        runtime = options.get("runtime")
        path = encode_path(source, "a path")
        threads, operators = runtime and runtime._core, encode_operators(custom)
        return _read(Verification, settings.verify_path(path, encoded, threads, operators))


def reduce(
    source: Source,
    output: Path,
    inputs: Inputs = None,
    *,
    against: Engine = "reference",
    rtol: float | None = None,
    atol: float | None = None,
    dims: Dims = None,
    shapes: Shapes = None,
    **options: Any,
) -> Reduction:
    """Write the smallest model and inputs that still show a mismatch, into a new or empty folder.

    The other arguments are those of `verify`. If there is no mismatch, it raises `InvalidInput`.
    """
    model = _model_of(source, options)
    settings = _settings(model.inputs, inputs, dims, shapes, against=against, rtol=rtol, atol=atol)
    return _read(Reduction, settings.reduce(model._core, encode_path(output, "the output")))


def profile(
    source: Source,
    inputs: Inputs = None,
    *,
    runs: int | None = None,
    seconds: float | None = None,
    depth: int | None = None,
    top: int | None = None,
    estimate: int | None = None,
    html: Path | None = None,
    trace: Path | None = None,
    dims: Dims = None,
    shapes: Shapes = None,
    **options: Any,
) -> Profile:
    """Measure the time of each body, ONNX node, kernel and step.

    It times `runs` runs, or else goes on for `seconds`, which is 2 by default. With a `depth`, a
    run is a decoder's step on a stream that holds so many tokens. The tables of the result's `str`
    show their `top` slowest rows. `estimate` adds what a run would take on so many threads. `html`
    and `trace` name files to write. The other arguments are those of `verify`.
    """
    if runs is not None and seconds is not None:
        raise InvalidInput("profile() takes runs or seconds, but not both")
    model = _model_of(source, options)
    others = {"runs": runs, "seconds": seconds, "depth": depth, "top": top, "estimate": estimate}
    settings = _settings(model.inputs, inputs, dims, shapes, **others)
    result = _read(Profile, settings.profile(model._core), model)
    if html is not None:
        result.write_html(html)
    if trace is not None:
        result.write_trace(trace)
    return result


def repair(
    path: Path,
    output: Path,
    *,
    fix: Mapping[str, Any] | None = None,
    dims: Dims = None,
    shapes: Mapping[str, Sequence[int | str | None]] | None = None,
    outputs: Iterable[str] | None = None,
) -> Repair:
    """Write the same model within the ONNX rules, for other engines.

    `fix` makes inputs constants. Each of its values is an array, one value for every element, or
    the `Path` of a .npy or .pb file. `dims` fixes the extents of named axes. `shapes` and `outputs`
    are those of `load`. With any of the first three, each If whose condition is then known is
    replaced with its branch.
    """
    fixed = as_dict({} if fix is None else fix, "fix")
    settings = _settings(None, fixed, dims, None, shapes=shapes, outputs=outputs)
    paths = encode_path(path, "the model"), encode_path(output, "the output")
    return _read(Repair, settings.repair(*paths))


def find_batch(model: Model) -> dict[str, Any]:
    """Return the JSON of `ringlet_find_batch`."""
    return dict(json.loads(_core.Settings([], {}).find_batch(model._core).json()))


def find_decoder(model: Model) -> dict[str, Any]:
    """Return the JSON of `ringlet_find_decoder`."""
    return dict(json.loads(_core.Settings([], {}).find_decoder(model._core).json()))


def fill_inputs(model: Model, flags: list[tuple[str, str]]) -> tuple[dict[str, Any], list[str]]:
    """Return the inputs that the command's flags stand for, and the notes on what was made up."""
    texts = [(name, encode_text(text, name)) for name, text in flags]
    report = _core.Settings(texts, {}).fill_inputs(model._core)
    values = zip(model.inputs, report.inputs(), strict=True)
    return {port.name: x for port, x in values if x is not None}, json.loads(report.json())["notes"]
