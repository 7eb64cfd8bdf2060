"""The three operators on decision trees, on random trees, against ONNX Runtime."""

import numpy as np
import pytest
from onnx import numpy_helper

import ringlet
from operator_kit import assert_same, build, check, floats, onnx_runtime, refuses, run
from provider_kit import wholly_on_ringlet

ML = {"domain": "ai.onnx.ml"}
ORDERS = ["BRANCH_LEQ", "BRANCH_LT", "BRANCH_GTE", "BRANCH_GT"]
MODES = [*ORDERS, "BRANCH_EQ", "BRANCH_NEQ"]
# Thresholds and features come from one short list, so that they are often equal.
VALUES = [-np.inf, -2.0, -1e-45, -0.0, 0.0, 1e-45, 0.5, 1.0, 3.0, np.inf]


def samples(rows, features=5, dtype=np.float32):
    return np.random.default_rng(rows).choice([*VALUES, np.nan], (rows, features)).astype(dtype)


def forest(prefix, weigh, trees=3, depth=4, features=range(5), modes=MODES, stop=0.2):
    """Attributes of ragged trees. `weigh` gives a leaf's weights by target."""
    rng, nodes, weights = np.random.default_rng([trees, depth]), [], []

    def grow(tree, level):
        own = len(nodes)
        nodes.append([tree, own, 0, "LEAF", 0.0, 0, 0, 0])
        if level == depth or (level > 0 and rng.random() < stop):
            weights.extend((tree, own, *pair) for pair in weigh(rng, tree).items())
        else:
            test = [int(rng.choice(features)), str(rng.choice(modes)), float(rng.choice(VALUES))]
            nodes[own][2:] = (
                *test,
                int(rng.integers(2)),
                grow(tree, level + 1),
                grow(tree, level + 1),
            )
        return own

    for tree in range(trees):
        grow(tree, 0)
    names = ["treeids", "nodeids", "featureids", "modes", "values", "missing_value_tracks_true"]
    names = [f"nodes_{name}" for name in [*names, "truenodeids", "falsenodeids"]]
    names += [f"{prefix}_{name}" for name in ("treeids", "nodeids", "ids", "weights")]
    columns = [*zip(*nodes, strict=True), *zip(*weights, strict=True)]
    return {name: list(column) for name, column in zip(names, columns, strict=True)}


def normal(*targets):
    return lambda rng, tree: {target: rng.standard_normal() for target in targets}


def one_of(count):
    return lambda rng, tree: {int(rng.integers(count)): rng.standard_normal()}


def agrees(op_type, x, opset=3, **node):
    """A quicker `check`, in one form."""
    outputs = 2 if "Classifier" in op_type else 1
    model, feed = build(op_type, opset, [x], ("symbolic",), outputs, **ML, **node)
    expected = onnx_runtime(model, feed)
    for target in ("reference", "cpu"):
        for actual, wanted in zip(run(model, feed, target), expected, strict=True):
            assert_same(actual, wanted, 1e-5, 1e-5, target)


@pytest.mark.parametrize("modes", [*([mode] for mode in MODES), MODES], ids="+".join)
def test_each_test_at_its_edges(modes):
    node = forest("target", normal(0), trees=9, modes=modes)
    agrees("TreeEnsembleRegressor", samples(150), n_targets=1, **node)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("how", ["SUM", "AVERAGE", "MIN", "MAX"])
def test_aggregates(how, dtype):
    node = forest("target", one_of(3)) | {"aggregate_function": how, "base_values": [1.0, 2, 3]}
    x = samples(20, dtype=dtype)
    model, feed = build("TreeEnsembleRegressor", 3, [x], ["symbolic"], n_targets=3, **node, **ML)
    (expected,) = onnx_runtime(model, feed)
    assert_same(*wholly_on_ringlet(model).run(None, feed), expected, 1e-5, 1e-5)
    # ONNX Runtime leaves out the base of a target that has no weight.
    assert (expected == 0).any()
    expected = np.where(expected == 0, floats(1, 2, 3), expected)
    for target in ("reference", "cpu"):
        assert_same(*run(model, feed, target), expected, 1e-5, 1e-5, target)


def test_forms_of_input():
    node = forest("target", normal(0, 1), features=[3, 90]) | ML
    check("TreeEnsembleRegressor", 1, [samples(9, 100)], n_targets=2, **node)
    check("TreeEnsembleRegressor", 3, [samples(1, 91)], n_targets=2, **node)
    agrees("TreeEnsembleRegressor", samples(0), n_targets=1, **forest("target", normal(0)))


def test_doubles_are_compared_as_doubles():
    node = forest("target", normal(0), trees=1, depth=1, features=[0], modes=["BRANCH_LEQ"])
    node["nodes_values_as_tensor"] = numpy_helper.from_array(np.array([0.1, 0, 0]))
    del node["nodes_values"]
    x = np.array([[0.1], [np.nextafter(0.1, 1)]])
    agrees("TreeEnsembleRegressor", x, n_targets=1, **node)


def test_sums_do_not_depend_on_rows_or_threads():
    node = forest("target", normal(0, 1), trees=700, depth=3) | ML
    deep = forest("target", normal(0), trees=11, depth=14, modes=ORDERS, stop=0.4) | ML
    for targets, trees in [(2, node), (1, deep)]:
        x = samples(300)
        model, feed = build(
            "TreeEnsembleRegressor", 3, [x], ["symbolic"], n_targets=targets, **trees
        )
        (expected,) = run(model, feed, "reference")
        for threads in (1, 3):
            compiled = ringlet.load(model, threads=threads)
            for rows in (1, 3, 7, 8, 13, 129, 300):
                np.testing.assert_array_equal(compiled.run({"x0": x[:rows]})["y0"], expected[:rows])


@pytest.mark.parametrize("transform", ["NONE", "LOGISTIC", "SOFTMAX", "SOFTMAX_ZERO"])
def test_many_classes(transform):
    node = {"classlabels_strings": list("abcd"), "post_transform": transform}
    agrees("TreeEnsembleClassifier", samples(30), **forest("class", one_of(4), trees=2), **node)
    by_tree = forest("class", lambda rng, tree: {tree % 3: rng.standard_normal()}, trees=6)
    agrees("TreeEnsembleClassifier", samples(30), **by_tree, **node)
    agrees("TreeEnsembleClassifier", samples(30), **by_tree, base_values=[0.1, 0, 0, 0.2], **node)


@pytest.mark.parametrize("transform", ["NONE", "LOGISTIC", "SOFTMAX"])
@pytest.mark.parametrize("bases", [{}, {"base_values": [0.1]}, {"base_values": [0.1, -0.2]}])
def test_two_classes(bases, transform):
    node = {"classlabels_int64s": [7, 9], "post_transform": transform} | bases
    for weigh in (lambda rng, tree: {0: rng.random() / 3}, normal(0), normal(1), normal(0, 1)):
        agrees("TreeEnsembleClassifier", samples(12), **forest("class", weigh), **node)


def test_one_class():
    agrees(
        "TreeEnsembleClassifier", samples(9), **forest("class", normal(0)), classlabels_int64s=[4]
    )


def membership(**changes):
    node = {
        "n_targets": 2,
        "tree_roots": [0],
        "nodes_modes": numpy_helper.from_array(np.uint8([6, 6])),
        "nodes_splits": numpy_helper.from_array(floats(0, 0)),
        "membership_values": numpy_helper.from_array(floats(3, 0, 1, 3, np.nan, -2, np.nan)),
        "nodes_featureids": [0, 1],
        "nodes_missing_value_tracks_true": [1, 0],
        "nodes_truenodeids": [1, 0],
        "nodes_trueleafs": [0, 1],
        "nodes_falsenodeids": [2, 1],
        "nodes_falseleafs": [1, 1],
        "leaf_targetids": [0, 1, 0],
        "leaf_weights": numpy_helper.from_array(floats(1, 2, 4)),
    }
    return node | changes | ML


def test_membership():
    x = samples(200, 2)
    first, second = np.isin(x[:, :1], [0, 1, 3]) | np.isnan(x[:, :1]), x[:, 1:] == -2
    scores = np.where(first, np.where(second, floats(1, 0), floats(0, 2)), floats(4, 0))
    check("TreeEnsemble", 5, [x], expected=[scores], **membership())


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"nodes_trueleafs": [0, 0]}, "cycle"),
        ({"nodes_falsenodeids": [3, 1]}, r'"nodes_falsenodeids" has 3, which is not in \[0, 3\)'),
        ({"tree_roots": [-1]}, "tree_roots"),
        ({"leaf_targetids": [0, 2, 0]}, "leaf_targetids"),
        ({"nodes_featureids": [0, 2]}, "read feature 2, but the input has 2"),
        ({"nodes_falseleafs": [1]}, '"nodes_falseleafs" has 1 elements'),
        ({"membership_values": numpy_helper.from_array(floats(1))}, "no set for node 1"),
    ],
)
def test_malformed_trees_are_refused(changes, message):
    refuses("TreeEnsemble", 5, [samples(1, 2)], message, **membership(**changes))


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"nodes_truenodeids": [0, 0, 0]}, "cycle"),
        ({"nodes_truenodeids": [8, 0, 0]}, "tree 0 has no node 8"),
        ({"nodes_nodeids": [0, 1, 1]}, "tree 0 has two nodes 1"),
        ({"nodes_modes": ["BRANCH", "LEAF", "LEAF"]}, 'the mode "BRANCH"'),
    ],
)
def test_malformed_trees_with_ids_are_refused(changes, message):
    node = forest("target", normal(0), trees=1, depth=1) | changes | ML
    refuses("TreeEnsembleRegressor", 3, [samples(1)], message, n_targets=1, **node)
