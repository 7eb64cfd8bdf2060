"""Resizing, warping and the operators of detectors."""

import numpy as np
import pytest

import ringlet
from operator_kit import build, check, draw, floats, ints, onnx_reference, refuses

CLOSE = {"rtol": 1e-4, "atol": 1e-5}
IMAGE = draw(2, 2, 7, 10)
TRANSFORMS = [
    "half_pixel",
    "half_pixel_symmetric",
    "pytorch_half_pixel",
    "align_corners",
    "asymmetric",
]


@pytest.mark.parametrize("transform", TRANSFORMS)
@pytest.mark.parametrize("mode", ["nearest", "linear", "cubic"])
def test_resize(transform, mode):
    node = {"mode": mode, "coordinate_transformation_mode": transform, **CLOSE}
    check("Resize", 19, [IMAGE, None, floats(1, 1, 2.3, 0.7)], **node)
    check("Resize", 19, [IMAGE, None, None, ints(2, 2, 1, 13)], **node)


@pytest.mark.parametrize("rounding", ["round_prefer_floor", "round_prefer_ceil", "floor", "ceil"])
@pytest.mark.parametrize("transform", ["half_pixel", "asymmetric", "tf_half_pixel_for_nn"])
def test_nearest_breaks_ties_as_onnx_runtime_does(rounding, transform):
    node = {"nearest_mode": rounding, "coordinate_transformation_mode": transform}
    check("Resize", 11, [draw(1, 1, 20, 26), floats(), floats(), ints(1, 1, 6, 46)], **node)


@pytest.mark.parametrize("mode", ["nearest", "linear"])
def test_older_forms(mode):
    check("Upsample", 7, [IMAGE], mode=mode, scales=[1.0, 1.0, 2.0, 1.5], **CLOSE)
    check("Upsample", 9, [IMAGE, floats(1, 1, 3, 2)], mode=mode, **CLOSE)
    check("Resize", 10, [IMAGE, floats(1, 1, 0.6, 1.7)], mode=mode, **CLOSE)


@pytest.mark.parametrize("mode", ["linear", "cubic"])
@pytest.mark.parametrize("exclude", [0, 1])
def test_antialias(mode, exclude):
    node = {"mode": mode, "antialias": 1, "exclude_outside": exclude, **CLOSE}
    check("Resize", 18, [IMAGE, None, floats(1, 1, 1.5, 0.35)], **node)


@pytest.mark.parametrize("policy", ["not_larger", "not_smaller"])
def test_aspect_ratio(policy):
    node = {"axes": [3, 2], "keep_aspect_ratio_policy": policy, "mode": "linear", **CLOSE}
    check("Resize", 18, [IMAGE, None, None, ints(5, 9)], **node)


@pytest.mark.parametrize("scale", [0.1, 0.7, 0.9, 1 / 3, 5 / 6, 1.3, 10 / 3, 2**0.5])
def test_scaled_lengths_round_as_float32(scale):
    model, _ = build("Resize", 19, [draw(1), None, floats(scale)], ("symbolic", "constant"))
    compiled = ringlet.load(model, threads=1)
    for length in [*range(130), 900, 6000]:
        (y,) = compiled.run({"x0": draw(length)}).values()
        assert len(y) == int(np.float32(scale) * np.float32(length))


def test_crop_and_resize():
    inputs = [IMAGE, floats(0, 0, 0.2, -0.1, 1, 1, 1.3, 0.8), None, ints(2, 2, 4, 5)]
    node = {"coordinate_transformation_mode": "tf_crop_and_resize", "extrapolation_value": 9.0}
    check("Resize", 13, inputs, mode="linear", **node, **CLOSE)


def test_resized_integers_round_and_saturate():
    inputs = [np.uint8([[0, 255, 255, 0, 7]]), None, floats(1, 2)]
    check("Resize", 19, inputs, mode="cubic", oracle=onnx_reference)


def test_nan_stays_in_its_own_image():
    x = floats([1, 3], [np.nan, np.nan])
    expected = floats([1, 1.5, 2.5, 3], [np.nan] * 4)
    check("Resize", 19, [x, None, floats(1, 2)], expected=[expected], mode="linear")


def test_bad_resizes():
    refuses("Resize", 13, [IMAGE, None, floats(1, 1, -2, 1)], "positive")
    refuses("Resize", 13, [IMAGE, None, floats(1, 1, np.inf, 1)], "cannot resize")
    refuses("Resize", 13, [IMAGE, None, floats(2, 2)], "the scales must have shape")
    refuses("Resize", 13, [IMAGE, None, None, ints(2, 2, -1, 3)], "cannot resize")
    refuses("Resize", 13, [draw(0), None, None, ints(3)], "empty axis")


@pytest.mark.parametrize("mode", ["nearest", "linear", "cubic"])
@pytest.mark.parametrize("border", ["zeros", "border", "reflection"])
@pytest.mark.parametrize("align", [0, 1])
def test_grid_sample(mode, border, align):
    node = {"mode": mode, "padding_mode": border, "align_corners": align, **CLOSE}
    check("GridSample", 20, [IMAGE, draw(2, 4, 5, 2)], **node)


def test_infinite_coordinates_read_the_border():
    grid = floats(-np.inf, 1e30).reshape(1, 2, 1)
    inputs = [floats(1, 2, 3).reshape(1, 1, 3), grid]
    check("GridSample", 20, inputs, expected=[floats([[1, 3]])], padding_mode="border")


def test_grid_sample_forms():
    check("GridSample", 16, [IMAGE, draw(2, 4, 5, 2)], mode="bilinear", **CLOSE)
    check("GridSample", 20, [draw(1, 2, 3, 4, 5), draw(1, 2, 3, 2, 3)], **CLOSE)


@pytest.mark.parametrize("align", [0, 1])
def test_affine_grid(align):
    check("AffineGrid", 20, [draw(2, 2, 3), ints(2, 1, 3, 4)], align_corners=align)
    check("AffineGrid", 20, [draw(1, 3, 4), ints(1, 1, 2, 3, 4)], align_corners=align)


def test_deform_conv():
    inputs = [draw(2, 4, 5, 4), draw(6, 2, 2, 3), draw(2, 24, 3, 2), draw(6), draw(2, 12, 3, 2)]
    node = {"group": 2, "offset_group": 2, "strides": [2, 1], "pads": [1, 0, 0, 0]}
    check("DeformConv", 19, inputs, **node, **CLOSE)


BOXES = floats([0, 0, 18, 12], [3.3, 2.1, 7.9, 11], [-6, 5, 30, 20], [4, 4, 4, 4])


@pytest.mark.parametrize("mode", ["avg", "max"])
@pytest.mark.parametrize("ratio", [0, 2])
@pytest.mark.parametrize("opset", [10, 16])
def test_roi_align(mode, ratio, opset):
    node = {"mode": mode, "sampling_ratio": ratio, "output_height": 2, "output_width": 3}
    check("RoiAlign", opset, [IMAGE, BOXES, ints(1, 0, 1, 0)], spatial_scale=0.5, **node, **CLOSE)


def test_roi_align_edges():
    check("RoiAlign", 16, [IMAGE, BOXES[:0], ints()], expected=[draw(0, 2, 1, 1)])
    refuses("RoiAlign", 16, [IMAGE, BOXES[:1], ints(2)], "in image 2 of 2")


def test_max_roi_pool():
    rows = np.hstack([floats([1], [0], [1], [0]), BOXES])
    check("MaxRoiPool", 7, [IMAGE, rows], pooled_shape=[2, 3], spatial_scale=0.5)


@pytest.mark.parametrize("centred", [0, 1])
@pytest.mark.parametrize("limits", [[], [ints(3)], [ints(2**62), floats(0.2), floats(-0.3)]])
def test_non_max_suppression(centred, limits):
    inputs = [np.abs(draw(2, 20, 4)), draw(2, 3, 20), *limits]
    check("NonMaxSuppression", 11, inputs, center_point_box=centred)
