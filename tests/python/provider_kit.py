"""Sessions on the provider that never retry on the CPU, and models with a node that it declines."""

import functools
import multiprocessing

import numpy as np
import onnx
import onnxruntime as ort

import ringlet.provider
from casekit import parse

NAME = ringlet.provider.get_ep_name()
# Copies a float32 tensor, with an operator that ONNX Runtime has and Ringlet lacks.
FOREIGN = "com.microsoft.SampleOp"
FOREIGN_REASON = 'unsupported operator "SampleOp" of domain "com.microsoft"'


def with_no_workers_yet(test):
    """Run a test in a forked child, which shares no worker threads with earlier tests' models."""

    @functools.wraps(test)
    def apart(**arguments):
        child = multiprocessing.get_context("fork").Process(target=test, kwargs=arguments)
        child.start()
        child.join()
        assert child.exitcode == 0

    return apart


def model_of(text, opset=18, **weights):
    model = parse(text, opset, **weights)
    for domain, version in [("ai.onnx.ml", 3), ("com.microsoft", 1)]:
        if domain in text:
            model.opset_import.append(onnx.helper.make_opsetid(domain, version))
    return model


def session_options(config=None, initializers=None, **attributes):
    options = ort.SessionOptions()
    options.log_severity_level = 4
    for name, value in attributes.items():
        setattr(options, name, value)
    for name, value in (initializers or {}).items():
        options.add_initializer(name, value)
    for key, value in (config or {}).items():
        options.add_session_config_entry(key, str(value))
    return options


def source_of(model):
    model = model_of(model) if isinstance(model, str) else model
    return model.SerializeToString() if isinstance(model, onnx.ModelProto) else model


def on_cpu(model, **attributes):
    options = session_options(**attributes)
    return ort.InferenceSession(source_of(model), options, ["CPUExecutionProvider"])


def on_ringlet(model, options=None, config=None, **attributes):
    """A session, with its `placement`, which ONNX Runtime's own record must bear out."""
    ringlet.provider.register()
    config = {"session.record_ep_graph_assignment_info": 1} | (config or {})
    session = ort.InferenceSession(
        source_of(model),
        session_options(config, **attributes),
        [(NAME, options or {})],
        enable_fallback=False,
    )
    session.placement = ringlet.provider.last_placement()
    owners = [part.ep_name for part in session.get_provider_graph_assignment_info()]
    assert owners.count(NAME) == session.placement.regions
    return session


def wholly_on_ringlet(model, options=None, config=None, **attributes):
    config = {"session.disable_cpu_ep_fallback": 1} | (config or {})
    session = on_ringlet(model, options, config, **attributes)
    assert (session.placement.regions, session.placement.declined) == (1, {})
    return session


def assert_agrees(actual, expected):
    if isinstance(expected, list | tuple):
        for got, wanted in zip(actual, expected, strict=True):
            assert_agrees(got, wanted)
    elif expected is None:
        assert actual is None
    elif np.asarray(expected).dtype.kind == "f":
        np.testing.assert_allclose(actual, expected, 1e-4, 1e-5, strict=True)
    else:
        np.testing.assert_array_equal(actual, expected, strict=True)


def compare(model, *feeds, **attributes):
    """Run on Ringlet and on the CPU provider, which must agree. Return the placement."""
    ours, theirs = on_ringlet(model, **attributes), on_cpu(model, **attributes)
    for feed in feeds:
        assert_agrees(ours.run(None, feed), theirs.run(None, feed))
    return ours.placement
