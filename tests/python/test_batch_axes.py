"""Which models the compiler proves safe to batch. Each proof is held to the model's results."""

import numpy as np
import onnx.parser
import pytest
from onnx.numpy_helper import from_array

import ringlet
from ringlet.serve._merging import Merger

RANDOM = np.random.default_rng(0)
WEIGHTS = {"w": RANDOM.normal(size=(4, 4)), "filters": RANDOM.normal(size=(4, 4, 3))}
WEIGHTS |= {"gates": RANDOM.normal(size=(1, 16, 4)), "v": np.ones(4), "zero": np.zeros(())}
INTEGERS = {
    "first": [0],
    "second": [1],
    "last": [-1],
    "rows": [-1, 4],
    "far": [2**62],
    "before": [-(2**62)],
}
INTEGERS["two_and_four"] = [2, 4]
INTEGERS |= {"two": [2], "back": [-1, 4, 4], "turned": [4, -1, 4], "count": 3, "i0": 0, "i1": 1}
ROWS = "s = Shape (x)  n = Gather (s, i0)  "
# Row r picks from r * STRIDE + OFFSETS of the flattened batch, as PyTorch exports indexing.
PICK = (
    ROWS + "r = Range (i0, n, i1)  c = Unsqueeze (r, second)  t = Reshape (x, rows)"
    "  k = Gather (s, i1)  all = Range (i0, k, i1)  a = Mul (c, %s)  i = Add (%s, a)"
    "  y = Gather (t, i)"
)
MEAN = "m = ReduceMean <keepdims = 0> (x)  c = Greater (m, zero)  "
EITHER = "<then_branch = a () => (p) { p = Neg (x) }, else_branch = b () => (q) { q = %s (x) }>"
LOOP = 'y = Loop (%s, "", x) <body = b (int64 i, bool g, float[] h) => (g, o) { %s }>'

INDEPENDENT = {
    "classifier": "a = Conv <pads = [1, 1]> (x, filters)  b = GlobalAveragePool (a)"
    "  c = Flatten (b)  d = Gemm (c, w, v)  y = Softmax (d)",
    "attention": "k = Transpose <perm = [0, 2, 1]> (x)  s = MatMul (x, k)  p = Softmax (s)"
    "  a = MatMul (p, x)  y = LayerNormalization (a, v)",
    "merged with another axis": "a = Reshape (x, rows)  b = Gemm (a, w)  y = Reshape (b, back)",
    "several results for a row": "y = Reshape (x, rows)",
    "interleaved and parted": "t = Transpose <perm = [1, 0, 2]> (x)  a = Reshape (t, rows)"
    "  b = Gemm (a, w)  y = Reshape (b, turned)",
    "recurrent": "t = Transpose <perm = [1, 0, 2]> (x)"
    "  y = LSTM <hidden_size = 4> (t, gates, gates)",
    "its own row": "a, i = TopK <axis = 1> (x, two)  y = GatherElements <axis = 1> (x, i)",
    "its own row, flattened": PICK % ("k", "all"),
    "transposed convolution": "y = ConvTranspose (x, filters)",
    "constant of its shape": "s = Shape (x)  c = Expand (v, s)  y = Concat <axis = 1> (c, x)",
    "branch on a shared input": "y = If (flag) " + EITHER % "Abs",
    "loop": LOOP % ("count", "o = MatMul (h, w)"),
    "unused mean": MEAN + "y = Abs (x)",
}
MIXED = {
    "dynamic quantisation": "q, s, z = DynamicQuantizeLinear (x)  y = DequantizeLinear (q, s, z)",
    "mean of the batch": "m = ReduceMean (x, first)  y = Sub (x, m)",
    "softmax over it": "y = Softmax <axis = 0> (x)",
    "running sum": "y = CumSum (x, i0)",
    "reversed": "y = Slice (x, last, before, first, last)",
    "first row": "a = Slice (x, first, second, first)  y = Add (x, a)",
    "doubled": "y = Concat <axis = 0> (x, x)",
    "divided by the rows": ROWS + "f = Cast <to = 1> (n)  y = Div (x, f)",
    "row numbers": ROWS + "y = Range (i0, n, i1)",
    "cut by the rows": ROWS + "e = Unsqueeze (n, first)  y = Slice (x, first, e, second)",
    "pairs of rows": "a = Flatten (x)  t = Transpose (a)  y = MatMul (a, t)",
    "rows read as columns": "a = Reshape (x, turned)  y = Transpose <perm = [1, 0, 2]> (a)",
    "interleaved": "t = Transpose <perm = [1, 0, 2]> (x)  y = Reshape (t, rows)",
    "interleaved and misread": "t = Transpose <perm = [1, 0, 2]> (x)  y = Reshape (t, back)",
    "picks from another row": "a, i = TopK <axis = 1> (x, second)  j = Sub (i, i)"
    "  y = GatherElements (x, j)",
    "picks past its row": PICK % ("k", "two_and_four"),
    "picks before its row": PICK % ("k", "last"),
    "picks with the wrong stride": PICK % ("count", "first"),
    "found elements": "y = NonZero (x)",
    "noise": "y = RandomNormalLike (x)",
    "branch on the data": MEAN + "y = If (c) " + EITHER % "Abs",
    "branch on the rows": ROWS + "c = Equal (n, i1)  y = If (c) " + EITHER % "Abs",
    "branch that mixes": "y = If (flag) " + EITHER % "Softmax <axis = 0>",
    "loop that mixes": LOOP % ("count", "o = Softmax <axis = 0> (h)"),
    "loop over the rows": ROWS + LOOP % ("n", "o = Add (h, v)"),
}  # fmt: skip


def merger_of(nodes, inputs="float[n,4,4] x, bool flag"):
    header = '<ir_version: 8, opset_import: ["" : 18, "ai.onnx.ml" : 3]>'
    model = onnx.parser.parse_model(f"{header} main ({inputs}) => (y) {{ {nodes} }}")
    model.graph.initializer.extend(from_array(np.float32(x), name) for name, x in WEIGHTS.items())
    model.graph.initializer.extend(from_array(np.int64(x), name) for name, x in INTEGERS.items())
    return Merger(ringlet.load(model))


def request(*shape, flag=True):
    return {"x": RANDOM.standard_normal(shape, np.float32), "flag": np.array(flag)}


@pytest.mark.parametrize("name", INDEPENDENT)
def test_independent_rows_are_proved_and_split_back(name):
    merger = merger_of(INDEPENDENT[name])
    assert merger.obstacle is None
    requests = [request(rows, 4, 4) for rows in (2, 1, 3)]
    assert [merger.group_of(each)[1] for each in requests] == [2, 1, 3]
    assert len({merger.group_of(each)[0] for each in requests}) == 1
    for merged, each in zip(merger._merged(requests), requests, strict=True):
        np.testing.assert_allclose(merged["y"], merger.run([each])[0]["y"], 1e-4, 1e-4, strict=True)


@pytest.mark.parametrize("name", MIXED)
def test_rows_that_may_mix_are_never_merged(name):
    merger = merger_of(MIXED[name])
    assert "row" in merger.obstacle
    assert merger.group_of(request(1, 4, 4))[0] != merger.group_of(request(1, 4, 4))[0]


def test_a_flattened_table_of_any_width():
    merger = merger_of(PICK % ("k", "all"), "float[n,k,4] x, bool flag")
    requests = [request(rows, 5, 4) for rows in (2, 1)]
    assert merger.obstacle is None
    assert [x["y"].tolist() for x in merger._merged(requests)] == [
        x["x"].tolist() for x in requests
    ]


def test_an_obstacle_names_its_node():
    obstacle = merger_of(MIXED["dynamic quantisation"]).obstacle
    assert obstacle == 'DynamicQuantizeLinear "q" may mix the rows'


def test_a_forest_with_a_map_for_each_row():
    nodes = """
      label, scores = ai.onnx.ml.TreeEnsembleClassifier <
        nodes_treeids = [0, 0, 0], nodes_nodeids = [0, 1, 2], nodes_featureids = [1, 0, 0],
        nodes_modes = ["BRANCH_LEQ", "LEAF", "LEAF"], nodes_values = [0.0, 0.0, 0.0],
        nodes_truenodeids = [1, 0, 0], nodes_falsenodeids = [2, 0, 0], class_treeids = [0, 0],
        class_nodeids = [1, 2], class_ids = [0, 2], class_weights = [1.0, 1.0],
        classlabels_int64s = [5, 6, 7]> (x)
      y = ai.onnx.ml.ZipMap <classlabels_int64s = [5, 6, 7]> (scores)"""
    merger = merger_of(nodes, "float[n,4] x, bool flag")
    requests = [request(rows, 4) for rows in (3, 1, 4)]
    assert merger.obstacle is None
    assert merger._merged(requests) == [merger.run([each])[0] for each in requests]


def test_only_requests_within_the_proof_are_merged():
    merger = merger_of("y = Add (x, z)", "float[n,k] x, float[n,k] z, bool flag")

    def group(x, z, flag=True):
        return merger.group_of(request(*x, flag=flag) | {"z": np.ones(z, np.float32)})[0]

    assert group((1, 3), (1, 3)) == group((2, 3), (2, 3))
    assert group((1, 3), (1, 3)) != group((1, 4), (1, 4))
    assert group((1, 3), (1, 3)) != group((1, 3), (1, 3), flag=False)
    for shapes in [((2, 3), (1, 3)), ((1, 3), (1, 1)), ((0, 3), (0, 3)), ((3,), (3,))]:
        assert group(*shapes) != group(*shapes)
