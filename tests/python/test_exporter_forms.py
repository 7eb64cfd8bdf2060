"""Forms that exporters write: bent rules, empty tensors, early opsets and withdrawn operators."""

import numpy as np
import onnx
import pytest

import ringlet
from casekit import f32, parse
from harness import TARGETS, command, save
from operator_kit import FORMS, assert_same, build, check, draw, ints, onnx_runtime, refuses
from provider_kit import compare

IMAGE = draw(2, 3, 4, 5)
X = draw(3, 4)


def with_opset(text, opset, **weights):
    model = parse(text, **weights)
    model.opset_import[0].version = opset
    return model


def one_output(body, opset=18, **weights):
    return with_opset(f"main (float[n,4] x) => (float[?,?] y) {{ {body} }}", opset, **weights)


def repeated_initializer():
    model = one_output("y = Mul (x, k)", k=f32(2))
    model.graph.initializer.append(onnx.numpy_helper.from_array(f32(3), "k"))
    return model


def flat_spectrum():
    text = """main (float[n,4] x) => (float[?,?,?,?] y) <int64 hop = {4}, int64 length = {4}> {
      y = STFT (x, hop, , length)
    }"""
    spectrum = np.fft.rfft(X)[:, None]
    return with_opset(text, 17), f32(np.stack([spectrum.real, spectrum.imag], -1))


TWO = "k = Constant <value = float {2}> ()"
BENT = {
    "repeated initializer": (repeated_initializer(), X * 3),
    "repeated Constant": (one_output(f"{TWO} a = Mul (x, k) {TWO} y = Add (a, k)"), X * 2 + 2),
    "axes": (one_output("y = ReduceMax <axes = [1]> (x)"), X.max(1, keepdims=True)),
    "bounds": (one_output("y = Clip <min = 0.0, max = 0.5> (x)"), X.clip(0, 0.5)),
    "slice": (one_output("y = Slice <starts = [1], ends = [3], axes = [1]> (x)"), X[:, 1:3]),
    "hint": (one_output("y = Relu <consumed_inputs = [0]> (x)"), np.maximum(X, 0)),
    "signal of rank 2": flat_spectrum(),
    "empty vector": (one_output("y = Concat <axis = 1> (e, x)", e=draw(0)), X),
    "empty matrix": (one_output("y = Concat <axis = 0> (x, e)", e=draw(0, 7)), X),
}


@pytest.mark.parametrize("name", BENT)
def test_a_bent_rule_warns_and_is_refused_if_strict_and_is_repaired(tmp_path, name):
    model, expected = BENT[name]
    for target in TARGETS:
        with pytest.warns(ringlet.ModelWarning):
            loaded = ringlet.load(model, target=target)
        assert_same(loaded.run({"x": X})["y"], expected)
    with pytest.raises(ringlet.InvalidModel):
        ringlet.load(model, strict=True)

    mended = tmp_path / "mended.onnx"
    command("repair", save(tmp_path, model), "-o", mended)
    onnx.checker.check_model(mended, full_check=True)
    assert_same(ringlet.load(mended, strict=True).run({"x": X})["y"], expected)
    assert_same(onnx_runtime(onnx.load(mended), {"x": X})[0], expected)


def test_a_leftover_attribute_does_not_override_its_input():
    with pytest.raises(ringlet.Unsupported, match="axes"):
        ringlet.load(one_output("y = ReduceMax <axes = [1]> (x, first)", first=ints(0)))


@pytest.mark.parametrize("rows", [2, 3, 7])
@pytest.mark.parametrize(
    ("op_type", "opset", "node"),
    [
        ("MaxPool", 12, {"outputs": 2}),
        ("AveragePool", 11, {}),
        ("AveragePool", 11, {"count_include_pad": 1}),
        ("AveragePool", 19, {"count_include_pad": 1}),
        ("AveragePool", 19, {"pads": [0, 1, 0, 1]}),
        ("LpPool", 18, {}),
    ],
)
def test_a_window_may_be_longer_than_its_input(op_type, opset, node, rows):
    check(op_type, opset, [draw(1, 2, rows, 6)], kernel_shape=[3, 2], strides=[3, 2], **node)


CACHE = "main (float[b,p,4] past, float[c,s,4] x) => (y) { y = Concat <axis = 1> (past, x) }"
CACHES = [(3, 2, 4), (1, 0, 4), (3, 1, 4), (0, 0, 4)]


@pytest.mark.parametrize("target", TARGETS)
def test_an_empty_cache_may_have_any_batch(tmp_path, target):
    saved = tmp_path / "model.ringlet"
    ringlet.load(parse(CACHE), target=target).save(saved)
    x = draw(3, 5, 4)
    for source in parse(CACHE), save(tmp_path, CACHE), saved:
        model = ringlet.load(source, target=target)
        for past in (draw(*shape) for shape in CACHES):
            expected = np.concatenate([past, x], 1) if past.size else x
            assert_same(model.run({"past": past, "x": x})["y"], expected)
        with pytest.raises(ringlet.RunError, match=r"concatenate \[2, 1, 4\] and \[3, 5, 4\]"):
            model.run({"past": draw(2, 1, 4), "x": x})


ZERO = """main (float[b,t,8] x) => (y) <int64[2] rest = {-1,4}> {
  frames = Shape <start = 1, end = 2> (x)
  target = Concat <axis = 0> (frames, rest)
  y = Reshape (x, target)
}"""


@pytest.mark.parametrize("target", TARGETS)
def test_a_computed_zero_copies_the_input_s_extent(target):
    model = ringlet.load(parse(ZERO), target=target)
    for frames, shape in (3, (3, 4, 4)), (0, (2, 0, 4)), (1, (1, 4, 4)):
        x = draw(2, frames, 8)
        assert_same(model.run({"x": x})["y"], x.reshape(shape))


def test_the_provider_runs_what_the_host_does():
    pool = build("AveragePool", 11, [IMAGE], FORMS[1], kernel_shape=[5, 2], strides=[3, 2])
    for model, *feeds in (
        (CACHE, *({"past": draw(*shape), "x": draw(3, 5, 4)} for shape in CACHES)),
        (ZERO, {"x": draw(2, 3, 8)}, {"x": draw(2, 0, 8)}),
        (repeated_initializer(), {"x": X}),
        (flat_spectrum()[0], {"x": X}),
        build("ImageScaler", 7, [IMAGE], scale=0.5, bias=[1.0, 0.0, -1.0]),
        pool,
    ):
        placement = compare(model, *feeds)
        assert (placement.regions, placement.declined) == (1, {})


@pytest.mark.parametrize(
    ("op_type", "inputs", "node"),
    [
        ("Affine", [IMAGE], {"alpha": 2.0, "beta": -1.0}),
        ("Crop", [IMAGE], {"border": [1, 0, 2, 1]}),
        ("Crop", [IMAGE], {"border": [2, 1, 0, 0], "scale": [2, 3]}),
        ("DynamicSlice", [IMAGE, ints(1), ints(-1), ints(3)], {}),
        ("ImageScaler", [IMAGE], {"scale": 0.5, "bias": [1.0, 0.0, -1.0]}),
        ("MeanVarianceNormalization", [IMAGE], {}),
        ("MeanVarianceNormalization", [IMAGE], {"across_channels": 1, "normalize_variance": 0}),
        ("ParametricSoftplus", [IMAGE], {"alpha": 2.0, "beta": 0.5}),
        ("Scale", [IMAGE], {"scale": 3.0}),
        ("ScaledTanh", [IMAGE], {"alpha": 2.0, "beta": 0.5}),
        ("ThresholdedRelu", [IMAGE], {"alpha": 0.5}),
    ],
)
def test_withdrawn_operator(op_type, inputs, node):
    check(op_type, 7, inputs, atol=1e-5, **node)


CHANNELS = draw(3)
COLUMN = CHANNELS[:, None, None]


@pytest.mark.parametrize(
    ("op_type", "inputs", "node", "expected"),
    [
        ("Add", [IMAGE, CHANNELS], {"broadcast": 1, "axis": 1}, IMAGE + COLUMN),
        ("Mul", [IMAGE, draw(5)], {"broadcast": 1}, IMAGE * draw(5)),
        ("Less", [IMAGE, CHANNELS], {"broadcast": 1, "axis": 1}, np.less(IMAGE, COLUMN)),
        ("PRelu", [IMAGE, CHANNELS], {}, np.where(IMAGE < 0, IMAGE * COLUMN, IMAGE)),
        ("Cast", [X], {"to": "DOUBLE"}, np.float64(X)),
        ("Clip", [X], {"min": 0.0, "consumed_inputs": [0]}, np.maximum(X, 0)),
        ("Concat", [X, X], {}, np.hstack([X, X])),
        ("Dropout", [X], {"is_test": 1}, X),
        ("Pad", [X], {"paddings": [0, 1, 0, 2]}, np.pad(X, [(0, 0), (1, 2)])),
        ("Reshape", [X], {"shape": [2, -1]}, X.reshape(2, 6)),
        ("Tile", [X, f32(2), f32(1)], {}, np.tile(X, [1, 2])),
        ("Upsample", [IMAGE], {"height_scale": 2.0, "width_scale": 1.0}, IMAGE.repeat(2, 2)),
    ],
)
def test_form_of_opset_1(op_type, inputs, node, expected):
    check(op_type, 1, inputs, expected=[expected], **node)


def test_early_and_withdrawn_forms_refuse_what_does_not_fit():
    refuses("Add", 6, [X, X], "does not fit rank 2", broadcast=1, axis=1)
    refuses("Relu", 1, [X], "slope", slope=1.0)
    refuses("Crop", 7, [IMAGE], "does not fit", border=[3, 0, 3, 0])
