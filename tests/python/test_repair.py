"""`ringlet repair` writes a model that obeys the rules, means the same, and has lost nothing."""

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import TensorProto, helper, numpy_helper

import ringlet
from casekit import Draw, f32, flag, parse
from harness import command, save
from make_cases import VALID

OFF_SPEC = [builder for builder in VALID if builder.__doc__.startswith("Off-spec")]

MERGED = """
main (float[S,4] tokens, float[P,4] past, bool[1] use_cache)
    => (float[S,?] scores, float[P,4] present) {
  fresh = Not (use_cache)
  scores, present = If (fresh) <
    then_branch = no_past () => (float[S,?] scores, float[P,4] present) {
      present = MatMul (tokens, first)
      scores = Gemm <transB = 1> (tokens, present)
    },
    else_branch = with_past () => (float[S,?] scores, float[P,4] present) {
      key = MatMul (tokens, later)
      present = Concat <axis = 0> (past, key)
      scores = If (use_cache) <
        then_branch = taken () => (float[S,?] a) { a = Gemm <transB = 1> (tokens, present) },
        else_branch = never () => (float[S,?] b) { b = Neg (tokens) }>
    }>
}"""


def repaired(path, *words):
    """The repaired file, which passes every check."""
    output = path.with_name("repaired.onnx")
    command("repair", path, "-o", output, *words)
    onnx.checker.check_model(output, full_check=True)
    ringlet.load(output, strict=True)
    return output


def in_onnxruntime(path, inputs):
    session = onnxruntime.InferenceSession(path)
    return session.run(None, {port.name: inputs[port.name] for port in session.get_inputs()})


def shape_of(info):
    return [
        axis.dim_param or (axis.dim_value if axis.HasField("dim_value") else None)
        for axis in info.type.tensor_type.shape.dim
    ]


@pytest.mark.parametrize("builder", OFF_SPEC, ids=lambda builder: builder.__name__)
def test_off_spec_case_runs_in_onnxruntime(tmp_path, builder):
    case = builder(Draw(builder.__name__))
    path = repaired(save(tmp_path, case.model))
    for values in case.inputs:
        inputs = {
            port.name: value for port, value in zip(case.model.graph.input, values, strict=True)
        }
        for actual, expected in zip(
            in_onnxruntime(path, inputs), case.expect(*values), strict=True
        ):
            np.testing.assert_allclose(actual, expected, 1e-4, 1e-5, strict=True)
    assert command("repair", path, "-o", path).out.startswith("nothing needed repair")


def richly_described():
    """A valid model with all that running it has no use for."""
    text = """
    main (float[N,4] x, bool pick) => (float[N,4] y) {
      shifted = local.Shift (x)
      y = If (pick) <
        then_branch = left () => (float[N,4] a) { a = Add (shifted, typed) },
        else_branch = right () => (float[N,4] b) <float[N,4] half> {
          half = Neg (x)  b = Abs (half)
        }>
    }
    <domain: "local", opset_import: ["" : 18]>
    Shift (p) => (q) { q = Tanh (p) }"""
    model = parse(text)
    model.ir_version = 10
    model.producer_version, model.domain, model.model_version = "1.2", "org.example", 7
    graph = model.graph
    graph.initializer.append(helper.make_tensor("typed", TensorProto.FLOAT, [4], [1, 2, 3, 4]))
    values, indices = (
        numpy_helper.from_array(f32([5]), "sparse"),
        numpy_helper.from_array(np.array([2])),
    )
    graph.sparse_initializer.append(helper.make_sparse_tensor(values, indices, [4]))
    graph.value_info.append(helper.make_tensor_value_info("shifted", TensorProto.FLOAT, ["N", 4]))
    graph.quantization_annotation.add(tensor_name="x")
    for port in (graph.input[0], graph.output[0]):
        port.type.denotation = "TENSOR"
        port.type.tensor_type.shape.dim[0].denotation = "DATA_BATCH"
    fork = graph.node[1]
    branch = fork.attribute[1].g
    parts = [model, graph, fork, branch, branch.node[0], branch.value_info[0], model.functions[0]]
    for part in [
        *parts,
        graph.input[0],
        graph.output[0],
        graph.value_info[0],
        graph.initializer[0],
    ]:
        part.doc_string = f"about a {type(part).__name__}"
        part.metadata_props.add(key="key", value="value")
    fork.attribute[0].doc_string = "about an attribute"
    fork.MergeFromString(b"\xf8\x06\x2a")  # Field 111, which no version of ONNX has yet.
    return model


def test_valid_model_is_unchanged(tmp_path):
    model = richly_described()
    assert onnx.load(repaired(save(tmp_path, model))) == model


def test_repairs_keep_all_else(tmp_path):
    """The damage is what a repair undoes, but for the new name."""
    sound, damaged = richly_described(), richly_described()
    damaged.graph.node.reverse()
    damaged.graph.value_info[0].type.tensor_type.shape.dim[1].dim_value = 5
    for model, name in ((damaged, "pick"), (sound, "pick#1")):
        branch = next(node for node in model.graph.node if node.op_type == "If").attribute[1].g
        branch.node[0].output[0] = branch.node[1].input[0] = branch.value_info[0].name = name
    assert onnx.load(repaired(save(tmp_path, damaged))) == sound


def test_declared_shapes_become_true(tmp_path):
    text = """
    main (float[N,2] x, int64 n) => (float[N,2] y, float[1,3] z, float[N,label] w)
        <bool yes = {1}> {
      y = Loop (n, yes, x) <
          body = grow (int64 i, bool go, float[N,2] v) => (bool more, float[N] u) {
        more = Identity (go)
        u = Concat <axis = 0> (v, x)
      }>
      z = Neg (x)
      w = Abs (x)
    }"""
    graph = onnx.load(repaired(save(tmp_path, text))).graph
    assert list(map(shape_of, graph.output)) == [[None, 2], ["N", 2], ["N", "label"]]
    body = graph.node[0].attribute[0].g
    assert shape_of(body.input[2]) == shape_of(body.output[1]) == [None, 2]


def test_function_that_needs_repair_is_inlined(tmp_path):
    text = """
    main (float[2] x) => (float[2] y) { t = local.Twice (x)  y = local.Twice (t) }
    <domain: "local", opset_import: ["" : 18]>
    Twice (p) => (q) { q = Add (r, r)  r = Abs (p) }"""
    path = repaired(save(tmp_path, text))
    assert not onnx.load(path).functions
    assert in_onnxruntime(path, {"x": f32([1, -2])})[0].tolist() == [4, 8]


def test_names_and_order_are_repaired_around_an_unknown_operator(tmp_path):
    model = parse("main (float[2] x) => (float[2] y) { y = Neg (t)  t = vendor.Thing (x) }")
    for node in model.graph.node:
        node.name = "twin"
    printed = command("repair", save(tmp_path, model), "-o", tmp_path / "out.onnx")
    assert "Thing" in printed.err
    result = onnx.load(tmp_path / "out.onnx")
    assert [node.op_type for node in result.graph.node] == ["Thing", "Neg"]
    assert len({node.name for node in result.graph.node}) == 2
    onnx.checker.check_model(result)


def merged_decoder():
    draw = Draw("merged")
    return parse(MERGED, first=draw(4, 4), later=draw(4, 4))


@pytest.mark.parametrize("use_cache", [False, True])
def test_fix_leaves_no_if(tmp_path, use_cache):
    path = save(tmp_path, merged_decoder())
    fixed = repaired(path, "--fix", f"use_cache={use_cache}")
    graph = onnx.load(fixed).graph
    expected_nodes = ["MatMul", "Concat", "Gemm"] if use_cache else ["MatMul", "Gemm"]
    assert [node.op_type for node in graph.node] == expected_nodes
    assert [weight.name for weight in graph.initializer] == ["later" if use_cache else "first"]
    assert [port.name for port in graph.input] == ["tokens", "past"]
    inputs = {"tokens": Draw("t")(2, 4), "past": Draw("p")(3, 4), "use_cache": flag([use_cache])}
    expected = ringlet.load(path).run(inputs).values()
    for actual, wanted in zip(in_onnxruntime(fixed, inputs), expected, strict=True):
        np.testing.assert_allclose(actual, wanted, 1e-5, strict=True)


@pytest.mark.parametrize("words", [("--dim", "N=1"), ("--shape", "x=1x2")])
def test_fixed_extent_decides_a_branch(tmp_path, words):
    text = """
    main (float[N,2] x) => (float[N,2] y) <int64[1] one = {1}> {
      rows = Shape <end = 1> (x)
      single = Equal (rows, one)
      y = If (single) <
        then_branch = left () => (float[N,2] a) { a = Neg (x) },
        else_branch = right () => (float[N,2] b) { b = Abs (x) }>
    }"""
    graph = onnx.load(repaired(save(tmp_path, text), *words)).graph
    assert [node.op_type for node in graph.node] == ["Neg"]
    assert shape_of(graph.input[0]) == [1, 2]


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (("--fix", "cache=1"), '"use_cache"'),
        (("--fix", "use_cache=7"), "one bool value"),
        (("--fix", "past=0"), "--shape"),
        (("--shape", "past=2x5"), "cannot have shape"),
        (("--dim", "T=2"), 'axis called "T"'),
    ],
)
def test_bad_pins(tmp_path, words, message):
    path = save(tmp_path, merged_decoder())
    assert message in command("repair", path, "-o", tmp_path / "out.onnx", *words, status=3).err
    assert not (tmp_path / "out.onnx").exists()


def test_external_data_stays_external_and_follows_the_model(tmp_path):
    path = tmp_path / "model.onnx"
    onnx.save(
        merged_decoder(), path, save_as_external_data=True, location="w.bin", size_threshold=0
    )
    weights = (tmp_path / "w.bin").read_bytes()
    references = onnx.load(path, load_external_data=False).graph.initializer
    for output in (tmp_path / "beside.onnx", tmp_path / "new folder/model.onnx"):
        command("repair", path, "-o", output)
        assert onnx.load(output, load_external_data=False).graph.initializer == references
        assert output.with_name("w.bin").read_bytes() == weights

    (tmp_path / "new folder/w.bin").write_bytes(b"other weights")
    assert "another file" in command("repair", path, "-o", output, status=3).err
    assert "weights" in command("repair", path, "-o", tmp_path / "w.bin", status=3).err
    assert (tmp_path / "w.bin").read_bytes() == weights


def test_invalid_model_is_not_written(cases, tmp_path):
    printed = command("repair", cases / "invalid/cycle/model.onnx", "-o", tmp_path / "a", status=3)
    assert "cycle" in printed.err
    assert not (tmp_path / "a").exists()
