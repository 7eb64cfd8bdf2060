"""`ringlet profile`: its counts are exact, and its times add up."""

import json
from html.parser import HTMLParser

import numpy as np
import pytest
from onnx import numpy_helper

from casekit import parse
from harness import command, save

RECURRENCE = """
main (float[3,64] x, int64 n, bool pick) => (float[3,64] y) <bool yes = {1}> {
  y = Loop (n, yes, x) <body = step (int64 i, bool go, float[3,64] v) => (bool more, float[] u) {
    more = Identity (go)
    u = If (pick) <
      then_branch = left () => (float[] a) { p = MatMul (v, w)  a = Tanh (p) },
      else_branch = right () => (float[] b) { b = Neg (v) }>
  }>
}"""


def with_weights(folder, text, **shapes):
    model = parse(text)
    model.opset_import.add(domain="com.microsoft", version=1)
    random = np.random.default_rng(0)
    for name, shape in shapes.items():
        weights = random.standard_normal(shape, np.float32)
        model.graph.initializer.append(numpy_helper.from_array(weights, name))
    return save(folder, model)


def profile(path, *words):
    return command("profile", path, "--runs", 1, "--threads", 1, "--json", *words).json()


def named(entries, key, value):
    (found,) = [entry for entry in entries if entry[key] == value]
    return found


def test_costs_roll_up_through_bodies(tmp_path):
    report = profile(with_weights(tmp_path, RECURRENCE, w=(64, 64)), "--input", "n=7")
    assert report["multiply_adds"] == 7 * 3 * 64 * 64
    assert report["weight_bytes"] == 64 * 64 * 4
    loop = named(report["graph"]["nodes"], "op_type", "Loop")
    assert loop["iterations"] == 7
    assert loop["multiply_adds"] == report["multiply_adds"]
    branch = named(loop["bodies"][0]["nodes"], "op_type", "If")
    assert [body["name"] for body in branch["bodies"]] == ["then_branch"]
    product = named(branch["bodies"][0]["nodes"], "op_type", "MatMul")
    assert product["fused"] == [{"op_type": "Tanh", "name": "a"}]
    assert product["bytes"] == 7 * (2 * 3 * 64 + 64 * 64) * 4
    assert 0 < product["ms"] <= branch["ms"] <= loop["ms"] <= report["graph"]["ms"]
    for part in ("steps", "kernels"):
        assert sum(entry["ms"] for entry in report[part]) == pytest.approx(report["graph"]["ms"])


def test_branch_that_is_not_taken_reads_no_weights(tmp_path):
    report = profile(with_weights(tmp_path, RECURRENCE, w=(64, 64)), "--input", "pick=false")
    assert (report["multiply_adds"], report["weight_bytes"]) == (0, 0)


@pytest.mark.parametrize(
    ("node", "weights", "multiply_adds"),
    [
        ("Conv <group = 2, strides = [2, 2]>", (6, 2, 3, 3), 6 * 4 * 4 * 2 * 9),
        ("ConvTranspose <strides = [2, 2]>", (4, 5, 2, 2), 4 * 9 * 9 * 5 * 4),
        ("MatMul", (9, 5), 4 * 9 * 9 * 5),
    ],
)
def test_multiply_adds(tmp_path, node, weights, multiply_adds):
    text = f"main (float[1,4,9,9] x) => (float[] y) {{ y = {node} (x, w) }}"
    assert profile(with_weights(tmp_path, text, w=weights))["multiply_adds"] == multiply_adds


def test_gather_reads_only_what_it_picks(tmp_path):
    text = "main (int64[2] ids) => (float[2,64] y) { y = Gather (w, ids) }"
    report = profile(with_weights(tmp_path, text, w=(1000, 64)))
    assert report["weight_bytes"] == 2 * 64 * 4
    assert report["bytes"] == 2 * 8 + 2 * (2 * 64 * 4)


def test_tables(tmp_path):
    path = with_weights(tmp_path, RECURRENCE, w=(64, 64))
    words = ["profile", path, "--runs", 1, "--input", "n=7"]
    lines = command(*words, "--top", 0).out.splitlines()
    assert any(line.endswith('  Loop "y"') and " 7 " in line for line in lines)
    assert any(line.endswith('MatMul "p" with Tanh') for line in lines)
    assert any("matmul [3, 64] [64, 64] -> [3, 64]" in line for line in lines)
    assert not any(line.endswith(" more") for line in lines)
    assert command(*words, "--top", 1).out.count(" more\n") == 5


def test_operators_sum_their_nodes(tmp_path):
    text = """main (float[3, 64] x) => (float[3, 64] y) {
        axis = Constant <value_int = 1> ()
        a = MatMul (x, w)
        b = CumSum (a, axis)
        y = MatMul (b, v)
    }"""
    report = profile(with_weights(tmp_path, text, w=(64, 64), v=(64, 64)))
    products = named(report["operators"], "op_type", "MatMul")
    assert (products["nodes"], products["multiply_adds"]) == (2, 2 * 3 * 64 * 64)
    assert named(report["operators"], "op_type", "CumSum")["nodes"] == 1
    assert [report[name] for name in ("launches", "waits", "uploaded_bytes")] == [None] * 3


def test_trace_is_nested_and_bounded(tmp_path):
    path, trace = with_weights(tmp_path, RECURRENCE, w=(64, 64)), tmp_path / "trace.json"
    printed = command("profile", path, "--runs", 1, "--input", "n=100000", "--trace", trace)
    assert "only the first" in printed.err
    events = [event for event in json.loads(trace.read_text())["traceEvents"] if event["ph"] == "X"]
    assert 10_000 < len(events) <= 100_000
    assert named(events, "cat", "enter_loop")["args"]["iterations"] == 100_000
    ends, depths = [], set()
    for event in events:
        start, length = round(event["ts"] * 1000), round(event["dur"] * 1000)
        ends = [end for end in ends if end > start]
        assert all(start + length <= end for end in ends)
        if event["cat"] == "matmul":
            depths.add(len(ends))
        ends.append(start + length)
    assert depths == {2}


class Page(HTMLParser):
    """The tags of a page, and the label and depth of each frame of its flame view."""

    def __init__(self, path):
        super().__init__()
        self.tags, self.links, self.frames, self.depth = [], [], [], 0
        self.feed(path.read_text())

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        self.links += [value for key, value in attributes if key in ("src", "href")]
        self.depth += tag == "div"
        if tag == "span":
            self.frames.append((dict(attributes)["title"].split("\n")[0], self.depth // 2))

    def handle_endtag(self, tag):
        self.depth -= tag == "div"


def test_page_nests_its_frames_and_needs_no_other_file(tmp_path):
    path = with_weights(tmp_path, RECURRENCE, w=(64, 64))
    profile(path, "--input", "n=50", "--html", tmp_path / "page.html")
    page = Page(tmp_path / "page.html")
    chain = ["main graph", 'Loop "y"', "body", 'If "u"', "then_branch", 'MatMul "p" with Tanh']
    assert [dict(page.frames)[label] for label in chain] == [1, 2, 3, 4, 5, 6]
    assert [depth for label, depth in page.frames if label.startswith("matmul")] == [7]
    assert (page.tags.count("table"), page.links, page.depth) == (5, [], 0)


def test_names_stay_text_in_a_page(tmp_path):
    model = parse("main (float[99999] x) => (float[99999] y) { y = Tanh (x) }")
    model.graph.node[0].name = '"><script>&amp;</script><img src=x>'
    profile(save(tmp_path / "<b>", model), "--html", tmp_path / "page.html")
    page = Page(tmp_path / "page.html")
    assert page.tags.count("script") == 1
    assert not {"img", "b"} & set(page.tags)
    assert r'Tanh "\"><script>&amp;</script><img src=x>"' in dict(page.frames)


def test_names_stay_text(tmp_path):
    model = parse("main (float[2] x) => (float[2] y) { y = Neg (x) }")
    name = model.graph.node[0].name = '"}]\\\n\x1b[2J'
    path, trace = save(tmp_path, model), tmp_path / "trace.json"
    assert "\x1b" not in command("profile", path, "--runs", 1, "--trace", trace).out
    assert any("[2J" in event["name"] for event in json.loads(trace.read_text())["traceEvents"])
    assert profile(path)["graph"]["nodes"][0]["name"] == name


def test_reference_target_has_no_steps(tmp_path):
    path = with_weights(tmp_path, RECURRENCE, w=(64, 64))
    assert "--target" in command("profile", path, "--target", "reference", status=2).err


# Its cache's head width is left free, as onnxruntime-genai's builder leaves it.
DECODER = """
main (int64[batch,new] input_ids, int64[batch,total] attention_mask, int64[batch,new] position_ids,
      float[batch,1,past,width] past_key, float[batch,1,past,width] past_value)
    => (float[] y, float[] present_key, float[] present_value)
    <int64 one = {1}, int64[1] rows = {1}> {
  token = Gather (table, input_ids)
  place = Gather (table, position_ids)
  x = Add (token, place)
  sums = ReduceSum <keepdims = 0> (attention_mask, rows)
  last = Sub (sums, one)
  lengths = Cast <to = 6> (last)
  shape = Shape (attention_mask)
  extent = Gather (shape, one)
  length = Cast <to = 6> (extent)
  y, present_key, present_value = com.microsoft.GroupQueryAttention
    <num_heads = 1, kv_num_heads = 1> (x, x, x, past_key, past_value, lengths, length)
}"""


def test_a_decoders_inputs_fit_each_other(tmp_path):
    path = with_weights(tmp_path, DECODER, table=(400, 24))
    assert "[1, 1, 32, 24]" in command("run", path).out
    assert (
        "[2, 1, 8, 24]" in command("run", path, "--dim", "past=5", "--shape", "input_ids=2x3").out
    )


def test_a_decoders_step_is_profiled_at_a_depth(tmp_path):
    path = with_weights(tmp_path, DECODER, table=(400, 24))
    # The step that is counted is the second after the prompt. Each key has a score and a sum.
    report = profile(path, "--depth", 300)
    assert report["multiply_adds"] == 302 * 2 * 24
    assert report["input_bytes"] == 2 * 302 * 24 * 4 + (1 + 302 + 1) * 8
    # The table has too few positions for 150 more steps, so the stream must go back.
    assert command("bench", path, "--depth", 300, "--runs", 150, "--json").json()["prompt_ms"] > 0


def test_only_a_decoder_has_a_depth(tmp_path):
    refusal = command(
        "bench", with_weights(tmp_path, RECURRENCE, w=(64, 64)), "--depth", 1, status=2
    )
    assert "depth needs a decoder" in refusal.err
