"""Small models with the control flow of real ones, for the tests of the GPU target."""

import numpy as np

from casekit import Case, f32, flag, i64, parse


def selective_scan(draw):
    """As in Mamba: a counted loop over slices, which appends to a sequence."""
    text = """main (float[n, 8] x) => (float[n, 8] y) {
        n = Shape <end = 1> (x)
        count = Squeeze (n)
        none = SequenceEmpty <dtype = 1> ()
        last, rows = Loop (count, "", start, none) <body = body (
            int64 i, bool go, float[8] h, seq(float[8]) before
        ) => (bool again, float[8] next, seq(float[8]) after) {
            again = Identity (go)
            step = Gather (x, i)
            mixed = MatMul (h, w)
            sum = Add (mixed, step)
            next = Tanh (sum)
            after = SequenceInsert (before, next)
        }>
        y = ConcatFromSequence <axis = 0, new_axis = 1> (rows)
    }"""
    w, start = draw(8, 8) / 8, draw(8)

    def expect(x):
        rows = [start]
        for step in x:
            rows.append(np.tanh(rows[-1] @ w + step))
        return [f32(rows[1:])]

    return Case(parse(text, w=w, start=start), expect, [[draw(n, 8)] for n in (200, 3)])


def merged_decoder(draw):
    """As in Whisper: an If on an input, one of whose branches appends to a cache."""
    text = """main (bool[1] cached, int64[n] ids, float[2, m, 4] past)
        => (float[2, k, 4] present, float[2, 4] y) {
        words = Gather <axis = 1> (table, ids)
        present = If (cached) <
            then_branch = more () => (joined) { joined = Concat <axis = 1> (past, words) },
            else_branch = first () => (alone) { alone = Identity (words) }>
        y = ReduceSum <keepdims = 0> (present, axis)
    }"""
    table = draw(2, 10, 4)

    def expect(cached, ids, past):
        present = np.concatenate([past, table[:, ids]], 1) if cached else table[:, ids]
        return [present, present.sum(1)]

    inputs = [
        [flag([False]), i64([1, 2, -1]), draw(2, 0, 4)],
        [flag([True]), i64([7]), draw(2, 3, 4)],
    ]
    return Case(parse(text, table=table, axis=i64([1])), expect, inputs)


def table_reader(draw):
    """As in SLANet: a counter kept through floats, and an If on the data inside a while loop."""
    text = """main (float[4] x, float limit) => (float[4] y, int64 count, float[k] seen) {
        y, count, marks = Loop ("", yes, x, zero, blank) <body = body (
            int64 i, bool go, float[4] h, int64 n, float[9] before
        ) => (bool again, float[4] next, int64 following, float[9] after) {
            real = Cast <to = 1> (n)
            raised = Add (real, one)
            following = Cast <to = 7> (raised)
            grown = Mul (h, h)
            next = Add (grown, one)
            peak = ReduceMax <keepdims = 0> (next)
            places = Range (n, following, unit)
            mark = Unsqueeze (peak, first)
            after = ScatterElements (before, places, mark)
            done = Greater (peak, limit)
            again = If (done) <
                then_branch = stop () => (no) { no = Not (go) },
                else_branch = on () => (room) { room = Less (following, nine) }>
        }>
        end = Unsqueeze (count, first)
        seen = Slice (marks, first, end)
    }"""
    weights = {"yes": flag(True), "zero": i64(0), "unit": i64(1), "nine": i64(9), "one": f32(1)}

    def expect(x, limit):
        seen = []
        while len(seen) < 9 and not (seen and seen[-1] > limit):
            x = x * x + 1
            seen.append(x.max())
        return [x, i64(len(seen)), f32(seen)]

    model = parse(text, first=i64([0]), blank=f32(np.zeros(9)), **weights)
    return Case(model, expect, [[draw(4), f32(limit)] for limit in (1000, 0)])


def scaled_resize(draw):
    """As in YOLO: a shape that is worked out from other shapes, in a tensor of floats."""
    text = """main (float[1, 1, h, w] x, float[a, b] like) => (float[1, 1, p, q] y) {
        old = Shape <start = 2> (x)
        new = Shape (like)
        old_real = Cast <to = 1> (old)
        new_real = Cast <to = 1> (new)
        ratios = Div (new_real, old_real)
        scales = Concat <axis = 0> (ones, ratios)
        y = Resize <coordinate_transformation_mode = "asymmetric", nearest_mode = "floor"> (
            x, "", scales)
    }"""

    def expect(x, like):
        return [x.repeat(like.shape[0] // x.shape[2], 2).repeat(like.shape[1] // x.shape[3], 3)]

    inputs = [[draw(1, 1, 2, 3), draw(4, 12)], [draw(1, 1, 1, 1), draw(3, 1)]]
    return Case(parse(text, ones=f32([1, 1])), expect, inputs)


LOOK_ALIKES = [selective_scan, merged_decoder, table_reader, scaled_resize]
