"""The CUDA and HIP drivers, on the pretend GPU of tests/gpu/mock and against the real headers."""

import json
import os
import re
import shutil
import subprocess
import sys
from collections import Counter
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pytest
from onnx import TensorProto
from onnx.numpy_helper import from_array, to_array
from onnx.reference import ReferenceEvaluator

import casekit
import native_kit
from casekit import Case, parse
from compile_kernels import find_compiler
from gpu_kit import only_in_whole
from harness import PROGRAM, save
from look_alikes import merged_decoder, selective_scan, table_reader
from make_kernel_models import float16_squares, large_sums, one_number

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
        log.write_text("")
        settings.setdefault("LD_LIBRARY_PATH", self.folder)
        settings |= {
            "MOCK_GPU_LOG": log,
            "RINGLET_CACHE_DIR": self.folder / "cache",
            "RINGLET_DEBUG": f"verify,no_host_floats,{debug}",
        }
        settings.setdefault("ROCM_PATH", self.folder / "rocm")
        environment = os.environ | {name: str(value) for name, value in settings.items()}
        done = subprocess.run(
            [program, *map(str, words)], capture_output=True, text=True, env=environment
        )
        self.printed = done.stdout + done.stderr
        assert done.returncode == status, self.printed
        calls = Counter({name: int(n) for name, n in map(str.split, log.read_text().splitlines())})
        assert calls["leaked_bytes"] == 0
        assert calls["cuCtxPushCurrent_v2"] == calls["cuCtxPopCurrent_v2"]
        assert calls["hip_error_kept"] == calls["hip_error_taken"]
        return calls

    def device(self, target, **settings):
        self.run("devices", "--json", **settings)
        return next(e for e in json.loads(self.printed)["devices"] if e["target"] == target)

    def verify(self, builder, *flags, target="cuda", debug="lazy", **settings):
        folder = casekit.write(self.folder, builder)
        return self.run("verify", folder, "--target", target, *flags, debug=debug, **settings)


@pytest.fixture(scope="module")
def mock_library(tmp_path_factory):
    folder = tmp_path_factory.mktemp("mock")
    shared = [COMPILER, "-std=c++20", "-shared", "-fPIC"]
    kernel = [*shared, "-O1", "-w", "-ffp-contract=off", "-fno-strict-aliasing"]
    kernel += [
        "-fsanitize=alignment",
        "-fsanitize-undefined-trap-on-error",
    ]  # As NVIDIA's chips do.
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


def test_applications_of_migraphx_get_hip(machine, tmp_path):
    text = "main (int64[n] shape) => (float[n] y) { x = Cast <to = 1> (shape)  y = Add (x, x) }"
    model = save(tmp_path, text)
    script = """if True:
        import sys, onnxruntime as ort, ringlet.migraphx as migraphx
        name = ort.get_available_providers()[0]
        session = ort.InferenceSession(sys.argv[1], providers=[(name, {"migraphx_fp16_enable": 1})])
        assert session.get_providers() == [name, "CPUExecutionProvider"]
        print(name, int(session.run(None, {"shape": [1]})[0][0]), sep="\\n")

        program = migraphx.parse_onnx(sys.argv[1])
        migraphx.quantize_fp16(program)
        program.compile(migraphx.get_target("gpu"))
        migraphx.save(program, sys.argv[2])
        loaded = migraphx.load(sys.argv[2]).model
        assert (loaded._options["target"], loaded.precision) == (b"hip", "f16")
        """
    native = [native_kit.build_linked(tmp_path / "native"), "migraphx", f"open={model}", "run=1"]
    for words in [sys.executable, "-c", script, model, tmp_path / "saved"], native:
        calls = machine.run("exec", "--target", "hip", "--", *words, debug="lazy")
        assert machine.printed.startswith("MIGraphXExecutionProvider\n2\n")
        assert "for MIGraphXExecutionProvider, with precision=f16, target=hip" in machine.printed
        assert calls["hipModuleLaunchKernel"] > 0
    machine.run("time", "--onnx", model, "--gpu", "-n", 1, debug="lazy")
    assert re.search("^target +hip", machine.printed, re.MULTILINE)


def test_devices_lists_what_was_found(machine):
    assert machine.device("cuda")["software"] == ["NVRTC 0.1", "cuBLASLt 0.1", "cuDNN 0.1"]
    assert machine.device("hip")["name"] == "Mock GPU"


@pytest.fixture(scope="module")
def decoy(tmp_path_factory):
    """A library that loads, and has no functions."""
    path = tmp_path_factory.mktemp("decoy") / "decoy.so"
    subprocess.run([COMPILER, "-shared", "-xc++", os.devnull, "-o", path], check=True)
    return path


def install(library, folder, *names):
    folder.mkdir(parents=True, exist_ok=True)
    for name in names:
        (folder / name).symlink_to(library)


def in_site_packages(folder):
    """Installs the command in a folder of packages, and gives its path."""
    (folder / "ringlet/bin").mkdir(parents=True)
    return shutil.copy(PROGRAM, folder / "ringlet/bin")


@pytest.mark.parametrize(
    ("place", "suffix", "release"),
    [
        ("_rocm_sdk_core/lib", ".so.7", 7),
        ("torch/lib", ".so", 6),
        ("rocm/lib", ".so.6", 6),
        ("rocm/lib", ".so.8", 8),
    ],
)
def test_rocm_is_taken_whole_from_one_place(mock_library, decoy, tmp_path, place, suffix, release):
    machine = Machine(decoy, tmp_path, ["libamdhip64.so.7", f"libhiprtc.so.{release}"])
    install(mock_library, tmp_path / place, f"libamdhip64{suffix}", f"libhiprtc{suffix}")
    settings = {"ROCM_PATH": tmp_path / "rocm", "MOCK_GPU_ROCM": release}
    found = machine.device("hip", program=in_site_packages(tmp_path), **settings)
    assert found["usable"], found


def test_runtime_that_the_process_has_is_preferred_to_a_newer(mock_library, decoy, tmp_path):
    machine = Machine(mock_library, tmp_path, ["libamdhip64.so.6", "libhiprtc.so.6"])
    install(decoy, tmp_path, "libamdhip64.so.8")
    assert "libamdhip64.so.8 is too old" in machine.device("hip")["error"]
    assert machine.device("hip", LD_PRELOAD="libamdhip64.so.6", MOCK_GPU_ROCM=6)["usable"]


def test_library_that_is_there_but_does_not_load_is_named(mock_library, tmp_path):
    machine = Machine(mock_library, tmp_path, ["libamdhip64.so.7"])
    (tmp_path / "libhiprtc.so.99").write_text("cut short")
    error = machine.device("hip", MOCK_GPU_ROCM=99)["error"]
    assert f"cannot be loaded: {tmp_path}/libhiprtc.so.99" in error
    error = machine.device("hip", MOCK_GPU_ROCM=98)["error"]
    assert "(there is no libhiprtc.so or libhiprtc.so.98)" in error


def test_cuda_libraries_are_found_in_their_wheels(mock_library, tmp_path):
    machine = Machine(mock_library, tmp_path, ["libcuda.so.1"])
    install(mock_library, tmp_path / "nvidia/cu13/lib", "libnvrtc.so.13", "libcublasLt.so.13")
    install(mock_library, tmp_path / "nvidia/cudnn/lib", "libcudnn.so.9")
    found = machine.device("cuda", program=in_site_packages(tmp_path))
    assert found["software"] == ["NVRTC 0.1", "cuBLASLt 0.1", "cuDNN 0.1"]


@pytest.mark.parametrize(("chip", "is_known"), [(90, True), (86, False), (120, False)])
def test_chip_that_nvrtc_does_not_know_is_given_ptx(machine, chip, is_known):
    calls = machine.verify(merged_decoder, MOCK_GPU_CHIP=chip)
    assert calls["nvrtcGetCUBIN" if is_known else "nvrtcGetPTX"] == calls["cuModuleLoadData"] > 0


def test_chip_that_nvrtc_has_dropped_is_a_clear_error(machine):
    install(machine.folder / "libnvrtc.so.13", machine.folder, "libnvrtc.so.12")
    error = machine.device("cuda", MOCK_GPU_CHIP=61)["error"]
    assert "NVRTC 12 does not compile for a chip as old as sm_61" in error


@pytest.mark.parametrize(
    ("target", "wait"), [("cuda", "cuStreamSynchronize"), ("hip", "hipStreamSynchronize")]
)
def test_run_waits_only_at_its_end(machine, target, wait):
    calls = machine.verify(merged_decoder, target=target)
    assert calls[wait] == 3  # For the weights, and for each of two runs.


@pytest.mark.parametrize(
    ("target", "prefix", "launch"),
    [("cuda", "cu", "cuLaunchKernel"), ("hip", "hip", "hipModuleLaunchKernel")],
)
def test_loop_is_replayed_with_its_offsets_in_a_table(machine, target, prefix, launch):
    plain = machine.verify(selective_scan, target=target, debug="lazy,skip=fuse_steps,skip=graphs")
    calls = machine.verify(selective_scan, target=target, debug="lazy,skip=fuse_steps")
    graphs = calls[f"{prefix}GraphLaunch"]
    assert plain[f"{prefix}GraphLaunch"] == plain["launch_from_table"] == 0
    assert plain[f"{prefix}StreamSynchronize"] == calls[f"{prefix}StreamSynchronize"] == 3
    assert calls[f"{prefix}GraphInstantiateWithFlags"] == 1
    assert calls["launch_from_table"] > 8 * graphs
    assert calls[launch] - calls["captured_launch"] + graphs < plain[launch] / 2


@pytest.mark.parametrize(("target", "prefix"), [("cuda", "cu"), ("hip", "hip")])
def test_graph_serves_changing_lengths_with_one_copy(machine, target, prefix):
    text = """main (float[n, 300] x) => (float[n, 300] y) {
        a = Softmax (x)
        b = Exp (a)
        c = Softmax <axis = 0> (b)
        d = Sqrt (c)
        y = Softmax (d)
    }"""

    def counts(runs):
        def growing(draw):
            case = evaluated(text, [(1, 300)])(draw)
            return Case(case.model, case.expect, [[draw(2 + i % 7, 300)] for i in range(runs)])

        return machine.verify(growing, target=target, debug="lazy,skip=fuse_steps")

    fewer = counts(14)
    more = counts(21) - fewer
    assert more[f"{prefix}GraphLaunch"] == more[f"{prefix}StreamSynchronize"] == 7
    copies = sum(count for name, count in more.items() if "HtoD" in name)
    assert copies == 2 * 7  # The input, and the table.
    assert [name for name in more if "Graph" in name or "Kernel" in name] == [
        f"{prefix}GraphLaunch"
    ]


@pytest.mark.parametrize(
    ("target", "launch"), [("cuda", "cuLaunchKernel"), ("hip", "hipModuleLaunchKernel")]
)
def test_loop_is_one_launch(machine, target, launch):
    # One for each of two runs, and one that stores the few bytes of the first state.
    assert machine.verify(selective_scan, target=target)[launch] == 3


@pytest.mark.parametrize(("target", "dtype"), [("cuda", "float16"), ("hip", "float")])
def test_product_normalises_its_own_rows(machine, target, dtype):
    text = f"""main ({dtype}[n, 300] x, {dtype}[300] scale, {dtype}[300, 9] w)
                   => ({dtype}[n, 9] y) {{
        normal = LayerNormalization (x, scale)
        y = MatMul (normal, w)
    }}"""

    def normed(draw):
        case = evaluated(text, [(3, 300), (300,), (300, 9)])(draw)
        kind = "f2" if dtype == "float16" else "f4"
        return Case(case.model, case.expect, [[(x / 4).astype(kind) for x in case.inputs[0]]])

    flags = "--atol", 4e-3 if dtype == "float16" else 1e-5
    calls = machine.verify(normed, *flags, target=target, debug="lazy,skip=fuse_steps")
    assert calls["cuLaunchKernel"] + calls["hipModuleLaunchKernel"] == 1


def test_body_that_waits_is_replayed(machine):
    def again_and_again(draw):
        case = table_reader(draw)
        return Case(case.model, case.expect, case.inputs * 3)

    assert machine.verify(again_and_again, debug="lazy,skip=fuse_steps")["cuGraphLaunch"] > 0


def evaluated(text, shapes, runs=1, **weights):
    """A case whose outputs are those of ONNX's own evaluator, on new inputs in each run."""

    def products(draw):
        model = parse(text, **{name: draw(*shape) / 8 for name, shape in weights.items()})
        names = [port.name for port in model.graph.input]

        def expect(*values):
            return ReferenceEvaluator(model).run(None, dict(zip(names, values, strict=True)))

        return Case(model, expect, [[draw(*each) for each in shapes] for _ in range(runs)])

    return products


def layers(runs=1, first="Relu", second="Identity"):
    text = f"""main (float[1, 16, h, w] x) => (float[1, h, w, 128] y) {{
        a = Conv <pads = [1, 1, 1, 1]> (x, filters, bias)
        b = {first} (a)
        pixels = Transpose <perm = [0, 2, 3, 1]> (b)
        c = MatMul (pixels, matrix)
        d = Add (c, shift)
        y = {second} (d)
    }}"""
    weights = {"filters": (32, 16, 3, 3), "bias": (32,), "matrix": (32, 128), "shift": (128,)}
    return evaluated(text, [(1, 16, 10, 32)], runs, **weights)


def test_library_that_cannot_be_captured_is_called_plainly(machine):
    calls = machine.verify(layers(8, "Tanh", "Tanh"), MOCK_GPU_CANNOT_CAPTURE=1)
    assert calls["cuStreamBeginCapture_v2"] == calls["cuStreamEndCapture"] > 0
    assert (calls["cuGraphLaunch"], calls["f32_product"]) == (0, 8)


def test_whole_run_is_replayed_with_its_library_calls(machine):
    calls = machine.verify(layers(8, "Tanh", "Tanh"))
    assert calls["cuGraphLaunch"] >= 4
    assert 0 < calls["f32_product"] == calls["f32_convolution"] < 8


def residual_block(draw):
    text = """main (float[1, 16, h, w] x) => (float[1, h, w, 128] y) {
        a = Conv <pads = [1, 1, 1, 1]> (x, first, first_bias)
        b = Conv <pads = [1, 1, 1, 1]> (a, second, second_bias)
        c = Add (b, a)
        d = Relu (c)
        pixels = Transpose <perm = [0, 2, 3, 1]> (d)
        e = MatMul (pixels, up)
        f = Add (e, shift)
        g = Relu (f)
        h = MatMul (g, square)
        i = Add (h, g)
        y = Add (i, shift)
    }"""
    weights = {"first": (32, 16, 3, 3), "second": (32, 32, 3, 3), "up": (32, 128)}
    weights |= {"square": (128, 128), "first_bias": (32,), "second_bias": (32,), "shift": (128,)}
    case = evaluated(text, [(1, 16, 10, 32)], 2, **weights)(draw)
    case.inputs[1][0][0, 3, 4, 5] = np.nan
    return case


@pytest.mark.parametrize(("settings", "passes"), [({}, 0), ({"MOCK_GPU_LOSES_NAN": 1}, 2)])
def test_libraries_apply_an_epilogue_if_it_keeps_nan(machine, settings, passes):
    machine.verify(residual_block, "--atol", 1e-4, **settings)
    folder = machine.folder / "residual_block"
    words = ["--data", folder / "test_data_set_0", "--target", "cuda", "--runs", 1, "--json"]
    machine.run("profile", folder / "model.onnx", *words, debug="lazy", **settings)
    assert json.loads(machine.printed)["launches"] == 1 + 4 + passes  # The first transposes.


def test_libraries_apply_a_float16_models_epilogues(machine):
    def halves(draw):
        case = residual_block(draw)
        for port in *case.model.graph.input, *case.model.graph.output:
            port.type.tensor_type.elem_type = TensorProto.FLOAT16
        for weight in case.model.graph.initializer:
            weight.CopyFrom(from_array(to_array(weight).astype("f2") / 2, weight.name))
        return Case(case.model, case.expect, [[case.inputs[0][0].astype("f2")]])

    machine.verify(halves, "--atol", 2e-2)
    words = ["--data", machine.folder / "halves/test_data_set_0", "--target", "cuda", "--runs", 1]
    machine.run("profile", machine.folder / "halves/model.onnx", *words, "--json", debug="lazy")
    assert json.loads(machine.printed)["launches"] == 1 + 4


def test_epilogue_that_cudnn_refuses_is_a_second_pass(machine):
    text = """main (float[2, 16, 20, 30] x) => (float[2, 32, 18, 28] y) {
        a = Conv <group = 2> (x, w, b)
        y = Relu (a)
    }"""
    case = evaluated(text, [(2, 16, 20, 30)], 2, w=(32, 8, 3, 3), b=(32,))
    assert machine.verify(case)["f32_convolution"] == 2


def test_tuning_tries_the_library_against_the_kernel(machine):
    text = "main (float[4, 128] x) => (float[4, 128] y) { y = MatMul (x, w) }"
    case = evaluated(text, [(4, 128)], w=(128, 128))
    assert machine.verify(case)["f32_product"] == 0
    assert machine.verify(case, "--tune")["f32_product"] > 0


@pytest.mark.parametrize("target", ["cuda", "hip"])
def test_runs_on_a_stream_of_the_callers(machine, target):
    script = Path(__file__).with_name("device_streams.py")
    path = os.pathsep.join(sys.path)
    machine.run(
        "-W", "error", script, target, program=sys.executable, debug="lazy", PYTHONPATH=path
    )


@pytest.mark.parametrize(
    ("precision", "product", "convolution", "tolerance"),
    [
        ("f32", "f32", "f32", 1e-5),
        ("tf32", "tf32", "tf32", 1e-5),
        ("f16", "narrow", "tf32", 1e-2),
        ("bf16", "narrow", "tf32", 1e-1),
    ],
)
def test_tensor_cores_are_used_only_if_asked_for(
    machine, precision, product, convolution, tolerance
):
    folder = casekit.write(machine.folder, layers())
    words = "--target", "cuda", "--precision", precision
    machine.run("verify", folder, *words, "--atol", tolerance, debug="lazy")
    # That also ran the model in float32, to report the cost.
    calls = machine.run("run", folder / "model.onnx", *words, debug="lazy")
    used = {name for name in calls if name.endswith(("_product", "_convolution"))}
    assert used == {f"{product}_product", f"{convolution}_convolution"}


@pytest.mark.parametrize("precision", ["f16", "bf16"])
def test_libraries_keep_sums_and_epilogues_in_float32(machine, precision):
    calls = machine.verify(large_sums, "--precision", precision, "--rtol", 0, "--atol", 0)
    assert (calls["narrow_product"], calls["tf32_convolution"]) == (2, 1)


def test_all_users_of_a_float16_value_see_one_number(machine):
    assert machine.verify(one_number)["narrow_product"] == 1


def test_float16_model_computes_in_float32_between_its_products(machine):
    machine.verify(float16_squares, "--atol", 4e-3)


def test_printed_kernels_serve_when_the_libraries_do_not(machine):
    calls = machine.verify(layers(), debug="lazy,skip=cublas,skip=cudnn")
    assert calls["f32_product"] == calls["f32_convolution"] == 0
    calls = machine.verify(layers(runs=2), MOCK_GPU_NO_HANDLES=1)
    assert (calls["library_handle"], calls["f32_product"], calls["f32_convolution"]) == (2, 0, 0)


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
    ("target", "prefix", "units"), [("cuda", "nvrtc", 2), ("hip", "hiprtc", 1)]
)
def test_kernels_are_compiled_together_at_load_and_only_once_ever(machine, target, prefix, units):
    def compilations():
        flags = "--threads", 2
        return machine.verify(merged_decoder, *flags, target=target, debug="")[compiling]

    compiling = f"{prefix}CompileProgram"
    path = casekit.write(machine.folder, merged_decoder) / "model.onnx"
    assert machine.run("compile", path, "--target", target, "--threads", 2)[compiling] == units
    files = sorted((machine.folder / "cache" / "kernels").iterdir(), key=os.path.getsize)
    assert len(files) > units + 2
    assert compilations() == 0

    # The smallest file names a kernel's unit, and the largest is a unit.
    for file, kept in (files[0], 0), (files[-1], -2):
        file.write_bytes(file.read_bytes()[:kept])
        assert 0 < compilations() <= units
        assert compilations() == 0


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
    calls = machine.run(*words, status=3, debug="lazy", **{setting: 2000})
    assert bool(calls["hip_error_kept"]) == ((target, setting) == ("hip", "MOCK_GPU_BYTES"))
    assert re.search(message, machine.printed)


def test_device_that_does_not_exist_is_a_clear_error(machine):
    path = casekit.write(machine.folder, selective_scan) / "model.onnx"
    machine.run("compile", path, "--target", "cuda:1", status=3)
    assert "cannot use the cuda target: there is no device 1; the last is 0" in machine.printed


needs_nvrtc = pytest.mark.skipif(
    not (TOOLKIT / "lib64" / "libnvrtc.so.13").exists(), reason="needs NVRTC 13"
)


def binaries_for(machine, target, **settings):
    model = parse("main (float[n] x) => (float[n] y) { y = Tanh (x) }")
    path = save(machine.folder, model)
    calls = machine.run("compile", path, "--target", target, "--threads", 1, **settings)
    files = [file.read_bytes() for file in (machine.folder / "cache" / "kernels").iterdir()]
    binaries = [content for content in files if len(content) > 200]
    assert len(binaries) == calls["cuModuleLoadData"] + calls["hipModuleLoadData"] == 1
    assert len(files) > 3
    return binaries


@needs_nvrtc
@pytest.mark.parametrize(("chip", "mark"), [(80, b"\x7fELF"), (99, b".target sm_90\n")])
def test_real_nvrtc_is_called_as_it_expects(mock_library, tmp_path, chip, mark):
    machine = Machine(mock_library, tmp_path, DRIVERS)
    assert all(mark in binary for binary in binaries_for(machine, "cuda", MOCK_GPU_CHIP=chip))


@needs_nvrtc
def test_older_nvrtc_serves_a_chip_that_the_newer_has_dropped(mock_library, tmp_path):
    machine = Machine(mock_library, tmp_path, ["libcuda.so.1", "libnvrtc.so.12"])
    assert machine.device("cuda", MOCK_GPU_CHIP=80)["software"][0].startswith("NVRTC 13.")
    assert machine.device("cuda", MOCK_GPU_CHIP=70)["software"][0] == "NVRTC 0.1"


def test_real_hiprtc_is_called_as_it_expects(mock_library, tmp_path):
    compiler = find_compiler("hip")
    if compiler is None:
        pytest.skip("needs hiprtc")
    release = compiler._name.rpartition(".")[2]
    machine = Machine(mock_library, tmp_path, [f"libamdhip64.so.{release}"])
    path = f"{tmp_path}:{os.environ.get('LD_LIBRARY_PATH', '')}"
    binaries = binaries_for(machine, "hip", LD_LIBRARY_PATH=path, MOCK_GPU_ROCM=release)
    assert all(b"gfx90a:sramecc+:xnack-" in binary for binary in binaries)


def run_script(machine, name, *words):
    """Gives the JSON that it prints."""
    paths = os.pathsep.join([str(ROOT / "tests" / "cases"), os.environ.get("PYTHONPATH", "")])
    script = Path(__file__).with_name(name)
    machine.run(script, *words, program=sys.executable, debug="lazy", PYTHONPATH=paths)
    return json.loads(machine.printed)


@pytest.mark.parametrize("memory", ["cuda", pytest.param("hip", marks=only_in_whole)])
def test_provider_keeps_bound_caches_on_the_device(machine, memory):
    first, *later = run_script(machine, "device_binding.py", memory)
    assert max(later) < 100 < first


@only_in_whole
@pytest.mark.skipif(not find_spec("onnxruntime_genai"), reason="needs onnxruntime-genai")
def test_genai_keeps_its_caches_on_the_device(machine):
    expected, tokens, uploads, declined = run_script(machine, "genai_on_device.py", machine.folder)
    assert (tokens, declined) == (expected, {})
    # A cache has 16 KiB. The first decoding step also clears the counters of split kernels.
    assert 0 < max(uploads[2:]) < 4096
