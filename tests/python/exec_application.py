"""An application with all the habits that real ones have. It knows nothing of Ringlet.

    python exec_application.py FOLDER HABIT...

Each habit gets its own copy of the model, named after it, and asserts what it expects.
"""

import json
import pickle
import shutil
import sys
import threading
import warnings
from pathlib import Path

import numpy as np
import onnxruntime as ort
from onnxruntime.capi import _pybind_state as native
from onnxruntime.capi.onnxruntime_inference_collection import InferenceSession

CPU = "CPUExecutionProvider"
X = np.array([1, -2, 3], np.float32)
INDEX = np.array([2, 1, 0])
Y = [6, -4, 2]  # The model gives (x + x)[index].
FEED = {"x": X, "index": INDEX}


def check(session):
    assert session.run(None, FEED)[0].tolist() == Y
    return session


def provider_forms(path):
    check(ort.InferenceSession(path))
    check(ort.InferenceSession(str(path), None, (CPU,)))
    check(InferenceSession(path, providers=[(CPU, {"use_arena": 1})]))
    check(InferenceSession(path, providers=[CPU], provider_options=[{}]))
    check(InferenceSession(path, providers=ort.get_available_providers()))
    with warnings.catch_warnings(action="ignore"):
        check(InferenceSession(path, providers=["CUDAExecutionProvider", CPU]))
    check(InferenceSession(path, providers=[]))


def from_bytes(path):
    check(InferenceSession(path.read_bytes()))


def checks_providers(path):
    session = check(InferenceSession(path, providers=[CPU]))
    providers = session.get_providers()
    assert providers == [CPU] and providers[0] == CPU and CPU in providers
    assert providers != ["CUDAExecutionProvider"] and "CUDAExecutionProvider" not in providers
    assert isinstance(session.get_provider_options()[providers[0]], dict)
    assert pickle.loads(pickle.dumps(providers)) == json.loads(json.dumps(providers))
    for chosen in providers, [CPU]:
        session.set_providers(chosen)
        check(session)


class Picklable(InferenceSession):
    def __init__(self, path):
        super().__init__(path)
        self.path = path

    def __reduce__(self):
        return Picklable, (self.path,)

    def run(self, names, feed):
        return super().run(output_names=names, input_feed=feed)


def subclass(path):
    assert pickle.loads(pickle.dumps(ort.InferenceSession)) is InferenceSession
    assert isinstance(check(pickle.loads(pickle.dumps(Picklable(path)))), ort.InferenceSession)


def saves_optimized(path):
    options = ort.SessionOptions()
    options.log_severity_level = 3
    for suffix in ".saved.onnx", ".ort":
        saved = options.optimized_model_filepath = str(path.with_suffix(suffix))
        check(InferenceSession(path, options))
        assert options.optimized_model_filepath == saved
        check(InferenceSession(saved))


def chooses_devices(path):
    options = ort.SessionOptions()
    options.add_provider_for_devices([d for d in ort.get_ep_devices() if d.ep_name == CPU], {})
    check(InferenceSession(path, options))


def error_of(function, *arguments, **keywords):
    try:
        function(*arguments, **keywords)
    except Exception as error:
        return f"{type(error).__name__}: {error}"
    raise AssertionError("it should have failed")


def errors(path):
    options = ort.SessionOptions()
    options.log_severity_level = 4
    session = InferenceSession(path, options)
    print(error_of(InferenceSession, path.with_name("absent.onnx")))
    print(error_of(InferenceSession, b"not a model"))
    print(error_of(InferenceSession, path, None, [CPU], [{}, {}], enable_fallback=0))
    print(error_of(session.run, None, {"x": X}))
    print(error_of(session.run, ["z"], FEED))
    print(error_of(session.run, None, {"x": X, "index": INDEX + 5}))
    check(session)


def with_values(session):
    values = {name: ort.OrtValue.ortvalue_from_numpy(array) for name, array in FEED.items()}
    return session.run_with_ort_values(["y"], values)[0].numpy()


def with_vectors(session):
    feeds, fetches = native.OrtValueVector(), native.OrtValueVector()
    for array in FEED.values():
        feeds.push_back(ort.OrtValue.ortvalue_from_numpy(array)._ortvalue)
    devices = [ort.OrtDevice.make("cpu", 0)._get_c_device()]
    session.run_with_ortvaluevector(ort.RunOptions(), [*FEED], feeds, ["y"], fetches, devices)
    return fetches[0].numpy()


def with_binding(session):
    binding = session.io_binding()
    binding.bind_cpu_input("x", X[::-1])
    binding.clear_binding_inputs()
    binding.bind_ortvalue_input("x", ort.OrtValue.ortvalue_from_numpy(X))
    binding.bind_cpu_input("index", INDEX)
    binding.bind_output("y")
    session.run_with_iobinding(binding)
    return binding.copy_outputs_to_cpu()[0]


def in_place(session):
    state, binding = X.copy(), session.io_binding()
    binding.bind_input("x", "cpu", 0, np.float32, [3], state.ctypes.data)
    binding.bind_cpu_input("index", INDEX)
    binding.bind_output("y", element_type=np.float32, shape=[3], buffer_ptr=state.ctypes.data)
    session.run_with_iobinding(binding)
    return state


def asynchronous(session):
    results, done = [], threading.Event()
    session.run_async(None, FEED, lambda ys, kept, _: (kept.extend(ys), done.set()), results)
    assert done.wait(60)
    return results[0]


FORMS = [with_values, with_vectors, with_binding, in_place, asynchronous]


def threaded(path):
    options = ort.SessionOptions()
    options.intra_op_num_threads = 2
    return InferenceSession(path, options)


def call_forms(path):
    session = check(threaded(path))
    for form in FORMS:
        assert form(session).tolist() == Y, form


class Faulty:
    """Stands for a native session whose provider has a fault."""

    def __init__(self, real):
        self.real = real

    def __getattr__(self, name):
        return self.fail if name.startswith("run") else getattr(self.real, name)

    def fail(self, *arguments):
        raise native.EPFail("RingletExecutionProvider has a fault")

    def run_async(self, names, feed, callback, data, options):
        callback([], data, "RingletExecutionProvider has a fault")


def failing(path):
    session = threaded(path)
    session._sess = Faulty(session._sess)
    check(session)
    session._sess = session._sess.real
    for form in FORMS[:-1]:
        assert form(session).tolist() == Y, form
    session._sess = Faulty(session._sess)
    assert asynchronous(session).tolist() == Y


def wrong(path):
    session = InferenceSession(path)
    session._sess = Faulty(session._sess)
    for answer in [6, -4, 3.5], [6]:
        session._sess.run = lambda *_, answer=answer: [np.float32(answer)]
        assert session.run(None, FEED)[0].tolist() == answer


def other_model(path):
    InferenceSession(path.with_name(path.stem + ".source")).run(None, {"x": X})


random = partial = other_model

if __name__ == "__main__":
    folder = Path(sys.argv[1])
    for habit in sys.argv[2:]:
        globals()[habit](Path(shutil.copy(folder / "model.onnx", folder / f"{habit}.onnx")))
