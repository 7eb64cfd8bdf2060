"""Where steps run and where the host waits, read from the IR and from `inspect` with no device."""

import re

import pytest

from casekit import Draw, f32, i64, parse
from harness import command, save
from look_alikes import LOOK_ALIKES, merged_decoder, scaled_resize, selective_scan, table_reader


@pytest.fixture
def unfused(monkeypatch):
    """For tests that count nodes, which a fusion has a second time."""
    monkeypatch.setenv("RINGLET_DEBUG", "no_host_floats,skip=fuse_steps")


def steps_of(folder, model, target="cuda"):
    return command("inspect", save(folder, model), "--target", target, "--json").json()["steps"]


def waits(steps):
    return [(step["name"], step["loop_depth"]) for step in steps if step["waits"]]


def host_floats(steps):
    return [step["operator"] for step in steps if step["place"] == "host" and step["floats"]]


def listing(folder, model, stage="optimized", *flags, target="cuda"):
    return command("compile", save(folder, model), "--target", target, "--emit", stage, *flags).out


@pytest.mark.parametrize("target", ["cuda", "hip", "opencl"])
@pytest.mark.parametrize(
    ("builder", "expected"),
    [
        (selective_scan, []),
        (merged_decoder, []),
        (table_reader, [("move", 1)]),
        (scaled_resize, []),
    ],
)
def test_host_waits_only_for_what_depends_on_the_device(tmp_path, builder, expected, target):
    model = builder(Draw("seed")).model
    steps = steps_of(tmp_path, model, target)
    assert waits(steps) == expected
    assert host_floats(steps) == []
    assert any(step["place"] == "device" for step in steps)
    assert listing(tmp_path, model, target=target).count("to_device=false") == len(expected)


def test_input_for_a_loop_is_uploaded_outside_it(tmp_path):
    text = """main (int64 count, float[3] x) => (float[3] y) {
        y = Loop (count, "", x) <body = body (int64 i, bool go, float[3] h) => (again, next) {
            again = Identity (go)
            picked = Gather (h, count)
            sum = Add (h, picked)
            next = Tanh (sum)
        }>
    }"""
    steps = steps_of(tmp_path, text)
    assert waits(steps) == []
    assert [step for step in steps if step["place"] == "upload" and step["loop_depth"] > 0] == []


@pytest.mark.parametrize(("dtype", "expected"), [("bool", []), ("float", [("nonzero", 0)])])
def test_size_that_depends_on_data_waits_only_if_the_data_is_on_the_device(
    tmp_path, dtype, expected
):
    steps = steps_of(tmp_path, f"main ({dtype}[n] x) => (int64[1, k] y) {{ y = NonZero (x) }}")
    assert waits(steps) == expected


def test_elements_of_one_shape_share_a_wait(tmp_path):
    text = """main (float[n] x, float[2] sizes) => (float[a, b] y) {
        whole = Cast <to = 7> (sizes)
        rows, columns = Split <num_outputs = 2> (whole)
        head = Slice (x, rows, columns)
        y = Unsqueeze (head, first)
    }"""
    assert waits(steps_of(tmp_path, parse(text, first=i64([0])))) == [("move", 0)]


def test_integer_network_stays_on_the_device_though_a_condition_needs_it(tmp_path):
    text = """main (uint8[4, 4] a, uint8[4, 4] b, float x) => (float y) {
        product = MatMulInteger (a, b)
        peak = ReduceMax <keepdims = 0> (product)
        large = Cast <to = 9> (peak)
        y = If (large) <then_branch = t () => (p) { p = Tanh (x) },
                        else_branch = e () => (q) { q = Exp (x) }>
    }"""
    steps = steps_of(tmp_path, text)
    assert [step["place"] for step in steps if step["operator"] == "MatMulInteger"][-1] == "device"
    assert waits(steps) == [("move", 0)]


def test_strings_stay_on_the_host_and_inspect_says_so(tmp_path, monkeypatch):
    monkeypatch.setenv("RINGLET_DEBUG", "verify")
    text = """main (string[n] words) => (float[n] y) {
        numbers = Cast <to = 1> (words)
        y = Mul (numbers, two)
    }"""
    model = parse(text, two=f32(2))
    assert host_floats(steps_of(tmp_path, model)) != []
    printed = command("inspect", tmp_path / "model.onnx", "--target", "hip").out
    assert re.search(r"host +\w+ of floats +1", printed)


def test_inspect_lists_each_wait(tmp_path):
    path = save(tmp_path, table_reader(Draw("seed")).model)
    printed = command("inspect", path, "--target", "cuda").out
    assert re.search(r"waits for the device\n +step \d+ +If .* in 1 loop", printed)
    assert command("inspect", path, "--json").json()["steps"] is None


@pytest.mark.parametrize("target", ["cuda", "hip"])
@pytest.mark.parametrize("builder", LOOK_ALIKES)
def test_kernels_are_printed_once_each_with_no_device(tmp_path, builder, target):
    text = listing(tmp_path, builder(Draw("seed")).model, "kernels", target=target)
    sources = re.split(r"// ---- kernel \d+\n", text)[1:]
    assert len(set(sources)) == len(sources) > 2
    assert all("__global__" in source for source in sources)


@pytest.mark.parametrize(("scale", "maps"), [("f2", 0), ("f4", 2)])
@pytest.mark.usefixtures("unfused")
def test_norm_of_16_bit_floats_needs_no_casts_unless_its_scale_would_round(tmp_path, scale, maps):
    text = """main (float16[n, 4] x) => (float16[n, 4] y) {
        wide = Cast <to = 1> (x)
        normal = LayerNormalization (wide, scale)
        y = Cast <to = 10> (normal)
    }"""
    model = parse(text, scale=f32(f32([0.1, 0.2, 0.3, 0.4]).astype(scale)))
    assert listing(tmp_path, model).count("= map(") == maps


@pytest.mark.parametrize("precision", ["f16", "bf16"])
@pytest.mark.usefixtures("unfused")
def test_narrow_precision_stores_narrow_only_what_products_alone_read(tmp_path, precision):
    text = """main (float[n, 4] x) => (float[n, 4] y) {
        a = MatMul (x, first)
        b = Relu (a)
        c = MatMul (b, second)
        d = MatMul (c, first)
        y = Add (d, c)
    }"""
    draw = Draw("seed")
    model = parse(text, first=draw(4, 4), second=draw(4, 4))
    printed = listing(tmp_path, model, "optimized", "--precision", precision)
    assert re.findall(r"= matmul\(.* : device<(\w+)\[", printed) == [precision, "f32", "f32"]
    assert printed.count("= map(") == 2


@pytest.mark.usefixtures("unfused")
def test_16_bit_model_keeps_its_products_narrow_and_its_statistics_wide(tmp_path):
    text = """main (float16[n, 4] x, float16[4, 4] w) => (float16[n, 4] y) {
        squares = Mul (x, x)
        total = ReduceSum (squares, last)
        length = Sqrt (total)
        unit = Div (x, length)
        y = MatMul (unit, w)
    }"""
    lines = listing(tmp_path, parse(text, last=i64([-1]))).splitlines()
    assert ["device<f16[" in line for line in lines if "= matmul(" in line] == [True]
    (reduction,) = (line for line in lines if "reduce(" in line)
    assert "formula={t0 = cast<f32>($0); t0 * t0}" in reduction
