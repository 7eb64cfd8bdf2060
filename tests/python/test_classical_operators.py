"""`ai.onnx.ml` but for its trees, and the maps that it takes and gives."""

import pickle

import numpy as np
import onnx
import pytest
from onnx import numpy_helper

import ringlet
from harness import command
from operator_kit import assert_same, build, check, draw, floats, ints, onnx_runtime, refuses, run
from provider_kit import model_of

ML = {"domain": "ai.onnx.ml"}


def strings(*values):
    return np.array(values, object)


def reals(count, seed=0):
    return draw(count, seed=seed).tolist()


def test_features():
    x = floats([-4, 2, 0], [0, 0, 0], [-1, -2, np.nan])
    for norm in ("MAX", "L1", "L2"):
        check("Normalizer", 1, [x], norm=norm, **ML)
    check("Scaler", 1, [draw(2, 3, dtype=np.int64)], offset=reals(3), scale=reals(3, 1), **ML)
    check("Scaler", 1, [draw(2, 3, 2, dtype=np.float64)], offset=reals(3), scale=reals(3, 1), **ML)
    check("Imputer", 1, [x], imputed_value_floats=reals(3), replaced_value_float=np.nan, **ML)
    check(
        "Imputer", 1, [ints([1, 5, 5])], imputed_value_int64s=[7, 8], replaced_value_int64=5, **ML
    )
    check("Binarizer", 1, [x[:2]], threshold=0.0, **ML)
    check("ArrayFeatureExtractor", 1, [strings("a", "b"), ints([1, 0], [0, 0])], **ML)
    check("FeatureVectorizer", 1, [x, draw(3, 1)], inputdimensions=[2, 3], **ML)


def test_categories():
    x = floats(1, np.nan, -0.0, 3)
    for opset in (2, 4):
        node = {"keys_floats": [1.0, 1.0, np.nan, 0.0], "values_strings": list("abcd")}
        check("LabelEncoder", opset, [x], **node, **ML)
    check("LabelEncoder", 1, [strings("a", "c", "")], classes_strings=["a", "", "a"], **ML)
    check("CategoryMapper", 1, [ints(1, 2)], cats_strings=["a", "b"], cats_int64s=[1, 1], **ML)
    check("OneHotEncoder", 1, [floats([1.5, 2, 7])], cats_int64s=[1, 2, 2], **ML)
    check("OneHotEncoder", 1, [strings("b", "a")], cats_strings=["a", "b"], zeros=0, **ML)
    refuses("OneHotEncoder", 1, [ints(7)], "category is unknown", cats_int64s=[1], zeros=0, **ML)


@pytest.mark.parametrize("transform", ["NONE", "LOGISTIC", "SOFTMAX", "SOFTMAX_ZERO"])
def test_linear_models(transform):
    x, node = draw(6, 4), {"post_transform": transform} | ML
    for count, labels in [(1, [7, 9]), (3, [5, 3, 1])]:
        weights = {"coefficients": reals(4 * count), "intercepts": reals(count)}
        check("LinearClassifier", 1, [x], outputs=2, classlabels_ints=labels, **weights, **node)
        check("LinearRegressor", 1, [x], targets=count, **weights, **node)


def test_probit():
    node = {"coefficients": [1.0], "post_transform": "PROBIT"} | ML
    check("LinearRegressor", 1, [floats([0.01], [0.3], [0.9], [1], [2])], rtol=1e-4, **node)


def machine(classes, kernel="RBF", scale=1):
    counts = [2, 3, 1, 2][:classes]
    return ML | {
        "classlabels_strings": list("wxyz"[:classes]),
        "vectors_per_class": counts,
        "support_vectors": (draw(sum(counts) * 3) * scale).tolist(),
        "coefficients": reals(sum(counts) * (classes - 1), 1),
        "rho": (draw(classes * (classes - 1) // 2) / 9).tolist(),
        "kernel_type": kernel,
        "kernel_params": [0.3, 0.5, 3.0],
    }


@pytest.mark.parametrize("kernel", ["LINEAR", "POLY", "RBF", "SIGMOID"])
def test_kernels(kernel):
    check("SVMClassifier", 1, [draw(9, 3)], outputs=2, atol=1e-5, **machine(4, kernel))


def test_radial_kernel_keeps_small_distances_between_far_vectors():
    node = machine(2, scale=1e4)
    near = np.reshape(node["support_vectors"], (5, 3)).astype(np.float32) + draw(5, 3)
    check("SVMClassifier", 1, [near], outputs=2, **node)


@pytest.mark.parametrize("classes", [2, 4])
def test_probabilities_of_pairs(classes):
    pairs = classes * (classes - 1) // 2
    node = machine(classes) | {"prob_a": [-3.0] * pairs, "prob_b": reals(pairs)}
    check("SVMClassifier", 1, [draw(20, 3)], outputs=2, atol=1e-5, **node)


def test_other_machines():
    x, node = draw(9, 3), {"rho": [0.1], "kernel_params": [0.3, 0.0, 0.0]} | ML
    check(
        "SVMClassifier", 1, [x], outputs=2, coefficients=reals(6), classlabels_ints=[4, 2], **node
    )
    check("SVMRegressor", 1, [x], coefficients=reals(3), one_class=1, **node)
    vectors = {"n_supports": 2, "support_vectors": reals(6), "coefficients": reals(2)}
    check("SVMRegressor", 1, [x], kernel_type="RBF", **vectors, **node)
    refuses("SVMClassifier", 1, [x], "rho must have shape", **machine(3) | {"rho": [1.0]})


# Maps --------------------------------------------------------------------------------------------

PIPELINE = """main (map(string, float) x) => (seq(map(string, float)) y) {
  features = ai.onnx.ml.DictVectorizer <string_vocabulary = ["p", "q", "r", "p"]> (x)
  scores = Add (features, features)
  y = ai.onnx.ml.ZipMap <classlabels_strings = ["d", "b", "c", "a"]> (scores)
}"""


@pytest.mark.parametrize("target", ["reference", "cpu"])
def test_maps_are_dicts(target):
    model = pickle.loads(pickle.dumps(ringlet.load(model_of(PIPELINE), target=target)))
    assert repr(model).endswith(
        "(x: dict[string, float32]) -> (y: sequence of dict[string, float32])>"
    )
    (y,) = model.run({"x": {"r": 3, "unknown": 9.0, "p": 0.5}})["y"]
    assert list(y.items()) == [("a", 1), ("b", 0), ("c", 6), ("d", 1)]
    assert model.run({"x": {}})["y"] == [dict.fromkeys("abcd", 0)]
    with pytest.raises(ringlet.InvalidInput, match=r"takes dict\[string, float32\], but it is a"):
        model.run({"x": floats(1)})


def test_zip_map_need_not_be_declared():
    for rows in (0, 2):
        model, feed = build(
            "ZipMap", 1, [draw(rows, 3)], ["symbolic"], classlabels_int64s=[5, 2, 5], **ML
        )
        assert run(model, feed) == onnx_runtime(model, feed)


@pytest.mark.parametrize("form", ["DENSE", "SPARSE"])
def test_cast_map(form):
    model = model_of(f"""main (map(int64, float) x) => (int64[1, n] y) {{
      y = ai.onnx.ml.CastMap <cast_to = "TO_INT64", map_form = "{form}", max_map = 4> (x)
    }}""")
    feed = {"x": {9: 1.5, 0: 2.5, 2: -3.5}}
    assert_same(*run(model, feed), *onnx_runtime(model, feed))


def test_tools_take_maps(tmp_path):
    path, data = tmp_path / "model.onnx", tmp_path / "test_data_set_0"
    onnx.save(model_of(PIPELINE), path)
    assert ringlet.verify(ringlet.load(path), {"x": {"q": 2.0}}).passed
    assert "sequence of maps from string to float32" in command("inspect", path).out

    def as_message(entries):
        return numpy_helper.from_dict({key: np.float32(value) for key, value in entries.items()})

    maps = onnx.SequenceProto(elem_type=onnx.SequenceProto.MAP)
    maps.map_values.append(as_message({b"a": 0, b"b": 4, b"c": 0, b"d": 0}))
    data.mkdir()
    (data / "input_0.pb").write_bytes(as_message({b"q": 2}).SerializeToString())
    (data / "output_0.pb").write_bytes(maps.SerializeToString())
    command("verify", tmp_path)
    (output,) = command("run", path, "--data", data, "--json").json()["outputs"]
    assert [item["first"] for item in output["items"]] == [list("abcd"), [0, 4, 0, 0]]
