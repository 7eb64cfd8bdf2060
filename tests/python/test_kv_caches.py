"""KV caches in streams and under the provider: rewinding, selecting, and updating in place."""

import numpy as np
import pytest

import ringlet
from casekit import Draw, f32, parse
from gpu_kit import sample
from provider_kit import on_cpu, wholly_on_ringlet
from random_decoders import FORMS, Decoder, Session, check

draw = Draw("caches")
APPEND = """main (float[batch,n] past, float[batch,m] x) => (float[batch,all] present) {
  present = Concat <axis = 1> (past, x)
}"""
WITH_TOTAL = """main (float[batch,n] past, float[batch,1] past_sum, float[batch,1] x)
  => (float[batch,all] present, float[batch,1] present_sum) {
  present = Concat <axis = 1> (past, x)
  present_sum = Add (past_sum, x)
}"""
PATTERN = {"present*": "past*"}


def decoder_of(form):
    return Decoder(form, np.float32, 2, 2, 16, window=0, room=6, sinks=None)


@pytest.mark.parametrize("seed", range(10 * len(FORMS)))
def test_random_decoders(seed):
    faults, tally = check(seed)
    assert not faults
    assert tally["runs"] >= 3


@pytest.mark.parametrize("seed", sample(range(2 * len(FORMS)), 1))
def test_random_decoders_on_a_device(seed):
    assert not check(seed, "opencl")[0]


def test_rewind_takes_back_only_what_runs_wrote():
    stream = ringlet.load(parse(APPEND)).stream(PATTERN, {"past": f32([[1]])})
    stream.run({"x": f32([[2, 3, 4]])})
    for count, words in [(4, "only 3 have been written"), (-1, "by -1"), (0.5, "an integer")]:
        with pytest.raises(ringlet.InvalidInput, match=words):
            stream.rewind(count)
    stream.rewind(2)
    stream.run({"x": f32([[5]])})
    assert stream.state()["past"].tolist() == [[1, 2, 5]]


def test_a_recurrent_state_is_selected_but_not_rewound():
    initial = {"past": f32([[1], [2]]), "past_sum": f32([[10], [20]])}
    stream = ringlet.load(parse(WITH_TOTAL)).stream(PATTERN, initial)
    stream.run({"x": f32([[3], [4]])})
    with pytest.raises(ringlet.InvalidInput, match='"past_sum" was replaced'):
        stream.rewind(1)
    stream.select([1, 0, 1])
    assert stream.state()["past"].tolist() == [[2, 4], [1, 3], [2, 4]]
    assert stream.state()["past_sum"].tolist() == [[24], [13], [24]]


def test_sequences_join_from_another_stream():
    model = ringlet.load(parse(APPEND))
    batch = model.stream(PATTERN, {"past": f32([[1, 2], [3, 4]])})
    batch.run({"x": f32([[5], [6]])})
    batch.select([2, 1], model.stream(PATTERN, {"past": f32([[7]])}))
    assert batch.state()["past"].tolist() == [[7, 0, 0], [3, 4, 6]]
    batch.select([1, 2], model.stream(PATTERN, {"past": f32([[8, 8, 8, 8]])}))
    stranger = ringlet.load(parse(APPEND)).stream(PATTERN, {"past": f32([[7]])})
    for arguments, words in [
        (([0, 2],), 'row 2 of the 2 that "past" has'),
        (([-1],), "row -1"),
        ((3,), "a list of integers"),
        (([0], stranger), "another model"),
        (([0], model), "a stream's"),
    ]:
        with pytest.raises(ringlet.InvalidInput, match=words):
            batch.select(*arguments)
    assert batch.state()["past"].tolist() == [[3, 4, 6, 0], [8, 8, 8, 8]]


@pytest.mark.parametrize(
    ("form", "words"),
    [
        ("scatter", "room for 6"),
        ("shared", "room for 6"),
        ("preallocated", "does not fit the past"),
    ],
)
def test_a_run_past_the_cache_changes_nothing(form, words):
    decoder = decoder_of(form)
    session = Session(decoder, ringlet.load(decoder.model()), np.random.default_rng(0), 1)
    session.stream.run(session.feed(5, np.int64([0]), np.int64([5])))
    before = session.stream.state()
    start = np.int64([7 if form == "preallocated" else 5])
    with pytest.raises(ringlet.RunError, match=words):
        session.stream.run(session.feed(2, start, start + 2))
    np.testing.assert_equal(session.stream.state(), before)


@pytest.mark.parametrize("form", ["preallocated", "scatter"])
def test_the_provider_updates_a_cache_that_is_bound_over_its_past(form):
    decoder = decoder_of(form)
    model = decoder.model()
    for output in model.graph.output:
        output.type.tensor_type.elem_type = model.graph.input[0].type.tensor_type.elem_type
    session = Session(decoder, ringlet.load(model), np.random.default_rng(0), 2)
    caches = session.stream.state()
    feed = session.feed(1, np.int64([3, 1]), np.int64([4, 2]))
    feed = {name: np.asarray(value) for name, value in feed.items()}
    wanted = on_cpu(model).run(["y"], feed | caches)[0]
    written = {name: cache.copy() for name, cache in caches.items()}
    running = wholly_on_ringlet(model)
    binding = running.io_binding()
    binding.bind_output("y")
    for name, value in (feed | caches).items():
        binding.bind_cpu_input(name, value)
    for x in "kv":
        cache = caches[f"past_{x}"]
        binding.bind_output(f"present_{x}", "cpu", 0, np.float32, cache.shape, cache.ctypes.data)
        written[f"past_{x}"][[0, 1], :, [3, 1]] = feed[x].reshape(2, 2, 16)
    running.run_with_iobinding(binding)
    np.testing.assert_allclose(binding.copy_outputs_to_cpu()[0], wanted, atol=1e-5)
    np.testing.assert_equal(caches, written)


def test_last_logits():
    text = """main (float[b,n,8] x) => (float[b,n,5] logits) {
      scores = MatMul (x, w)
      logits = Tanh (scores)
    }"""
    x, w = draw(2, 3, 8), draw(8, 5)
    logits = ringlet.load(parse(text, w=w), last_logits=True).run({"x": x})["logits"]
    np.testing.assert_allclose(logits, np.tanh(x[:, -1:] @ w), atol=1e-5)
    with pytest.warns(Warning, match="last_logits does nothing"):
        ringlet.load(parse(APPEND), last_logits=True)
