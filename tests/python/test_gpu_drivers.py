"""The CUDA and HIP drivers, on the pretend GPU of tests/gpu/mock and against the real headers."""

import json
import os
import re
import subprocess
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
from onnx.reference import ReferenceEvaluator

import casekit
from casekit import Case, parse
from harness import PROGRAM
from look_alikes import merged_decoder, selective_scan, table_reader

ROOT = Path(__file__).parents[2]
MOCK = ROOT / "tests" / "gpu" / "mock"
TOOLKIT = Path("/usr/local/cuda")
COMPILER = os.environ.get("CXX", "c++")
DRIVERS = ["libcuda.so.1", "libamdhip64.so.7", "libhiprtc.so.7"]
LIBRARIES = ["libnvrtc.so.13", "libcublasLt.so.13", "libcudnn.so.9"]


class Machine:
    """Runs programs where the mock stands in for the named libraries, and counts their calls."""

    def __init__(self, library, folder, names=(*DRIVERS, *LIBRARIES)):
        self.folder = folder
        for name in names:
            (folder / name).symlink_to(library)

    def run(self, *words, status=0, debug="", program=PROGRAM, **settings):
        log = self.folder / "calls.txt"
        settings |= {
            "LD_LIBRARY_PATH": self.folder,
            "MOCK_GPU_LOG": log,
            "RINGLET_CACHE_DIR": self.folder / "cache",
            "RINGLET_DEBUG": f"verify,no_host_floats,{debug}",
        }
        environment = os.environ | {name: str(value) for name, value in settings.items()}
        done = subprocess.run(
            [program, *map(str, words)], capture_output=True, text=True, env=environment
        )
        self.printed = done.stdout + done.stderr
        assert done.returncode == status, self.printed
        calls = Counter({name: int(n) for name, n in map(str.split, log.read_text().splitlines())})
        assert calls["leaked_bytes"] == 0
        assert calls["cuCtxPushCurrent_v2"] == calls["cuCtxPopCurrent_v2"]
        return calls

    def verify(self, builder, *flags, target="cuda", debug="lazy", **settings):
        folder = casekit.write(self.folder, builder)
        return self.run("verify", folder, "--target", target, *flags, debug=debug, **settings)


@pytest.fixture(scope="module")
def mock_library(tmp_path_factory):
    folder = tmp_path_factory.mktemp("mock")
    shared = [COMPILER, "-std=c++20", "-shared", "-fPIC"]
    kernel = [*shared, "-O1", "-w", "-ffp-contract=off", "-fno-strict-aliasing"]
    # As one file, which compiles the standard headers once.
    (folder / "mock.cpp").write_text("".join(f'#include "{path}"\n' for path in MOCK.glob("*.cpp")))
    flags = [
        f"-I{ROOT / 'src'}",
        f'-DMOCK_GPU_FOLDER="{folder}"',
        f"-DMOCK_GPU_COMPILE=\"{' '.join(kernel)} -include '{MOCK / 'kernel.inc'}'\"",
    ]
    subprocess.run([*shared, *flags, folder / "mock.cpp", "-o", folder / "mock.so"], check=True)
    return folder / "mock.so"


@pytest.fixture
def machine(mock_library, tmp_path):
    return Machine(mock_library, tmp_path)


def test_devices_lists_what_was_found(machine):
    machine.run("devices", "--json")
    found = {entry["target"]: entry for entry in json.loads(machine.printed)["devices"]}
    assert found["cuda"]["software"] == ["NVRTC 0.1", "cuBLASLt 0.1", "cuDNN 0.1"]
    assert (found["hip"]["usable"], found["hip"]["name"]) == (True, "Mock GPU")


@pytest.mark.parametrize(
    ("target", "wait"), [("cuda", "cuStreamSynchronize"), ("hip", "hipStreamSynchronize")]
)
def test_run_waits_only_at_its_end(machine, target, wait):
    calls = machine.verify(merged_decoder, target=target)
    assert calls[wait] == 3  # For the weights, and for each of two runs.


def test_loop_is_replayed_as_a_graph_with_new_arguments(machine):
    plain = machine.verify(selective_scan, debug="lazy,skip=graphs")
    replayed = machine.verify(selective_scan)
    assert plain["cuGraphLaunch"] == 0
    assert plain["cuStreamSynchronize"] == replayed["cuStreamSynchronize"] == 3
    assert replayed["cuGraphInstantiateWithFlags"] == 1
    assert replayed["cuGraphExecKernelNodeSetParams_v2"] > 0
    assert replayed["cuLaunchKernel"] + replayed["cuGraphLaunch"] < plain["cuLaunchKernel"] / 2


def test_body_that_waits_is_replayed(machine):
    def again_and_again(draw):
        case = table_reader(draw)
        return Case(case.model, case.expect, case.inputs * 3)

    assert machine.verify(again_and_again)["cuGraphLaunch"] > 0


def evaluated(text, shapes, runs=1, **weights):
    """A case whose outputs are those of ONNX's own evaluator, on new inputs in each run."""

    def products(draw):
        model = parse(text, **{name: draw(*shape) / 8 for name, shape in weights.items()})
        names = [port.name for port in model.graph.input]

        def expect(*values):
            return ReferenceEvaluator(model).run(None, dict(zip(names, values, strict=True)))

        return Case(model, expect, [[draw(*each) for each in shapes] for _ in range(runs)])

    return products


def layers(runs=1):
    text = """main (float[1, 16, h, w] x) => (float[1, h, w, 128] y) {
        a = Conv <pads = [1, 1, 1, 1]> (x, filters, bias)
        b = Relu (a)
        pixels = Transpose <perm = [0, 2, 3, 1]> (b)
        c = MatMul (pixels, matrix)
        y = Add (c, shift)
    }"""
    weights = {"filters": (32, 16, 3, 3), "bias": (32,), "matrix": (32, 128), "shift": (128,)}
    return evaluated(text, [(1, 16, 10, 32)], runs, **weights)


def test_library_that_cannot_be_captured_is_called_plainly(machine):
    calls = machine.verify(layers(runs=8), MOCK_GPU_CANNOT_CAPTURE=1)
    assert calls["cuStreamBeginCapture_v2"] == calls["cuStreamEndCapture"] > 0
    assert (calls["cuGraphLaunch"], calls["f32_product"]) == (0, 8)


def test_whole_run_is_replayed_with_its_library_calls(machine):
    calls = machine.verify(layers(runs=8))
    assert calls["cuGraphLaunch"] >= 4
    assert calls["cuGraphAddChildGraphNode"] >= 2
    assert 0 < calls["f32_product"] == calls["f32_convolution"] < 8


@pytest.mark.parametrize(
    ("precision", "kind", "tolerance"),
    [
        ("f32", "f32", 1e-5),
        ("tf32", "tf32", 1e-5),
        ("f16", "narrow", 1e-2),
        ("bf16", "narrow", 1e-1),
    ],
)
def test_tensor_cores_are_used_only_if_asked_for(machine, precision, kind, tolerance):
    folder = casekit.write(machine.folder, layers())
    words = "--target", "cuda", "--precision", precision
    machine.run("verify", folder, *words, "--atol", tolerance, debug="lazy")
    # That also ran the model in float32, to report the cost.
    calls = machine.run("run", folder / "model.onnx", *words, debug="lazy")
    used = {name for name in calls if name.endswith(("_product", "_convolution"))}
    assert used == {f"{kind}_product", f"{kind}_convolution"}


def test_printed_kernels_serve_when_the_libraries_do_not(machine):
    calls = machine.verify(layers(), debug="lazy,skip=cublas,skip=cudnn")
    assert calls["f32_product"] == calls["f32_convolution"] == 0


@pytest.mark.parametrize(
    ("a", "b", "transposed", "is_taken"),
    [
        ((1, 3, 96, 64), (1, 3, 64, 80), "", True),
        ((1, 3, 96, 64), (1, 1, 64, 80), "", True),
        ((1, 1, 96, 64), (3, 1, 64, 80), "", True),
        ((1, 3, 64, 96), (1, 3, 80, 64), "ab", True),
        ((1, 3, 64, 96), (1, 1, 64, 80), "a", True),
        ((20, 10, 1, 64), (1, 1, 96, 64), "b", True),
        ((2, 1, 96, 64), (1, 2, 64, 80), "", False),
        ((1, 3, 96, 64), (1, 3, 64, 77), "", False),
        ((1, 1, 9, 4), (1, 1, 4, 8), "", False),
    ],
)
def test_product_of_any_layout(machine, a, b, transposed, is_taken):
    def operand(name):
        return "Transpose <perm = [0, 1, 3, 2]>" if name in transposed else "Identity"

    text = f"""main (float[?, ?, ?, ?] a, float[?, ?, ?, ?] b) => (float[?, ?, ?, ?] y) {{
        left = {operand("a")} (a)
        right = {operand("b")} (b)
        y = MatMul (left, right)
    }}"""
    assert machine.verify(evaluated(text, [a, b]))["f32_product"] == is_taken


@pytest.mark.parametrize(
    ("shape", "filters", "attributes", "is_taken"),
    [
        (
            (2, 16, 41, 30),
            (32, 8, 3, 2),
            "group = 2, strides = [2, 1], dilations = [1, 3], pads = [2, 1, 2, 1]",
            True,
        ),
        ((2, 16, 300), (32, 16, 5), "pads = [2, 2]", True),
        ((2, 16, 300), (32, 16, 5), "pads = [0, 2]", False),
    ],
)
def test_convolution_of_any_window(machine, shape, filters, attributes, is_taken):
    extents = ", ".join("?" * len(shape))
    text = f"main (float[{extents}] x) => (float[{extents}] y) {{ y = Conv <{attributes}> (x, w) }}"
    assert machine.verify(evaluated(text, [shape], w=filters))["f32_convolution"] == is_taken


@pytest.mark.parametrize(
    ("dtype", "precision", "depth", "width", "tolerance"),
    [("float16", "f32", 19, 40, 4e-3), ("float", "bf16", 16, 7, 2e-2)],
)
def test_attention_on_tensor_cores(machine, dtype, precision, depth, width, tolerance):
    text = f"""main ({dtype}[b, m, {depth}] q, {dtype}[b, {depth}, n] k, {dtype}[b, n, {width}] v,
                     {dtype}[m, n] mask) => ({dtype}[b, m, {width}] y) {{
        products = MatMul (q, k)
        scores = Add (products, mask)
        weights = Softmax (scores)
        y = MatMul (weights, v)
    }}"""

    def attention(draw):
        def operands(batch, queries, keys):
            mask = np.where(np.tri(queries, keys, keys // 2), draw(queries, keys), -np.inf)
            q, k = draw(batch, queries, depth) / 2, draw(batch, depth, keys)
            arrays = q, k, draw(batch, keys, width), mask[:, ::-1]
            return [each.astype("f2" if dtype == "float16" else "f4") for each in arrays]

        def expect(q, k, v, mask):
            weights = np.exp(q.astype(float) @ k + mask)
            return [(weights / weights.sum(-1, keepdims=True) @ v).astype(q.dtype)]

        return Case(parse(text), expect, [operands(1, 131, 139), operands(2, 9, 5)])

    flags = ["--precision", precision]
    machine.verify(attention, *flags, "--atol", tolerance)
    path = machine.folder / "attention" / "model.onnx"
    machine.run("compile", path, "--target", "cuda", *flags, "--emit", "kernels")
    assert "ringlet_attention_cores(" in machine.printed


def test_kernels_are_compiled_at_load_and_only_once_ever(machine):
    path = casekit.write(machine.folder, merged_decoder) / "model.onnx"
    first = machine.run("compile", path, "--target", "cuda")["nvrtcCompileProgram"]
    files = sorted((machine.folder / "cache" / "kernels").iterdir())
    assert first == len(files) > 2
    assert machine.verify(merged_decoder, debug="")["nvrtcCompileProgram"] == 0

    files[0].write_bytes(files[0].read_bytes()[:-2])
    files[1].write_bytes(b"")
    assert machine.verify(merged_decoder, debug="")["nvrtcCompileProgram"] == 2


@pytest.mark.parametrize("target", ["cuda", "hip"])
@pytest.mark.parametrize(
    ("setting", "message"),
    [
        (
            "MOCK_GPU_REFUSES",
            r'cannot compile the kernel \w+ for "Mock GPU": .*\n.*refuses to compile',
        ),
        ("MOCK_GPU_BYTES", r'out of memory on "Mock GPU": cannot allocate \d+ bytes'),
    ],
)
def test_failure_is_a_clear_error(machine, target, setting, message):
    folder = casekit.write(machine.folder, selective_scan)
    words = ["run", folder / "model.onnx", "--data", folder / "test_data_set_0", "--target", target]
    machine.run(*words, status=3, debug="lazy", **{setting: 2000})
    assert re.search(message, machine.printed)


def test_device_that_does_not_exist_is_a_clear_error(machine):
    path = casekit.write(machine.folder, selective_scan) / "model.onnx"
    machine.run("compile", path, "--target", "cuda:1", status=3)
    assert "cannot use the cuda target: there is no device 1; the last is 0" in machine.printed


@pytest.mark.skipif(not (TOOLKIT / "lib64" / "libnvrtc.so.13").exists(), reason="needs NVRTC 13")
def test_real_nvrtc_is_called_as_it_expects(mock_library, tmp_path):
    machine = Machine(mock_library, tmp_path, DRIVERS)
    path = casekit.write(tmp_path, merged_decoder) / "model.onnx"
    assert machine.run("compile", path, "--target", "cuda")["cuModuleLoadData"] > 2
    assert all(
        b"\x7fELF" in path.read_bytes() for path in (tmp_path / "cache" / "kernels").iterdir()
    )
