"""The threads that models share, and the timeout of one run."""

import pickle
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import ringlet
from casekit import parse
from harness import TARGETS, save

WEIGHTS = (np.arange(256 * 256).reshape(256, 256) % 5).astype(np.float32)
PRODUCT = parse("main (float[n, 256] x) => (float[n, 256] y) { y = MatMul(x, w) }", w=WEIGHTS)
COUNT = """
main (int64 n, float[1] x) => (float[1] y) <bool yes = {1}> {
  y = Loop (n, yes, x) <body = step (int64 i, bool go, float[1] v) => (bool more, float[1] w) {
    more = Identity (go)
    w = Neg (v)
  }>
}"""

COUNT_THREADS = """
import os, sys, numpy, ringlet
def started(count, **options):
    models = [ringlet.load(sys.argv[1], **options) for _ in range(count)]
    for model in models:
        model.run({"x": numpy.ones((256, 256), "f")})
    print(len(os.listdir("/proc/self/task")) - before)
    return models
before = len(os.listdir("/proc/self/task"))
shared = started(200, threads=3)
apart = started(20, runtime=ringlet.Runtime(threads=4))
"""


def test_models_start_one_pool_unless_they_are_given_a_runtime(tmp_path):
    words = [sys.executable, "-c", COUNT_THREADS, save(tmp_path, PRODUCT)]
    assert subprocess.check_output(words, text=True).split() == ["2", "5"]


def test_a_model_uses_at_most_its_runtimes_threads():
    runtime = ringlet.Runtime(threads=3)
    models = [ringlet.load(PRODUCT, threads=count, runtime=runtime) for count in (0, 2, 9)]
    assert [model.threads for model in models] == [3, 2, 3]
    assert [model.threads for model in pickle.loads(pickle.dumps(models))] == [3, 2, 3]
    with pytest.raises(ringlet.InvalidInput, match="threads must be"):
        ringlet.Runtime(threads=-1)
    with pytest.raises(ringlet.InvalidInput, match="Runtime"):
        ringlet.load(PRODUCT, runtime=3)


@pytest.mark.parametrize("callers", [2, 3, 9])
def test_concurrent_runs_share_the_workers(callers):
    runtime = ringlet.Runtime(threads=6)
    models = [ringlet.load(PRODUCT, runtime=runtime) for _ in range(2)]

    def is_right(number):
        x = np.full((100 + number, 256), number, "f")
        return np.array_equal(models[number % 2].run({"x": x})["y"], x @ WEIGHTS)

    with ThreadPoolExecutor(callers) as executor:
        assert all(executor.map(is_right, range(60)))


@pytest.mark.parametrize("target", TARGETS)
def test_a_run_may_have_a_timeout_of_its_own(target):
    model = ringlet.load(parse(COUNT), target, timeout=1000)
    stream = model.stream({"y": "x"}, {"x": [1]})
    for runner, given in (model, {"x": [1]}), (stream, {}):
        with pytest.raises(ringlet.RunError, match=r"timeout of 0\.02 s"):
            runner.run({"n": 2**62, **given}, timeout=0.02)
    with pytest.raises(ringlet.InvalidInput, match="timeout"):
        model.run({"n": 1, "x": [1]}, timeout=-1)
    hasty = ringlet.load(parse(COUNT), target, timeout=1e-9)
    assert hasty.run({"n": 20001, "x": [1]}, timeout=1000)["y"] == -1
