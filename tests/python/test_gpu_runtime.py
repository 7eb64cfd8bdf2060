"""The runtime on a device, through OpenCL: errors, threads, streams, caches and device tensors."""

import pickle
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnxruntime
import pytest

import casekit
import ringlet
import ringlet.provider
from casekit import Draw, f32, flag, i64, parse
from gpu_kit import sample
from harness import OnlyDLPack, assert_same, command, identity, save, tensor_type
from look_alikes import merged_decoder, selective_scan
from make_kernel_models import large_sums

draw = Draw("gpu")
NEGATE = "main (float[a, b] x) => (float[a, b] y) { y = Neg (x) }"


def load(model, **options):
    return ringlet.load(parse(model) if isinstance(model, str) else model, "opencl", **options)


def to_device(array):
    return load(identity(tensor_type(array.dtype))).run({"x": array}, on_device=True)["y"]


def test_devices_says_why_a_target_cannot_be_used(tmp_path, monkeypatch):
    found = {entry["target"]: entry for entry in command("devices", "--json").json()["devices"]}
    assert [found[name]["usable"] for name in ("cpu", "reference", "opencl")] == [True] * 3
    assert all(found[name]["usable"] or found[name]["error"] for name in ("cuda", "hip"))

    monkeypatch.setenv("OCL_ICD_VENDORS", str(tmp_path))
    assert re.search(r"opencl +no +its driver finds no device", command("devices").out)
    printed = command("run", save(tmp_path, NEGATE), "--target", "opencl", status=3)
    assert "cannot use the opencl target: its driver finds no device" in printed.err


def test_precision_that_a_target_lacks_is_refused():
    with pytest.raises(ringlet.Unsupported, match='opencl target has no precision "tf32"'):
        load(NEGATE, precision="tf32")


def test_bad_index_fails_the_run_that_had_it_and_no_other():
    case = merged_decoder(draw)
    model = load(case.model)
    feed = {"cached": flag([True]), "past": draw(2, 3, 4)}
    for _ in range(2):
        with pytest.raises(ringlet.RunError, match=r"index 10 is .* extent 10\n +in Gather"):
            model.run(feed | {"ids": i64([3, 10])})
        outputs = model.run(feed | {"ids": i64([9])})
        assert_same(outputs["y"], case.expect(feed["cached"], [9], feed["past"])[1])


def test_bad_index_ends_a_loop_that_never_waits():
    text = """main (float[3] x, int64 count) => (float[3] y) {
        y = Loop (count, "", x) <body = body (int64 i, bool go, float[3] h) => (again, next) {
            again = Identity (go)
            picked = Gather (h, i)
            next = Add (h, picked)
        }>
    }"""
    with pytest.raises(ringlet.RunError, match="index 3 is out of range"):
        load(text).run({"x": draw(3), "count": 2**62})


def test_full_device_is_a_clear_error_and_the_model_runs_again():
    model = load("main (float x, int64[2] size) => (float[a, b] y) { y = Expand (x, size) }")
    with pytest.raises(ringlet.RunError, match=r'out of memory on ".+": cannot allocate \d+ bytes'):
        model.run({"x": 1.0, "size": [2**18, 2**18]})
    assert_same(model.run({"x": 2.0, "size": [1, 2]})["y"], f32([[2, 2]]))


def test_concurrent_runs_agree_with_one_at_a_time():
    model = load(selective_scan(draw).model)
    inputs = [draw(length, 8) for length in range(1, 41)]
    alone = [model.run({"x": x})["y"] for x in inputs]
    with ThreadPoolExecutor(4) as pool:
        together = list(pool.map(lambda x: model.run({"x": x})["y"], inputs))
    np.testing.assert_equal(together, alone)


def test_stream_grows_its_cache_on_the_device_and_forks():
    case = merged_decoder(draw)
    past = draw(2, 1, 4)
    stream = load(case.model).stream({"present": "past"}, {"past": to_device(past)})

    def advance(stream, past, ids):
        present, y = case.expect(True, ids, past)
        assert_same(stream.run({"cached": [True], "ids": ids})["y"], y)
        return present

    for step in range(12):
        past = advance(stream, past, [step % 10])
    fork = stream.fork()
    first, second = advance(stream, past, [1, 2]), advance(fork, past, [3])
    with pytest.raises(ringlet.RunError):
        stream.run({"cached": [True], "ids": [99]})
    assert_same(stream.state()["past"], first)
    assert_same(fork.state()["past"], second)
    advance(pickle.loads(pickle.dumps(stream)), first, [4])


def test_outputs_go_into_the_callers_arrays():
    model, x = load(NEGATE), draw(3, 5)
    for out in np.empty((3, 5), np.float32), np.empty((5, 3), np.float32).T:
        for on_device in False, True:
            out.fill(0)
            model.run({"x": x}, out={"y": out}, on_device=on_device)
            assert_same(out, -x)
    with pytest.raises(ringlet.Unsupported, match="must be in host memory"):
        model.run({"x": x}, out={"y": to_device(x)})


@pytest.mark.parametrize("shape", [(3, 5), (0, 2), (700, 300)])
def test_device_array_goes_from_run_to_run_and_outlives_its_model(shape):
    model, x = load(NEGATE), draw(*shape)
    once = model.run({"x": x}, on_device=True)["y"]
    twice = model.run({"x": OnlyDLPack(once)}, on_device=True)["y"]
    for _ in range(5):
        model.run({"x": x + 1}, on_device=True)
    del model
    assert (once.shape, once.dtype, once.__dlpack_device__()) == (shape, np.float32, (4, 0))
    assert_same(once.numpy(), -x)
    assert_same(np.asarray(twice), x)
    assert_same(np.from_dlpack(twice, device="cpu"), x)


def test_inputs_and_outputs_of_the_host_may_be_on_the_device():
    text = """main (float[n] x, int64[1] end) => (float[k] y, int64[1] size) {
        y = Slice (x, start, end)
        size = Shape (y)
    }"""
    feed = {"x": f32([1, 2, 3]), "end": to_device(i64([2]))}
    outputs = load(parse(text, start=i64([0]))).run(feed, on_device=True)
    assert [each.numpy().tolist() for each in outputs.values()] == [[1, 2], [2]]


def test_output_is_written_to_its_array_while_others_stay_on_the_device():
    model = load("main (float[n] x) => (float[n] y, float[n] z) { y = Neg (x)  z = Neg (y) }")
    x, y = draw(300), np.zeros(300, np.float32)
    outputs = model.run({"x": x}, out={"y": y}, on_device=True)
    assert_same(y, -x)
    assert_same(outputs["z"].numpy(), x)


def test_enqueue_needs_a_stream_that_the_target_has():
    model, x = load(NEGATE), draw(2, 3)
    assert_same(model.enqueue({"x": x})["y"].numpy(), -x)
    with pytest.raises(ringlet.Unsupported, match="on OpenCL the device stream must be 0"):
        model.enqueue({"x": x}, 4096)
    with pytest.raises(ringlet.InvalidInput, match="must be a stream or its handle, not 'main'"):
        model.enqueue({"x": x}, "main")
    with pytest.raises(ringlet.Unsupported, match='needs a GPU target, but the target is "cpu"'):
        ringlet.load(parse(NEGATE)).enqueue({"x": x})


def test_device_array_is_refused_by_the_cpu():
    with pytest.raises(ringlet.Unsupported, match=r"device type 4.*must be in host memory"):
        ringlet.load(parse(NEGATE)).run({"x": to_device(draw(1, 1))})


def test_saved_model_keeps_its_placement(tmp_path):
    case = merged_decoder(draw)
    load(case.model).save(tmp_path / "model.ringlet")
    for target in "opencl", "cpu":
        model = ringlet.load(tmp_path / "model.ringlet", target)
        feed = dict(zip(["cached", "ids", "past"], case.inputs[1], strict=True))
        assert_same(model.run(feed)["y"], case.expect(*case.inputs[1])[1])


@pytest.mark.parametrize(("precision", "unit"), [("f16", 2**-11), ("bf16", 2**-8)])
def test_narrow_precision_rounds_operands_but_sums_in_float32(precision, unit):
    text = "main (float[n, 512] x) => (float[n, 2] y) { y = MatMul (x, w) }"
    model = load(parse(text, w=np.ones((512, 2), np.float32)), precision=precision)
    x = np.full((1, 512), 1 + unit / 2, np.float32)
    assert_same(model.run({"x": x})["y"], f32([[512, 512]]))
    assert_same(model.run({"x": np.full_like(x, 3)})["y"], f32([[1536, 1536]]))


@pytest.mark.parametrize("precision", sample(["bf16", "f16"], 1))
def test_narrow_precision_keeps_epilogues_and_results_in_float32(tmp_path, precision):
    flags = "--target", "opencl", "--precision", precision, "--atol", 0, "--rtol", 0
    command("verify", casekit.write(tmp_path, large_sums), *flags)


def test_new_shape_compiles_nothing(tmp_path, monkeypatch):
    path = save(
        tmp_path, "main (float[m, k] a, float[k, n] b) => (float[m, n] y) { y = MatMul (a, b) }"
    )
    monkeypatch.setenv("RINGLET_DEBUG", "")
    monkeypatch.setenv("RINGLET_CACHE_DIR", str(tmp_path))

    def kernels_after(m, k, n):
        shapes = ["--shape", f"a={m}x{k}", "--shape", f"b={k}x{n}"]
        command("verify", path, "--target", "opencl", "--atol", 1e-3, *shapes)
        return {file: file.stat().st_ino for file in (tmp_path / "kernels").iterdir()}

    assert kernels_after(1, 2, 3) == kernels_after(130, 70, 150) == kernels_after(2, 3000, 5) != {}


def test_forked_child_is_refused_rather_than_left_to_hang(tmp_path):
    script = f"""if True:
        import os, ringlet
        model = ringlet.load({str(save(tmp_path, NEGATE))!r}, "opencl")
        model.run({{"x": [[1.0]]}})
        if os.fork() == 0:
            try:
                model.run({{"x": [[1.0]]}})
            except ringlet.Unsupported as error:
                print(error, flush=True)
            os._exit(0)
        os.wait()
        print(model.run({{"x": [[2.0]]}})["y"])
    """
    done = subprocess.run(
        [sys.executable, "-c", script], capture_output=True, text=True, timeout=60
    )
    assert re.fullmatch(r"a GPU cannot be used after fork.*\n\[\[-2\.\]\]\n", done.stdout), (
        done.stderr
    )


def test_provider_runs_on_the_target_that_it_is_given():
    ringlet.provider.register()
    case = merged_decoder(draw)

    def session(target):
        providers = [("RingletExecutionProvider", {"target": target})]
        return onnxruntime.InferenceSession(
            case.model.SerializeToString(), providers=providers, enable_fallback=False
        )

    feed = dict(zip(["cached", "ids", "past"], case.inputs[1], strict=True))
    np.testing.assert_equal(session("opencl").run(None, feed), case.expect(*case.inputs[1]))
    with pytest.raises(Exception, match="there is no device 99"):
        session("opencl:99")


def test_sigmoid_reaches_the_subnormals():
    text = "main (float[n] x) => (float[n] y) { s = Sigmoid (x)  y = Log (s) }"
    x = np.float32([-95, -89, -3, 0, 3, 200, np.inf, -np.inf, np.nan])
    y = ringlet.load(parse(text), "opencl").run({"x": x})["y"]
    with np.errstate(invalid="ignore"):
        np.testing.assert_allclose(y, -np.logaddexp(0, -x), rtol=1e-4, atol=1e-6)
