"""Random networks give the same on the CPU, on the reference and on ONNX Runtime."""

import os

import pytest

from random_networks import check

NETWORKS = int(os.environ.get("RINGLET_RANDOM_NETWORKS", "150"))


@pytest.mark.parametrize("seed", range(NETWORKS))
def test_engines_agree(seed):
    faults, tally = check(seed)
    assert not faults
    assert tally["compared on cpu"] or tally["that may overflow"]
