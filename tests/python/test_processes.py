"""A model goes to other processes: as a file, as a pickle, and through fork."""

import copy
import multiprocessing
import pickle
import shutil
import subprocess
import sys

import onnx
import pytest
from onnx import helper

import ringlet
from casekit import Draw, parse
from harness import TARGETS, assert_same, save

DRAW = Draw("processes")
X, W = DRAW(256, 128), DRAW(128, 128)


def layer():
    model = parse("main (float[n,128] x) => (float[n,128] y) { y = MatMul (x, w) }", w=W)
    helper.set_model_props(model, {"unit": "metre"})
    return model


@pytest.mark.parametrize("target", TARGETS)
def test_saved_and_pickled_models_stand_alone(tmp_path, target):
    path = tmp_path / "source" / "model.onnx"
    path.parent.mkdir()
    onnx.save(layer(), path, save_as_external_data=True, location="weights")
    model = ringlet.load(path, target=target, threads=3)
    shutil.rmtree(path.parent)

    model.save(tmp_path / "é.ringlet")
    saved = ringlet.load(tmp_path / "é.ringlet", target=target, threads=3)
    pickled = pickle.loads(pickle.dumps(model))
    for other in (saved, pickled, pickle.loads(pickle.dumps(saved)), copy.deepcopy(model)):
        assert (other.inputs, other.metadata) == (model.inputs, {"unit": "metre"})
        assert other.threads == model.threads
        assert_same(other.run({"x": X})["y"], X @ W)
    with pytest.raises(ringlet.InvalidInput, match="source"):
        model.save(path)


def test_cache(tmp_path):
    models = [ringlet.load(layer(), cache=tmp_path / "cache") for _ in range(2)]
    assert [model.was_precompiled for model in models] == [False, True]
    assert_same(models[1].run({"x": X})["y"], X @ W)
    assert str(tmp_path).encode() not in pickle.dumps(models[1])


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_multiprocessing(method):
    model = ringlet.load(layer(), threads=2)
    model.run({"x": X})
    with multiprocessing.get_context(method).Pool(1) as pool:
        results = pool.map_async(model.run, [{"x": X}, {"x": -X}]).get(timeout=120)
    assert_same(results[0]["y"], X @ W)
    assert_same(results[1]["y"], -X @ W)


# Forks while other threads run the model, and compile parts of another as its axes change.
FORK = """
import itertools, os, signal, sys, threading
import numpy as np
import ringlet

model, late = (ringlet.load(path, threads=2) for path in sys.argv[1:])
x = np.ones((512, 128), np.float32)
expected = model.run({"x": x})["y"]
stream = model.stream({"y": "x"}, {"x": x})
done = threading.Event()

def unsqueeze(rank):
    return late.run({"x": [1], "axes": list(range(rank))})["y"].ndim == rank + 1

def run():
    while not done.is_set():
        model.run({"x": x})

def compile_deferred():
    while not done.is_set():
        for axes in itertools.islice(itertools.permutations(range(5)), 100):
            late.run({"x": [1], "axes": axes})

threads = [threading.Thread(target=work) for work in (run, compile_deferred)]
for thread in threads:
    thread.start()
for _ in range(8):
    done.wait(0.005)
    if os.fork() == 0:
        signal.alarm(60)
        before = len(os.listdir("/proc/self/task"))
        stream.run({})
        assert len(os.listdir("/proc/self/task")) == before + 1
        assert (stream.state()["x"] == expected).all() and unsqueeze(2)
        del model, late, stream
        sys.exit()
    print(os.wait()[1], end="", flush=True)
done.set()
for thread in threads:
    thread.join()
assert late.late_compilations > 1
"""


def test_forked_child_gets_its_threads_back_and_exits(tmp_path):
    late = "main (float[1] x, int64[n] axes) => (float[] y) { y = Unsqueeze (x, axes) }"
    paths = save(tmp_path / "layer", layer()), save(tmp_path / "late", late)
    words = [sys.executable, "-W", "ignore::DeprecationWarning", "-c", FORK, *paths]
    assert subprocess.check_output(words, text=True, timeout=300) == "0" * 8
