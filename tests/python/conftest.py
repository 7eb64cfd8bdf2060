"""Fixtures that several test files share."""

import os
import tempfile
from pathlib import Path

import pytest

import casekit
import make_cases

os.environ["ORT_DISABLE_TELEMETRY"] = "1"
# Compiling is most of the time that OpenCL takes here: each kernel once, and only if it runs.
KERNEL_CACHE = tempfile.TemporaryDirectory()
os.environ.setdefault("RINGLET_CACHE_DIR", KERNEL_CACHE.name)
os.environ["XDG_STATE_HOME"] = f"{KERNEL_CACHE.name}/state"
os.environ.setdefault("POCL_CACHE_DIR", f"{KERNEL_CACHE.name}/pocl")
os.environ.setdefault("POCL_WORK_GROUP_SPECIALIZATION", "0")
os.environ["RINGLET_DEBUG"] = os.environ.get("RINGLET_DEBUG", "") + ",lazy,no_host_floats"
pytest.register_assert_rewrite("harness")


@pytest.fixture(scope="session")
def cases(tmp_path_factory: pytest.TempPathFactory) -> Path:
    """A folder of the acceptance cases, in the model zoo's layout. Tests only read it."""
    folder = tmp_path_factory.mktemp("cases")
    for builder in make_cases.VALID + make_cases.INVALID:
        casekit.write(folder, builder)
    return folder
