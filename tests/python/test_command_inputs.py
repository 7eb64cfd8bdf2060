"""Every way of giving the command its inputs, and what it fills in."""

import zipfile

import numpy as np
import pytest
from onnx import helper, numpy_helper

from casekit import f32, i64, parse
from harness import NARROW_TYPES, NUMPY_TYPES, assert_same, command, identity, save, tensor_type

CUBE = np.arange(24).reshape(2, 3, 4)
SUM = "main (float[n] a, float[n] b) => (float[n] y) { y = Add (a, b) }"


def run(folder, model, *flags):
    """Gives the output y, by way of its file."""
    command("run", save(folder, model), *flags, "--output", folder)
    return np.load(folder / "y.npy")


def filled(folder, inputs, *flags):
    """Gives what the command says that it chose for a model with these inputs."""
    model = parse(f"main ({inputs}) => (float y) {{ y = Identity (w) }}", w=f32(0))
    return command("run", save(folder, model), *flags).err.splitlines()


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("ends", "<>")
@pytest.mark.parametrize("dtype", NUMPY_TYPES, ids=str)
def test_npy(tmp_path, dtype, ends, order):
    x = (CUBE + 0.5j if dtype.kind == "c" else CUBE).astype(dtype)
    np.save(tmp_path / "x.npy", x.astype(dtype.newbyteorder(ends), order=order))
    model = identity(tensor_type(dtype, [2, 3, 4]))
    assert_same(run(tmp_path, model, "--input", f"x={tmp_path}/x.npy"), x)


@pytest.mark.parametrize("dtype", NARROW_TYPES, ids=str)
def test_npy_of_a_type_that_numpy_lacks(tmp_path, dtype):
    x = np.array([-2, 0, 3]).astype(dtype)
    np.save(tmp_path / "x.npy", x)
    y = run(tmp_path, identity(tensor_type(dtype, [3])), "--input", f"x={tmp_path}/x.npy")
    assert_same(y.view(dtype), x)


@pytest.mark.parametrize("code", ["<U5", ">U5", "S9"])
def test_npy_of_strings(tmp_path, code):
    words = [["", "naïve"], ["字", "😀!"]]
    x = np.char.encode(words, "utf-8") if code == "S9" else np.array(words)
    np.save(tmp_path / "x.npy", x.astype(code, order="F"))
    y = run(tmp_path, identity(tensor_type(object, [2, 2])), "--input", f"x={tmp_path}/x.npy")
    assert y.tolist() == words


@pytest.mark.parametrize("version", [(1, 0), (2, 0), (3, 0)])
@pytest.mark.parametrize("x", [f32(3), f32([3]), np.zeros((0, 2), np.float32)], ids=np.shape)
def test_npy_versions_and_small_shapes(tmp_path, x, version):
    with open(tmp_path / "x.npy", "wb") as file:
        np.lib.format.write_array(file, x, version)
    model = identity(tensor_type("f4", list(x.shape)))
    assert_same(run(tmp_path, model, "--input", f"x={tmp_path}/x.npy"), x)


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda path: path.write_bytes(path.read_bytes()[:-1]), "cut short"),
        (lambda path: path.write_bytes(path.read_bytes()[:20]), "cut short"),
        (lambda path: path.write_text("1,2,3\n"), "not a .npy file"),
        (lambda path: np.save(path, np.array([None])), "pickled"),
        (lambda path: np.save(path, np.zeros(2, "f4,i4")), "records"),
        (lambda path: np.save(path, np.zeros(2, "datetime64[s]")), "float32"),
        (lambda path: path.unlink(), "No such file"),
    ],
)
def test_bad_npy(tmp_path, damage, cause):
    file = tmp_path / "a.npy"
    np.save(file, f32([1, 2]))
    damage(file)
    message = command("run", save(tmp_path, SUM), "--input", f"a={file}", status=3).err
    assert cause in message
    assert str(file) in message


@pytest.mark.parametrize("write", [np.savez, np.savez_compressed])
@pytest.mark.parametrize("size", [1, 100_000])
def test_npz(tmp_path, write, size):
    noise = np.random.default_rng(0).integers(0, 2**32, size, np.uint32).view(np.float32)
    pattern = f32(np.arange(size) % 5000 // 7)
    for x in (noise, pattern, np.zeros_like(noise)):
        write(tmp_path / "data.npz", x=x)
        y = run(tmp_path, identity(tensor_type("f4", ["n"])), "--data", tmp_path / "data.npz")
        assert y.tobytes() == x.tobytes()


def test_npz_with_64_bit_offsets(tmp_path, monkeypatch):
    monkeypatch.setattr(zipfile, "ZIP64_LIMIT", 0)
    np.savez(tmp_path / "data.npz", b=f32([1, 2]), a=f32([10, 20]))
    assert_same(run(tmp_path, SUM, "--data", tmp_path / "data.npz"), f32([11, 22]))


def test_bad_npz(tmp_path):
    path, data = save(tmp_path, SUM), tmp_path / "data.npz"
    np.savez(data, f32([1]))
    assert "arr_0" in command("run", path, "--data", data, status=3).err

    np.savez_compressed(data, a=f32(range(200)))
    whole = data.read_bytes()
    for at in range(60, whole.index(b"PK\1\2") - 8, 23):
        data.write_bytes(whole[:at] + bytes([whole[at] ^ 0x55]) + whole[at + 1 :])
        assert str(data) in command("run", path, "--data", data, status=3).err
    data.write_bytes(whole[:100])
    assert "cut short" in command("run", path, "--data", data, status=3).err


def test_pb_and_data_set_and_input_overriding_it(tmp_path):
    for index, values in enumerate(([1, 2], [10, 20])):
        tensor = numpy_helper.from_array(f32(values))
        (tmp_path / f"input_{index}.pb").write_bytes(tensor.SerializeToString())
    assert_same(run(tmp_path, SUM, "--data", tmp_path), f32([11, 22]))
    flags = ["--data", tmp_path, "--input", f"a={tmp_path}/input_1.pb"]
    assert_same(run(tmp_path, SUM, *flags), f32([20, 40]))
    assert_same(run(tmp_path, SUM, "--data", tmp_path, "--input", "b=0.5"), f32([1.5, 2.5]))


def test_folder_without_inputs_is_not_filled_in_silently(tmp_path):
    assert "input_I.pb" in command("run", save(tmp_path, SUM), "--data", tmp_path, status=3).err


def test_sequence_from_several_files(tmp_path):
    path = save(tmp_path, identity(helper.make_sequence_type_proto(tensor_type("i8", ["n"]))))
    np.save(tmp_path / "p.npy", i64([1, 2]))
    np.save(tmp_path / "q.npy", i64([3]))
    flags = ["--input", f"x={tmp_path}/p.npy", "--input", f"x={tmp_path}/q.npy"]
    command("run", path, *flags, "--output", tmp_path)
    assert [np.load(tmp_path / f"y.{i}.npy").tolist() for i in (0, 1)] == [[1, 2], [3]]


@pytest.mark.parametrize(
    ("dtype", "text", "value"),
    [
        ("i8", "-9223372036854775807", 1 - 2**63),
        ("u8", "18446744073709551615", 2**64 - 1),
        ("f4", "-2.5e-1", -0.25),
        ("f2", "inf", np.inf),
        ("?", "true", True),
        ("?", "False", False),
        (object, "a=b c", "a=b c"),
    ],
)
def test_scalar(tmp_path, dtype, text, value):
    assert run(tmp_path, identity(tensor_type(dtype, [])), "--input", f"x={text}").item() == value


@pytest.mark.parametrize(
    ("dtype", "text"),
    [("int64", "1.5"), ("uint8", "256"), ("bool", "2"), ("float32", "1,5"), ("float16", "1e9")],
)
def test_scalar_that_does_not_fit(tmp_path, dtype, text):
    path = save(tmp_path, identity(tensor_type(dtype, [])))
    assert dtype in command("run", path, "--input", f"x={text}", status=3).err


def test_says_what_it_filled_in(tmp_path):
    inputs = "float[n,3,h,w] image, int64[n,length] ids, int64[n,length] mask, int64 k, bool go"
    assert filled(tmp_path, inputs) == [
        "filled image: float32[1, 3, 224, 224], random in [0, 1)",
        "filled ids: int64[1, 16], random in [0, 2)",
        "filled mask: int64[1, 16], all 1",
        "filled k: int64[], all 1",
        "filled go: bool[], all true",
    ]
    assert "[2, 1, 8]" in filled(tmp_path, "float[2,?,8] state")[0]
    assert filled(tmp_path, "int64 k, optional(float) o, float w", "--input", "k=3") == []


def test_dim_and_shape_reach_every_input_with_that_symbol(tmp_path):
    inputs = 'float[n,past] a, float[n,new] b, float[n,"past + new"] c'
    lines = filled(tmp_path, inputs, "--shape", "b=4x3", "--dim", "past=5")
    assert [line.split("float32")[1][:6] for line in lines] == ["[4, 5]", "[4, 3]", "[4, 8]"]
    message = command("run", tmp_path / "model.onnx", "--dim", "batch=2", status=3).err
    assert '"batch"' in message
    assert '"past"' in message


def test_input_of_no_declared_shape_asks_for_one(tmp_path):
    model = identity(tensor_type("f4"))
    assert "--shape" in command("run", save(tmp_path, model), status=3).err
    assert run(tmp_path, model, "--shape", "x=2,0,3").shape == (2, 0, 3)


def test_seed(tmp_path):
    model = identity(tensor_type("f4", [1000]))
    first, again, other = (run(tmp_path, model, "--seed", seed) for seed in (1, 1, 2))
    assert_same(first, again)
    assert (first != other).mean() > 0.99
    assert 0 <= first.min() < 0.1 < 0.9 < first.max() < 1
