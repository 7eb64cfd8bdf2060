"""Which nodes the provider takes, and that the answer is right whoever runs them."""

import numpy as np
import onnx
import onnxruntime as ort
import pytest
from onnx import TensorProto, helper

from casekit import Draw, f32, flag, i64
from make_cases import VALID
from provider_kit import (
    FOREIGN,
    FOREIGN_REASON,
    assert_agrees,
    compare,
    model_of,
    on_cpu,
    on_ringlet,
    wholly_on_ringlet,
)

LEVELS = [ort.GraphOptimizationLevel.ORT_ENABLE_ALL, ort.GraphOptimizationLevel.ORT_DISABLE_ALL]
REFUSED_BY_THE_HOST = {
    "body_outputs_are_captures",
    "if_dead_branch_fails_shape_inference",
    "unsorted_capture_dependency",
    "unsorted_nodes",
}
SEQUENCE_REASON = "ONNX Runtime cannot take a sequence from a plugin"
draw = Draw("provider")


@pytest.mark.parametrize("level", LEVELS, ids=["optimised", "as written"])
@pytest.mark.parametrize(
    "builder",
    [builder for builder in VALID if builder.__name__ not in REFUSED_BY_THE_HOST],
    ids=lambda builder: builder.__name__,
)
def test_case_is_one_fused_node_unless_it_gives_a_sequence(builder, level):
    case = builder(Draw(builder.__name__))
    graph = case.model.graph
    if any(output.type.HasField("sequence_type") for output in graph.output):
        session = on_ringlet(case.model, graph_optimization_level=level)
        assert SEQUENCE_REASON in session.placement.declined
    else:
        session = wholly_on_ringlet(case.model, graph_optimization_level=level)
    for values in case.inputs:
        feed = {port.name: value for port, value in zip(graph.input, values, strict=True)}
        assert_agrees(session.run(None, feed), case.expect(*values))


def nested(foreign_at):
    """An If in a Loop in a Scan. Each graph multiplies, maybe runs the foreign node, and again."""

    def work(place, source):
        middle = FOREIGN if place == foreign_at else "Neg"
        return f"""{place}_a = MatMul ({source}, w)
                   {place}_b = {middle} ({place}_a)
                   {place}_out = MatMul ({place}_b, w)"""

    text = f"""main (float[4] x, float[steps,4] rows, int64 trips, bool c) => (float[4] y) {{
      {work("main", "x")}
      y = Scan (main_out, rows) <num_scan_inputs = 1, body = step (float[4] s, float[4] row)
                                                                => (float[4] looped) {{
        sum = Add (s, row)
        {work("scan", "sum")}
        looped = Loop (trips, , scan_out) <body = turn (int64 i, bool go, float[4] h)
                                                   => (bool again, float[4] chosen) {{
          again = Identity (go)
          {work("loop", "h")}
          chosen = If (c) <
            then_branch = yes () => (float[4] then_out) {{ {work("then", "loop_out")} }},
            else_branch = no () => (float[4] else_out) {{ {work("else", "x")} }}>
        }}>
      }}>
    }}"""
    return model_of(text, w=Draw("w")(4, 4) / 4)


NESTED_FEEDS = [
    {"x": draw(4), "rows": draw(steps, 4), "trips": i64(trips), "c": flag(c)}
    for steps, trips, c in [(2, 2, True), (3, 1, False), (1, 0, True)]
]


@pytest.mark.parametrize("level", LEVELS, ids=["optimised", "as written"])
@pytest.mark.parametrize(
    ("place", "parents", "regions"),
    [("main", 0, 2), ("scan", 1, 3), ("loop", 2, 4), ("then", 3, 6), ("else", 3, 6)],
)
def test_unsupported_operator_at_each_depth(place, parents, regions, level):
    placement = compare(nested(place), *NESTED_FEEDS, graph_optimization_level=level)
    expected = {FOREIGN_REASON: 1} | ({"a body holds a declined node": parents} if parents else {})
    assert placement.declined == expected
    assert (placement.regions, placement.total - placement.claimed) == (regions, 1 + parents)


@pytest.mark.parametrize("place", [None, "then"])
def test_external_weights_that_bodies_capture(tmp_path, place):
    path = tmp_path / "model.onnx"
    onnx.save(nested(place), path, save_as_external_data=True, size_threshold=0)
    assert compare(path, *NESTED_FEEDS).regions == (6 if place else 1)


@pytest.mark.parametrize("place", [None, "main", "then"])
def test_nested_model_is_saved_as_a_context_model(tmp_path, place):
    path = tmp_path / "compiled.onnx"
    on_ringlet(nested(place), config={"ep.context_enable": 1, "ep.context_file_path": path})
    session, oracle = on_ringlet(path), on_cpu(nested(place))
    assert session.placement.regions == {None: 1, "main": 2, "then": 6}[place]
    for feed in NESTED_FEEDS:
        assert_agrees(session.run(None, feed), oracle.run(None, feed))


def test_body_input_that_hides_an_outer_constant():
    text = f"""main (float[4] x, int64 n) => (float[4] y, float[4] z) {{
      z = Add (x, k)
      y = Loop (n, , x) <body = turn (int64 i, bool go, float[4] k) => (bool again, float[4] o) {{
        again = Identity (go)
        a = MatMul (k, w)
        o = {FOREIGN} (a)
      }}>
    }}"""
    model = model_of(text, w=draw(4, 4), k=draw(4))
    assert compare(model, {"x": draw(4), "n": i64(2)}).regions == 1


def test_model_that_the_host_folds_away():
    assert compare("main (float[2] x) => (int64[1] y) { y = Shape (x) }", {"x": draw(2)}).total == 0


def test_smallest_control_flow_is_claimed():
    text = f"""main (float[n] x, bool c) => (float[n] y) {{
      t = {FOREIGN} (x)
      y = If (c) <then_branch = a () => (float[n] u) {{ u = Neg (t) }},
                  else_branch = b () => (float[n] v) {{ v = Abs (t) }}>
    }}"""
    assert compare(text, *({"x": draw(3), "c": flag(c)} for c in (0, 1))).claimed == 3


def test_light_node_between_declined_ones_is_left():
    text = f"""main (float[n] x) => (float[n] y) {{
      a = {FOREIGN} (x)
      b = Relu (a)
      y = {FOREIGN} (b)
    }}"""
    placement = compare(text, {"x": draw(3)})
    assert placement.declined == {FOREIGN_REASON: 2, "too little work between declined nodes": 1}


def test_a_node_with_only_a_slow_path_is_left():
    text = """main (int16[n] x, int64[n] at) => (int16[n] y) {
      y = ScatterElements <reduction = "add"> (x, at, x)
    }"""
    placement = compare(text, {"x": np.int16([3, 4, 5]), "at": np.int64([2, 2, 0])})
    assert placement.declined == {"only a slow path": 1}


def test_parallel_paths_share_regions_and_weights_stay_with_their_readers():
    paths = "".join(
        f"a{i} = MatMul (x, w)\n b{i} = {FOREIGN} (a{i})\n c{i} = MatMul (b{i}, late)\n"
        for i in range(3)
    )
    text = f"""main (float[4] x) => (float[4] y) {{
      late = DequantizeLinear (codes, scale)
      {paths}
      y = Sum (c0, c1, c2)
    }}"""
    model = model_of(text, w=draw(4, 4), codes=np.eye(4, dtype=np.int8), scale=f32(0.5))
    assert compare(model, {"x": draw(4)}, graph_optimization_level=LEVELS[1]).regions == 2
    parts = on_ringlet(model, graph_optimization_level=LEVELS[1])
    kinds = [
        {node.op_type for node in part.get_nodes()}
        for part in parts.get_provider_graph_assignment_info()
    ]
    assert {"DequantizeLinear", "MatMul", "Sum"} in kinds


@pytest.mark.parametrize("shape", ["[n,2]", "[]"], ids=["known rank", "unknown rank"])
def test_supported_operator_in_an_unsupported_form_is_declined(shape):
    text = f"""main (float{shape} x) => (float[n,2] y, float[2] saved) {{
      y, mean, variance, saved, spread = BatchNormalization (x, a, b, c, d)
    }}"""
    model = model_of(text, 11, **{name: f32([1, i + 2]) for i, name in enumerate("abcd")})
    placement = compare(model, {"x": draw(3, 2)})
    assert placement.declined == {"the statistics saved for gradients are not supported": 1}


def test_node_that_does_not_compile_is_declined_and_the_rest_regrouped():
    """The declared shape of `t` is wrong, and the reshape cannot be compiled for it."""
    text = f"""main (float[n] x) => (float[3,3] y) <float[5] t> {{
      t = {FOREIGN} (x)
      column = Reshape (t, shape)
      y = MatMul (column, w)
    }}"""
    placement = compare(model_of(text, shape=i64([3, 1]), w=draw(1, 3)), {"x": draw(3)})
    assert placement.claimed == 1
    assert "cannot compile" in placement.summary
    assert 'Reshape "column"' in placement.summary


def test_placement_keeps_a_name_that_has_awkward_characters():
    model = model_of(f"main (float[n] x) => (float[n] y) {{ y = {FOREIGN} (x) }}")
    model.graph.node[0].name = 'é\n"\\'
    placement = on_ringlet(model).placement
    assert placement.declined == {FOREIGN_REASON: 1}
    assert placement.summary.endswith(r'(SampleOp "é\n\"\\")')


def test_wrong_shapes_of_inner_values_are_survived():
    text = f"""main (float[] x) => (float[] y) <float[2,3] t> {{
      t = {FOREIGN} (x)
      a = Neg (t)
      b = Softmax (a)
      y = Transpose (b)
    }}"""
    shapes = [(2, 3), (4, 5), (6,), (1, 2, 3), (2, 1, 2, 2), (1, 1, 1, 1, 2), (2, 3), (7,)]
    feeds = ({"x": draw(*shape)} for shape in shapes)
    assert compare(text, *feeds, graph_optimization_level=LEVELS[1]).claimed == 3


def test_scalar_input_takes_any_shape_as_it_does_on_the_cpu_provider():
    text = "main (float x) => (float y) { y = Neg (x) }"
    feeds = ({"x": x} for x in (f32(2), f32([2]), f32([[1, 2, 3]]), f32(3)))
    assert compare(text, *feeds).claimed == 1


def test_scalar_controls_may_be_given_as_lists():
    feed = NESTED_FEEDS[0] | {"trips": i64([2]), "c": flag([True])}
    assert compare(nested(None), feed).declined == {}
    text = """main (int64 n) => (int64[] y) {
      y = Loop (n, , zero) <body = turn (int64 i, bool go, int64[] s) => (bool again, int64[] t) {
        again = Identity (go)
        t = Add (s, one)
      }>
    }"""
    assert compare(model_of(text, zero=i64(0), one=i64(1)), {"n": i64([3])}).declined == {}


def test_input_with_no_declared_rank():
    model = model_of("main (float[] x) => (float[] y) { y = MatMul (x, w) }", w=draw(3, 2))
    assert compare(model, {"x": draw(3)}, {"x": draw(2, 4, 3)}, {"x": draw(0, 3)}).claimed == 1


def test_default_may_be_replaced():
    text = "main (float[3] x, float[3,2] w) => (float[2] y) { y = MatMul (x, w) }"
    feeds = {"x": draw(3)}, {"x": draw(3), "w": draw(3, 2)}, {"x": draw(3)}
    assert compare(model_of(text, w=draw(3, 2)), *feeds).claimed == 1


@pytest.mark.parametrize("place", [None, "then"])
def test_weight_that_the_session_replaces(place):
    weight = draw(4, 4) / 4
    initializers = {"w": ort.OrtValue.ortvalue_from_numpy(weight)}
    placement = compare(nested(place), *NESTED_FEEDS, initializers=initializers)
    assert placement.regions == (6 if place else 1)


def test_body_s_weight_that_the_session_replaces():
    text = """main (float[2] x, bool c) => (float[2] y) {
      y = If (c) <
        then_branch = a () => (float[1] u) <float[2,1] inner = {1, 1}> { u = MatMul (x, inner) },
        else_branch = b () => (float[2] v) { v = Neg (x) }>
    }"""
    weight = f32([[3], [5]])
    initializers = {"inner": ort.OrtValue.ortvalue_from_numpy(weight)}
    assert compare(text, {"x": f32([1, 2]), "c": flag(1)}, initializers=initializers).claimed == 1


def test_sequence_goes_in_and_stays_in():
    text = """main (seq(float[2]) items, float[2] x) => (float[n] y) {
      longer = SequenceInsert (items, x)
      y = ConcatFromSequence <axis = 0> (longer)
    }"""
    feeds = ({"items": items, "x": draw(2)} for items in ([draw(2), draw(2)], [draw(5)], []))
    assert compare(text, *feeds).claimed == 2


def test_sequence_that_leaves_takes_its_makers_with_it():
    text = """main (float[2] x) => (seq(float[2]) items) {
      y = MatMul (x, w)
      first = SequenceConstruct (y)
      items = SequenceInsert (first, x)
    }"""
    placement = compare(model_of(text, w=draw(2, 2)), {"x": draw(2)})
    assert (placement.claimed, placement.declined) == (1, {SEQUENCE_REASON: 2})


def test_optionals_go_in_and_out():
    text = """main (optional(float[2]) x) => (optional(float[2]) y) {
      has = OptionalHasElement (x)
      y = If (has) <
        then_branch = a () => (optional(float[2]) u) {
          t = OptionalGetElement (x)
          negated = Neg (t)
          u = Optional (negated)
        },
        else_branch = b () => (optional(float[2]) v) { v = Optional <type = float[2]> () }>
    }"""
    assert compare(text, {"x": draw(2)}, {"x": None}, {}).declined == {}


def test_strings_go_in_and_out():
    text = "main (string[n] x) => (string[m] y) { y = Concat <axis = 0> (x, more) }"
    model = model_of(text, more=np.array(["", "é" * 40], object))
    feeds = ({"x": np.array(x, object)} for x in (["a", "", "b c"], []))
    assert compare(model, *feeds).claimed == 1


@pytest.mark.parametrize(
    ("kind", "low", "high"), [("INT4", -8, 7), ("UINT4", 0, 15), ("INT2", -2, 1), ("UINT2", 0, 3)]
)
def test_packed_types_as_weights_outputs_and_inputs(kind, low, high):
    dtype = helper.tensor_dtype_to_np_dtype(getattr(TensorProto, kind))
    values = np.resize(np.arange(low, high + 1), 17)

    def session(text, **weights):
        model = model_of(text, 21, one=f32(1), **weights)
        model.opset_import[0].version, model.ir_version = 25, 13
        return wholly_on_ringlet(model, graph_optimization_level=LEVELS[1])

    packer = session(
        f"main (float[17] x) => ({kind.lower()}[17] q) {{ q = QuantizeLinear (x, one, zero) }}",
        zero=np.zeros((), dtype),
    )
    unpacker = session(
        f"""main ({kind.lower()}[17] q) => (float[17] y, float[17] z) {{
          y = DequantizeLinear (q, one)
          z = DequantizeLinear (codes, one)
        }}""",
        codes=values.astype(dtype),
    )
    (q,) = packer.run_with_ort_values(None, {"x": ort.OrtValue.ortvalue_from_numpy(f32(values))})
    outputs = unpacker.run_with_ort_values(None, {"q": q})
    assert_agrees([output.numpy() for output in outputs], [f32(values)] * 2)


def test_map_is_left_to_the_host():
    text = """main (float[n,2] x) => (seq(map(int64, float)) y) {
      scores = MatMul (x, w)
      y = ai.onnx.ml.ZipMap <classlabels_int64s = [7, 9]> (scores)
    }"""
    model, feed = model_of(text, w=draw(2, 2)), {"x": draw(3, 2)}
    session = on_ringlet(model)
    assert session.run(None, feed) == on_cpu(model).run(None, feed)
    assert session.placement.claimed == 1


def test_weights_outlive_the_host_s_copy():
    text = "main (int64[n] ids) => (float[n,64] y) { y = Gather (table, ids) }"
    table = draw(4096, 64)
    session = wholly_on_ringlet(model_of(text, table=table))
    litter = [on_cpu(model_of(text, table=-table)) for _ in range(3)]
    assert_agrees(session.run(None, {"ids": np.arange(4096)}), [table])
    del litter
