"""Choosing outputs, and writing them into the caller's arrays."""

import array

import numpy as np
import pytest
from onnx import helper

import ringlet
from casekit import Draw, f32, i64, parse
from harness import NARROW_TYPES, TARGETS, OnlyDLPack, assert_same, identity, tensor_type

# Each output reads elements of x from far away, so writing one over x too early would show.
MIX = """main (float[n,n] x) => (float[n,n] square, float[n,n] flipped) {
  square = MatMul (x, x)
  flipped = Transpose (x)
}"""
X = Draw("outputs")(40, 40)


@pytest.fixture(scope="module", params=TARGETS)
def model(request):
    return ringlet.load(parse(MIX), target=request.param)


def test_subset_comes_in_the_order_asked(model):
    assert list(model.run({"x": X}, ("flipped", "square"))) == ["flipped", "square"]
    assert model.run({"x": X}, []) == {}
    (flipped,) = model.run({"x": X}, outputs=["flipped"]).values()
    assert_same(flipped, X.T)
    assert list(model.run({"x": X})) == ["square", "flipped"]


@pytest.mark.parametrize(
    ("outputs", "words"),
    [
        (["cube"], '"square", "flipped"'),
        (["square\0"], "no output"),
        ("square", "list"),
        (1, "list"),
    ],
)
def test_bad_subset(model, outputs, words):
    with pytest.raises(ringlet.InvalidInput, match=words):
        model.run({"x": X}, outputs)


VIEWS = {
    "dense": lambda memory: memory[100:1700].reshape(40, 40),
    "transposed": lambda memory: memory[:1600].reshape(40, 40).T,
    "strided": lambda memory: memory.reshape(80, 80)[::-2, 1::2],
    "unaligned": lambda memory: memory.view("u1")[1:6401].view("f4").reshape(40, 40),
}


@pytest.mark.parametrize("view", VIEWS)
def test_writes_the_view_and_nothing_else(model, view):
    memory, expected = np.full((2, 6400), 7, np.float32)
    out = VIEWS[view](memory)
    VIEWS[view](expected)[...] = X @ X
    outputs = model.run({"x": X}, out={"square": out})
    assert outputs["square"] is out
    assert_same(outputs["flipped"], X.T)
    model.run({"x": -X[::-1]})
    assert memory.tobytes() == expected.tobytes()


@pytest.mark.parametrize("shift", [0, 1, 39])
@pytest.mark.parametrize("name", ["square", "flipped"])
def test_output_may_overlap_an_input(model, name, shift):
    memory = np.concatenate([X, X])
    outputs = model.run({"x": memory[:40]}, out={name: memory[shift : shift + 40]})
    assert_same(outputs["square"], X @ X)
    assert_same(outputs["flipped"], X.T)


def test_other_array_protocols(model):
    square, flipped = np.zeros_like(X), array.array("f", bytes(X.nbytes))
    shaped = memoryview(flipped).cast("B").cast("f", X.shape)
    model.run({"x": X}, [], {"square": OnlyDLPack(square), "flipped": shaped})
    assert_same(square, X @ X)
    assert flipped.tobytes() == X.T.tobytes()


def read_only():
    return np.frombuffer(bytes(X.nbytes), np.float32).reshape(X.shape)


@pytest.mark.parametrize(
    ("out", "words"),
    [
        (f32(np.zeros((40, 39))), r"float32 \[40, 40\].*float32 \[40, 39\]"),
        (f32(np.zeros(1600)), r"\[1600\]"),
        (np.zeros((40, 40), np.int32), "int32"),
        (np.zeros((40, 40), ">f4"), "byte-swapped"),
        (np.zeros((40, 40), object), "not numbers"),
        (np.zeros((40, 40), "f4,u1")["f0"], "strides"),
        (read_only(), "read-only"),
        (OnlyDLPack(read_only()), "read-only"),
        (np.lib.stride_tricks.as_strided(np.zeros_like(X), strides=(4, 4)), "overlap"),
        (np.zeros_like(X).tolist(), "list"),
        (None, "NoneType"),
        (np.float32(0), "read-only"),
    ],
)
def test_unfit_memory_is_refused(model, out, words):
    with pytest.raises(ringlet.InvalidInput, match=f"output .square.*{words}"):
        model.run({"x": X}, out={"square": out})
    assert_same(model.run({"x": X})["square"], X @ X)


def test_outputs_may_not_overlap_each_other(model):
    memory = np.concatenate([X, X])
    with pytest.raises(ringlet.InvalidInput, match=r"flipped.*overlaps.*square"):
        model.run({"x": X}, out={"square": memory[:40], "flipped": memory[39:79]})
    model.run({"x": X}, out={"square": memory[:40], "flipped": memory[40:]})
    assert_same(memory, np.concatenate([X @ X, X.T]))


@pytest.mark.parametrize(
    "x", [i64(3), i64(np.zeros((0, 2))), *(np.array([1, -2]).astype(t) for t in NARROW_TYPES)]
)
def test_scalar_empty_and_narrow_outputs(x):
    out = np.zeros_like(x)
    ringlet.load(identity(tensor_type(x.dtype, list(x.shape)))).run({"x": x}, out={"y": out})
    assert_same(out, x)


def test_absent_output_leaves_the_array_alone_and_a_sequence_is_refused():
    row, out = tensor_type("f4", [1]), f32([5])
    optional = ringlet.load(identity(helper.make_optional_type_proto(row)))
    assert optional.run({}, out={"y": out}) == {"y": None}
    assert out == 5
    assert optional.run({"x": [6]}, out={"y": out})["y"] is out
    assert out == 6
    with pytest.raises(ringlet.InvalidInput, match="tensors of numbers"):
        ringlet.load(identity(helper.make_sequence_type_proto(row))).run({"x": []}, out={"y": out})
