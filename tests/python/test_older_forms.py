"""Older forms of operators whose families are tested at newer opsets, against ONNX Runtime."""

import numpy as np
import onnx.parser
import onnxruntime
import pytest

import ringlet
from operator_kit import check

IMAGE = np.random.default_rng(0).standard_normal((2, 4, 6, 5), np.float32)
WINDOW = {"kernel_shape": [3, 2], "strides": [2, 1], "pads": [1, 0, 1, 1]}
SCALE = np.float32([1.5, -2])


@pytest.mark.parametrize(
    ("op_type", "opset", "inputs", "attributes"),
    [
        ("AveragePool", 7, [IMAGE], WINDOW | {"count_include_pad": 1}),
        ("AveragePool", 10, [IMAGE], WINDOW | {"ceil_mode": 1}),
        ("MaxPool", 7, [IMAGE], WINDOW),
        ("MaxPool", 8, [IMAGE], WINDOW | {"storage_order": 1, "outputs": 2}),
        ("LpPool", 11, [IMAGE], WINDOW | {"p": 3}),
        ("Cast", 19, [IMAGE], {"to": onnx.TensorProto.FLOAT16, "saturate": 1}),
        ("CastLike", 15, [IMAGE, np.float16([0])], {}),
        ("CastLike", 19, [IMAGE * 9, np.int32([0])], {"saturate": 1}),
        ("DFT", 17, [IMAGE[..., :2]], {"axis": 2, "inverse": 1}),
        ("GroupNormalization", 18, [IMAGE, SCALE, -SCALE], {"num_groups": 2}),
        ("HammingWindow", 17, [np.array(9)], {"periodic": 0}),
        ("QuantizeLinear", 19, [IMAGE, np.float32([0.1, 0.02]), np.int8([3, -1])], {"axis": 0}),
        ("Attention", 24, [IMAGE, -IMAGE, IMAGE * 2], {"is_causal": 1}),
    ],
)
def test_older_form(op_type, opset, inputs, attributes):
    check(op_type, opset, inputs, rtol=1e-4, atol=1e-5, **attributes)


@pytest.mark.parametrize("target", ["cpu", "reference"])
def test_scan_8_has_a_batch_axis_and_a_length_for_each_item(target):
    model = onnx.parser.parse_model("""
    <ir_version: 3, opset_import: ["" : 8]>
    main (int64[2] lengths, float[2,5] start, float[2,6,5] rows)
        => (float[2,5] total, float[2,6,5] sums) {
      total, sums = Scan (lengths, start, rows) <num_scan_inputs = 1, directions = [1],
        body = step (float[5] old, float[5] row) => (float[5] new, float[5] sum) {
          new = Add (old, row)
          sum = Neg (new)
        }>
    }""")
    feed = {"lengths": np.int64([6, 4]), "start": IMAGE[:, 0, 0].copy(), "rows": IMAGE[:, 1].copy()}
    wanted = onnxruntime.InferenceSession(model.SerializeToString()).run(None, feed)
    for got, expected in zip(
        ringlet.load(model, target=target).run(feed).values(), wanted, strict=True
    ):
        np.testing.assert_allclose(got, expected, rtol=1e-6, strict=True)
