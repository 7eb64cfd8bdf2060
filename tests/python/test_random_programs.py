"""Random nested programs give the same on the CPU, on the reference and on ONNX Runtime."""

import pytest

from random_programs import check

PROGRAMS = 400
RARE = [2441]  # A pass changes the shape of a softmax that the target has claimed.


@pytest.mark.parametrize("seed", [*range(PROGRAMS), *RARE])
def test_engines_agree(seed):
    faults, tally = check(seed)
    assert not faults
    assert tally["runs compared on cpu"] >= 5
