"""Compiles the kernels that Ringlet prints for some models, with NVRTC and hiprtc. Needs no GPU.

python tests/python/compile_kernels.py MODEL.onnx... [--architecture sm_80 sm_90 gfx90a]

The libraries are found as the system finds them, so set LD_LIBRARY_PATH if they are elsewhere.
"""

import argparse
import ctypes
import re
import subprocess
import sys
from pathlib import Path

import ringlet

PROGRAM = Path(ringlet.__file__).parent / "bin" / "ringlet"
LIBRARIES = {
    "cuda": ("nvrtc", ["libnvrtc.so.13", "libnvrtc.so.12"]),
    "hip": ("hiprtc", ["libhiprtc.so.8", "libhiprtc.so.7", "libhiprtc.so.6"]),
}
BATCH = 40  # Kernels in one compile, which then pays only once for the compiler's own headers.


def target_of(architecture):
    return "cuda" if architecture.startswith("sm_") else "hip"


def find_compiler(target):
    """The library, or None."""
    for name in LIBRARIES[target][1]:
        try:
            return ctypes.CDLL(name)
        except OSError:
            continue
    return None


def kernels_of(model, target, precision="f32"):
    words = ["compile", model, "--target", target, "--precision", precision, "--emit", "kernels"]
    listing = subprocess.run([PROGRAM, *words], stdout=subprocess.PIPE, text=True, check=True)
    parts = re.split(r"^// ---- kernel \d+\n", listing.stdout, flags=re.MULTILINE)
    return {source.strip() + "\n" for source in parts[1:]}


def batched(sources):
    """One translation unit, in which each source has a namespace and a name of its own."""
    text = ""
    for number, source in enumerate(sources):
        macros = sorted(set(re.findall(r"^#define (\w+)", source, flags=re.MULTILINE)))
        text += f"namespace kernel{number} {{\n" + source.replace('extern "C" ', "") + "}\n"
        text += "".join(f"#undef {macro}\n" for macro in macros)
    return text


def compile_text(text, architecture, more_options=()):
    """Compile to machine code. Return that, which is empty on failure, and the messages."""
    target = target_of(architecture)
    library = find_compiler(target)
    if library is None:
        raise OSError(f"cannot load {' or '.join(LIBRARIES[target][1])}")

    def call(name, *arguments):
        return getattr(library, LIBRARIES[target][0] + name)(*arguments)

    if target == "cuda":
        options = [f"--gpu-architecture={architecture}", "--std=c++17", "--fmad=false"]
    else:
        options = [f"--offload-arch={architecture}", "-std=c++17", "-O3", "-ffp-contract=off"]
    options = [option.encode() for option in (*options, *more_options)]
    program, size = ctypes.c_void_p(), ctypes.c_size_t()
    call("CreateProgram", ctypes.byref(program), text.encode(), b"kernels", 0, None, None)
    status = call(
        "CompileProgram", program, len(options), (ctypes.c_char_p * len(options))(*options)
    )
    call("GetProgramLogSize", program, ctypes.byref(size))
    log = ctypes.create_string_buffer(size.value + 1)
    call("GetProgramLog", program, log)
    kind = "CUBIN" if target == "cuda" else "Code"
    binary = b""
    if status == 0:
        call(f"Get{kind}Size", program, ctypes.byref(size))
        binary = ctypes.create_string_buffer(size.value)
        call(f"Get{kind}", program, binary)
    call("DestroyProgram", ctypes.byref(program))
    return bytes(binary), log.value.decode(errors="replace")


def spills(sources, architecture):
    """For each kernel, the bytes of a thread's variables that are not in registers."""
    is_cuda = target_of(architecture) == "cuda"
    option = "--ptxas-options=-v" if is_cuda else "-Rpass-analysis=kernel-resource-usage"
    worked, log = compile_text(batched(sources), architecture, [option])
    if not worked:
        raise RuntimeError(log)
    pattern = (
        r"properties for \S*ringlet_.*\n\D*(\d+) bytes stack"
        if is_cuda
        else r"ScratchSize.*?: (\d+)"
    )
    return [int(size) for size in re.findall(pattern, log)]


def failures(sources, architecture):
    """The messages of each batch that does not compile."""
    sources = sorted(sources)
    batches = [sources[start : start + BATCH] for start in range(0, len(sources), BATCH)]
    outcomes = [compile_text(batched(batch), architecture) for batch in batches]
    return [log for worked, log in outcomes if not worked]


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("models", nargs="+", type=Path)
    parser.add_argument("--architecture", nargs="+", default=["sm_80", "sm_90", "gfx90a"])
    parser.add_argument("--precision", default="f32")
    arguments = parser.parse_args()
    sources = {
        target: set().union(*(kernels_of(m, target, arguments.precision) for m in arguments.models))
        for target in set(map(target_of, arguments.architecture))
    }
    status = 0
    for architecture in arguments.architecture:
        kernels = sources[target_of(architecture)]
        logs = failures(kernels, architecture)
        print(*logs, sep="\n", end="")
        print(
            f"{architecture}: {len(kernels)} kernels,",
            "FAILED" if logs else "all compiled",
            flush=True,
        )
        status |= bool(logs)
    return status


if __name__ == "__main__":
    sys.exit(main())
