"""The precisions that a user may opt in to on the CPU, through each front door."""

import pickle
import re
import subprocess

import ml_dtypes
import numpy as np
import onnx
import pytest
from onnx.numpy_helper import from_array

import ringlet
from casekit import parse
from harness import PROGRAM, command, save
from provider_kit import wholly_on_ringlet

# Each bounds the error's norm over the result's, for a few products of Gaussian numbers. The lower
# bound shows that the precision was applied.
ERRORS = {"f16": (1e-5, 6e-4), "bf16": (5e-4, 6e-3), "int8": (2e-3, 3e-2), "int4": (3e-2, 0.16)}


def normal(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).standard_normal(shape, np.float32)


def error(actual, expected):
    assert actual.shape == expected.shape
    return np.linalg.norm(actual - expected) / np.linalg.norm(expected)


def assert_costs(precision, actual, expected):
    least, most = ERRORS[precision]
    assert least < error(actual, expected) < most


def product(weights):
    return parse("g (float[n, k] x) => (float[n, m] y) { y = MatMul(x, w) }", w=weights)


def layers(seed=0):
    text = """g (float[n, 256] x) => (float[n, 256] y) {
        h = Gemm <transB = 1> (x, u, b)
        r = Relu(h)
        y = MatMul(r, v)
    }"""
    return parse(text, u=normal(320, 256, seed=seed), b=normal(320), v=normal(320, 256, seed=1))


FEED = {"x": normal(200, 256)}


def load(model, precision, feeds=(FEED,), **options):
    calibration = feeds if precision == "int8" else None
    return ringlet.load(model, precision=precision, calibration=calibration, **options)


def result(model, feed=FEED):
    return model.run(feed)["y"]


@pytest.mark.parametrize("precision", ERRORS)
def test_each_precision_costs_what_its_digits_allow(precision):
    exact, model = ringlet.load(layers()), load(layers(), precision, threads=3)
    assert (exact.precision, model.precision) == ("f32", precision)
    for rows in (1, 5, 200):
        feed = {"x": FEED["x"][:rows]}
        assert_costs(precision, result(model, feed), result(exact, feed))
    assert result(model, {"x": FEED["x"][:0]}).shape == (0, 256)


@pytest.mark.parametrize(("precision", "half"), [("f16", np.float16), ("bf16", ml_dtypes.bfloat16)])
@pytest.mark.parametrize(("depth", "columns"), [(256, 256), (1030, 77), (257, 300)])
def test_halves_are_rounded_to_nearest_and_summed_in_float32(precision, half, depth, columns):
    weights = normal(depth, columns)
    model = load(product(weights), precision)
    for rows in (1, 2, 13):
        x = normal(rows, depth).astype(half).astype(np.float32)
        expected = x.astype(np.float64) @ weights.astype(half).astype(np.float64)
        assert error(result(model, {"x": x}), expected) < 2e-6
        assert error(result(model, {"x": np.asfortranarray(x)}), expected) < 2e-6


CONVOLUTIONS = [
    ((96, 768, 1, 1), "strides = [1, 1]"),
    ((96, 768, 1, 1), "strides = [2, 2]"),
    ((96, 768, 1, 1), "pads = [1, 0, 0, 1]"),
    ((72, 112, 3, 3), "strides = [2, 1], pads = [1, 0, 1, 2]"),
    ((72, 112, 3, 3), "dilations = [2, 3], pads = [2, 3, 2, 3]"),
    ((130, 110, 5), "pads = [2, 2]"),
]


@pytest.mark.parametrize(("filters", "window"), CONVOLUTIONS)
def test_convolutions_in_bfloat16_and_int8(filters, window):
    axes = ", ".join("nchw"[: len(filters)])
    text = f"""g (float[{axes}] x) => (float[] y) {{
        c = Conv <{window}> (x, f, b)
        y = Relu(c)
    }}"""
    weights = normal(*filters)
    feed = {"x": normal(2, filters[1], *(9, 11)[: len(filters) - 2]) + 0.5}
    feed["x"] = feed["x"].astype(ml_dtypes.bfloat16).astype(np.float32)
    model = parse(text, f=weights, b=normal(filters[0]))
    rounded = weights.astype(ml_dtypes.bfloat16).astype(np.float32)
    expected = result(ringlet.load(parse(text, f=rounded, b=normal(filters[0]))), feed)
    assert error(result(load(model, "bf16"), feed), expected) < 2e-6
    assert_costs("int8", result(load(model, "int8", [feed]), feed), expected)


def test_four_bits_hold_sixteen_levels_of_each_block_exactly():
    levels = np.random.default_rng(0).integers(-8, 8, (70, 96))
    levels[::32] = -8
    scales = np.repeat(normal(3, 96), 32, axis=0)[:70]
    scales[32:64, 5] = 0
    weights = (levels * scales).astype(np.float32)
    x = np.round(normal(3, 70) * 30)
    x[:, ::32] = 127  # So that rounding the activations changes none of them either.
    assert error(result(load(product(weights), "int4"), {"x": x}), x @ weights) < 1e-6


@pytest.mark.parametrize(
    ("precision", "weight"), [("f16", 1e5), ("int4", np.inf), ("int8", np.nan)]
)
def test_weights_that_a_precision_cannot_hold_stay_float32(precision, weight):
    weights = normal(256, 256)
    weights[200, 3] = weight
    model = product(weights)
    np.testing.assert_array_equal(result(load(model, precision)), result(ringlet.load(model)))


def test_a_few_large_channels_do_not_swamp_the_rest():
    weights, x = normal(256, 256), normal(200, 256)
    x[:, :3] *= 100
    weights[:3] /= 100
    feed = {"x": x}
    # With one scale for all the channels as they are, the error is over a half.
    assert error(result(load(product(weights), "int8", [feed]), feed), x @ weights) < 0.1


def test_input_beyond_its_range_is_clipped():
    x = np.float32([[-1] * 64, [3] * 64])
    model = load(product(np.eye(64, dtype=np.float32)), "int8", [{"x": x}, {"x": x * np.inf}])
    np.testing.assert_allclose(result(model, {"x": 5 * x}), x, atol=4 / 255)


NESTED = """g (float[n, 64] x, int64 trips, bool first) => (float[n, 64] y) {
    y = Loop(trips, , x) <body = body (int64 i, bool go, float[n, 64] h) => (bool on, next) {
        on = Identity(go)
        next = If(first) <
            then_branch = a () => (p) { p = MatMul(h, u) },
            else_branch = b () => (q) { q = MatMul(h, v) }>
    }>
}"""


def test_calibration_sees_every_iteration_and_says_what_it_never_reached():
    # The values grow by half in each iteration, so the first one's range would clip the last's.
    model = parse(NESTED, u=normal(64, 64) * 1.5 / 8, v=normal(64, 64, seed=1) * 1.5 / 8)
    first, second = ({"x": normal(50, 64), "trips": 3, "first": flag} for flag in (True, False))
    exact = ringlet.load(model)
    with pytest.warns(ringlet.ModelWarning, match="never reached 1 of the model's products"):
        partly = load(model, "int8", [first])
    assert 2e-3 < error(result(partly, first), result(exact, first)) < 0.05
    np.testing.assert_array_equal(result(partly, second), result(exact, second))
    wholly = load(model, "int8", [first, second])
    assert 2e-3 < error(result(wholly, second), result(exact, second)) < 0.05


def test_part_that_is_compiled_late_is_calibrated_too():
    text = """g (float[a, b, 256] x, int64[k] axes) => (float[] y) {
        s = ReduceSum <keepdims = 0> (x, axes)
        y = MatMul(s, w)
    }"""
    source = parse(text, w=normal(256, 256))
    feed = {"x": normal(3, 40, 256), "axes": np.int64([0])}
    model = load(source, "int8", [feed])
    assert_costs("int8", result(model, feed), result(ringlet.load(source), feed))
    assert model.late_compilations == 1


@pytest.mark.parametrize(
    "edit",
    [
        lambda text: text.replace("\n", "\r\n"),
        lambda text: text.replace("\n", "\r"),
        lambda text: "\n" + text.replace("\n", " \n\t\n").replace(" ", " \t"),
        lambda text: text.rstrip(),
        lambda text: 2 * ("\ufeff" + text),
    ],
)
def test_table_means_the_same_however_it_was_saved(tmp_path, edit):
    table = tmp_path / "table"
    ringlet.load(layers(), precision="calibrate", calibration=table).run(FEED)
    table.write_bytes(edit(table.read_text()).encode())
    edited = ringlet.load(layers(), precision="int8", calibration=table)
    np.testing.assert_array_equal(result(edited), result(load(layers(), "int8")))


def test_processes_record_into_one_table(tmp_path):
    table = tmp_path / "table"
    words = ["--precision", "calibrate", "--calibration", table, "--dim", "k=64", "--threads", "1"]
    paths = [save(tmp_path / str(seed), product(normal(64, 64, seed=seed))) for seed in range(16)]
    racers = [subprocess.Popen([PROGRAM, "run", path, *words], stdout=-3) for path in paths]
    assert not any(racer.wait() for racer in racers)
    assert len(table.read_text().splitlines()) == 1 + len(paths)


def test_table_is_recorded_by_running_and_shared_by_models(tmp_path):
    table = tmp_path / "table"
    models = [layers(), product(normal(256, 256))]
    for model in models:
        recording = ringlet.load(model, precision="calibrate", calibration=table)
        assert error(result(recording), result(ringlet.load(model))) < 1e-6
    for model in models:
        from_table = ringlet.load(model, precision="int8", calibration=table)
        np.testing.assert_array_equal(result(from_table), result(load(model, "int8")))
    with pytest.warns(ringlet.ModelWarning, match="never reached 1 of"):
        ringlet.load(layers(seed=2), precision="int8", calibration=table)


@pytest.mark.parametrize("precision", ERRORS)
def test_saved_file_and_pickle_keep_the_precision(tmp_path, precision):
    model, path = load(layers(), precision), tmp_path / "model.ringlet"
    model.save(path)
    copies = ringlet.load(path), ringlet.load(path, precision=precision)
    for copy in (*copies, pickle.loads(pickle.dumps(model))):
        assert (copy.precision, copy.was_precompiled) == (precision, True)
        np.testing.assert_array_equal(result(copy), result(model))
    exact = result(ringlet.load(layers()))
    np.testing.assert_array_equal(result(ringlet.load(path, precision="f32")), exact)
    assert ringlet.load(path, target="reference").precision == "f32"


def test_ranges_outlive_the_compiled_part(tmp_path, monkeypatch):
    model, path = load(layers(), "int8"), tmp_path / "model.ringlet"
    model.save(path)
    np.savez(tmp_path / "feed.npz", **FEED)
    monkeypatch.setenv(
        "RINGLET_DEBUG", "skip=sink_scan_outputs"
    )  # It is part of the compiled part's key.
    assert not command("compile", path, "--json").json()["precompiled"]
    command("run", path, "--data", tmp_path / "feed.npz", "--output", tmp_path)
    np.testing.assert_array_equal(np.load(tmp_path / "y.npy"), result(model))


def test_cache_tells_precisions_and_ranges_apart(tmp_path):
    doubled = {"x": 2 * FEED["x"]}
    choices = [(precision, [FEED]) for precision in ("f32", *ERRORS)] + [("int8", [doubled])]
    for is_known in (False, True):
        for precision, feeds in choices:
            assert load(layers(), precision, feeds, cache=tmp_path).was_precompiled == is_known


def test_provider_records_and_applies_a_table(tmp_path):
    def run(**options):
        return wholly_on_ringlet(layers(), options).run(None, FEED)[0]

    table = str(tmp_path / "table")
    exact = run(precision="calibrate", calibration=table)
    assert_costs("int8", run(precision="int8", calibration=table), exact)
    assert_costs("bf16", run(precision="bf16"), exact)
    with pytest.raises(Exception, match="int8 needs the calibration option"):
        run(precision="int8")


@pytest.fixture
def folder(tmp_path):
    save(tmp_path, layers())
    data = tmp_path / "test_data_set_0"
    data.mkdir()
    onnx.save_tensor(from_array(FEED["x"]), data / "input_0.pb")
    onnx.save_tensor(from_array(result(ringlet.load(layers()))), data / "output_0.pb")
    return tmp_path


def test_verify_reports_the_cost_and_keeps_its_tolerance(folder):
    exact, rough = result(ringlet.load(layers())), result(load(layers(), "int8"))
    same = (exact.argmax(-1) == rough.argmax(-1)).sum()
    words = "verify", folder, "--precision", "int8", "--calibration", folder
    (cost,) = command(*words, "--json", status=1).json()["models"][0]["cost"]["outputs"]
    assert cost["relative_error"] == pytest.approx(error(rough, exact), rel=1e-4)
    assert cost["largest_difference"] == pytest.approx(abs(rough - exact).max(), rel=1e-4)
    assert (cost["same_choices"], cost["choices"]) == (same, 200)
    printed = command(*words, "--atol", 100).out
    assert re.search(f'int8 against f32, output "y": relative .* argmax in {same} of 200', printed)
    assert "against f32" not in command("verify", folder).out


def test_command_calibrates_on_each_kind_of_sample(folder):
    (folder / "samples").mkdir()
    np.savez(folder / "samples" / "one.npz", **FEED)
    for samples in ("test_data_set_0", "samples", "samples/one.npz"):
        options = "--precision", "int8", "--calibration", folder / samples
        steps = command("compile", folder / "model.onnx", *options, "--emit", "steps").out
        assert steps.count("integer_matmul") == 2
    np.savez(folder / "samples" / "two.npz")
    options = "--precision", "int8", "--calibration", folder / "samples"
    printed = command("compile", folder / "model.onnx", *options, status=3)
    assert re.search(r'cannot calibrate on ".*two.npz": .*"x"', printed.err)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"precision": "int8"}, "int8 needs the calibration option"),
        ({"precision": "calibrate"}, "calibrate needs the calibration option"),
        ({"precision": "int8", "calibration": []}, "has no samples"),
        ({"precision": "int8", "calibration": FEED}, "a list of inputs, not dict"),
        ({"precision": "int8", "calibration": "absent"}, '"absent"'),
        ({"precision": "bf16", "calibration": [FEED]}, "for precision="),
        ({"calibration": "table"}, 'but the precision is "f32"'),
    ],
)
def test_calibration_that_makes_no_sense_is_refused(options, message):
    with pytest.raises(ringlet.InvalidInput, match=message):
        ringlet.load(layers(), **options)


@pytest.mark.parametrize(
    "line", ["key", "key -1", "key -1 x", "key 1 2", "key -1 inf", "key 0 0 0"]
)
def test_damaged_table_is_refused_with_its_line(tmp_path, line):
    (tmp_path / "table").write_text(f"ringlet calibration 1\nother -1 1\n{line}\n")
    with pytest.raises(ringlet.InvalidInput, match=r'line 3 of ".*table"'):
        ringlet.load(layers(), precision="int8", calibration=tmp_path / "table")


def test_calibrating_never_overwrites_another_kind_of_file(tmp_path):
    path = save(tmp_path, layers())
    with pytest.raises(ringlet.InvalidInput, match="is no calibration table"):
        ringlet.load(path, precision="calibrate", calibration=path)
    assert onnx.load(path) == layers()
