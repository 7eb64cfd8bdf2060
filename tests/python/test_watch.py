"""`Model.watch` shows inner values, each time that they are computed."""

import numpy as np
import pytest

import ringlet
from casekit import Draw, f32, parse
from harness import TARGETS
from make_cases import VALID

NESTED = """
main (float[2] x, int64 n) => (float[2] y) <bool yes = {1}, int64 one = {1}> {
  unused = Neg (x)
  y = Loop (n, yes, x) <body = outer (int64 i, bool go, float[2] v) => (bool more, float[2] w) {
    more = Identity (go)
    first = Less (i, one)
    w = If (first) <
      then_branch = left () => (float[2] h) { h = Add (v, v) },
      else_branch = right () => (float[2] h) {
        h = Loop (i, yes, v) <
            body = inner (int64 j, bool on, float[2] p) => (bool again, float[2] q) {
          again = Identity (on)
          q = Add (p, x)
        }>
      }>
  }>
}"""
INPUTS = {"x": f32([1, 2]), "n": 3}


def seen(sightings):
    return [(each.name, each.iterations, each.value.tolist()) for each in sightings]


@pytest.mark.parametrize("target", TARGETS)
def test_values_come_in_running_order(target):
    sightings = ringlet.load(parse(NESTED), target=target).watch(INPUTS, ["q", "h", "unused"])
    assert seen(sightings) == [
        ("unused", (), [-1, -2]),
        ("h", (0,), [2, 4]),
        ("q", (1, 0), [3, 6]),
        ("h", (1,), [3, 6]),
        ("q", (2, 0), [4, 8]),
        ("q", (2, 1), [5, 10]),
        ("h", (2,), [5, 10]),
    ]
    assert (
        sightings[1].place == 'in Add "h", in the then_branch of If "w", in iteration 0 of Loop "y"'
    )


def test_until_ends_even_an_endless_loop():
    model = ringlet.load(parse(NESTED))
    found = model.watch(INPUTS | {"n": 2**62}, "v", until=lambda each: each.value[0] > 4)
    assert seen(found) == [("v", (3,), [5, 10])]
    assert model.watch(INPUTS, "v", until=lambda each: False) == []
    with pytest.raises(ZeroDivisionError):
        model.watch(INPUTS, "v", until=lambda each: 1 // 0)


def test_names_and_inputs_are_checked():
    model = ringlet.load(parse(NESTED))
    assert {each.name for each in model.watch(INPUTS, "*o*e")} == {"more", "one"}
    with pytest.raises(ringlet.InvalidInput, match='no value "nothing"'):
        model.watch(INPUTS, ["x", "nothing"])
    with pytest.raises(ringlet.InvalidInput, match='"n" is missing'):
        model.watch({"x": INPUTS["x"]}, "x")


def test_failure_has_its_whole_place():
    text = """
    main (float[2] x, int64 n) => (float[?] y) <bool yes = {1}> {
      y = Loop (n, yes) <body = step (int64 i, bool go) => (bool more, float item) {
        more = Identity (go)
        item = Gather (x, i)
      }>
    }"""
    with pytest.raises(ringlet.RunError, match='in Gather "item"\n  in iteration 2 of Loop "y"'):
        ringlet.load(parse(text)).watch(INPUTS, "item")


def test_scan_is_stepped_along_its_own_axes_and_directions():
    text = """
    main (float[2] s, float[2,3] x) => (float[2] y) {
      y = Scan (s, x) <num_scan_inputs = 1, scan_input_axes = [-1], scan_input_directions = [1],
        body = step (float[2] a, float[2] row) => (float[2] b) { b = Add (a, row) }>
    }"""
    inputs = {"s": f32([0, 0]), "x": f32([[1, 2, 3], [4, 5, 6]])}
    sums = ringlet.load(parse(text)).watch(inputs, "b")
    assert seen(sums) == [("b", (0,), [3, 6]), ("b", (1,), [5, 11]), ("b", (2,), [6, 15])]


@pytest.mark.filterwarnings("ignore::ringlet.ModelWarning")
@pytest.mark.parametrize("builder", VALID, ids=lambda builder: builder.__name__)
def test_watching_everything_ends_in_the_right_outputs(builder):
    case = builder(Draw(builder.__name__))
    model = ringlet.load(case.model)
    values = case.inputs[0]
    sightings = model.watch({p.name: v for p, v in zip(model.inputs, values, strict=True)}, "*")
    last = {each.name: each.value for each in sightings}
    for port, expected in zip(model.outputs, case.expect(*values), strict=True):
        actual = last[port.name]
        pairs = zip(actual, expected, strict=True) if port.is_sequence else [(actual, expected)]
        for got, wanted in pairs:
            np.testing.assert_allclose(got, np.asarray(wanted), 1e-4, 1e-5, strict=True)
