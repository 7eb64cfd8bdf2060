"""Every way in which a file can store a weight: typed fields, sparse tensors and external data."""

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper

import ringlet
from casekit import parse

WEIGHT = np.arange(3000, dtype=np.float32)
NUMERIC_TYPES = [
    name
    for name in TensorProto.DataType.keys()  # noqa: SIM118, an enum wrapper has no iterator
    if name not in ("UNDEFINED", "STRING", "COMPLEX64", "COMPLEX128")
]


def model_of(nodes=(), **weights):
    """A model that returns the value `w` as float32."""
    cast = helper.make_node("Cast", ["w"], ["y"], to=TensorProto.FLOAT)
    output = helper.make_empty_tensor_value_info("y")
    graph = helper.make_graph([*nodes, cast], "weights", [], [output], **weights)
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("ai.onnx", 21)])


def weight_of(model):
    return ringlet.load(model).run({})["y"]


def save_external(path, location, **keys):
    tensor = TensorProto(name="w", data_type=TensorProto.FLOAT, dims=WEIGHT.shape)
    tensor.data_location = TensorProto.EXTERNAL
    for key, value in {"location": location, **keys}.items():
        tensor.external_data.add(key=key, value=str(value))
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(model_of(initializer=[tensor]).SerializeToString())
    return path


@pytest.mark.parametrize("name", NUMERIC_TYPES)
def test_raw_and_typed_fields(name):
    element = TensorProto.DataType.Value(name)
    values = np.float32([1, 1, -1, 0.5, 1, -2, 0.5])
    if name.startswith(("UINT", "FLOAT8E8M0")):
        values = np.abs(values)
    values = values.astype(helper.tensor_dtype_to_np_dtype(element))
    typed = helper.make_tensor("w", element, values.shape, values)
    for tensor in (typed, numpy_helper.from_array(values, "w")):
        expected = numpy_helper.to_array(tensor).astype(np.float32)
        np.testing.assert_array_equal(weight_of(model_of(initializer=[tensor])), expected)


def sparse(indices):
    values = numpy_helper.from_array(np.float32([7, 8]), "w")
    return helper.make_sparse_tensor(values, numpy_helper.from_array(np.int64(indices)), [2, 3])


@pytest.mark.parametrize("indices", [[1, 5], [[0, 1], [1, 2]]])
def test_sparse_tensors(indices):
    constant = helper.make_node("Constant", [], ["w"], sparse_value=sparse(indices))
    for model in (model_of([constant]), model_of(sparse_initializer=[sparse(indices)])):
        np.testing.assert_array_equal(weight_of(model), [[0, 7, 0], [0, 0, 8]])


@pytest.mark.parametrize("indices", [[1, 6], [-1, 2], [[0, 3], [1, 2]], [1]])
def test_bad_sparse_indices(indices):
    with pytest.raises(ringlet.InvalidModel, match=r'"w": its ind'):
        ringlet.load(model_of(sparse_initializer=[sparse(indices)]))


def test_external_data_at_an_odd_offset(tmp_path):
    (tmp_path / "weights").mkdir()
    (tmp_path / "weights/all").write_bytes(b"abc" + WEIGHT.tobytes() + b"de")
    path = save_external(tmp_path / "model.onnx", "weights/all", offset=3)
    np.testing.assert_array_equal(weight_of(path), WEIGHT)


def test_external_data_in_a_hugging_face_cache(tmp_path):
    save_external(tmp_path / "blobs/1", "model.onnx_data")
    (tmp_path / "blobs/2").write_bytes(WEIGHT.tobytes())
    folder = tmp_path / "snapshots/main/onnx"
    folder.mkdir(parents=True)
    (folder / "model.onnx").symlink_to("../../../blobs/1")
    (folder / "model.onnx_data").symlink_to("../../../blobs/2")
    np.testing.assert_array_equal(weight_of(folder / "model.onnx"), WEIGHT)


@pytest.mark.parametrize(
    ("location", "keys", "message"),
    [
        ("absent", {}, '"absent" is missing'),
        ("pointer", {}, "Git LFS"),
        ("data", {"offset": 4}, "too short"),
        ("data", {"offset": 2**64 - 1}, "too short"),
        ("data", {"offset": -4}, "no size"),
        ("data", {"length": 8}, "has 8 bytes"),
        ("../outside", {}, "outside the model's folder"),
        ("{root}/outside", {}, "outside the model's folder"),
        ("link", {}, "outside the model's folder"),
    ],
)
def test_bad_external_data(tmp_path, location, keys, message):
    folder = tmp_path / "model"
    path = save_external(folder / "model.onnx", location.format(root=tmp_path), **keys)
    (folder / "data").write_bytes(WEIGHT.tobytes())
    (folder / "pointer").write_text("version https://git-lfs.github.com/spec/v1\n")
    (tmp_path / "outside").write_bytes(WEIGHT.tobytes())
    (folder / "link").symlink_to("../outside")
    with pytest.raises(ringlet.InvalidModel, match=message):
        ringlet.load(path)


def test_external_data_needs_a_path(tmp_path):
    model = onnx.load(save_external(tmp_path / "model.onnx", "data"), load_external_data=False)
    with pytest.raises(ringlet.InvalidModel, match="by its path"):
        ringlet.load(model)


@pytest.mark.parametrize("count", [255, 256, 9001])
@pytest.mark.parametrize(("name", "low", "high"), [("INT4", -8, 8), ("UINT2", 0, 4)])
def test_long_runs_of_narrow_elements(name, low, high, count, tmp_path):
    values = np.random.default_rng(0).integers(low, high, count)
    narrow = values.astype(helper.tensor_dtype_to_np_dtype(TensorProto.DataType.Value(name)))
    model = model_of(initializer=[numpy_helper.from_array(narrow, "w")])
    ringlet.load(model).save(tmp_path / "saved")
    for source, target in (model, "cpu"), (tmp_path / "saved", "reference"):
        np.testing.assert_array_equal(ringlet.load(source, target=target).run({})["y"], values)


@pytest.mark.parametrize("dtype", [np.int8, np.uint8])
@pytest.mark.parametrize("is_transposed", [False, True])
def test_a_zero_point_is_corrected_for_along_long_rows_of_weights(dtype, is_transposed):
    random = np.random.default_rng(0)
    x = random.integers(0, 256, (2, 150)).astype(np.uint8)
    w = random.integers(0, 256, (150, 140)).astype(dtype)
    text = f"""main (uint8[2, 150] x) => (int32[2, 140] y) {{
      w = {"Transpose" if is_transposed else "Identity"}(stored)
      y = MatMulInteger(x, w, zero)
    }}"""
    model = parse(text, stored=w.T if is_transposed else w, zero=np.array(3, np.uint8))
    np.testing.assert_array_equal(ringlet.load(model).run({"x": x})["y"], (x.astype(int) - 3) @ w)
