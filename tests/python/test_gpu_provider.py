"""The provider with its tensors in a device's memory, on OpenCL."""

import numpy as np
import onnxruntime as ort
import pytest

import ringlet
import ringlet.provider
from casekit import Draw, f32, flag, i64
from device_binding import MERGED, decode, session_on
from provider_kit import FOREIGN, assert_agrees, model_of, on_cpu

draw = Draw("provider")


def uploaded_by(action):
    before = ringlet.provider.traffic().uploaded_bytes
    action()
    return ringlet.provider.traffic().uploaded_bytes - before


def on_device(array):
    return ort.OrtValue.ortvalue_from_numpy(array, "gpu")


def test_bound_caches_stay_on_the_device():
    assert max(decode("opencl")[1:]) < 100


@pytest.mark.parametrize(("cached", "read"), [(True, "past"), (False, "hidden")])
def test_input_is_uploaded_only_if_a_step_reads_it(cached, read):
    ringlet.provider.register()
    providers = [(ringlet.provider.get_ep_name(), {"target": "opencl"})]
    session = ort.InferenceSession(MERGED.SerializeToString(), providers=providers)
    feed = {"cached": flag([cached]), "word": draw(2, 1, 4)}
    feed |= {"past": draw(2, 300, 4), "hidden": draw(2, 700, 4)}
    assert_agrees(session.run(None, feed), on_cpu(MERGED).run(None, feed))
    assert 0 <= uploaded_by(lambda: session.run(None, feed)) - feed[read].nbytes < 100


def test_input_that_a_loop_reads_or_a_branch_returns_is_uploaded_in_time():
    text = """main (int64 count, bool pick, float[n] x, float[n] w, float[n] z) => (y, chosen) {
        y = Loop (count, "", x) <body = body (int64 i, bool go, float[n] h) => (again, next) {
            again = Identity (go)
            next = Add (h, w)
        }>
        chosen = If (pick) <then_branch = a () => (p) { p = Identity (z) },
                            else_branch = b () => (q) { q = Identity (x) }>
    }"""
    model = ringlet.load(model_of(text), target="opencl")
    for count, pick in [(0, False), (3, True), (0, True), (2, False)]:
        x, w, z = draw(50), draw(100)[::2], draw(50)
        outputs = model.run({"count": count, "pick": pick, "x": x, "w": w, "z": z})
        assert_agrees(list(outputs.values()), [x + count * w, z if pick else x])


def test_cache_that_is_bound_over_its_past_is_updated_in_place():
    text = """main (float[1, 2, 9000, 4] past, float[1, 2, 1, 4] new, int64[1] at)
        => (float[1, 2, 9000, 4] present) { present = TensorScatter (past, new, at) }"""
    model = model_of(text)
    model.opset_import[0].version = 24
    session = session_on("opencl", model)
    expected = draw(1, 2, 9000, 4)
    cache, other = on_device(expected), on_device(np.zeros_like(expected))
    launches = []
    for at, output in [(5, cache), (7, cache), (8, other)]:
        expected[:, :, at : at + 1] = new = draw(1, 2, 1, 4)
        binding = session.io_binding()
        binding.bind_ortvalue_input("past", cache)
        binding.bind_cpu_input("new", new)
        binding.bind_cpu_input("at", i64([at]))
        binding.bind_ortvalue_output("present", output)
        before = ringlet.provider.traffic().launches
        session.run_with_iobinding(binding)
        launches.append(ringlet.provider.traffic().launches - before)
        assert_agrees(output.numpy(), expected)
    assert launches[1] < launches[2]  # It has no copy of the past.


def test_output_may_be_bound_over_any_input():
    text = "main (float[n, n] x) => (float[n, n] y) { y = Transpose (x) }"
    session, x = session_on("opencl", model_of(text)), draw(40, 40)
    binding, value = session.io_binding(), on_device(x)
    binding.bind_ortvalue_input("x", value)
    binding.bind_ortvalue_output("y", value)
    session.run_with_iobinding(binding)
    assert_agrees(value.numpy(), x.T)


MIXED = {
    "a declined node": (
        f"""main (float[n, 4] x) => (float[n, 4] y, int64[2] size) {{
            a = MatMul (x, w)  b = {FOREIGN} (a)  y = MatMul (b, w)  size = Shape (y) }}""",
        {"x": draw(3, 4)},
    ),
    "a declined body": (
        f"""main (float[n, 4] x, int64 count) => (float[n, 4] y) {{
            a = MatMul (x, w)
            y = Loop (count, "", a) <body = body (int64 i, bool go, float[n, 4] h)
                => (bool again, float[n, 4] next) {{
                again = Identity (go)  b = {FOREIGN} (h)  next = MatMul (b, w)
            }}> }}""",
        {"x": draw(3, 4), "count": i64(2)},
    ),
    "strings": (
        """main (string[n, 4] words) => (float[n, 4] y, string[n, 4] again) {
            same = Equal (words, word)  x = Cast <to = 1> (same)  y = MatMul (x, w)
            whole = Cast <to = 7> (y)  again = Cast <to = 8> (whole) }""",
        {"words": np.array([["a", "b", "a", ""]], object)},
    ),
    "a sequence": (
        """main (seq(float[n, 4]) parts) => (float[m, 4] y) {
            x = ConcatFromSequence <axis = 0> (parts)  y = MatMul (x, w) }""",
        {"parts": [draw(1, 4), draw(2, 4)]},
    ),
    "nothing": (
        "main (float[n, 4] x) => (float[n, 4] y) { y = MatMul (x, w) }",
        {"x": f32([]).reshape(0, 4)},
    ),
}


@pytest.mark.parametrize("name", MIXED)
def test_what_cannot_be_on_the_device_stays_on_the_host(name):
    text, feed = MIXED[name]
    model = model_of(text, 19, w=draw(4, 4), word=np.array("a", object))
    session = session_on("opencl", model)
    assert ringlet.provider.last_placement().regions > 0
    assert_agrees(session.run(None, feed), on_cpu(model).run(None, feed))


def test_weight_that_the_session_replaces_is_not_ignored():
    text = "main (float[n, 4] x) => (float[n, 4] y) { a = MatMul (x, w)  y = MatMul (a, v) }"
    w, v, x = draw(4, 4), draw(4, 4), draw(3, 4)
    replaced = {"v": ort.OrtValue.ortvalue_from_numpy(v)}
    session = session_on("opencl", model_of(text, w=w, v=v * 0), replaced)
    assert_agrees(session.run(None, {"x": x}), [x @ w @ v])


def test_device_is_chosen_once():
    session_on("opencl", MERGED, device_id=0, target="opencl")
    with pytest.raises(Exception, match=r'option target is "cpu", but .* on opencl:0'):
        session_on("opencl", MERGED, target="cpu")
    with pytest.raises(ValueError, match="memory must be one of cpu, cuda, hip, opencl"):
        ringlet.provider.register("metal")
