"""What an application does to steer its runs holds on the provider: seeds, limits and stopping."""

import os
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnx
import onnxruntime as ort
import pytest
from onnxruntime.capi.onnxruntime_pybind11_state import Fail, InvalidArgument

from casekit import Draw, f32, flag, i64
from harness import save
from provider_kit import (
    FOREIGN,
    assert_agrees,
    model_of,
    on_ringlet,
    wholly_on_ringlet,
    with_no_workers_yet,
)

draw = Draw("runs")
WEIGHTS = draw(64, 64) / 8
ZEROS = {"x": np.zeros((1, 64), np.float32)}
# Each output is pure noise, and each is made in a region of its own.
NOISE = f"""main (float[n,64] x) => (float[n,64] y, float[n,64] z) {{
  y = RandomNormalLike (x)
  a = MatMul (y, w)
  b = {FOREIGN} (a)
  c = MatMul (b, w)
  z = RandomNormalLike (c)
}}"""


def noise_after(seed, model, **keywords):
    ort.set_seed(seed)
    session = on_ringlet(model, **keywords)
    assert session.placement.regions == 2
    return np.array([session.run(None, ZEROS) for _ in range(2)]).reshape(4, -1).tolist()


def test_set_seed_repeats_the_noise(tmp_path):
    model, saved = model_of(NOISE, w=WEIGHTS), tmp_path / "compiled.onnx"
    first = noise_after(0, model)
    assert len({tuple(row) for row in first}) == 4
    assert noise_after(1, model) != first
    config = {"ep.context_enable": 1, "ep.context_file_path": saved}
    assert noise_after(0, model, config=config) == first
    assert noise_after(0, saved) == first != noise_after(1, saved)


def test_provider_s_seed_comes_before_the_host_s():
    model = model_of(NOISE, w=WEIGHTS)
    first, second, other = (
        noise_after(host, model, options={"seed": own}) for host, own in [(0, 5), (1, 5), (1, 6)]
    )
    assert first == second != other


def test_set_seed_starts_dropout_again_in_a_live_session():
    text = "main (float[n,64] x) => (float[n,64] y) { y = Dropout (x, half, yes) }"
    session = on_ringlet(model_of(text, half=f32(0.5), yes=flag(True)))
    masks = []
    for seed in 3, 3, 4:
        ort.set_seed(seed)
        masks.append(session.run(None, {"x": WEIGHTS})[0].tolist())
    assert masks[0] == masks[1] != masks[2]


def looping(middle="Tanh"):
    text = f"""main (int64 count, float[n,64] x) => (float[n,64] y) {{
      y = Loop (count, , x) <body = turn (int64 i, bool go, float[n,64] h)
                                      => (bool again, float[n,64] next) {{
        again = Identity (go)
        product = MatMul (h, w)
        next = {middle} (product)
      }}>
    }}"""
    return model_of(text, w=WEIGHTS)


def turns(count):
    return {"count": i64(count), **ZEROS}


def terminate_soon():
    options = ort.RunOptions()
    threading.Timer(0.05, setattr, (options, "terminate", True)).start()
    return options


def test_terminate_ends_its_own_run_and_no_other():
    session = wholly_on_ringlet(looping(), {"timeout": 60})
    others = ort.RunOptions()
    with ThreadPoolExecutor(1) as pool:
        other = pool.submit(session.run, None, turns(2**62), others)
        with pytest.raises(Fail, match="terminate flag"):
            session.run(None, turns(2**62), terminate_soon())
        assert not other.done()
        others.terminate = True
        assert "terminate flag" in str(other.exception())
    assert_agrees(session.run(None, turns(3)), [ZEROS["x"]])


def test_terminate_ends_a_model_that_has_no_loop():
    steps = " ".join(f"p{i} = MatMul (h{i}, h{i})  h{i + 1} = Tanh (p{i})" for i in range(200))
    text = f"main (float[n,n] h0) => (float[n,n] h200) {{ {steps} }}"
    session = wholly_on_ringlet(text, {"threads": 1})
    with pytest.raises(Fail, match=r"terminate flag.*\n  in "):
        session.run(None, {"h0": np.zeros((1024, 1024), np.float32)}, terminate_soon())


@pytest.mark.parametrize("middle", ["Tanh", FOREIGN], ids=["our loop", "the host's loop"])
def test_timeout_is_for_the_whole_run(middle):
    session = on_ringlet(looping(middle), {"timeout": 0.1})
    with pytest.raises(InvalidArgument, match=r"passed its timeout of 0\.1 s"):
        session.run(None, turns(2**62))


def test_memory_limit():
    session = wholly_on_ringlet(looping(), {"memory_limit": "256K"})
    with pytest.raises(InvalidArgument, match="memory limit of 262144 bytes"):
        session.run(None, {"count": i64(2), "x": draw(4096, 64)})
    assert_agrees(session.run(None, turns(2)), [ZEROS["x"]])


@with_no_workers_yet
def test_workers_sleep_after_each_job_if_spinning_is_not_allowed():
    before = set(os.listdir("/proc/self/task"))
    config = {"session.intra_op.allow_spinning": 0}
    in_steps = looping("Softmax <axis = 0>")  # With independent rows, the loop would be one job.
    session = wholly_on_ringlet(in_steps, {"threads": 2}, config, intra_op_num_threads=1)
    session.run(None, {"count": i64(1), "x": draw(256, 64)})
    (worker,) = set(os.listdir("/proc/self/task")) - before
    workers_clock = ~int(worker) << 3 | 6  # Linux's number for a thread's processor time.

    def spent_on_a_run():
        start = time.clock_gettime(workers_clock)
        session.run(None, {"count": i64(1), "x": draw(256, 64)})
        time.sleep(0.005)
        return time.clock_gettime(workers_clock) - start

    # One that spins uses 2 ms after its last job. A busy machine can only make that less.
    assert min(spent_on_a_run() for _ in range(50)) < 0.001


def test_unsupported_request_does_not_make_python_load_a_newer_file(tmp_path):
    text = "main (int64[n] shape) => (float[] y) { y = Expand (w, shape) }"
    session = on_ringlet(save(tmp_path, model_of(text, w=f32(2))))
    session.enable_fallback()
    save(tmp_path, model_of(text, w=f32(100)))
    with pytest.raises(Exception, match=r"NOT_IMPLEMENTED.*limit on rank"):
        session.run(None, {"shape": i64([1] * 65)})
    assert_agrees(session.run(None, {"shape": i64([1])}), [f32([2])])


@pytest.mark.parametrize("in_place", [False, True], ids=["renamed over", "overwritten"])
def test_recompiling_reads_no_newer_weights(tmp_path, in_place):
    text = "main (float s) => (float[64,64] y) { y = Mul (s, w) }"
    model, data = tmp_path / "model.onnx", tmp_path / "weights"
    onnx.save(model_of(text, w=WEIGHTS), model, save_as_external_data=True, location=data.name)
    session = wholly_on_ringlet(model)
    if not in_place:
        data.unlink()
    data.write_bytes(bytes(WEIGHTS.nbytes))
    os.utime(data, (1, 1))
    assert_agrees(session.run(None, {"s": f32(1)}), [WEIGHTS])
    if in_place:
        with pytest.raises(InvalidArgument, match="overwritten"):
            session.run(None, {"s": f32([1])})
    else:
        assert_agrees(session.run(None, {"s": f32([1])}), [WEIGHTS])
