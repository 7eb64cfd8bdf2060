"""Streams give what feeding outputs back by hand gives."""

import copy
import pickle
import signal
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import ringlet
from casekit import Draw, f32, i64, parse
from harness import TARGETS, assert_same

# As in a merged decoder, the cache of the source is computed once and is afterwards given as empty.
DECODER = """
main (float[1,2,new,4] x, bool is_first, int64 pick,
      float[1,2,old,4] past_key, float[1,2,old,4] past_value, float[1,n] past_source)
  => (float[1,2,new,4] y, float[1,2,all,4] present_key, float[1,2,all,4] present_value,
      float[1,m] present_source, float picked)
  <int64[2] row = {1, -1}, float[1,0] nothing = {}, float[2] choices = {5, 6}> {
  minus = Neg (x)
  present_key = Concat <axis = 2> (past_key, x)
  present_value = Concat <axis = 2> (past_value, minus)
  keys = Transpose <perm = [0, 1, 3, 2]> (present_key)
  scores = MatMul (x, keys)
  mixed = MatMul (scores, present_value)
  present_source = If (is_first) <
    then_branch = first () => (float[1,?] made) { made = Reshape (x, row) },
    else_branch = later () => (float[1,?] same) { same = Identity (nothing) }>
  bias = ReduceSum (past_source)
  y = Add (mixed, bias)
  picked = Gather (choices, pick)
}"""
PATTERN = {"present_*": "past_*"}
EMPTY = {
    "past_key": f32(np.zeros((1, 2, 0, 4))),
    "past_value": f32(np.zeros((1, 2, 0, 4))),
    "past_source": f32(np.zeros((1, 0))),
}
COUNT = """
main (int64 n, int64 count) => (int64 next) <bool yes = {1}, int64 one = {1}> {
  next = Loop (n, yes, count) <body = step (int64 i, bool go, int64 v) => (bool more, int64 w) {
    more = Identity (go)
    larger = Add (v, one)
    w = Abs (larger)
  }>
}"""


@pytest.fixture(scope="module", params=TARGETS)
def decoder(request):
    return ringlet.load(parse(DECODER), target=request.param)


class ByHand:
    """Runs a stream, and beside it the model with its outputs fed back by hand."""

    def __init__(self, stream, state=EMPTY):
        self.stream, self.state = stream, dict(state)

    def step(self, x):
        inputs = {"x": x, "is_first": self.state["past_source"].size == 0, "pick": 0}
        expected = self.stream.model.run(inputs | self.state)
        for name in EMPTY:
            value = expected.pop(name.replace("past", "present"))
            self.state[name] = value if value.size else self.state[name]
        assert_all_same(self.stream.run(inputs), expected)

    def steps(self, seed, count):
        draw = Draw(seed)
        for step in range(count):
            self.step(draw(1, 2, 1 + step % 3, 4))
        assert_all_same(self.stream.state(), self.state)


def assert_all_same(actual, expected):
    assert list(actual) == list(expected)
    for name in expected:
        assert_same(actual[name], expected[name])


def test_growing_cache_and_empty_output(decoder):
    both = ByHand(decoder.stream(PATTERN, EMPTY))
    both.steps("grow", 60)
    assert both.state["past_key"].shape == (1, 2, 120, 4)
    assert both.state["past_source"].shape == (1, 8)
    assert both.stream.links[0] == ("present_key", "past_key")


@pytest.mark.parametrize(
    "fork", [ringlet.Stream.fork, copy.copy, copy.deepcopy, lambda s: pickle.loads(pickle.dumps(s))]
)
def test_fork_goes_on_independently_and_resets(decoder, fork):
    first = ByHand(decoder.stream(PATTERN, EMPTY))
    first.steps("shared", 5)
    second = ByHand(fork(first.stream), first.state)
    for turn in range(3):
        first.steps(f"first {turn}", 2)
        second.steps(f"second {turn}", 2)
    second.stream.reset()
    ByHand(second.stream).steps("again", 4)
    first.steps("last", 1)


def test_state_goes_in_and_out_as_copies(decoder):
    given = {name: Draw(name)(*(n or 3 for n in value.shape)) for name, value in EMPTY.items()}
    both = ByHand(decoder.stream(PATTERN, given), copy.deepcopy(given))
    for value in (*given.values(), *both.stream.state().values()):
        value[...] = 99
    both.steps("copies", 3)

    swapped = {name: both.state[name][:, ::-1, :-1] for name in ("past_key", "past_value")}
    both.stream.set_state(swapped)
    both.state |= swapped
    with pytest.raises(ringlet.InvalidInput, match="past_value"):
        both.stream.set_state({"past_key": EMPTY["past_key"], "past_value": i64([1])})
    both.steps("swapped", 3)


def test_failed_run_changes_nothing(decoder):
    both = ByHand(decoder.stream(PATTERN, EMPTY))
    inputs = {"x": Draw("lost")(1, 2, 1, 4), "is_first": True, "pick": 0}
    for turn in range(4):
        with pytest.raises(ringlet.RunError, match="Gather"):
            both.stream.run(inputs | {"pick": 2})
        with pytest.raises(ringlet.InvalidInput, match="memory given"):
            both.stream.run(inputs, out={"y": f32(np.zeros((2, 1, 1, 4)))[:, :, :, ::-1]})
        both.steps(f"turn {turn}", 2)


def test_outputs_are_chosen_and_written_but_not_those_fed_back(decoder):
    stream = decoder.stream(PATTERN, EMPTY)
    inputs = {"x": Draw("x")(1, 2, 1, 4), "is_first": True, "pick": 1}
    y = f32(np.zeros((1, 2, 1, 4)))
    assert stream.run(inputs, ["picked"], out={"y": y}) == {"picked": 6}
    assert_same(y, decoder.run(inputs | EMPTY)["y"])
    assert list(stream.run(inputs, out={"y": y})) == ["y", "picked"]
    for choice in ({"outputs": ["present_key"]}, {"out": {"present_key": y}}):
        with pytest.raises(ringlet.InvalidInput, match="fed back"):
            stream.run(inputs, **choice)


@pytest.mark.parametrize(
    ("pattern", "initial", "words"),
    [
        ({"gift_*": "past_*"}, {}, "gift_"),
        ({"present_*": "future_*"}, {}, "future_key"),
        ({"picked": "pick"}, {}, "int64"),
        (PATTERN, {"pick": 1}, "pick"),
        (PATTERN, {"past": 1}, "past"),
        (PATTERN, {"past_key": i64([1])}, "float32"),
        ({"y\0": "x"}, {}, "null"),
        ({0: "x"}, {}, "str"),
        (["y"], {}, "dict"),
    ],
)
def test_bad_stream_is_refused(decoder, pattern, initial, words):
    with pytest.raises(ringlet.InvalidInput, match=words):
        decoder.stream(pattern, initial)


def test_first_run_may_give_the_state():
    stream = pickle.loads(pickle.dumps(ringlet.load(parse(COUNT)).stream({"next": "count"})))
    assert stream.state() == {"count": None}
    with pytest.raises(ringlet.InvalidInput, match="count"):
        stream.run({"n": 1})
    assert stream.run({"n": 1, "count": 5}) == {}
    stream.run({"n": 2})
    assert pickle.loads(pickle.dumps(stream)).state() == {"count": 8}


def test_sequences_and_strings_are_fed_back():
    text = """main (seq(string[1]) words, string[1] word) => (seq(string[1]) more) {
      more = SequenceInsert (words, word)
    }"""
    stream = ringlet.load(parse(text)).stream({"more": "words"}, {"words": [["a"]]})
    for word in "bcd":
        stream.run({"word": [word * 40]})
    words = pickle.loads(pickle.dumps(stream)).state()["words"]
    assert [word.item() for word in words] == ["a", "b" * 40, "c" * 40, "d" * 40]


def test_running_stream_refuses_another_thread():
    stream = ringlet.load(parse(COUNT)).stream({"next": "count"}, {"count": 7})
    uses = [lambda: stream.run({"n": 1}), stream.reset, stream.fork, stream.state]
    errors = []

    def intrude(_number, frame):
        if frame.f_code is ringlet.Stream.run.__code__:
            signal.setitimer(signal.ITIMER_VIRTUAL, 0)
            with ThreadPoolExecutor(1) as pool:
                errors.extend(pool.submit(use).exception() for use in uses)
            raise TimeoutError

    before = signal.signal(signal.SIGVTALRM, intrude)
    try:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0.05, 0.05)
        with pytest.raises(TimeoutError):
            stream.run({"n": i64(2**62)})
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
        signal.signal(signal.SIGVTALRM, before)
    assert [type(error) for error in errors] == [ringlet.InvalidInput] * len(uses)
    assert "already running" in str(errors[0])
    assert stream.state() == {"count": 7}


def test_racing_threads_lose_no_run():
    stream = ringlet.load(parse(COUNT)).stream({"next": "count"}, {"count": 0})

    def attempt(n):
        try:
            stream.run({"n": n})
        except ringlet.InvalidInput:
            return 0
        return n

    with ThreadPoolExecutor(4) as pool:
        total = sum(pool.map(attempt, range(1000, 1400)))
    assert stream.state()["count"] == total > 0


# What is left over is computed, a placeholder, or computed in a branch beside a placeholder.
LEFTOVERS = """
main (float[n] left, float[m] chunk, int64[1] taken, int64 mode) => (float[?] rest, float[?] seen)
  <int64[1] end = {99}, float[0] nothing = {}, int64 one = {1}, int64 two = {2}> {
  seen = Concat <axis = 0> (left, chunk)
  is_one = Equal (mode, one)
  chosen = If (is_one) <
    then_branch = plain () => (float[?] a) { a = Slice (seen, taken, end) },
    else_branch = nested () => (float[?] b) {
      is_two = Equal (mode, two)
      b = If (is_two) <
        then_branch = inner () => (float[?] c) { c = Slice (seen, taken, end) },
        else_branch = unchanged () => (float[?] d) { d = Identity (nothing) }>
    }>
  rest = Cast <to = 1> (chosen)
}"""


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize(("mode", "state"), [(1, []), (2, []), (3, [2])])
def test_only_a_placeholder_leaves_the_state_unchanged(target, mode, state, tmp_path):
    ringlet.load(parse(LEFTOVERS), target).save(tmp_path / "saved")
    model = ringlet.load(tmp_path / "saved", target)
    assert [port.name for port in model.outputs] == ["rest", "seen"]
    stream = model.stream({"rest": "left"}, {"left": f32([])})
    stream.run({"chunk": [1, 2], "taken": [1], "mode": 1})
    seen = np.zeros(2, "f")
    stream.run({"chunk": [3], "taken": [2], "mode": mode}, out={"seen": seen})
    assert seen.tolist() == [2, 3]
    assert stream.state()["left"].tolist() == state


@pytest.mark.parametrize("rest", ["Slice (left, end, end)", "Identity (nothing)"])
def test_state_becomes_empty_in_a_model_with_no_branch(rest):
    text = f"""main (float[n] left) => (float[?] rest)
      <int64[1] end = {{99}}, float[0] nothing = {{}}> {{ rest = {rest} }}"""
    stream = ringlet.load(parse(text)).stream({"rest": "left"}, {"left": [1, 2]})
    stream.run({})
    assert stream.state()["left"].size == 0
