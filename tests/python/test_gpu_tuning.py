"""Tuning Ringlet's own kernels on OpenCL. tests/gpu/tuning_test.cpp has variants that are wrong."""

import re

import numpy as np

import ringlet
from casekit import Draw, parse

LAYER = """main (float[n, 256] x) => (float[n, 72] y) {
    product = MatMul (x, w)
    y = Relu (product)
}"""


def test_second_load_times_nothing(tmp_path, monkeypatch, capfd):
    monkeypatch.setenv("RINGLET_CACHE_DIR", str(tmp_path))
    draw = Draw("tuning")
    w = draw(256, 72)

    def said_by_run(rows, **options):
        x = draw(rows, 256)
        y = ringlet.load(parse(LAYER, w=w), target="opencl", **options).run({"x": x})["y"]
        np.testing.assert_array_equal(y, np.maximum(x @ w, 0))
        return capfd.readouterr().err

    assert said_by_run(3) == ""
    assert not (tmp_path / "tuning").exists()
    line = r"ringlet: tuned matmul \[1, 3, 72, 256\]: \w+=.* \((\d+) tried\)\n"
    assert int(re.fullmatch(line, said_by_run(3, tune=True))[1]) > 1
    assert said_by_run(3, tune=True) == ""
