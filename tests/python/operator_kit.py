"""Tests one ONNX node: builds a model around it in several forms, and runs each on each target.

check("Softmax", 11, [draw(2, 3, 4)], axis=1)              against ONNX Runtime
check("Abs", 13, [ints(-2, 3)], expected=[ints(2, 3)])     against given values
refuses("Gather", 13, [draw(3), ints(7)], "out of range")
"""

import warnings

import numpy as np
import onnxruntime
import pytest
from onnx import helper, numpy_helper
from onnx.reference import ReferenceEvaluator

import ringlet

TARGETS = ("reference", "cpu")
# How the first input, and how the others, reach the node. Each form takes other paths through
# the compiler.
FORMS = (
    ("static", "static"),
    ("symbolic", "constant"),
    ("symbolic", "static"),
    ("symbolic", "symbolic"),
    ("constant", "constant"),
)


def draw(*shape, dtype=np.float32, seed=0):
    """Seeded values: normal for a float type, and small for an integer type."""
    generator = np.random.default_rng([seed, *shape])
    if np.issubdtype(dtype, np.integer):
        return generator.integers(max(np.iinfo(dtype).min, -9), 10, shape).astype(dtype)
    return np.asarray(generator.standard_normal(shape)).astype(dtype)


def ints(*values):
    return np.array(values, np.int64)


def floats(*values):
    return np.array(values, np.float32)


def build(op_type, opset, inputs, form=FORMS[0], outputs=1, domain="", **attributes):
    """Return a model of one node, and its feed. An input that is None is omitted."""
    names = ["" if value is None else f"x{i}" for i, value in enumerate(inputs)]
    declared, initializers, feed = [], [], {}
    for position, name in enumerate(names):
        if not name:
            continue
        value = np.asarray(inputs[position])
        kind = form[min(position, 1)]
        if kind == "constant":
            initializers.append(numpy_helper.from_array(value, name))
            continue
        shape = value.shape if kind == "static" else [f"{name}_{i}" for i in range(value.ndim)]
        element = helper.np_dtype_to_tensor_dtype(value.dtype)
        declared.append(helper.make_tensor_value_info(name, element, shape))
        feed[name] = value

    results = [f"y{i}" for i in range(outputs)]
    node = helper.make_node(op_type, names, results, domain=domain, **attributes)
    undeclared = [helper.make_empty_tensor_value_info(name) for name in results]
    graph = helper.make_graph([node], "one_node", declared, undeclared, initializers)
    versions = {domain: opset} if domain == "ai.onnx.ml" else {domain: 1} | {"": opset}
    opsets = [helper.make_opsetid(*version) for version in versions.items()]
    return helper.make_model(graph, opset_imports=opsets, ir_version=10), feed


def onnx_runtime(model, feed):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads = 1
    options.log_severity_level = 4
    session = onnxruntime.InferenceSession(
        model.SerializeToString(), options, providers=["CPUExecutionProvider"]
    )
    return session.run(None, feed)


def onnx_reference(model, feed):
    """The oracle for what ONNX Runtime lacks."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return ReferenceEvaluator(model).run(None, feed)


def assert_same(actual, expected, rtol=1e-5, atol=1e-6, where=""):
    """Types, shapes and whatever is not a float must be equal."""
    expected = np.asarray(expected)
    assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape), where
    if "float" in expected.dtype.name:
        wide = [array.astype(np.float64) for array in (actual, expected)]
        np.testing.assert_allclose(*wide, rtol=rtol, atol=atol, err_msg=where)
    else:
        np.testing.assert_array_equal(actual, expected, err_msg=where)


def run(model, feed, target="cpu"):
    return list(ringlet.load(model, target=target, threads=1).run(feed).values())


def check(
    op_type, opset, inputs, *, expected=None, oracle=onnx_runtime, rtol=1e-5, atol=1e-6, **node
):
    """Assert that every form gives the expected outputs, or else the oracle's, on every target.

    `node` has the attributes, and perhaps the `domain` and the number of `outputs`.
    """
    if expected is None:
        expected = oracle(*build(op_type, opset, inputs, **node))
    node["outputs"] = len(expected)
    for form in FORMS:
        model, feed = build(op_type, opset, inputs, form, **node)
        for target in TARGETS:
            for actual, wanted in zip(run(model, feed, target), expected, strict=True):
                assert_same(actual, wanted, rtol, atol, f"{form} on {target}")


def refuses(op_type, opset, inputs, message, **node):
    """Assert that every form fails, at load or when run, with a message that matches."""
    errors = (ringlet.InvalidModel, ringlet.Unsupported, ringlet.RunError)
    for form in FORMS:
        model, feed = build(op_type, opset, inputs, form, **node)
        for target in TARGETS:
            with pytest.raises(errors, match=message):
                run(model, feed, target)
