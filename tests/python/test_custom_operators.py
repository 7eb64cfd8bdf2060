"""Operators that the caller registers: ONNX functions, and callbacks with a shape rule."""

import gc
import itertools
import multiprocessing
import pickle
import runpy
import weakref
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import onnx.parser
import pytest

import ringlet
from casekit import f32, i64, parse
from harness import TARGETS, assert_same, command

SAME = "T[...] -> T[...]"
ONE = "main (float[n] x) => (float[n] y) { [mine] y = my.Op (x) }"
LOOP = """main (float[n] x, int64 count) => (float[n] y, float[k,n] rows) {
  [again] y, rows = Loop (count, , x) <body = b (int64 i, bool go, float[n] a)
      => (bool go, float[n] c, float[n] b) {
    [mine] b = my.Op (a)
    c = Add (b, x)
  }>
}"""
SQUARE = onnx.parser.parse_function(
    '<domain: "my", opset_import: ["" : 18]> Op (u) => (v) { v = Mul (u, u) }'
)
X = f32([1, 2, 3])


def load(text, function, rule=SAME, **options):
    callback = ringlet.Callback("my", "Op", rule, function)
    return ringlet.load(parse(text), operators=[callback], **options)


def square(x):
    return x * x


@pytest.mark.parametrize("target", [*TARGETS, "opencl"])
@pytest.mark.parametrize("operator", [SQUARE, ringlet.Callback("my", "Op", SAME, square)])
def test_in_a_loop(target, operator):
    model = ringlet.load(parse(LOOP), target, operators=[operator])
    y, rows = model.run({"x": X, "count": 2}).values()
    assert_same(rows, f32([[1, 4, 9], [4, 36, 144]]))
    assert_same(y, rows[-1] + X)
    assert model.run({"x": X, "count": 0})["rows"].shape == (0, 3)
    assert model.late_compilations == 0


def test_function_is_fused_and_saved(tmp_path):
    text = "main (float[n] x) => (float[n] y) { a = Neg (x)  b = my.Op (a)  y = Add (b, x) }"
    model = ringlet.load(parse(text), operators=[SQUARE])
    kernels = ringlet.profile(model, {"x": X}, runs=1).kernels
    assert [kernel.calls for kernel in kernels if kernel.name == "map"] == [1]
    model.save(tmp_path / "saved")
    saved = ringlet.load(tmp_path / "saved")
    assert saved.was_precompiled
    for each in (saved, ringlet.load(tmp_path / "saved", "reference")):
        assert_same(each.run({"x": X})["y"], X * X + X)
    assert "my.Op" not in command("inspect", tmp_path / "saved").out


def test_only_what_was_registered_is_used(tmp_path):
    load(ONE, square, cache=tmp_path).save(tmp_path / "saved")
    other = ringlet.Callback("other", "Op", SAME, square)
    for source, operators in itertools.product([parse(ONE), tmp_path / "saved"], [[], [other]]):
        with pytest.raises(ringlet.Unsupported, match='"Op" of domain "my"'):
            ringlet.load(source, cache=tmp_path, trusted=True, operators=operators)


def test_compiled_model_depends_on_the_rule_and_not_on_the_function(tmp_path):
    assert not load(ONE, square, cache=tmp_path).was_precompiled
    negates = load(ONE, np.negative, cache=tmp_path)
    assert negates.was_precompiled
    assert_same(negates.run({"x": X})["y"], -X)
    doubles = load(ONE, lambda x: np.tile(x, 2), "T[n] -> T[2 * n]", cache=tmp_path)
    assert not doubles.was_precompiled
    assert_same(doubles.run({"x": X})["y"], np.tile(X, 2))


def test_caller_comes_before_the_model_and_before_ringlet():
    own = parse("main (float[n] x) => (float[n] y) { a = my.Op (x)  y = Relu (a) }")
    own.functions.append(SQUARE)
    mine = [ringlet.Callback(*name, SAME, lambda x: x - 2) for name in [("my", "Op"), ("", "Relu")]]
    assert_same(ringlet.load(own, operators=mine).run({"x": X})["y"], X - 4)


@pytest.mark.parametrize("target", TARGETS)
def test_callback_is_never_folded_merged_hoisted_or_speculated(target):
    text = """main (int64 count, bool both) => (float[k] rows, float last) {
      one = Constant <value = float {1}> ()
      rows = Loop (count, ) <body = b (int64 i, bool go) => (bool go, float sum) {
        a = my.Op (one)
        b = my.Op (one)
        sum = Add (a, b)
      }>
      last = If (both) <then_branch = t () => (float c) { c = my.Op (one) },
                        else_branch = e () => (float d) { d = Identity (one) }>
    }"""
    calls = itertools.count()
    model = load(text, lambda x: x * next(calls), target=target)
    assert_same(model.run({"count": 3, "both": False})["rows"], f32([1, 5, 9]))
    assert model.run({"count": 0, "both": True})["last"] == 6
    assert next(calls) == 7


def test_callback_is_not_called_twice_for_a_rare_reshape():
    text = """main (float[n,m] x) => (float[a,b] y) {
      same = my.Op (x)
      turned = Transpose (same)
      shape = Shape (turned)
      y = Reshape (same, shape)
    }"""
    calls = []
    model = load(text, lambda x: calls.append(x) or x)
    with pytest.raises(ringlet.RunError):
        model.run({"x": np.zeros((2, 0), np.float32)})
    assert len(calls) == 1


@pytest.mark.parametrize("target", [*TARGETS, "opencl"])
def test_exception_names_the_node_and_the_model_runs_again(target):
    def fussy(x):
        if x[0] > 1:
            raise ValueError("too\0 large")
        return x

    model = load(LOOP, fussy, target=target)
    with pytest.raises(ringlet.RunError) as failure:
        model.run({"x": X, "count": 3})
    assert str(failure.value).splitlines() == [
        "the callback failed: ValueError: too\\0 large",
        '  in Op "mine"',
        '  in iteration 1 of Loop "again"',
    ]
    assert isinstance(failure.value.__cause__, ValueError)
    assert_same(model.run({"x": X, "count": 1})["y"], 2 * X)


@pytest.mark.parametrize("kind", [KeyboardInterrupt, SystemExit])
def test_interruption_passes_through(kind):
    def stop(x):
        raise kind

    with pytest.raises(kind):
        load(ONE, stop).run({"x": X})


@pytest.mark.parametrize(
    ("function", "words"),
    [
        (lambda x: x[1:], r"gave float32\[2\] for output 0, but its shape rule says float32\[3\]"),
        (lambda x: x[None], r"gave float32\[1, 3\]"),
        (lambda x: x.astype(np.float64), r"gave float64\[3\]"),
        (lambda x: (x, x), "2 results, but its rule has 1"),
        (lambda x: None, "0 results"),
        (lambda x: object(), "output '0' takes float32"),
    ],
)
def test_result_that_breaks_the_rule(function, words):
    with pytest.raises(ringlet.RunError, match=words + '(.|\n)*in Op "mine"'):
        load(ONE, function).run({"x": X})


def test_inputs_are_held_to_the_rule():
    text = "main (float[n] x, float[m] w) => (float[n] y) { [mine] y = my.Op (x, w) }"
    for rule in ["T[n] -> T[n]", "T[n], int64[n] -> T[n]", "T[n], T[n, 1] -> T[n]", "T,T,T -> T"]:
        with pytest.raises(ringlet.InvalidModel, match=r'does not take(.|\n)*in Op "mine"'):
            load(text, np.add, rule)
    with pytest.raises(ringlet.InvalidModel, match="has `k`"):
        load(text, np.add, "T[n], T[n] -> T[k]")
    with pytest.raises(ringlet.RunError, match=r"does not take \(float32\[3\], float32\[1\]\)"):
        load(text, np.add, "T[n], T[n] -> T[n]").run({"x": X, "w": X[:1]})
    with pytest.raises(ringlet.RunError, match=r"gives float32\[-2\], which no tensor can be"):
        load(text, np.add, "T[n], T[m] -> T[m - n]").run({"x": X, "w": X[:1]})


@pytest.mark.parametrize(
    "rule", ["", "T[n]", "T[n] ->", "float[n] -> T", "T[..., ...] -> T", "T[n -> T", "T -> T T"]
)
def test_rule_that_cannot_be_read(rule):
    with pytest.raises(ringlet.InvalidInput, match="cannot read the shape rule"):
        load(ONE, square, rule)


@pytest.mark.parametrize("operators", [SQUARE, {"my.Op": square}, [square], [b"\xff"], [b""]])
def test_what_is_no_list_of_operators(operators):
    with pytest.raises(ringlet.InvalidInput):
        ringlet.load(parse(ONE), operators=operators)


@pytest.mark.parametrize("target", TARGETS)
def test_attributes_omitted_inputs_strings_and_open_shapes(target):
    text = """main (float16[n,4] x)
      => (float16[a,b] z, int64[f] found, string[w] words, float total) {
      t = Transpose (x)
      y, found, words, any = my.Op <k = 3, scale = 0.5, sizes = [1, 2], label = "a b",
                                    table = int8[1] {7}> (t, , )
      z = Neg (y)
      total = ReduceSum <keepdims = 0> (any)
    }"""
    seen = {}

    def many(x, bias, other, **attributes):
        seen.update(attributes, rest=(bias, other))
        return x[:3, ::2], np.flatnonzero(x > 17), attributes["label"].split(), [[1, 2.5]]

    rule = "T[4, n], T[n]?, U? -> T[min(k, 4), (n + 1) // 2], int64[?], string[?], float32"
    x = np.arange(20, dtype=np.float16).reshape(5, 4)
    z, found, words, total = load(text, many, rule, target=target).run({"x": x}).values()
    assert_same(z, -x.T[:3, ::2])
    assert_same(found, i64([14, 19]))
    assert (words.tolist(), total) == (["a", "b"], 3.5)
    assert_same(seen.pop("table"), np.int8([7]))
    assert seen == {"k": 3, "scale": 0.5, "sizes": [1, 2], "label": "a b", "rest": (None, None)}


def test_input_whose_rank_depends_on_data():
    text = """main (float[1,3,1] x, int64[1] axes) => (float[] y) {
      a = Squeeze (x, axes)
      y = my.Op (a)
    }"""
    y = load(text, square).run({"x": X[None, :, None], "axes": [2]})["y"]
    assert_same(y, (X * X)[None])


def test_callback_owns_its_inputs_and_gives_up_its_results():
    kept = []

    def keep(x):
        kept.append(x)
        x += 1
        return x

    given = X.copy()
    rows = load(LOOP, keep).run({"x": given, "count": 3})["rows"]
    assert_same(given, X)
    assert_same(np.stack(kept), rows)


def test_threads_and_a_callback_that_runs_its_own_model():
    def factorial(x):
        return x if x[0] == 1 else x * model.run({"x": x - 1})["y"]

    model = load(ONE, factorial)
    with ThreadPoolExecutor(4) as pool:
        results = pool.map(lambda n: model.run({"x": [n % 5 + 1]})["y"][0], range(100))
    assert list(results) == [1, 2, 6, 24, 120] * 20


def test_model_keeps_its_callback_alive_and_is_collected_with_it(tmp_path):
    class Owner:
        def __init__(self):
            self.model = load(ONE, self.negate)

        def negate(self, x):
            return -x

    owner = Owner()
    gone = weakref.ref(owner)
    stream = owner.model.stream({"y": "x"}, {"x": X})
    profile = ringlet.profile(owner.model, runs=1)
    del owner
    gc.collect()
    stream.run({})
    assert_same(stream.state()["x"], -X)
    del stream
    gc.collect()
    profile.write_trace(tmp_path / "trace.json")
    del profile
    gc.collect()
    assert gone() is None


def test_pickle_and_fork():
    model = pickle.loads(pickle.dumps(load(ONE, square)))
    assert model.was_precompiled
    child = multiprocessing.get_context("fork").Process(
        target=lambda: assert_same(model.run({"x": X})["y"], X * X)
    )
    child.start()
    child.join(60)
    assert child.exitcode == 0
    with_function = pickle.loads(pickle.dumps(ringlet.load(parse(ONE), operators=[SQUARE])))
    assert_same(with_function.run({"x": X})["y"], X * X)


@pytest.mark.parametrize("operator", [SQUARE, ringlet.Callback("my", "Op", SAME, square)])
def test_tools(operator):
    model = ringlet.load(parse(LOOP), operators=[operator])
    inputs = {"x": X, "count": 2}
    assert ringlet.verify(model, inputs)
    assert [each.value[1] for each in model.watch(inputs, "b")] == [4, 36]


def test_example_with_onnxscript(capsys):
    example = runpy.run_path(str(Path(__file__).parents[2] / "examples" / "graph_by_hand.py"))
    example["main"]()
    assert capsys.readouterr().out == "0.7071 -0.7071\n"
    text = "main (float[n] x) => (float[n] y) { y = com.example.unit (x) }"
    model = ringlet.load(parse(text), operators=[example["unit"]])
    assert_same(model.run({"x": [0, 4]})["y"], f32([0, 1]))
