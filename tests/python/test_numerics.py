"""Numbers at the edges of their types: 16-bit floats, subnormals, infinities and wrapping."""

import ml_dtypes
import numpy as np
import pytest

import ringlet
from casekit import f16, f32, i64, parse
from operator_kit import FORMS, TARGETS, build, draw, run

pytestmark = pytest.mark.parametrize("target", TARGETS)


def outputs(text, target, feed, **weights):
    return run(parse(text, 21, **weights), feed, target)


# 16-bit floats -----------------------------------------------------------------------------------

# Each gives `best`, and leaves `shown` narrow, which has the largest score rounded.
WAYS_TO_SHOW_THE_BEST = {
    "top-k": "best, at = TopK (scores, one) shown = Identity (x)",
    "an output": "best = ReduceMax (scores, one) shown = Identity (best)",
    "a view": "best = ReduceMax (scores, one) shown = Transpose (best)",
    "a cache": "best = ReduceMax (scores, one) shown = Concat <axis = 1> (x, best)",
    "a body": """top = ReduceMax (scores, one) shown = Identity (x)
        best = Loop (trips, "", top) <body =
          b (int64 i, bool c, HALF[?,1] v) => (bool d, HALF[?,1] u) {
            d = Identity (c) negative = Neg (v) u = Neg (negative) }>""",
}


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16])
@pytest.mark.parametrize("way", WAYS_TO_SHOW_THE_BEST)
def test_best_score_is_one_of_the_scores(way, dtype, target):
    text = f"""main (HALF[n,16] x, int64 trips) => (HALF[n,8] margin, HALF[?,?] shown) {{
      scores = MatMul (x, w)
      {WAYS_TO_SHOW_THE_BEST[way]}
      margin = Sub (scores, best)
    }}""".replace("HALF", np.dtype(dtype).name)
    feed = {"x": draw(40, 16, dtype=dtype), "trips": i64(2)}
    margin, _ = outputs(text, target, feed, w=draw(16, 8, dtype=dtype), one=i64([1]))
    assert (f32(margin).max(1) == 0).all()


def test_cast_and_is_inf_see_what_the_output_shows(target):
    text = """main (float16[n,2] x) => (float16[n,1] y, float[n,1] wide, bool[n,1] overflowed) {
      y = MatMul (x, w)
      wide = Cast <to = 1> (y)
      overflowed = IsInf (y)
    }"""
    feed = {"x": f16([[8, 1 / 256], [256, 256]])}
    y, wide, overflowed = outputs(text, target, feed, w=f16([[256], [256]]))
    assert y.tolist() == wide.tolist() == [[2048], [np.inf]]
    assert overflowed.tolist() == [[False], [True]]


def test_casting_down_and_up_rounds(target):
    text = """main (float16[n] x) => (float[n] y) {
      wide = Cast <to = 1> (x)
      scaled = Mul (wide, tenth)
      narrow = Cast <to = 10> (scaled)
      y = Cast <to = 1> (narrow)
    }"""
    x = draw(9, dtype=np.float16)
    (y,) = outputs(text, target, {"x": x}, tenth=f32(0.1))
    assert y.tolist() == f16(f32(x) * f32(0.1)).tolist()


@pytest.mark.parametrize(
    "before",
    [
        "h = Identity (x)",
        "h = Identity (table)",
        "h = Add (x, x)",
        "h = Gather (table, rows)",
        "h = Concat <axis = 0> (x, table)",
        "h = PRelu (x, two)",
        "wide = Cast <to = 1> (x) h = Cast <to = 10> (wide)",
        "h, at = TopK (x, four)",
    ],
)
def test_spelt_out_norm_does_not_overflow(before, target):
    text = f"""main (float16[n,4] x, int64[2] rows) => (float16[?,4] y, float16[?,4] h) {{
      {before}
      squares = Pow (h, two)
      variance = ReduceMean (squares, last)
      deviation = Sqrt (variance)
      y = Div (h, deviation)
    }}"""
    x = f16(draw(3, 4) * 1000)
    weights = {"table": x, "two": f16(2), "last": i64([-1]), "four": i64([4])}
    y, h = outputs(text, target, {"x": x, "rows": i64([2, 0])}, **weights)
    np.testing.assert_allclose(y, h / np.sqrt(np.square(f32(h)).mean(1, keepdims=True)), 1e-3)


def test_gemm_keeps_an_alpha_that_float16_cannot(target):
    x = f16([[4096, 4096]])
    (y,) = run(*build("Gemm", 13, [x, x.T.copy()], alpha=2.0**-26), target)
    assert y.tolist() == [[0.5]]


# Subnormals, infinities and signed zero ----------------------------------------------------------


@pytest.mark.parametrize("op", ["Softmax", "Sigmoid", "Softplus"])
def test_logarithm_of_a_subnormal_result(op, target):
    text = f"main (float[n] x) => (float[n] y) {{ small = {op} (x) y = Log (small) }}"
    x = f32([0, -50, -88, -95, -200, -np.inf])
    (y,) = outputs(text, target, {"x": x})
    np.testing.assert_allclose(y[1:], [-50, -88, -95, -np.inf, -np.inf], atol=1e-3)


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
@pytest.mark.parametrize("exponent", [0, 1, 2, 3, 4, 0.5, -0.5, -1, np.inf, np.nan])
def test_power_at_the_edges(exponent, dtype, target):
    x = np.array([-np.inf, -4, -1, -0.0, 0, 1, 4, np.inf, np.nan], dtype)
    with np.errstate(all="ignore"):
        wanted = np.array([np.float64(base) ** np.float64(exponent) for base in x], dtype)
    for form in FORMS[:2]:
        (y,) = run(*build("Pow", 15, [x, dtype(exponent)], form), target)
        assert repr(y.tolist()) == repr(wanted.tolist())


def test_rms_norm_keeps_the_sign_of_zero(target):
    (y,) = run(*build("RMSNormalization", 23, [f32([[-0.0, 0, 1]]), f32([1, 1, 1])]), target)
    assert np.signbit(y).tolist() == [[True, False, False]]


def test_lp_norm_beside_an_infinity(target):
    (y,) = run(*build("LpNormalization", 1, [f32([[np.inf, 1]])]), target)
    np.testing.assert_array_equal(y, [[np.nan, 0]])


# Integers that wrap ------------------------------------------------------------------------------


@pytest.mark.parametrize(
    ("steps", "function"),
    [
        ("v = Mul (n, big)", lambda n: n * 2**62),
        ("v = Add (n, top)", lambda n: n + (2**63 - 1)),
        ("m = Neg (n) v = Sub (m, top)", lambda n: -n - (2**63 - 1)),
        ("m = Mul (n, n) v = Mul (m, m)", lambda n: n**4),
        ("m = Concat <axis = 0> (n, n, n, n) v = ReduceProd (m)", lambda n: n**4),
    ],
)
def test_arithmetic_on_extents_wraps(steps, function, target):
    text = f"""main (bool[k] x) => (int64[1] v, bool[1] negative, int64[1] rest, int64[1] least) {{
      n = Shape (x)
      {steps}
      negative = Less (v, zero)
      rest = Mod (v, seven)
      least = Min (v, seven)
    }}"""
    weights = {"big": i64(2**62), "top": i64(2**63 - 1), "zero": i64(0), "seven": i64(7)}
    for n in 0, 3, 60_000:
        v = (function(n) + 2**63) % 2**64 - 2**63
        got = outputs(text, target, {"x": np.zeros(n, bool)}, **weights)
        assert [each.item() for each in got] == [v, v < 0, v % 7, min(v, 7)]


def test_product_of_sizes_that_wraps_is_refused(target):
    text = """main (bool[k] x) => (bool[1] negative) {
      n = Shape (x)
      square = Mul (n, n)
      v = Mul (square, factor)
      negative = Less (v, zero)
    }"""
    model = ringlet.load(parse(text, factor=i64(2**24), zero=i64(0)), target)
    assert not model.run({"x": np.zeros(500_000, bool)})["negative"]
    with pytest.raises(ringlet.RunError, match="too large for 64 bits"):
        model.run({"x": np.zeros(1_000_000, bool)})


def test_counter_wraps(target):
    text = """main (int64 trips) => (int64 last, bool[?] signs) {
      last, signs = Loop (trips, "", zero) <body =
          b (int64 i, bool c, int64 k) => (bool d, int64 next, bool negative) {
        d = Identity (c)
        next = Add (k, big)
        negative = Less (k, zero)
      }>
    }"""
    last, signs = outputs(text, target, {"trips": i64(6)}, zero=i64(0), big=i64(2**62))
    assert (last, signs.tolist()) == (-(2**63), [False, False, True, True, False, False])
