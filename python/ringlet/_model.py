"""Loading, running and saving a model."""

import operator
import os
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, Protocol, runtime_checkable

from ringlet import _core
from ringlet._arguments import as_dict, as_names, encode_option, encode_path, encode_text
from ringlet._device import note_run
from ringlet._errors import InvalidInput, ModelWarning
from ringlet._operators import Callback, Operator, as_operators, encode_operators
from ringlet._pending import PendingRun, PendingRuns, handle_of, on_stream
from ringlet._runtime import Runtime
from ringlet._sighting import Sighting
from ringlet._stream import Stream
from ringlet._values import Port


@runtime_checkable
class Message(Protocol):
    """What Ringlet needs of an `onnx.ModelProto`, so that it need not import onnx."""

    def SerializeToString(self) -> bytes: ...


class Model:
    """A compiled model, from `ringlet.load`. Any number of threads may run it at once.

    It survives `fork`, and its pickle stands alone.
    """

    __module__ = "ringlet"

    inputs: tuple[Port, ...]
    outputs: tuple[Port, ...]
    metadata: dict[str, str]
    """The model's own key-value pairs."""

    def __init__(
        self,
        core: _core.Model,
        options: dict[str, bytes],
        runtime: Runtime | None,
        callbacks: Sequence[Callback],
    ) -> None:
        self.inputs, self.outputs, self.metadata = core.inputs(), core.outputs(), core.metadata()
        self._core = core
        self._options = options
        self._runtime = runtime
        self._callbacks = callbacks
        self._pending = PendingRuns()

    @property
    def threads(self) -> int:
        """How many threads a run may use."""
        return self._core.threads()

    @property
    def precision(self) -> str:
        """What was asked for, or else what the .ringlet file was saved with, or else "f32"."""
        return self._core.precision()

    @property
    def was_precompiled(self) -> bool:
        """Whether compiling was spared, by a .ringlet file or by the cache."""
        return self._core.was_precompiled()

    @property
    def late_compilations(self) -> int:
        """How often a part had to be compiled during a run, as when a rank depends on data."""
        return self._core.late_compilations()

    def run(
        self,
        inputs: Mapping[str, Any],
        outputs: Iterable[str] | None = None,
        out: Mapping[str, Any] | None = None,
        *,
        on_device: bool = False,
        timeout: float | None = None,
    ) -> dict[str, Any]:
        """Run the model, and return its outputs by name, in its own order.

        A tensor is an array, a sequence is a list of arrays, and an absent optional is None.
        A map is a dict, and a sequence of maps, such as ZipMap gives, is a list of dicts.
        Numbers, strings and nested lists convert to an input's declared type; arrays never do.

        `outputs` names those to return, in that order, and the steps that only the others need are
        skipped. `out` gives arrays to write outputs into, each of exactly its output's type and
        shape. With a GPU target, `on_device` gives each other tensor of numbers as a `DeviceArray`.
        `timeout`, in seconds, stands in for the model's.
        """
        if type(inputs) is not dict:
            inputs = as_dict(inputs, "the inputs")
        if outputs is None and out is None and not on_device and timeout is None:
            return self._core.run(inputs)
        names = [port.name for port in self.outputs] if outputs is None else as_names(outputs)
        return self._core.run_with(
            inputs,
            names,
            {} if out is None else as_dict(out, "out"),
            bool(on_device),
            float(timeout or 0),
        )

    def enqueue(
        self,
        inputs: Mapping[str, Any],
        device_stream: object = 0,
        outputs: Iterable[str] | None = None,
        *,
        timeout: float | None = None,
    ) -> dict[str, Any]:
        """As `run` with `on_device`, but in its turn on a CUDA or HIP stream, and without waiting.

        `device_stream` is a stream of PyTorch's or CuPy's, or its handle. An error that the device
        finds, such as a bad index, is raised by an output's `numpy()`, by `wait()`, or else by the
        first `enqueue` on that stream after the run has finished.
        """
        stream = handle_of(device_stream)
        self._pending.settle(stream)
        values = {name: on_stream(x, stream) for name, x in as_dict(inputs, "the inputs").items()}
        names = [port.name for port in self.outputs] if outputs is None else as_names(outputs)
        results, event = self._core.enqueue(values, names, float(timeout or 0), stream)
        run = PendingRun(event, stream)
        self._pending.add(run)
        note_run(results, run)
        return results

    def wait(self) -> None:
        """Wait for the runs that `enqueue` started, and raise the first error not yet raised."""
        self._pending.settle(None)

    def watch(
        self,
        inputs: Mapping[str, Any],
        names: str | Iterable[str],
        until: Callable[[Sighting], object] | None = None,
    ) -> list[Sighting]:
        """Return the named inner values, each time that they are computed, in running order.

        A `*` in a name matches any text. With `until`, only the first sighting for which that is
        true is kept, and the run ends there. The model is run in parts, which is slow.
        """
        listed = [names] if isinstance(names, str) else as_names(names, "names")
        sightings: list[Sighting] = []

        def see(name: str, value: object, iterations: list[int], place: str) -> bool:
            sighting = Sighting(name, value, tuple(iterations), place)
            if until is not None and not until(sighting):
                return True
            sightings.append(sighting)
            return until is None

        patterns = [encode_text(name, "a value's name") for name in listed]
        self._core.watch(as_dict(inputs, "the inputs"), patterns, see)
        return sightings

    def stream(
        self, output_to_input: Mapping[str, str], initial: Mapping[str, Any] | None = None
    ) -> Stream:
        """Make a stream, which feeds some outputs back as the next run's inputs.

        A `*` in an output's name matches any text, and stands for that text in the input's name.
        `initial` has the first values of the fed-back inputs, and is copied.
        """
        patterns = as_dict(output_to_input, "output_to_input")
        pairs = [
            (encode_text(output, "an output's name"), encode_text(fed, "an input's name"))
            for output, fed in patterns.items()
        ]
        values = {} if initial is None else as_dict(initial, "initial")
        return Stream(self, patterns, self._core.stream(pairs, values))

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write a .ringlet file, which stands alone, and which `ringlet.load` reads quickly."""
        self._core.save(encode_path(path, "a path"))

    def trim(self) -> None:
        """Give back the working memory that no run is using. Later runs allocate it again."""
        self._core.trim()

    def __getstate__(self) -> dict[str, Any]:
        return {
            "file": b"".join(self._core.write()),
            "options": self._options,
            "runtime": self._runtime,
            "callbacks": self._callbacks,
        }

    def __setstate__(self, state: dict[str, Any]) -> None:
        # Reading a pickle runs its author's code in any case.
        options, runtime = state["options"], state.get("runtime")
        callbacks = state.get("callbacks", ())
        core = _compile(state["file"], options | {"trusted": b"1"}, runtime, callbacks)
        Model.__init__(self, core, options, runtime, callbacks)

    def __copy__(self) -> "Model":
        return Model(self._core, self._options, self._runtime, self._callbacks)

    def __deepcopy__(self, memo: object) -> "Model":
        return self.__copy__()  # What is compiled never changes.

    def __repr__(self) -> str:
        inputs, outputs = (", ".join(map(str, ports)) for ports in (self.inputs, self.outputs))
        return f"<ringlet.Model ({inputs}) -> ({outputs})>"


def _encode(source: object) -> tuple[bytes, bool]:
    """Return bytes, and whether they are a path."""
    if isinstance(source, str | os.PathLike):
        return encode_path(source, "a path"), True
    if isinstance(source, bytes | bytearray | memoryview):
        return bytes(source), False
    if isinstance(source, Message):
        return source.SerializeToString(), False
    raise InvalidInput(f"load() takes a path, bytes or a ModelProto, not {type(source).__name__}")


@contextmanager
def _calibration(
    source: object,
    options: dict[str, bytes],
    runtime: Runtime | None,
    operators: Sequence[Operator],
    calibration: object,
) -> Iterator[bytes]:
    """Give the path of the table. One that is measured on samples lasts as long as the context."""
    if isinstance(calibration, str | os.PathLike):
        yield encode_path(calibration, "calibration")
        return
    if isinstance(calibration, Mapping) or not isinstance(calibration, Iterable):
        kind = type(calibration).__name__
        raise InvalidInput(f"calibration must be a path or a list of inputs, not {kind}")
    if options["precision"] != b"int8":
        raise InvalidInput('calibration samples are for precision="int8"')
    import tempfile  # It is slow to import, and needed only here.

    with tempfile.TemporaryDirectory() as folder:
        table = os.fsencode(os.path.join(folder, "calibration"))
        measuring = options | {"precision": b"calibrate", "cache": b"", "calibration": table}
        model = _compile(source, measuring, runtime, operators)
        count = 0
        for sample in calibration:
            model.run(as_dict(sample, "a calibration sample"))
            count += 1
        if count == 0:
            raise InvalidInput("calibration has no samples")
        del model
        yield table


def _compile(
    source: object,
    options: dict[str, bytes],
    runtime: Runtime | None,
    operators: Sequence[Operator],
) -> _core.Model:
    threads = None if runtime is None else runtime._core
    return _core.Model(*_encode(source), options, threads, encode_operators(operators))


@contextmanager
def encoded_options(
    source: object,
    target: str = "cpu",
    threads: int = 0,
    precision: str | None = None,
    strict: bool = False,
    *,
    calibration: object = None,
    runtime: Runtime | None = None,
    operators: Sequence[Operator] = (),
    **options: object,
) -> Iterator[dict[str, bytes]]:
    """Give the options of `load` as the library takes them."""
    if not isinstance(runtime, Runtime | None):
        raise InvalidInput(f"runtime must be a ringlet.Runtime, not {type(runtime).__name__}")
    encoded = {
        "target": encode_text(target, "target"),
        "threads": b"%d" % operator.index(threads),
        "precision": b"" if precision is None else encode_text(precision, "precision"),
        "strict": b"%d" % bool(strict),
    } | {name: encode_option(value, name) for name, value in options.items() if value is not None}
    if calibration is None:
        yield encoded
    else:
        with _calibration(source, encoded, runtime, operators, calibration) as table:
            yield encoded | {"calibration": table}


def load(
    source: str | os.PathLike[str] | bytes | bytearray | memoryview | Message,
    target: str = "cpu",
    threads: int = 0,
    precision: str | None = None,
    strict: bool = False,
    *,
    calibration: str | os.PathLike[str] | Iterable[Mapping[str, Any]] | None = None,
    runtime: Runtime | None = None,
    outputs: Iterable[str] | None = None,
    shapes: Mapping[str, Sequence[int | str | None]] | None = None,
    operators: Iterable[object] | None = None,
    **options: object,
) -> Model:
    """Compile an ONNX model, once for every input size, or load a .ringlet file.

    `source` is a path, the bytes of a file, or an `onnx.ModelProto`; external data needs a path.
    `threads=0` takes every available core, or all of `runtime`. A model that needs repairs gives a
    `ModelWarning` for each kind, or with `strict` raises `InvalidModel`. `cache` is a folder that
    keeps compiled models between processes.

    `precision` may be "bf16", "f16", "int4" or "int8". The last needs `calibration`: sample inputs,
    each as `run` takes them, or the table that a model of precision "calibrate" wrote as it ran.

    `outputs` names the values to give, inner ones too, and only what they need is compiled.
    `shapes`, such as {"x": ("batch", 3, None, 224)}, pins the extents of inputs or frees them.
    `operators` lists custom ones: each an ONNX function, or a `Callback`.

    A run raises `RunError` rather than hold more than `memory_limit`, in bytes or as "512M", or
    take more than `timeout` seconds. `seed` is for random operators that have none of their own.
    `mmap` leaves the weights mapped from the files, which must then hold still. `trusted` uses a
    compiled part that someone else wrote. docs/options.md lists all the options.
    """
    custom = as_operators(operators)
    with encoded_options(
        source,
        target,
        threads,
        precision,
        strict,
        calibration=calibration,
        runtime=runtime,
        operators=custom,
        outputs=outputs,
        shapes=shapes,
        **options,
    ) as encoded:
        core = _compile(source, encoded, runtime, custom)
    for message in core.warnings():
        warnings.warn(message, ModelWarning, stacklevel=2)
    # A pickle may go where the paths mean nothing, and should not compile twice.
    local = ("cache", "calibration", "recompile")
    kept = {name: text for name, text in encoded.items() if name not in local}
    return Model(core, kept, runtime, [each for each in custom if isinstance(each, Callback)])
