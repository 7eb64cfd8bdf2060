"""Scripts in MIGraphX's style, and the options of its provider."""

import re
from pathlib import Path

import numpy as np
import pytest

import ringlet
import ringlet.migraphx as migraphx
from casekit import parse
from harness import save
from ringlet._registration import from_migraphx

WEIGHTS = np.random.default_rng(0).standard_normal((256, 256), np.float32)
PRODUCT = parse("main (float[n,256] x) => (float[n,256] y) { y = MatMul (x, w) }", w=WEIGHTS)
SCALED = """main (float[batch,2] x, int64 count) => (float[batch,2] y, float total) {
  factor = Cast <to = 1> (count)
  y = Mul (x, factor)
  total = ReduceSum <keepdims = 0> (y)
}"""
CPU = migraphx.get_target("cpu")
Range = migraphx.shape.dynamic_dimension


@pytest.mark.parametrize("target", ["cpu", "ref"])
def test_usual_script(tmp_path, target):
    path = save(tmp_path, SCALED)
    program = migraphx.parse_onnx(str(path), map_input_dims={"x": [2, 3]})
    path.unlink()
    assert program.get_parameter_names() == ["x", "count"]
    assert [s.lens() for s in program.get_output_shapes()] == [[2, 3], [1]]
    with pytest.raises(ringlet.InvalidInput, match="must be compiled"):
        program.run({})
    program.compile(migraphx.get_target(target), offload_copy=True, exhaustive_tune=True)

    shapes = program.get_parameter_shapes()
    assert str(shapes["x"]) == "float_type, {2, 3}, {3, 1}"
    assert shapes["x"] == migraphx.shape(type="float_type", lens=[2, 3])
    assert shapes["count"].type() == migraphx.shape.type_t.int64_type
    x = np.arange(6, dtype=np.float32).reshape(2, 3)
    for count in migraphx.fill_argument(shapes["count"], 2), np.array(2), np.array([2]):
        y, total = program.run({"x": migraphx.argument(x), "count": count})
        assert np.array(y).tolist() == (x * 2).tolist()
        assert (y.tolist(), np.array(total)[0]) == ([0, 2, 4, 6, 8, 10], 30)
    with pytest.raises(ringlet.InvalidInput, match=r"\[2, 3\]"):
        program.run({"x": x[:1], "count": count})


@pytest.mark.parametrize(
    ("keywords", "declared", "lens"),
    [
        ({}, ("batch", 2), [1, 2]),
        ({"default_dim_value": 4}, (4, 2), [4, 2]),
        ({"default_dim_value": 4, "dim_params": {"batch": Range(3, 3)}}, (3, 2), [3, 2]),
        ({"default_dyn_dim_value": Range(1, 8, {2})}, ("batch", 2), [1, 2]),
        ({"map_dyn_input_dims": {"x": [Range(5, 5), Range(1, 9)]}}, (5, None), [5, 1]),
    ],
)
def test_extents(tmp_path, keywords, declared, lens):
    program = migraphx.parse_onnx(save(tmp_path, SCALED), **keywords)
    program.compile(CPU)
    assert program.model.inputs[0].shape == declared
    assert program.get_parameter_shapes()["x"].lens() == lens


def test_generated_arguments_follow_their_seed():
    wanted = migraphx.shape(type="half", lens=[50, 2])
    first, again, other = (migraphx.generate_argument(wanted, seed) for seed in (1, 1, 2))
    assert first == again != other
    values = np.array(first)
    assert (values.dtype, values.shape) == (np.float16, (50, 2))
    assert -1 <= values.min() < 0 < values.max() <= 1


@pytest.mark.parametrize(("precision", "error"), [("f16", 1e-3), ("bf16", 1e-2), ("int8", 3e-2)])
def test_quantised_program_is_saved_and_loaded(tmp_path, precision, error):
    program = migraphx.parse_onnx_buffer(
        PRODUCT.SerializeToString(), map_input_dims={"x": [8, 256]}
    )
    params = {"x": migraphx.generate_argument(program.get_parameter_shapes()["x"])}
    if precision == "int8":
        migraphx.quantize_int8(program, CPU, [params])
    (migraphx.quantize_bf16 if precision == "bf16" else migraphx.quantize_fp16)(program)
    program.compile(CPU)
    (y,) = program.run(params)
    exact = np.array(params["x"]) @ WEIGHTS
    assert error / 30 < np.linalg.norm(np.array(y) - exact) / np.linalg.norm(exact) < error

    migraphx.save(program, tmp_path / "model.mxr", format="msgpack")
    loaded = migraphx.load(tmp_path / "model.mxr", format="msgpack")
    assert (loaded.model.precision, loaded.model.was_precompiled) == (precision, True)
    assert loaded.get_parameter_shapes() == program.get_parameter_shapes()
    assert loaded.run(params) == [y]


def test_refusals_say_what_to_do(tmp_path):
    (tmp_path / "model.mxr").write_bytes(b"\x84\xa7version\x07")
    with pytest.raises(ringlet.InvalidModel, match="parse the ONNX file"):
        migraphx.load(tmp_path / "model.mxr")
    with pytest.raises(AttributeError, match="quantize_fp16"):
        migraphx.quantize_fp8  # noqa: B018
    with pytest.raises(ringlet.InvalidInput, match="image"):
        migraphx.parse_onnx(save(tmp_path, SCALED), map_input_dims={"image": [1]})
    program = migraphx.parse_onnx(save(tmp_path, SCALED))
    with pytest.raises(ringlet.Unsupported, match="all products"):
        migraphx.quantize_fp16(program, ["dot"])
    with pytest.raises(ringlet.InvalidInput, match="calibration"):
        migraphx.quantize_int8(program, CPU)
    with pytest.raises(ringlet.Unsupported, match="quantize_fp16"):
        migraphx.quantize_int8(program, migraphx.get_target("hip"))


def test_script_in_the_docs(tmp_path, monkeypatch, capsys):
    page = (Path(__file__).parents[2] / "docs" / "migraphx.md").read_text()
    text = "main (float[n,3,h,w] images) => (float[n,3,1,1] y) { y = GlobalMaxPool (images) }"
    save(tmp_path, text).rename(tmp_path / "resnet50.onnx")
    monkeypatch.chdir(tmp_path)
    exec(re.search(r"```python\n(.*?)```", page, re.DOTALL)[1], {})
    assert int(capsys.readouterr().out) in range(3)
    assert ringlet.load("resnet50.ringlet").inputs[0].shape == (1, 3, 224, 224)


@pytest.mark.parametrize(
    ("theirs", "variables", "ours", "carried"),
    [
        ({"device_id": 1, "migraphx_fp16_enable": False}, {}, {}, {"target": "hip:1"}),
        ({"device_id": 1}, {}, {"target": "hip:2"}, {}),
        ({"migraphx_bf16_enable": True, "migraphx_mem_limit": 9}, {}, {}, {"precision": "bf16"}),
        ({"migraphx_int8_enable": "1"}, {}, {}, {"precision": "f16"}),
        ({"migraphx_fp16_enable": 1}, {"FP16_ENABLE": "0"}, {}, {}),
        ({}, {"FP16_ENABLE": "1"}, {"precision": "f32"}, {}),
        ({"migraphx_model_cache_dir": Path("/a")}, {}, {}, {"cache": "/a"}),
        (
            {"migraphx_exhaustive_tune": 1},
            {"MODEL_CACHE_PATH": "/b"},
            {},
            {"tune": "1", "cache": "/b"},
        ),
    ],
)
def test_providers_options_are_carried_over(monkeypatch, theirs, variables, ours, carried):
    for name, value in variables.items():
        monkeypatch.setenv(f"ORT_MIGRAPHX_{name}", value)
    ours = {"target": "hip", **ours}
    options, remarks = from_migraphx(theirs, ours)
    assert options == ours | carried
    assert any("no int8" in remark for remark in remarks) == ("migraphx_int8_enable" in theirs)
