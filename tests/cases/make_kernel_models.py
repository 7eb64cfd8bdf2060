"""The models of `ringlet devices --check`, as cases. A new one goes in ringlet/_check/models.py.

python tests/cases/make_kernel_models.py OUT
"""

import sys
from pathlib import Path

import onnx

from casekit import Case
from ringlet._check import models


def case_builder(name, build):
    def builder(*arguments):
        sample = build(*arguments)
        return Case(onnx.load_from_string(sample.model), sample.expect, sample.runs)

    builder.__name__ = name
    return builder


FLAGS = {case_builder(model.name, model.sample): model.flags for model in models.MODELS}


def __getattr__(name):
    """A function of models.py, which a test may give other sizes."""
    if not any(model.build.__name__ == name for model in models.MODELS):
        raise AttributeError(name)
    return case_builder(name, getattr(models, name))


if __name__ == "__main__":
    for model in models.MODELS:
        model.write(Path(sys.argv[1]))
