"""The CUDA and HIP drivers declare what they load, so that building needs no toolkit. Where a
vendor's headers are installed, this checks each constant, structure and function against them."""

import os
import re
import subprocess
from pathlib import Path

import pytest

SOURCES = Path(__file__).parents[2] / "src"
ROOTS = [os.environ.get("CUDA_HOME"), os.environ.get("ROCM_PATH"), "/usr/local/cuda", "/opt/rocm"]
FOLDERS = [Path(root, "include") for root in [*ROOTS, "/usr"] if root]
HEADERS = {
    "cuda": ["cuda.h", "nvrtc.h"],
    "cublas": ["cublasLt.h"],
    "cudnn": ["cudnn.h"],
    "hip": ["hip/hip_runtime_api.h", "hip/hiprtc.h"],
}

# Two types are passed alike if they are as large and of one kind, and so is what they point to.
# Ours may be an untyped pointer where theirs points to something that we never look inside.
ALIKE = """
#include <cstddef>
#include <type_traits>
template <class Ours, class Theirs>
constexpr bool alike() {
  if constexpr (std::is_void_v<Ours> || std::is_void_v<Theirs>) {
    return std::is_void_v<Ours> && !std::is_arithmetic_v<Theirs> && !std::is_pointer_v<Theirs>;
  } else if constexpr (std::is_pointer_v<Ours> && std::is_pointer_v<Theirs>) {
    return alike<std::remove_pointer_t<Ours>, std::remove_pointer_t<Theirs>>();
  } else {
    return sizeof(Ours) == sizeof(Theirs) && std::is_pointer_v<Ours> == std::is_pointer_v<Theirs> &&
           std::is_floating_point_v<Ours> == std::is_floating_point_v<Theirs>;
  }
}
template <class R, class... A, class S, class... B>
constexpr bool same_call(R (*)(A...), S (*)(B...)) {
  return alike<R, S>() && (alike<A, B>() && ...);
}
"""


def assertions(text):
    """One for each constant, field and function of a driver's declarations."""
    constants = re.findall(r"^constexpr \w+ (\w+) = [^;]+; *(?:// (\w+))?", text, re.MULTILINE)
    for ours, theirs in constants:
        yield f"(long long)ours::{ours} == (long long){theirs}"
    for ours, theirs, body in re.findall(r"struct (\w+) \{ +// (\w+)\n(.*?)\};", text, re.DOTALL):
        yield f"sizeof(ours::{ours}) == sizeof({theirs})"
        for field in re.findall(r"(\w+)(?:;|,(?! \d))", body):
            if not field.startswith("unread_"):
                yield f"offsetof(ours::{ours}, {field}) == offsetof({theirs}, {field})"
    for table, body in re.findall(r"struct (\w*Api) \{(.*?)\n\};", text, re.DOTALL):
        functions = re.findall(r'\(\*(\w+)\)\([^;]*library\["(\w+)"\];', body)
        assert len(functions) == body.count("library[") > 0
        for member, symbol in functions:
            assert member == symbol
            yield f"same_call(decltype(ours::{table}::{member}){{}}, &::{symbol})"


def compile_assertions(driver, conditions):
    headers = HEADERS[driver]
    folder = next((each for each in FOLDERS if all((each / h).exists() for h in headers)), None)
    if folder is None:
        pytest.skip(f"needs {headers[0]}")
    lines = [f'#include "gpu/drivers/{driver}_api.hpp"', *(f"#include <{h}>" for h in headers)]
    lines += [f"namespace ours = ringlet::gpu::{driver};", ALIKE]
    lines += [f"static_assert({condition});" for condition in conditions]
    # HIP's C++ overloads would hide its C functions.
    defines = ["-D__HIP_PLATFORM_AMD__", "-D__HIP_DISABLE_CPP_FUNCTIONS__"]
    flags = ["-std=c++20", "-fsyntax-only", "-w", f"-I{SOURCES}", "-idirafter", folder, *defines]
    words = [os.environ.get("CXX", "c++"), *flags, "-xc++", "-"]
    return subprocess.run(words, input="\n".join(lines), capture_output=True, text=True).stderr


@pytest.mark.parametrize("driver", HEADERS)
def test_declarations_match_the_headers(driver):
    conditions = list(assertions((SOURCES / "gpu" / "drivers" / f"{driver}_api.hpp").read_text()))
    # One that must fail shows that the comparison can.
    wrong = "same_call((int (*)(int*)) nullptr, (int (*)(size_t*)) nullptr)"
    errors = compile_assertions(driver, [*conditions, wrong])
    assert errors.count("error:") == 1, errors
    assert len(conditions) > 20
