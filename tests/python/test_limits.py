"""A model or a run that is past a limit gets an error, and one that is just within it works."""

import os
import pickle
import shutil
import subprocess
import sys

import numpy as np
import pytest
from onnx import TensorProto, helper, numpy_helper

import ringlet
from casekit import f32, i64, parse
from harness import TARGETS, assert_same, command, save

on_each_target = pytest.mark.parametrize("target", TARGETS)
FUNCTION = '<domain: "local", opset_import: ["" : 18, "local" : 1]>'


def loop_of(step, start="x", carried="float[] v"):
    """Gives `w` from `v`, `n` times over."""
    return parse(f"""main (int64 n, float[1] x) => (y) {{
      none = SequenceEmpty ()
      y = Loop (n, "", {start}) <body = step (int64 i, bool go, {carried}) => (bool on, w) {{
        on = Identity (go)
        {step}
      }}>
    }}""")


NEGATING = loop_of("w = Neg (v)")
DOUBLING = loop_of("w = Concat <axis = 0> (v, v)")
FILLING = """main (int64[1] n) => (float y) {
  ones = ConstantOfShape <value = float[1] {1}> (n)
  zero = Constant <value = int64 {0}> ()
  sums = CumSum (ones, zero)
  y = ReduceMax <keepdims = 0> (sums)
}"""


@on_each_target
def test_timeout_ends_a_run_and_the_next_one_works(target):
    model = ringlet.load(NEGATING, target, timeout=0.05)
    with pytest.raises(ringlet.RunError, match=r'(?s)timeout of 0\.05 s.*Loop "y"'):
        model.run({"n": 2**62, "x": f32([1])})
    assert_same(model.run({"n": 1, "x": f32([1])})["y"], f32([-1]))


@on_each_target
def test_memory_limit_ends_a_run_and_the_next_one_works(target):
    model = ringlet.load(DOUBLING, target, memory_limit="1M")
    with pytest.raises(ringlet.RunError, match=r"(?s)memory limit of 1048576 bytes.*iteration 1\d"):
        model.run({"n": 30, "x": f32([3])})
    assert_same(model.run({"n": 14, "x": f32([3])})["y"], np.full(2**14, 3, np.float32))


@on_each_target
def test_memory_limit_counts_a_sequence_that_repeats_one_tensor(target):
    appending = loop_of("w = SequenceInsert (v, x)", "none", "seq(float[]) v")
    with pytest.raises(ringlet.RunError, match="memory limit"):
        ringlet.load(appending, target, memory_limit=1 << 20).run({"n": 2**20, "x": f32([3])})


def test_memory_limit_counts_neither_earlier_runs_nor_their_outputs():
    model = ringlet.load(DOUBLING, memory_limit="256K")
    counts = [14, 3, 12, 14, 13, 1, 14, 10] * 4
    kept = [model.run({"n": count, "x": f32([3])})["y"] for count in counts]
    assert [y.size for y in kept] == [2**count for count in counts]


def test_limits_go_into_a_pickle():
    model = pickle.loads(pickle.dumps(ringlet.load(DOUBLING, memory_limit=4096)))
    with pytest.raises(ringlet.RunError, match="4096 bytes"):
        model.run({"n": 12, "x": f32([3])})


def test_the_command_takes_limits(tmp_path):
    path = save(tmp_path, FILLING)
    assert "1000" in command("run", path, "--input", "n=1000", "--memory-limit", "1.5 MiB").out
    large = command("run", path, "--input", "n=1000000", "--memory-limit", "1.5 MiB", status=3)
    assert "memory limit of 1572864 bytes" in large.err
    assert "512M" in command("run", path, "--memory-limit", "much", status=2).err
    endless = ["run", save(tmp_path, NEGATING), "--input", f"n={2**62}", "--timeout", 0.01]
    assert "timeout of 0.01 s" in command(*endless, status=3).err


@pytest.mark.parametrize("value", [-1, "much", "1X", float("nan")])
@pytest.mark.parametrize("option", ["memory_limit", "timeout"])
def test_limit_that_makes_no_sense(option, value):
    with pytest.raises(ringlet.InvalidInput, match=str(value)):
        ringlet.load(NEGATING, **{option: value})


def test_compiled_part_is_ignored_on_request_and_in_a_file_named_as_onnx(tmp_path):
    saved = tmp_path / "model.ringlet"
    ringlet.load(NEGATING).save(saved)
    assert ringlet.load(saved).was_precompiled
    disguised = shutil.copy(saved, tmp_path / "model.onnx")
    for model in (ringlet.load(saved, recompile=True), ringlet.load(disguised)):
        assert not model.was_precompiled
        assert_same(model.run({"n": 3, "x": f32([2])})["y"], f32([-2]))


def doubling_functions(levels):
    calls = [
        f"{FUNCTION} f{i} (a) => (c) {{ b = local.f{i - 1} (a)  c = local.f{i - 1} (b) }}"
        for i in range(1, levels + 1)
    ]
    return parse(f"""main (float x) => (float y) {{ y = local.f{levels} (x) }}
      {FUNCTION} f0 (a) => (b) {{ one = Constant <value = float {{1}}> ()  b = Add (a, one) }}
      {" ".join(calls)}""")


def test_functions_that_double():
    assert_same(ringlet.load(doubling_functions(6)).run({"x": 0.0})["y"], f32(64))
    with pytest.raises(ringlet.Unsupported, match="more than 2000000 nodes"):
        ringlet.load(doubling_functions(200))


def test_a_graph_that_each_function_passes_on_twice():
    choice = "r = If (c) <then_branch: graph = @g, else_branch: graph = @g>"
    twice = f"g () => (float r) {{ {choice} }}"
    calls = [
        f"{FUNCTION} f{i} <g> (c) => (r2) {{ r2 = local.f{i - 1} <g = {twice}> (c) }}"
        for i in range(1, 60)
    ]
    model = parse(f"""main (bool c, float x) => (float y) {{
        y = local.f59 <g = g () => (float z) {{ z = Neg (x) }}> (c)
      }}
      {FUNCTION} f0 <g> (c) => (r) {{ {choice} }}
      {" ".join(calls)}""")
    with pytest.raises(ringlet.Unsupported, match="more than 2000000 nodes"):
        ringlet.load(model)


def test_functions_that_copy_a_long_attribute():
    model = doubling_functions(16)
    model.functions[0].node[1].attribute.append(helper.make_attribute("__note", "n" * 100_000))
    with pytest.raises(ringlet.Unsupported, match="more than 2147483648 bytes"):
        ringlet.load(model)


def test_too_many_nodes():
    nodes = b"\x0a\x00" * 2**20 * 2
    graph = b"\x3a\x80\x80\x80\x02" + nodes  # Protobuf merges this with the graph before it.
    with pytest.raises(ringlet.Unsupported, match=r"has 209715\d nodes, but the limit is 2000000"):
        ringlet.load(NEGATING.SerializeToString() + graph)


@on_each_target
def test_rank(target):
    text = """main (float[2,3] x) => (float[] y) {
      a = Reshape (x, shape)  b = Transpose (a)  c = Add (b, b)  y = Softmax <axis = 0> (c)
    }"""
    shape = [2, *[1] * 62, 3]
    y = ringlet.load(parse(text, shape=i64(shape)), target).run({"x": f32(np.ones((2, 3)))})["y"]
    assert y.shape == tuple(reversed(shape))
    np.testing.assert_allclose(y.ravel(), 1 / 3, 1e-6)
    with pytest.raises(ringlet.Unsupported, match="lists 65 numbers, but the limit on rank is 64"):
        ringlet.load(parse(text, shape=i64([1, *shape])), target)
    longer = text.replace("Transpose (a)", "Unsqueeze (a, first)")
    with pytest.raises(ringlet.Unsupported, match='"b" has rank 65, but the limit is 64'):
        ringlet.load(parse(longer, shape=i64(shape), first=i64([0])), target)


@pytest.mark.parametrize(
    "call",
    [
        "Reshape (x, s)",
        "Expand (x, s)",
        "ConstantOfShape (s)",
        "Col2Im (x, s, s)",
        "AffineGrid (x, s)",
    ],
)
def test_a_shape_that_arrives_as_data_is_refused_by_its_length(call):
    text = f"main (float[n,3,4] x, int64[4096] s) => (float[] y) {{ y = {call} }}"
    with pytest.raises(ringlet.Unsupported, match="4096 numbers, but the limit on rank is 64"):
        ringlet.load(parse(text, opset=21))


@pytest.mark.parametrize("operator", ["Reshape", "Unsqueeze"])
def test_a_shape_or_axes_that_are_too_long(operator):
    text = f"""main (float[1] x) => (float[] y) {{
      long = ConstantOfShape <value = int64[1] {{1}}> (n)  y = {operator} (x, long)
    }}"""
    with pytest.raises(ringlet.Unsupported, match="lists 2000000000 numbers"):
        ringlet.load(parse(text, n=i64([2 * 10**9])))


def test_a_size_that_is_computed_too_deeply_is_left_to_the_run():
    steps = [f"p{i} = Mul (s{i}, k)  s{i + 1} = Div (p{i}, d)" for i in range(2100)]
    text = f"main (float[n] x) => (int64[1] s2100) {{ s0 = Shape (x) {' '.join(steps)} }}"
    model = ringlet.load(parse(text, k=i64(1000), d=i64(1001)))
    expected = 10**5
    for _ in steps:
        expected = expected * 1000 // 1001
    assert model.run({"x": np.zeros(10**5, np.float32)})["s2100"].tolist() == [expected]


def test_constants_that_double_are_left_to_the_run():
    steps = [f"c{i + 1} = Concat <axis = 0> (c{i}, c{i})" for i in range(20)]
    text = f"main (int64 at) => (float y) {{ {' '.join(steps)} y = Gather (c20, at) }}"
    model = ringlet.load(parse(text, c0=f32(range(1024))), memory_limit="1M")
    with pytest.raises(ringlet.RunError, match=r"(?s)memory limit.*Concat"):
        model.run({"at": 5})


def test_a_sum_over_a_vast_constant_is_left_to_the_run(tmp_path):
    text = "main () => (float y) { c = ConstantOfShape (shape)  y = ReduceSum <keepdims = 0> (c) }"
    path = save(tmp_path, parse(text, shape=i64([10**6, 10**6])))
    assert "reduce" in command("compile", path, "--emit", "optimized").out


def test_weights_that_repeat_a_constant():
    text = """main (float[1,n] x) => (float[] y) {
      w = ConstantOfShape <value = float[1] {2}> (shape)  y = MatMul (x, w)
    }"""
    x = f32([range(300)])
    assert_same(ringlet.load(parse(text, shape=i64([300, 1]))).run({"x": x})["y"], f32([[89700]]))
    with pytest.raises(ringlet.Unsupported, match=r'(?s)repeat constants.*MatMul "y"'):
        ringlet.load(parse(text, shape=i64([20_000, 20_000])))


def test_a_sparse_tensor_that_is_vast():
    model = parse("main () => (float[] y) { y = Identity (w) }")
    values, indices = numpy_helper.from_array(f32([1]), "w"), numpy_helper.from_array(i64([0]))
    model.graph.sparse_initializer.append(helper.make_sparse_tensor(values, indices, [10**8]))
    with pytest.raises(ringlet.Unsupported, match=r'"w".* 400000000 bytes'):
        ringlet.load(model)


@on_each_target
@pytest.mark.parametrize("shape", [[2**32, 2**32], [2**31 - 1] * 3, [2**62, 2], [-1, -1]])
def test_a_size_that_overflows(target, shape):
    text = f"""main (float[1] x, int64[{len(shape)}] shape) => (float[] y) {{
      wide = Expand (x, shape)  y = Neg (wide)
    }}"""
    with pytest.raises(ringlet.RunError):
        ringlet.load(parse(text), target).run({"x": f32([1]), "shape": i64(shape)})


def external_model(folder, location, count, offset=0):
    """y = weight[at], where the weight is bytes in a file."""
    model = parse("main (int64 at) => (uint8 y) { y = Gather (weight, at) }")
    weight = TensorProto(name="weight", data_type=TensorProto.UINT8, dims=count)
    weight.data_location = TensorProto.EXTERNAL
    weight.external_data.add(key="location", value=location)
    weight.external_data.add(key="offset", value=str(offset))
    model.graph.initializer.append(weight)
    return save(folder, model)


def test_a_model_of_over_4_gb_with_awkward_names(tmp_path):
    folder = tmp_path / "мои модели" / "模型 1"
    path = external_model(folder, "大きい weights.bin", [5 << 20, 1 << 10], offset=4096)
    with open(folder / "大きい weights.bin", "wb") as file:  # It is nearly all a hole.
        file.seek(4096 + (5 << 30) - 1)
        file.write(b"\x07")
    assert ringlet.load(path).run({"at": -1})["y"][-2:].tolist() == [0, 7]


def test_names_in_any_script(tmp_path):
    model = parse("main (float[1] x) => (float[1] y) { y = Neg (x) }")
    model.graph.input[0].name = model.graph.node[0].input[0] = "вход 入力 🎤"
    model.graph.output[0].name = model.graph.node[0].output[0] = "نتيجة"
    path = save(tmp_path / "a folder", model)
    assert_same(ringlet.load(path).run({"вход 入力 🎤": f32([2])})["نتيجة"], f32([-2]))
    np.save(tmp_path / "my é.npy", f32([2]))
    flags = "--input", f"вход 入力 🎤={tmp_path}/my é.npy", "--output", tmp_path / "out", "--json"
    (output,) = command("run", path, *flags).json()["outputs"]
    assert output["name"] == "نتيجة"
    assert_same(np.load(output["file"]), f32([-2]))


def test_a_model_from_a_pipe_has_no_folder(tmp_path):
    content = external_model(tmp_path, "weights", [1]).read_bytes()
    (tmp_path / "weights").write_bytes(b"\x07")
    reading, writing = os.pipe()
    os.write(writing, content)
    os.close(writing)
    (tmp_path / "piped").symlink_to(f"/proc/self/fd/{reading}")
    with pytest.raises(ringlet.InvalidModel, match="by its path"):
        ringlet.load(tmp_path / "piped")
    os.close(reading)


def test_the_oldest_bodies_list_their_initializers_as_inputs():
    text = """main (bool c, float x) => (float y) { y = If (c) <
      then_branch = a (float k) => (float p) { p = Mul (x, k) },
      else_branch = b () => (float q) { q = Neg (x) }>
    }"""
    model = parse(text, 11)
    model.ir_version = 3
    model.graph.node[0].attribute[0].g.initializer.append(numpy_helper.from_array(f32(5), "k"))
    assert_same(ringlet.load(model).run({"c": True, "x": 2.0})["y"], f32(10))


def test_a_deferred_part_keeps_the_opset_of_each_node():
    text = """main (float[2,3] x, int64[n] axes) => (float[] y) {
      s = ReduceSum (x, axes)  t = local.f (s)  y = ReduceMax <keepdims = 0> (t, axes)
    }
    <domain: "local", opset_import: ["" : 13]> f (a) => (b) { b = ReduceMin <axes = [1]> (a) }"""
    model = ringlet.load(parse(text))
    assert_same(model.run({"x": f32([[1, 2, 3], [4, 5, 6]]), "axes": i64([0])})["y"], f32([5]))
    assert model.late_compilations > 0


SMALL_STACK = """
import sys, threading, ringlet
def load():
    try:
        ringlet.load(sys.argv[1])
    except ringlet.Unsupported as error:
        print(error)
threading.stack_size(256 << 10)
threading.Thread(target=load).start()
"""


def test_depth_is_limited_by_a_small_stack(tmp_path):
    steps = [f"p{i} = Mul (s{i}, k)  s{i + 1} = Div (p{i}, d)" for i in range(1900)]
    text = f"main (float[n] x) => (int64[1] s1900) {{ s0 = Shape (x) {' '.join(steps)} }}"
    path = save(tmp_path, parse(text, k=i64(1000), d=i64(1001)))
    printed = subprocess.check_output([sys.executable, "-c", SMALL_STACK, path], text=True)
    assert "more than 63 operations" in printed
