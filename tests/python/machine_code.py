"""Checks the machine code of products and attention, for chips of AMD and NVIDIA. Needs no GPU.

python tests/python/machine_code.py [--architecture gfx942 sm_80] [--model gemm] [--dtype float]

No kernel may spill to memory, or wait for its loads one by one. Each float16 model must have a
kernel for matrix cores. After its barrier, that must ask memory for the next tiles, 16 bytes at a
time, and then multiply the present ones before it waits for any of that.

AMD's chips need hiprtc and comgr, on LD_LIBRARY_PATH. NVIDIA's need NVRTC and nvdisasm.
"""

import argparse
import ctypes
import re
import shutil
import struct
import subprocess
import sys
import sysconfig
import tempfile
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from casekit import parse
from compile_kernels import compile_text, find_compiler, kernels_of, target_of
from harness import save

ARCHITECTURES = ["gfx90a", "gfx942", "gfx1100", "gfx1151", "gfx1201", "sm_80", "sm_90"]

GEMM = """main ({0}[m, k] x, {0}[k, 768] w, {0}[768] b) => (y) {{
    p = MatMul (x, w)
    s = Add (p, b)
    y = Gelu (s)
}}"""
CONVOLUTION = """main ({0}[n, c, h, w] x, {0}[f, c, 3, 3] filters, {0}[f] b) => (y) {{
    s = Conv <pads = [1, 1, 1, 1]> (x, filters, b)
    y = Relu (s)
}}"""
QUANTISED = """main ({0}[m, 64] x) => (y) {{
    y = com.microsoft.MatMulNBits <K = 64, N = 256, block_size = 32> (x, codes, scales)
}}"""
MASKED = """main ({0}[b, m, 64] q, {0}[b, n, 64] k, {0}[b, n, 64] v, {0}[m, n] mask) => (y) {{
    t = Transpose <perm = [0, 2, 1]> (k)
    p = MatMul (q, t)
    s = Add (p, mask)
    weights = Softmax (s)
    y = MatMul (weights, v)
}}"""
CAUSAL = """main ({0}[b, 8, m, 128] q, {0}[b, 2, n, 128] k, {0}[b, 2, n, 128] v) => (y) {{
    y = Attention <is_causal = 1> (q, k, v)
}}"""
# Extents are symbols, so that each model prints its kernels for every size.
MODELS = {
    "gemm": GEMM,
    "convolution": CONVOLUTION,
    "quantised": QUANTISED,
    "masked_attention": MASKED,
    "causal_attention": CAUSAL,
}
KERNELS = re.compile(r"ringlet_(gemv|gemm_\w+|attention_\w+)\(")


@dataclass(frozen=True)
class Instruction:
    address: int
    text: str
    loads: int = 0
    """The bytes that it asks the device's memory for."""
    releases: int = 1
    """The counter that tells when they have come, as a bit."""
    waits: int = 0
    """The counters that it waits for."""
    spares: int = 0
    """How many of the latest loads it does not wait for."""
    multiplies: bool = False
    is_barrier: bool = False
    target: int | None = None
    falls_through: bool = True


def sources_of(name, target, dtype="float16"):
    """Those of the model's kernels that multiply."""
    scales = np.ones(512, np.float32 if dtype == "float" else dtype)
    model = parse(MODELS[name].format(dtype), codes=np.ones((256, 2, 16), np.uint8), scales=scales)
    model.opset_import[0].version = 23
    model.opset_import.add(domain="com.microsoft", version=1)
    with tempfile.TemporaryDirectory() as folder:
        return sorted(filter(KERNELS.search, kernels_of(save(Path(folder), model), target)))


def text_section(binary):
    table, size, count, names = struct.unpack_from("<Q10xHHH", binary, 0x28)
    sections = [struct.unpack_from("<I20xQQ", binary, table + i * size) for i in range(count)]
    start = sections[names][1]
    return next(
        binary[at : at + n] for name, at, n in sections if binary[start + name :][:6] == b".text\0"
    )


def find_comgr():
    for release in (3, 2):
        try:
            return ctypes.CDLL(f"libamd_comgr.so.{release}")
        except OSError:
            continue
    return None


def amd_lines(code, architecture):
    """The address, size and text of each instruction."""
    word, pointer = ctypes.c_uint64, ctypes.c_void_p
    printed = []

    @ctypes.CFUNCTYPE(word, word, pointer, word, pointer)
    def read(start, to, size, _):
        ctypes.memmove(to, code[start : start + size], len(code[start : start + size]))
        return len(code[start : start + size])

    keep = ctypes.CFUNCTYPE(None, ctypes.c_char_p, pointer)(lambda text, _: printed.append(text))
    ignore = ctypes.CFUNCTYPE(None, word, pointer)(lambda *_: None)
    comgr, info, size, address = find_comgr(), word(), word(), 0
    isa = f"amdgcn-amd-amdhsa--{architecture}".encode()
    assert comgr.amd_comgr_create_disassembly_info(isa, read, keep, ignore, ctypes.byref(info)) == 0
    while address < len(code):
        assert not comgr.amd_comgr_disassemble_instruction(
            info, word(address), None, ctypes.byref(size)
        )
        yield address, size.value, printed.pop().decode().strip()
        address += size.value


def amd_instructions(binary, architecture):
    for address, size, text in amd_lines(text_section(binary), architecture):
        load = re.match(r"(?:global|flat|buffer)_load_(\w+)", text)
        wait = re.search(r"(?:vmcnt\(|s_wait_loadcnt\w* )(\w+)", text)
        jump = re.match(r"s_c?branch\w* (\d+)", text)
        yield Instruction(
            address,
            text,
            loads=0 if not load else 16 if load[1] in ("dwordx4", "b128") else 4,
            waits=bool(wait),
            spares=int(wait[1], 0) >> 8 * ("dscnt" in text) if wait else 0,
            multiplies=text.startswith(("v_mfma", "v_wmma")),
            is_barrier=text.split()[0] in ("s_barrier", "s_barrier_wait"),
            target=jump and address + size + 4 * ctypes.c_int16(int(jump[1])).value,
            falls_through=not text.startswith(("s_branch", "s_endpgm")),
        )


def find_nvdisasm():
    wheel = Path(sysconfig.get_path("purelib"), "nvidia", "cu13", "bin")
    return shutil.which("nvdisasm") or shutil.which("nvdisasm", path=wheel)


def nvidia_instructions(binary):
    """There is no instruction for waiting. Each names the scoreboards that it waits for, in bits
    116 to 121, and a load names the one that it will release, in bits 110 to 112."""
    with tempfile.NamedTemporaryFile() as file:
        Path(file.name).write_bytes(binary)
        listing = subprocess.check_output([find_nvdisasm(), "-c", "-hex", file.name], text=True)
    labels = dict(re.findall(r"^(\.L\w+):\n(?:\..*\n)*\s*/\*(\w+)\*/", listing, re.MULTILINE))
    for address, text, high in re.findall(r"/\*(\w+)\*/\s+(.*?) ?;.*\n\s*/\* 0x(\w+) \*/", listing):
        jump = re.search(r"BRA.*`\((\.L\w+)\)", text)
        yield Instruction(
            int(address, 16),
            text,
            loads=0 if not re.search(r"\bLDG?\.E", text) else 16 if ".128" in text else 4,
            waits=int(high, 16) >> 52 & 63,
            releases=1 << (int(high, 16) >> 46 & 7),
            multiplies="HMMA" in text,
            is_barrier="BAR.SYNC" in text,
            target=jump and int(labels[jump[1]], 16),
            falls_through=not re.match(r"BRA `|EXIT", text),
        )


def can_check(architecture):
    target = target_of(architecture)
    disassembler = find_nvdisasm() if target == "cuda" else find_comgr()
    return find_compiler(target) is not None and disassembler is not None


def loads_in_single_file(code):
    """The most loads in a row that are each waited for before the next is asked for."""
    longest, run, flying = 0, 0, []
    for instruction in code:
        awaited = [counter for counter in flying if counter & instruction.waits]
        if len(awaited) > instruction.spares:
            run = run + 1 if len(flying) == 1 else 0
            longest = max(longest, run)
            flying = [counter for counter in flying if not counter & instruction.waits]
            flying += awaited[len(awaited) - instruction.spares :]
        if instruction.loads:
            flying.append(instruction.releases)
    return longest


def best_overlap(code):
    """Over the ways on from a barrier, until a load is waited for: the most 16-byte loads that are
    in flight at a matrix instruction, and how many of those instructions then follow."""
    place = {instruction.address: i for i, instruction in enumerate(code)}
    ways = [(i + 1, 0, 0, 0) for i, instruction in enumerate(code) if instruction.is_barrier]
    seen, best = set(ways), (0, 0)
    while ways:
        i, wide, pending, products = ways.pop()
        instruction = code[i]
        if instruction.is_barrier or instruction.waits & pending:
            continue
        if instruction.loads:
            wide += instruction.loads == 16
            pending |= instruction.releases
        if instruction.multiplies:
            products += 1
            best = max(best, (wide, products))
        following = [i + 1] * instruction.falls_through
        if instruction.target is not None:
            following.append(place[instruction.target])
        states = {(j, wide, pending, products) for j in following if j < len(code)} - seen
        seen |= states
        ways += states
    return best


def examine(source, architecture):
    """Gives a line about the kernel, and its faults."""
    is_cuda = target_of(architecture) == "cuda"
    option = "--ptxas-options=-v" if is_cuda else "-Rpass-analysis=kernel-resource-usage"
    binary, log = compile_text(source, architecture, [option])
    if not binary:
        return "", [log]
    code = list(nvidia_instructions(binary) if is_cuda else amd_instructions(binary, architecture))
    registers = re.search(r"Used (\d+) registers" if is_cuda else r" VGPRs: (\d+)", log)[1]
    spilt = int(re.search(r"(\d+) bytes stack" if is_cuda else r"ScratchSize.*?: (\d+)", log)[1])
    name = KERNELS.search(source)[1]
    tile = "x".join(re.findall(r"#define (?:TILE_ROWS|TILE_COLUMNS|SIDE) (\d+)", source))
    line = f"{name} {tile}".ljust(19) + f"{registers:>4} registers"
    faults = [f"spills {spilt} bytes"] if spilt else []
    # A row's place, then its bounds, then its data are three loads that must wait for each other.
    if (count := loads_in_single_file(code)) > 3:
        faults.append(f"waits for {count} loads one by one")
    if name.endswith("_cores"):
        products = sum(instruction.multiplies for instruction in code)
        wide, overlapped = best_overlap(code)
        line += f", {products} matrix instructions, {overlapped} with {wide} loads in flight"
        # Codes come by the word. A mask is read between attention's two products, where a compiler
        # may also repeat a few instructions in each branch.
        if wide < (2 if "CodeLoader" in source else 4):
            faults.append("waits between a tile's loads")
        if products == 0 or overlapped < products // (3 if "attention" in name else 1):
            faults.append("does not multiply while it loads")
    return line, faults


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--architecture", nargs="+", default=ARCHITECTURES)
    parser.add_argument("--model", nargs="+", choices=MODELS, default=MODELS)
    parser.add_argument("--dtype", choices=["float16", "float"], default="float16")
    arguments = parser.parse_args()
    failures = 0
    for architecture in arguments.architecture:
        if not can_check(architecture):
            parser.error(f"the compiler or the disassembler for {architecture} is not installed")
        for model in arguments.model:
            sources = sources_of(model, target_of(architecture), arguments.dtype)
            if arguments.dtype == "float16" and not any("_cores(" in text for text in sources):
                print(f"{architecture} {model}: FAILED: has no kernel for matrix cores")
                failures += 1
            for source in sources:
                line, faults = examine(source, architecture)
                verdict = f": FAILED: {'; '.join(faults)}" if faults else ""
                print(f"{architecture:8}{model:17}{line}{verdict}", flush=True)
                failures += bool(faults)
    return bool(failures)


if __name__ == "__main__":
    sys.exit(main())
