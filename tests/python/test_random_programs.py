"""Random nested programs give the same on the CPU as on the reference, which runs no passes."""

import os

import numpy as np
import onnxruntime
import pytest

import ringlet
from random_programs import random_inputs, random_program

PROGRAMS = int(os.environ.get("RINGLET_RANDOM_PROGRAMS", "300"))


def assert_same(got, wanted):
    for a, b in zip(got, wanted, strict=True):
        np.testing.assert_allclose(a, b, rtol=1e-3, atol=1e-4, strict=True)


@pytest.mark.parametrize("seed", range(PROGRAMS))
def test_cpu_agrees_with_reference(seed):
    program = random_program(seed)
    cpu, reference = (ringlet.load(program, target=name) for name in ("cpu", "reference"))
    # Every run comes first, so that a later one that disturbed an earlier output would show.
    results = [(feed, cpu.run(feed)) for feed in random_inputs(seed)]
    for feed, outputs in results:
        assert_same(outputs.values(), reference.run(feed).values())


@pytest.mark.parametrize("seed", range(PROGRAMS // 5))
def test_reference_agrees_with_onnx_runtime(seed):
    program, feed = random_program(seed), next(random_inputs(seed))
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads, options.log_severity_level = 1, 3
    wanted = onnxruntime.InferenceSession(program.SerializeToString(), options).run(None, feed)
    assert_same(ringlet.load(program, target="reference").run(feed).values(), wanted)
