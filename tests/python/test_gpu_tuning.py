"""Tuning Ringlet's own kernels on OpenCL. tests/gpu/tuning_test.cpp has variants that are wrong."""

import re

import numpy as np
import pytest

import ringlet
from casekit import Draw, parse
from gpu_kit import only_in_whole

LAYER = """main (float[n, 256] x) => (float[n, 72] y) {{
    first = {}
    product = MatMul (first, w)
    y = Relu (product)
}}"""


@pytest.mark.parametrize(
    ("first", "kernel"),
    [
        ("Identity (x)", "matmul"),
        pytest.param("LayerNormalization (x, s)", "normed_product", marks=only_in_whole),
    ],
)
def test_second_load_times_nothing(first, kernel, tmp_path, monkeypatch, capfd):
    monkeypatch.setenv("RINGLET_CACHE_DIR", str(tmp_path))
    draw = Draw("tuning")
    model = parse(LAYER.format(first), w=draw(256, 72), s=draw(256))

    def said_by_run(rows, **options):
        feed = {"x": draw(rows, 256)}
        y = ringlet.load(model, target="opencl", **options).run(feed)["y"]
        np.testing.assert_allclose(y, ringlet.load(model, "reference").run(feed)["y"], atol=1e-4)
        return capfd.readouterr().err

    assert said_by_run(3) == ""
    assert not (tmp_path / "tuning").exists()
    line = rf"ringlet: tuned {kernel} \[1, 3, 72, 256\]: \w+=.* \((\d+) tried\)\n"
    assert int(re.fullmatch(line, said_by_run(3, tune=True))[1]) > 1
    assert said_by_run(3, tune=True) == ""
