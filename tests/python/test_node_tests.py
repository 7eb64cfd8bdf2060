"""Runs ONNX's own node tests: as given, with constant inputs, and with symbolic extents."""

import re
import warnings

import numpy as np
import onnx
import pytest
from onnx import numpy_helper
from onnx.backend.test.loader import load_model_tests
from onnx.backend.test.runner import Runner

import ringlet
import ringlet.backend

# A reason, how the tests fail, and a pattern for their names.
EXPECTED_FAILURES = [
    (
        "training",
        ringlet.Unsupported,
        r"test_(adagrad|adam|momentum|nesterov_momentum)(_multiple)?",
    ),
    ("image decoding", ringlet.Unsupported, r"test_image_decoder_.*"),
    ("NumPy's random numbers", AssertionError, r"test_training_dropout(_default)?(_mask)?"),
    (
        "beyond the precision of the expanded graph",
        AssertionError,
        r"test_logsoftmax_small_log_.*_float(32|64)_.*_expanded(_ver18)?",
    ),
    (
        "expects rounding noise where the answer is 0",
        AssertionError,
        r"test_dft_inverse(_opset19)?",
    ),
    (
        "counts ceil_mode's overhang as padding, unlike ONNX Runtime",
        AssertionError,
        r"test_averagepool_3d_dilations_large_count_include_pad_is_1_ceil_mode_is_True",
    ),
]
# These expect particular random numbers, and would pass now and then by chance.
UNSEEDED = r"test_bernoulli.*"


def node_tests():
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # Making the expected outputs overflows on purpose.
        cases = load_model_tests(kind="node")
    for case in cases:
        marks = [
            pytest.mark.xfail(reason=reason, raises=error)
            for reason, error, pattern in EXPECTED_FAILURES
            if re.fullmatch(pattern, case.name)
        ]
        if re.fullmatch(UNSEEDED, case.name):
            marks.append(pytest.mark.skip(reason="unseeded randomness"))
        yield pytest.param(case, id=case.name, marks=marks)


def as_value(value):
    if isinstance(value, onnx.TensorProto):
        return numpy_helper.to_array(value)
    if value is None or isinstance(value, list):
        return value
    return np.asarray(value)


def as_given(graph, feed):
    pass


def with_constants(graph, feed):
    for declared in list(graph.input):
        if declared.type.HasField("tensor_type") and declared.name in feed:
            graph.initializer.append(
                numpy_helper.from_array(feed.pop(declared.name), declared.name)
            )
            graph.input.remove(declared)


def with_symbols(graph, feed):
    for declared in graph.input:
        if declared.type.HasField("tensor_type"):
            for axis, dimension in enumerate(declared.type.tensor_type.shape.dim):
                dimension.dim_param = f"{declared.name}_{axis}"


def check_case(case, rewrite, target="cpu"):
    for inputs, outputs in case.data_sets:
        model = onnx.ModelProto()
        model.CopyFrom(case.model)
        names = [declared.name for declared in model.graph.input]
        feed = dict(zip(names, map(as_value, inputs), strict=False))
        rewrite(model.graph, feed)
        actual = ringlet.backend.prepare(model, target=target, threads=1).run(feed)
        expected = [as_value(output) for output in outputs]
        for given, wanted in zip(actual, expected, strict=True):
            assert type(given) is type(wanted)
            if not isinstance(wanted, list):
                given, wanted = [given], [wanted]
            Runner.assert_similar_outputs(wanted, given, case.rtol, case.atol)


CASES = list(node_tests())


@pytest.mark.parametrize("rewrite", [as_given, with_constants, with_symbols])
@pytest.mark.parametrize("case", CASES)
def test_node(case, rewrite):
    check_case(case, rewrite)
