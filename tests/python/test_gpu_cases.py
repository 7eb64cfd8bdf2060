"""The acceptance cases and random programs on OpenCL, with no tensor of floats on the host."""

import pytest

import casekit
from gpu_kit import sample
from harness import command, save
from look_alikes import LOOK_ALIKES
from make_cases import VALID
from random_programs import check


def name_of(builder):
    return builder.__name__


def test_floats_on_the_host_are_refused_only_by_the_switch(tmp_path, monkeypatch):
    path = save(tmp_path, "main (string[1] x) => (float[1] y) { y = Cast <to = 1> (x) }")
    words = ["run", path, "--target", "opencl", "--input", "x=2.5"]
    assert "of floats would run on the host" in command(*words, status=3).err
    monkeypatch.setenv("RINGLET_DEBUG", "lazy")
    assert "2.5" in command(*words).out


@pytest.mark.parametrize("builder", sample(VALID, 6) + sample(LOOK_ALIKES, 3), ids=name_of)
def test_case_matches_its_stored_outputs(tmp_path, builder):
    printed = command("verify", casekit.write(tmp_path, builder), "--target", "opencl")
    assert "1 of 1 model" in printed.out


@pytest.mark.parametrize("seed", sample(range(40), 1))
def test_random_program(seed):
    faults, _ = check(seed, target="opencl", with_onnx_runtime=False)
    assert not faults
