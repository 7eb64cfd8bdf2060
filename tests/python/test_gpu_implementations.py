"""The kernel models on two more implementations of OpenCL, which show what PoCL would let pass.

Oclgrind interprets a kernel, and reports races, bad accesses and barriers that threads do not all
reach. Mesa's rusticl compiles it as for a GPU. RINGLET_OCLGRIND may name Oclgrind's ICD library.
"""

import os
import subprocess
from pathlib import Path

import pytest

import casekit
from gpu_check import kernel_switches
from harness import PROGRAM, command
from make_kernel_models import FLAGS, fused_steps

# Those that an interpreter gets through in a second or so.
NAMES = ["fused_steps", "fused_scan", "fused_while", "matmul_column", "pools", "norms", "scatter"]
NAMES += ["normed_product"]
BUILDERS = {builder.__name__: builder for builder in FLAGS}
RUSTICL = Path("/etc/OpenCL/vendors/rusticl.icd")
# Oclgrind cannot run some instructions that optimising or inlining makes.
PLAIN_CODE = "-cl-opt-disable -Dalways_inline=noinline"


@pytest.fixture
def oclgrind(monkeypatch):
    patterns = (f"{folder}liboclgrind-rt-icd*.so*" for folder in ("", "*/", "*/oclgrind/"))
    installed = (path for pattern in patterns for path in Path("/usr/lib").glob(pattern))
    library = os.environ.get("RINGLET_OCLGRIND") or next(installed, None)
    if library is None:
        pytest.skip("needs Oclgrind")
    monkeypatch.setenv("OCL_ICD_VENDORS", str(library))
    monkeypatch.setenv("OCLGRIND_DATA_RACES", "1")
    monkeypatch.setenv("OCLGRIND_BUILD_OPTIONS", PLAIN_CODE)


def verify(name, tmp_path, monkeypatch):
    folder = casekit.write(tmp_path, BUILDERS[name])
    monkeypatch.setenv("RINGLET_DEBUG", kernel_switches(folder))
    return command("verify", folder, "--target", "opencl", *FLAGS[BUILDERS[name]].split())


@pytest.mark.parametrize("name", NAMES)
def test_oclgrind_finds_nothing(oclgrind, name, tmp_path, monkeypatch):
    """What it finds goes to the standard error, and does not fail the run."""
    assert verify(name, tmp_path, monkeypatch).err == ""


def test_oclgrind_would_find_a_missing_barrier(oclgrind, tmp_path, monkeypatch):
    monkeypatch.setenv("OCLGRIND_BUILD_OPTIONS", f"{PLAIN_CODE} -Dbarrier=mem_fence")
    monkeypatch.setenv("OCLGRIND_MAX_ERRORS", "1")
    monkeypatch.setenv("RINGLET_CACHE_DIR", "")
    words = [PROGRAM, "verify", casekit.write(tmp_path, fused_steps), "--target", "opencl"]
    assert "data race" in subprocess.run(words, capture_output=True, text=True).stderr


@pytest.mark.skipif(not RUSTICL.exists(), reason="needs Mesa's rusticl")
@pytest.mark.parametrize("name", NAMES)
def test_rusticl_agrees(name, tmp_path, monkeypatch):
    monkeypatch.setenv("OCL_ICD_VENDORS", str(RUSTICL))
    monkeypatch.setenv("RUSTICL_ENABLE", "llvmpipe")
    verify(name, tmp_path, monkeypatch)
