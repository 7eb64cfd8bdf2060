"""What a decoder relies on: a tied embedding is kept once, and attention is one step."""

import numpy as np
import onnxruntime
import pytest
from onnx import TensorProto, helper, numpy_helper

import ringlet
from harness import command, save, tensor_type

WORDS, WIDTH = 531, 296  # Neither fills its last panel or block.
RANDOM = np.random.default_rng(0)
node = helper.make_node


def model_of(nodes, inputs, outputs, **weights):
    graph = helper.make_graph(
        nodes,
        "decoder",
        [helper.make_value_info(name, tensor_type(*each)) for name, each in inputs.items()],
        [helper.make_empty_tensor_value_info(name) for name in outputs],
        [numpy_helper.from_array(np.asarray(value), name) for name, value in weights.items()],
    )
    opsets = [helper.make_opsetid("", 21), helper.make_opsetid("com.microsoft", 1)]
    return helper.make_model(graph, opset_imports=opsets, ir_version=10)


def steps_of(path):
    return command("compile", path, "--emit", "steps").out


def tied_model(table, to_floats, **weights):
    nodes = [
        node("Gather", ["table", "ids"], ["rows"]),
        to_floats("rows", "picked"),
        node("Abs", ["picked"], ["x"]),
        to_floats("table", "floats"),
        node("Transpose", ["floats"], ["turned"]),
        node("MatMul", ["x", "turned"], ["logits"]),
    ]
    ids = {"ids": (np.int64, [1, "n"])}
    return model_of(nodes, ids, ["rows", "logits"], table=table, **weights)


def check_tied(path, table, floats):
    assert "tied_gather" in steps_of(path)
    model = ringlet.load(path)
    ids = np.int64([[0, WORDS - 1, -2, 17, 17]])
    results = model.run({"ids": ids})
    np.testing.assert_array_equal(results["rows"], table[ids])
    wanted = np.abs(floats[ids]).astype(np.float64) @ floats.T
    np.testing.assert_allclose(results["logits"], wanted, rtol=1e-4, atol=1e-3)
    with pytest.raises(ringlet.Error, match="out of range"):
        model.run({"ids": np.int64([[WORDS]])})


@pytest.mark.parametrize(
    ("values", "dtype"), [("f4", "f4"), ("f2", "f4"), ("i1", "f4"), ("f2", "f2")]
)
def test_a_tied_table_of_floats_is_read_from_its_panels(tmp_path, values, dtype):
    table = (RANDOM.standard_normal((WORDS, WIDTH)) * 2).astype(values).astype(dtype)
    model = tied_model(table, lambda x, y: node("Cast", [x], [y], to=TensorProto.FLOAT))
    check_tied(save(tmp_path, model), table, table.astype(np.float32))


@pytest.mark.parametrize("dtype", [np.uint8, np.int8])
def test_a_tied_table_of_codes_is_read_from_its_panels(tmp_path, dtype):
    table = RANDOM.integers(0, 256, (WORDS, WIDTH)).astype(dtype)
    scale, zero = np.float32(1 / 64), dtype(3)
    model = tied_model(
        table,
        lambda x, y: node("DequantizeLinear", [x, "scale", "zero"], [y]),
        scale=scale,
        zero=zero,
    )
    check_tied(save(tmp_path, model), table, (table.astype(np.float32) - zero) * scale)


def test_a_table_of_blocks_is_tied_to_its_product(tmp_path):
    codes = RANDOM.integers(0, 256, (WORDS, 160)).astype(np.uint8)
    scales = RANDOM.uniform(0, 0.1, (WORDS, 10)).astype(np.float32)
    common = {"domain": "com.microsoft", "block_size": 32, "bits": 4}
    nodes = [
        node("GatherBlockQuantized", ["codes", "ids", "scales"], ["x"], **common),
        node("MatMulNBits", ["x", "codes", "scales"], ["logits"], K=320, N=WORDS, **common),
    ]
    ids = {"ids": (np.int64, ["n"])}
    path = save(tmp_path, model_of(nodes, ids, ["x", "logits"], codes=codes, scales=scales))
    assert "tied_gather" in steps_of(path)
    nibbles = np.stack([codes & 15, codes >> 4], -1).reshape(WORDS, 320)
    floats = (nibbles.astype(np.float32) - 8) * np.repeat(scales, 32, 1)
    results = ringlet.load(path).run({"ids": np.int64([WORDS - 1, 3])})
    np.testing.assert_array_equal(results["x"], floats[[-1, 3]])
    np.testing.assert_allclose(results["logits"], floats[[-1, 3]] @ floats.T, atol=1e-4)


def test_a_gather_dequantises_only_the_rows_that_it_picks(tmp_path):
    table = RANDOM.integers(-128, 128, (WORDS, WIDTH)).astype(np.int8)
    scales = RANDOM.uniform(0, 1, (WORDS, 10)).astype(np.float32)
    nodes = [
        node("DequantizeLinear", ["table", "scales"], ["floats"], axis=1, block_size=32),
        node("Gather", ["floats", "ids"], ["x"]),
    ]
    ids = {"ids": (np.int64, ["n", 2])}
    path = save(tmp_path, model_of(nodes, ids, ["x"], table=table, scales=scales))
    assert f"f32[{WORDS}, {WIDTH}]" not in steps_of(path)
    picks = np.int64([[5, -1], [0, 5]])
    wanted = (table * np.repeat(scales, 32, 1)[:, :WIDTH])[picks]
    np.testing.assert_array_equal(ringlet.load(path).run({"ids": picks})["x"], wanted)


def check_attention(path, inputs):
    steps = steps_of(path)
    assert "= attention" in steps
    assert "matmul" not in steps
    wanted = onnxruntime.InferenceSession(path).run(None, inputs)
    for got, expected in zip(ringlet.load(path).run(inputs).values(), wanted, strict=True):
        np.testing.assert_allclose(got, expected, atol=1e-5)


def noise(**shapes):
    return {name: RANDOM.standard_normal(shape, np.float32) for name, shape in shapes.items()}


def test_attention_is_found_between_einsums(tmp_path):
    nodes = [
        node("Tanh", ["k"], ["v"]),
        node("Einsum", ["k", "q"], ["p"], equation="aecd,abcd->acbe"),
        node("Softmax", ["p"], ["w"]),
        node("Einsum", ["w", "v"], ["y"], equation="acbe,aecd->abcd"),
    ]
    inputs = {name: (np.float32, ["batch", "length", 3, 8]) for name in "qk"}
    path = save(tmp_path, model_of(nodes, inputs, ["y"]))
    check_attention(path, noise(q=(2, 5, 3, 8), k=(2, 7, 3, 8)))


def test_attention_is_found_where_heads_are_merged_with_the_batch(tmp_path):
    nodes = [
        node("MatMul", ["q", "k"], ["p"]),
        node("Shape", ["p"], ["merged"]),
        node("Shape", ["p"], ["lengths"], start=1),
        node("Concat", ["heads", "lengths"], ["apart"], axis=0),
        node("Reshape", ["p", "apart"], ["r"], allowzero=1),
        node("Add", ["r", "mask"], ["s"]),
        node("Reshape", ["s", "merged"], ["t"], allowzero=1),
        node("Softmax", ["t"], ["w"]),
        node("MatMul", ["w", "v"], ["y"]),
    ]
    shapes = {"q": [6, "m", 8], "k": [6, 8, "n"], "v": [6, "n", 8], "mask": ["b", 1, "m", "n"]}
    inputs = {name: (np.float32, shape) for name, shape in shapes.items()}
    path = save(tmp_path, model_of(nodes, inputs, ["y"], heads=np.int64([2, 3])))
    check_attention(path, noise(q=(6, 4, 8), k=(6, 8, 5), v=(6, 5, 8), mask=(2, 1, 4, 5)))


def test_group_query_attention_appends_to_both_caches(tmp_path):
    names = ["q", "k", "v", "past_k", "past_v", "lengths", "total"]
    outputs = ["y", "present_k", "present_v"]
    heads = {"num_heads": 4, "kv_num_heads": 2}
    nodes = [node("GroupQueryAttention", names, outputs, domain="com.microsoft", **heads)]
    shapes = [["b", "n", 64], ["b", "n", 32], ["b", "n", 32]] + 2 * [["b", 2, "past", 16]]
    types = [(np.float32, shape) for shape in shapes] + [(np.int32, ["b"]), (np.int32, [])]
    path = save(tmp_path, model_of(nodes, dict(zip(names, types, strict=True)), outputs))
    assert steps_of(path).count("= write_cache ") == 2
    cache = (1, 2, 6, 16)
    inputs = noise(q=(1, 1, 64), k=(1, 1, 32), v=(1, 1, 32), past_k=cache, past_v=cache)
    check_attention(path, inputs | {"lengths": np.int32([6]), "total": np.array(7, np.int32)})
