"""Fixtures that several test files share."""

import os
from pathlib import Path

import pytest

import casekit
import make_cases

os.environ["ORT_DISABLE_TELEMETRY"] = "1"
pytest.register_assert_rewrite("harness")


@pytest.fixture(scope="session")
def cases(tmp_path_factory: pytest.TempPathFactory) -> Path:
    """A folder of the acceptance cases, in the model zoo's layout. Tests only read it."""
    folder = tmp_path_factory.mktemp("cases")
    for builder in make_cases.VALID + make_cases.INVALID:
        casekit.write(folder, builder)
    return folder
