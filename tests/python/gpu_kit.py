"""Chooses how much of each sweep runs. Compiling a kernel for PoCL takes about a second, so by
default a sweep is a small seeded sample. RINGLET_GPU_TESTS=all runs the whole of each."""

import os
import random

import pytest

IS_WHOLE = os.environ.get("RINGLET_GPU_TESTS") == "all"
only_in_whole = pytest.mark.skipif(not IS_WHOLE, reason="needs RINGLET_GPU_TESTS=all")


def sample(items, count):
    return list(items) if IS_WHOLE else random.Random(7).sample(list(items), count)
