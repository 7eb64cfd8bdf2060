"""Graphs whose extents would grow with every node stay small, and give the right results."""

import numpy as np
import pytest

from growing_graphs import GRAPHS
from harness import TARGETS, command, save
from operator_kit import assert_same, draw, ints, onnx_runtime, run

# Each is enough to pass the bound on an extent.
COUNTS = {"computed SAME padding": 40, "padding to windows": 40}


@pytest.mark.parametrize("name", GRAPHS)
def test_results_are_right(name):
    model, feed = GRAPHS[name](COUNTS.get(name, 140))
    expected = onnx_runtime(model, feed)
    for target in TARGETS:
        for actual, wanted in zip(run(model, feed, target), expected, strict=True):
            assert_same(actual, wanted, 1e-4, 1e-5)


@pytest.mark.parametrize("name", GRAPHS)
def test_the_program_grows_as_the_graph_does(tmp_path, name):
    small, large = (
        len(command("compile", save(tmp_path, GRAPHS[name](count)[0]), "--emit", "optimized").out)
        for count in (COUNTS.get(name, 140), 3 * COUNTS.get(name, 140))
    )
    assert large < 4.5 * small


def test_constants_stay_known_in_a_list_that_is_partly_data(tmp_path):
    text = """main (float[2,3,n] x, int64[1] more) => (y)
        <int64[5] none = {0,0,0,0,0}, int64[2] pairs = {3,2}, int64[1] flat = {-1}> {
      listed = Concat <axis = 0> (none, more)
      rows = Reshape (listed, pairs)
      columns = Transpose (rows)
      pads = Reshape (columns, flat)
      y = Pad (x, pads)
    }"""
    path = save(tmp_path, text)
    listing = command("compile", path, "--emit", "ir").out
    assert "f32[2, 3, " in listing.partition('"y" = pad')[2]
    x = draw(2, 3, 4)
    assert_same(run(path, {"x": x, "more": ints(2)})[0], np.pad(x, [(0, 0), (0, 0), (0, 2)]))
