"""Uses `Model.enqueue` on the pretend GPU, where nothing runs until something waits for it.

python device_streams.py cuda|hip
"""

import ctypes
import gc
import sys
import warnings

import numpy as np
import pytest

import ringlet
from casekit import f32, i64, parse

TARGET = sys.argv[1]
DRIVER = ctypes.CDLL("libamdhip64.so.7")
PICK = """main (float[n] x, int64[n] i) => (float[n] y) {
    picked = Gather (x, i)
    y = Add (picked, x)
}"""
SAME, REVERSED, BAD = i64([0, 1, 2]), i64([2, 1, 0]), i64([0, 7, 0])


def call(name, *arguments):
    """The mock's HIP functions serve its CUDA streams too, and need no context."""
    assert getattr(DRIVER, name)(*arguments) == 0


class Stream:
    """As PyTorch's, which the default stream does not order."""

    def __init__(self):
        self.handle = ctypes.c_void_p()
        call("hipStreamCreateWithFlags", ctypes.byref(self.handle), 1)
        self.cuda_stream = self.handle.value

    def address(self, array):
        capsule = array.__dlpack__(stream=self.cuda_stream)
        get_pointer = ctypes.pythonapi.PyCapsule_GetPointer
        get_pointer.restype, get_pointer.argtypes = (
            ctypes.POINTER(ctypes.c_uint64),
            [ctypes.py_object, ctypes.c_char_p],
        )
        return ctypes.c_uint64(get_pointer(capsule, b"dltensor")[0])

    def copy(self, name, first, second):
        call(name, first, second, ctypes.c_size_t(12), self.handle)

    def read(self, array):
        """Give host memory that has the array's elements once this stream is synchronised."""
        host = np.zeros(3, np.float32)
        self.copy("hipMemcpyDtoHAsync", ctypes.c_void_p(host.ctypes.data), self.address(array))
        return host

    def write(self, array, host):
        self.copy("hipMemcpyHtoDAsync", self.address(array), ctypes.c_void_p(host.ctypes.data))

    def synchronise(self):
        call("hipStreamSynchronize", self.handle)


def load():
    return ringlet.load(parse(PICK), TARGET)


def takes_its_turn_without_waiting():
    model, stream = load(), Stream()
    x = model.run({"x": f32([0, 0, 0]), "i": SAME}, on_device=True)["y"]
    later = f32([1, 2, 4])
    stream.write(x, later)
    y = model.enqueue({"x": x, "i": REVERSED}, stream)["y"]
    seen = stream.read(y)
    later *= 2  # Nothing has run yet, so even this is in time.
    stream.synchronise()
    assert seen.tolist() == y.numpy().tolist() == [10, 8, 10]


def orders_a_consumer_on_another_stream():
    model, first, second = load(), Stream(), Stream()
    y = model.enqueue({"x": f32([1, 2, 4]), "i": SAME}, first)["y"]
    seen = second.read(y)
    second.synchronise()
    assert seen.tolist() == [2, 4, 8]
    y = model.enqueue({"x": y, "i": SAME}, second)["y"]
    assert model.run({"x": y, "i": SAME})["y"].tolist() == [8, 16, 32]


def reuses_no_memory_that_a_stream_still_reads():
    model, streams = load(), [Stream(), Stream()]
    seen = []
    for step in range(30):
        stream = streams[step % 3 == 0]
        seen.append(stream.read(model.enqueue({"x": f32([step] * 3), "i": SAME}, stream)["y"]))
        model.run({"x": f32([-1] * 3), "i": SAME}, on_device=True)
    for stream in streams:
        stream.synchronise()
    assert [each[0] for each in seen] == list(range(0, 60, 2))


def keeps_its_inputs_and_its_own_memory():
    maker, model, stream = load(), load(), Stream()
    x = maker.run({"x": f32([1, 2, 4]), "i": SAME}, on_device=True)["y"]
    for _ in range(12):
        x = model.enqueue({"x": x, "i": SAME}, stream)["y"]
        maker.run({"x": f32([0, 0, 0]), "i": SAME}, on_device=True)
    model.trim()
    del model, maker
    assert x.numpy().tolist() == [2**13, 2**14, 2**15]


def reports_a_bad_index_for_its_own_run():
    model, stream, x = load(), Stream(), f32([1, 2, 4])
    bad, good = (model.enqueue({"x": x, "i": i}, stream)["y"] for i in (BAD, SAME))
    assert good.numpy().tolist() == [2, 4, 8]
    for _ in range(2):
        with pytest.raises(ringlet.RunError, match=r"index 7 is out of range.*\n +in Gather"):
            bad.numpy()
    model.wait()

    model.enqueue({"x": x, "i": BAD}, stream)
    stream.synchronise()
    model.enqueue({"x": x, "i": SAME}, 0)
    with pytest.raises(ringlet.RunError, match=r"an earlier run .* index 7"):
        model.enqueue({"x": x, "i": SAME}, stream)
    model.enqueue({"x": x, "i": BAD}, stream)
    with pytest.raises(ringlet.RunError, match="index 7"):
        model.wait()
    model.wait()

    model.enqueue({"x": x, "i": BAD}, stream)
    with warnings.catch_warnings(record=True, action="always") as caught:
        del model
        gc.collect()
    assert ["index 7" in str(each.message) for each in caught] == [True]


takes_its_turn_without_waiting()
orders_a_consumer_on_another_stream()
reuses_no_memory_that_a_stream_still_reads()
keeps_its_inputs_and_its_own_memory()
reports_a_bad_index_for_its_own_run()
gc.collect()
