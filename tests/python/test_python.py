"""The Python package, as a user meets it."""

import gc
import pickle
import subprocess
import sys
import types
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from onnx import helper

import ringlet
from casekit import f32, i64, parse
from harness import NARROW_TYPES, NUMPY_TYPES, OnlyDLPack, assert_same, identity, save, tensor_type

NEGATE = "main (float[rows,?] x) => (float[rows,?] y) { y = Neg (x) }"
COUNT = """
main (int64 n, float[2] x) => (float[2] y) <bool yes = {1}> {
  y = Loop (n, yes, x) <body = step (int64 i, bool go, float[2] v) => (bool more, float[2] w) {
    more = Identity (go)
    w = Neg (v)
  }>
}"""
GRID = f32(np.arange(12).reshape(3, 4))


def through(declared, value):
    return ringlet.load(identity(declared)).run({"x": value})["y"]


def test_loads_paths_bytes_and_protos(tmp_path):
    path = save(tmp_path / "dossier é", NEGATE)
    for source in (path, str(path), path.read_bytes(), bytearray(path.read_bytes()), parse(NEGATE)):
        assert_same(ringlet.load(source).run({"x": GRID})["y"], -GRID)


def test_options():
    assert ringlet.load(parse(NEGATE), threads=2).threads == 2
    with pytest.raises(ringlet.Error, match=r"(?s)abacus.*reference"):
        ringlet.load(parse(NEGATE), target="abacus")
    with pytest.raises(ringlet.Error, match="f7"):
        ringlet.load(parse(NEGATE), precision="f7")
    with pytest.raises(ringlet.InvalidInput, match="thread"):
        ringlet.load(parse(NEGATE), threads=-1)
    with pytest.raises(ringlet.InvalidInput, match="path, bytes or a ModelProto"):
        ringlet.load(3)


def test_describes_itself():
    proto = parse(
        """main (float[batch,3,?] x, seq(int64[2]) s, optional(bool) o, float w) => (float[] y) {
          y = Mul (x, w)
        }""",
        w=f32(2),
    )
    helper.set_model_props(proto, {"alphabet": "aé\n字"})
    model = ringlet.load(proto)
    assert model.inputs == (
        ringlet.Port("x", np.dtype("float32"), ("batch", 3, None), False, False, False),
        ringlet.Port("s", np.dtype("int64"), (2,), True, False, False),
        ringlet.Port("o", np.dtype("bool"), (), False, True, False),
        ringlet.Port("w", np.dtype("float32"), (), False, False, True),
    )
    assert [(port.name, port.shape) for port in model.outputs] == [("y", None)]
    assert model.metadata == {"alphabet": "aé\n字"}
    assert "x: float32[batch, 3, ?]" in repr(model)


def test_outputs_come_in_the_models_order_and_share_no_memory():
    outputs = ringlet.load(identity(tensor_type("f4", [3, 4]), ("z", "a"))).run({"x": GRID})
    assert list(outputs) == ["z", "a"]
    outputs["z"][:] = -1
    assert_same(outputs["a"], f32(np.arange(12).reshape(3, 4)))
    assert not np.shares_memory(outputs["a"], GRID)


def test_output_outlives_its_model():
    model = ringlet.load(parse("main () => (float[3,4] y) { y = Identity (w) }", w=GRID))
    model.run({})["y"][:] = 0
    y = model.run({})["y"]
    del model
    gc.collect()
    assert_same(y, GRID)


def test_input_with_an_initializer_may_be_left_out():
    text = "main (float[2] x, float[2] w) => (float[2] y) { y = Add (x, w) }"
    model = ringlet.load(parse(text, w=f32([10, 20])))
    assert_same(model.run({"x": [1, 2]})["y"], f32([11, 22]))
    assert_same(model.run({"w": [5, 5], "x": [1, 2]})["y"], f32([6, 7]))


def test_run_takes_any_mapping_and_nothing_else():
    model = ringlet.load(parse(NEGATE))
    assert_same(model.run(types.MappingProxyType({"x": GRID}))["y"], -GRID)
    with pytest.raises(ringlet.InvalidInput, match="dict"):
        model.run(GRID)
    with pytest.raises(ringlet.InvalidInput, match="x"):
        model.run({0: GRID})
    with pytest.raises(ringlet.InvalidInput, match="x"):
        model.run({"x": None})


@pytest.mark.parametrize("dtype", NUMPY_TYPES + NARROW_TYPES, ids=str)
def test_every_element_type(dtype):
    x = np.array([[0, 1, -2], [3, 1, 4]]).astype(dtype)
    assert_same(through(tensor_type(dtype, [3, 2]), x.T), x.T)
    assert_same(through(tensor_type(dtype, [2]), [1, 0]), np.array([1, 0]).astype(dtype))


LAYOUTS = {
    "transposed": GRID.T,
    "reversed": GRID[::-1, ::-2],
    "broadcast": np.broadcast_to(GRID[0], (5, 4)),
    "read-only": np.frombuffer(GRID.tobytes(), np.float32).reshape(3, 4),
    "unaligned": np.frombuffer(b"." + GRID.tobytes(), np.float32, offset=1).reshape(3, 4),
    "field": np.rec.fromarrays([GRID, GRID], formats="f4,u1")["f0"],
    "big-endian": GRID.astype(">f4"),
    "empty": GRID[:0],
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_every_layout(layout):
    x = LAYOUTS[layout]
    assert_same(ringlet.load(parse(NEGATE)).run({"x": x})["y"], -f32(x))


def older_dlpack(array):
    return types.SimpleNamespace(__dlpack__=lambda: array.__dlpack__())


@pytest.mark.parametrize("wrap", [OnlyDLPack, older_dlpack, memoryview])
def test_other_array_protocols(wrap):
    model = ringlet.load(parse(NEGATE))
    assert_same(model.run({"x": wrap(GRID)})["y"], -GRID)
    with pytest.raises(ringlet.InvalidInput, match="float32"):
        model.run({"x": wrap(i64(GRID))})


@pytest.mark.parametrize("value", [16000, 16000.0, [16000], i64([[16000]]), np.int64(16000)])
def test_one_element_of_any_rank_is_a_scalar(value):
    assert_same(through(tensor_type("i8", []), value), i64(16000))


@pytest.mark.parametrize(
    ("dtype", "value"),
    [
        ("float32", np.zeros(1, np.float64)),
        ("float32", np.zeros(1, "datetime64[s]")),
        ("float32", np.array([None])),
        ("float32", ["1.5"]),
        ("float32", [1j]),
        ("float32", [None]),
        ("float32", [[1], [2, 3]]),
        ("float32", {"a": 1}),
        ("int64", np.zeros(1, np.int32)),
        ("int64", [1.5]),
        ("int64", [float("nan")]),
        ("int64", [2**63]),
        ("int64", [2**70]),
        ("uint8", [256]),
        ("uint64", [-1]),
        ("bool", [2]),
    ],
)
def test_nothing_is_cast_silently(dtype, value):
    with pytest.raises(ringlet.InvalidInput, match=dtype):
        through(tensor_type(dtype, ["n"]), value)


@pytest.mark.parametrize(
    ("dtype", "value"),
    [("int64", 2**63), ("int64", 2**70), ("int32", 2**31), ("int64", np.int32(1))],
)
def test_no_scalar_is_cast_silently(dtype, value):
    with pytest.raises(ringlet.InvalidInput, match=dtype):
        through(tensor_type(dtype, []), value)


def test_large_integers_stay_exact():
    assert through(tensor_type("u8", [2]), [1, 2**64 - 1]).tolist() == [1, 2**64 - 1]


def test_strings():
    declared = tensor_type(object, ["n"])
    words = ["", "naïve", "nul\0inside"]
    for value in (words, np.array(words), np.array(words, object), [w.encode() for w in words]):
        assert_same(through(declared, value), np.array(words, object))
    assert through(tensor_type(object, []), "one").item() == "one"
    assert through(declared, [b"\xff"])[0].encode(errors="surrogateescape") == b"\xff"
    with pytest.raises(ringlet.InvalidInput, match="string"):
        through(declared, [1])


def test_list_is_a_sequence_for_a_sequence_input():
    declared = helper.make_sequence_type_proto(tensor_type("f4", ["n"]))
    first, second = through(declared, [GRID[:, 0], [1, 2]])
    assert_same(first, f32([0, 4, 8]))
    assert_same(second, f32([1, 2]))
    assert through(declared, []) == []
    with pytest.raises(ringlet.InvalidInput, match="sequence"):
        through(declared, GRID)
    with pytest.raises(ringlet.InvalidInput, match="float32"):
        through(declared, [GRID[0], i64([1])])


def test_absent_optional_is_none():
    model = ringlet.load(identity(helper.make_optional_type_proto(tensor_type("f4", [1]))))
    assert model.run({"x": None}) == model.run({}) == {"y": None}
    assert_same(model.run({"x": [3]})["y"], f32([3]))


def test_inputs_are_not_kept():
    model = ringlet.load(parse(NEGATE))
    x, wrong = GRID.copy(), i64(GRID)
    before = sys.getrefcount(x), sys.getrefcount(wrong)
    model.run({"x": x})
    with pytest.raises(ringlet.InvalidInput):
        model.run({"x": wrong})
    assert (sys.getrefcount(x), sys.getrefcount(wrong)) == before


def test_errors_share_a_base_and_cross_processes():
    for kind in (ringlet.InvalidModel, ringlet.Unsupported, ringlet.InvalidInput, ringlet.RunError):
        assert issubclass(kind, ringlet.Error)
        assert type(pickle.loads(pickle.dumps(kind("why")))) is kind


def test_warning_points_at_the_caller():
    unsorted = parse("main (float x) => (float z) { z = Neg (y)  y = Neg (x) }")
    with pytest.warns(ringlet.ModelWarning) as caught:
        ringlet.load(unsorted)
    assert [warning.filename for warning in caught] == [__file__]


def test_threads_share_a_model():
    model = ringlet.load(parse(COUNT), threads=2)
    counts = range(2000, 2040)
    with ThreadPoolExecutor(4) as pool:
        results = pool.map(lambda n: model.run({"n": n, "x": [n, 1]})["y"].tolist(), counts)
    assert list(results) == [[n * (-1) ** n, (-1) ** n] for n in counts]


# The timer's thread can send the signal only if the run has released the GIL.
INTERRUPT = """
import os, signal, sys, threading
import ringlet
signal.signal(signal.SIGINT, signal.default_int_handler)
model = ringlet.load(sys.argv[1], target=sys.argv[2])
try:
    threading.Timer(0.2, os.kill, (os.getpid(), signal.SIGINT)).start()
    model.run({"n": 2**63 - 1, "x": [1, 2]})
except KeyboardInterrupt:
    print(model.run({"n": 3, "x": [1, 2]})["y"].tolist())
"""


@pytest.mark.parametrize("target", ["cpu", "reference"])
def test_ctrl_c_stops_an_endless_loop(tmp_path, target):
    words = [sys.executable, "-c", INTERRUPT, save(tmp_path, COUNT), target]
    assert subprocess.check_output(words, text=True, timeout=60) == "[-1.0, -2.0]\n"


# The last object that Python frees lingers, so that the threads ask for the GIL during its exit.
DAEMONS = """
import sys, threading, time
import numpy, ringlet
model = ringlet.load(sys.argv[1])
class Slow:
    def __array__(self, dtype=None, copy=None):
        time.sleep(0.01)
        return numpy.ones(2, "f")
def work(action, *arguments):
    while True:
        action(*arguments)
for arguments in [
    *((model.run, {"n": n, "x": x}) for n in (1000, 2**62) for x in ([1, 2], Slow(), Slow())),
    (ringlet.load, sys.argv[1]),
    (model.watch, {"n": 9, "x": [1, 2]}, "*", lambda sighting: time.sleep(0.01)),
]:
    threading.Thread(target=work, args=arguments, daemon=True).start()
class Lingers:
    def __del__(self, sleep=time.sleep):
        sleep(0.3)
sys.modules["lingers"] = Lingers()
time.sleep(0.1)
"""


def test_python_exits_cleanly_while_daemon_threads_run(tmp_path):
    assert subprocess.call([sys.executable, "-c", DAEMONS, save(tmp_path, COUNT)], timeout=60) == 0


def test_module_starts_the_command():
    printed = subprocess.check_output([sys.executable, "-m", "ringlet", "--version"], text=True)
    assert printed == f"ringlet {ringlet.__version__}\n"
