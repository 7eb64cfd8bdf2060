"""MIGraphX's programs: a model, and the options that it is to be loaded with."""

import json
import os
import re
import struct
import subprocess
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np

import ringlet
from ringlet._errors import InvalidInput, InvalidModel, Unsupported
from ringlet._values import Array, Port
from ringlet.migraphx._arguments import argument, fill_argument, shape, shape_of

FilePath: TypeAlias = str | os.PathLike[str]
Range: TypeAlias = shape.dynamic_dimension

_NO_MXR = "Ringlet cannot read MIGraphX's programs; parse the ONNX file, and save that again"


@dataclass(frozen=True)
class target:
    name: str
    """Ringlet's own."""


def _gpu() -> str:
    """With neither, hip's error will say what is missing."""
    command = Path(ringlet.__file__).with_name("bin") / "ringlet"
    devices = json.loads(subprocess.check_output([command, "devices", "--json"]))["devices"]
    usable = {device["target"] for device in devices if device["usable"]}
    return "cuda" if "cuda" in usable and "hip" not in usable else "hip"


def get_target(name: str) -> target:
    """Take "gpu", "cpu" or "ref", or any of Ringlet's own names, such as "hip:1"."""
    return target(_gpu() if name == "gpu" else "reference" if name == "ref" else name)


class program:
    """Made by `parse_onnx`, `parse_onnx_buffer` or `load`."""

    model: ringlet.Model
    """What Ringlet has made of it, which until `compile` is only imported."""

    def __init__(self, model: ringlet.Model, options: dict[str, Any], is_compiled: bool) -> None:
        self.model = model
        self._options = options
        self._is_compiled = is_compiled
        self._output_shapes: list[shape] | None = None

    def is_compiled(self) -> bool:
        return self._is_compiled

    def compile(
        self,
        t: target,
        offload_copy: bool = True,
        fast_math: bool = True,
        exhaustive_tune: bool = False,
    ) -> None:
        """Inputs and outputs are always copied, and `fast_math` changes nothing."""
        options = self._options | {"target": t.name, "tune": exhaustive_tune}
        self.model = self._load_again(**options)
        self._options, self._is_compiled = options, True

    def get_parameter_names(self) -> list[str]:
        return [port.name for port in self.model.inputs if not port.has_default]

    def get_parameter_shapes(self) -> dict[str, shape]:
        """An axis that is free is shown as 1, and takes any extent."""
        return {port.name: _shape_of(port) for port in self.model.inputs if not port.has_default}

    def get_output_shapes(self) -> list[shape]:
        """Declared shapes are often wrong, so the first call runs the model on zeros or ones."""
        if self._output_shapes is None:
            model = self.model if self._is_compiled else self._load_again()
            try:
                outputs = self._run(model, self._filled_with(1))
            except ringlet.RunError:
                outputs = self._run(model, self._filled_with(0))
            self._output_shapes = [output.get_shape() for output in outputs]
        return list(self._output_shapes)

    def run(self, params: Mapping[str, Any]) -> list[argument]:
        """Return the outputs in order, with a sequence's items one after another."""
        if not self._is_compiled:
            raise InvalidInput("a program must be compiled before it is run")
        return self._run(self.model, params)

    def print(self) -> None:
        print(self)

    def __repr__(self) -> str:
        return repr(self.model)

    def _filled_with(self, value: int) -> dict[str, argument]:
        return {name: fill_argument(s, value) for name, s in self.get_parameter_shapes().items()}

    def _run(self, model: ringlet.Model, params: Mapping[str, Any]) -> list[argument]:
        outputs = model.run(self._inputs(params)).values()
        lists = (value if isinstance(value, list) else [value] for value in outputs)
        return [argument(item) for items in lists for item in items]

    def _inputs(self, params: Mapping[str, Any]) -> dict[str, Array]:
        inputs = {name: np.asarray(value) for name, value in params.items()}
        for port in self.model.inputs:
            if port.shape == () and port.name in inputs and inputs[port.name].shape == (1,):
                inputs[port.name] = inputs[port.name].reshape(())
        return inputs

    def _load_again(self, **options: Any) -> ringlet.Model:
        """The script may have deleted the file by now."""
        return ringlet.load(b"".join(self.model._core.write()), **options)

    def _quantize(self, precision: str, ins_names: Iterable[str], **options: Any) -> None:
        if self._is_compiled:
            raise InvalidInput("a program must be quantised before it is compiled")
        if set(ins_names) not in ({"all"}, {"dot", "convolution"}):
            raise Unsupported("a precision applies to all products and convolutions, or to none")
        if self._options.get("precision") != "int8":  # Scripts ask for float16 in what is left.
            self._options |= {"precision": precision, **options}


def _shape_of(port: Port) -> shape:
    if port.dtype is None or port.is_sequence or port.key_dtype is not None:
        raise Unsupported(f"MIGraphX has no shape for the input {port}; use ringlet.load")
    return shape_of(port.dtype, (n if isinstance(n, int) else 1 for n in port.shape or ()))


def _extent_in(bounds: Range | None) -> int | None:
    return bounds.min if bounds and bounds.is_fixed() else None


def _parse(
    source: FilePath | bytes,
    default: int | None,
    named: Mapping[str, Range],
    fixed: Mapping[str, Sequence[int]],
    ranges: Mapping[str, Sequence[Range]],
) -> program:
    def chosen(axis: int | str | None) -> int | str | None:
        if isinstance(axis, int):
            return axis
        return (_extent_in(named[axis]) if axis and axis in named else default) or axis

    model = ringlet.load(source, target="reference")
    declared = {port.name: port.shape for port in model.inputs if not port.has_default}
    shapes = {name: tuple(map(chosen, axes)) for name, axes in declared.items() if axes}
    shapes |= {name: tuple(map(_extent_in, axes)) for name, axes in ranges.items()}
    shapes |= {name: tuple(map(int, axes)) for name, axes in fixed.items()}
    changed = {name: axes for name, axes in shapes.items() if axes != declared.get(name)}
    if changed:
        model = ringlet.load(source, target="reference", shapes=changed)
    return program(model, {}, is_compiled=False)


def parse_onnx(
    filename: FilePath,
    default_dim_value: int = 0,
    default_dyn_dim_value: Range | None = None,
    dim_params: Mapping[str, Range] | None = None,
    map_input_dims: Mapping[str, Sequence[int]] | None = None,
    map_dyn_input_dims: Mapping[str, Sequence[Range]] | None = None,
    skip_unknown_operators: bool = False,
    print_program_on_error: bool = False,
    max_loop_iterations: int = 10,
    limit_max_iterations: int = 65535,
    use_debug_symbols: bool = False,
) -> program:
    """Read a model. Axes that nothing here fixes stay free, and a Loop has no limit."""
    default = default_dim_value or _extent_in(default_dyn_dim_value)
    return _parse(
        filename, default, dim_params or {}, map_input_dims or {}, map_dyn_input_dims or {}
    )


def parse_onnx_buffer(
    filename: bytes,
    default_dim_value: int = 0,
    default_dyn_dim_value: Range | None = None,
    map_input_dims: Mapping[str, Sequence[int]] | None = None,
    map_dyn_input_dims: Mapping[str, Sequence[Range]] | None = None,
    skip_unknown_operators: bool = False,
    print_program_on_error: bool = False,
    use_debug_symbols: bool = False,
) -> program:
    """The same, from the bytes of a model that has no external data."""
    default = default_dim_value or _extent_in(default_dyn_dim_value)
    return _parse(bytes(filename), default, {}, map_input_dims or {}, map_dyn_input_dims or {})


def quantize_fp16(prog: program, ins_names: Iterable[str] = ("all",)) -> None:
    prog._quantize("f16", ins_names)


def quantize_bf16(prog: program, ins_names: Iterable[str] = ("all",)) -> None:
    prog._quantize("bf16", ins_names)


def quantize_int8(
    prog: program,
    t: target,
    calibration: Iterable[Mapping[str, Any]] = (),
    ins_names: Iterable[str] = ("dot", "convolution"),
) -> None:
    """`calibration` has sample inputs, each as `run` takes them. They are run by `compile`."""
    if t.name != "cpu":
        raise Unsupported(f"only the cpu target has int8; on {t.name}, use quantize_fp16")
    samples = [{name: x.copy() for name, x in prog._inputs(each).items()} for each in calibration]
    if not samples:
        raise InvalidInput("int8 needs calibration: a list of sample inputs")
    prog._quantize("int8", ins_names, calibration=samples)


def save(p: program, filename: FilePath, format: str = "msgpack") -> None:
    """Write a .ringlet file, whatever its name and `format` are."""
    (p.model if p.is_compiled() else p._load_again(**p._options)).save(filename)


def _saved_options(filename: FilePath) -> dict[str, str]:
    """Read the target and the precision from the key of the compiled part: see docs/format.md."""
    with open(filename, "rb") as file:
        if file.read(8) != b"\x8fRINGLET":
            raise InvalidModel(f"{os.fsdecode(filename)} is not a .ringlet file. {_NO_MXR}")
        try:
            _, count, _ = struct.unpack("<IIQ", file.read(16))
            rows = [struct.unpack("<4sIQQ16x", file.read(40)) for _ in range(count)]
            file.seek(next(offset for tag, _, offset, _ in rows if tag == b"CKEY"))
        except (struct.error, StopIteration, OSError, ValueError):
            return {}  # If it is damaged, loading says how.
        key = re.match(r"\S+ target=(\S+) precision=(\w+)", file.read(256).decode("latin-1"))
    return {"target": key[1], "precision": key[2]} if key else {}


def load(filename: FilePath, format: str = "msgpack") -> program:
    """Read what `save` wrote, ready to run on the target that it was compiled for."""
    options: dict[str, Any] = _saved_options(filename)
    return program(ringlet.load(filename, **options), options, is_compiled=True)
