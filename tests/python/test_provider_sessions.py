"""The provider among a session's features: options, logs, threads, binding and EPContext."""

import os
import re
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import onnx
import onnxruntime as ort
import pytest
from onnxruntime.capi.onnxruntime_pybind11_state import InvalidArgument

import ringlet.provider
from casekit import Draw, f32, i64
from harness import save
from provider_kit import (
    FOREIGN,
    FOREIGN_REASON,
    NAME,
    assert_agrees,
    model_of,
    on_cpu,
    on_ringlet,
    session_options,
    wholly_on_ringlet,
    with_no_workers_yet,
)

ROOT = Path(__file__).parents[2]
draw = Draw("sessions")
WEIGHTS = draw(256, 256) / 16
FEED = {"x": draw(96, 256)}  # Enough work to be shared among threads.


def products(middle="Relu"):
    text = f"""main (float[n,256] x) => (float[n,256] y) {{
      a = MatMul (x, w)
      b = {middle} (a)
      y = MatMul (b, w)
    }}"""
    return model_of(text, w=WEIGHTS)


def check_products(session, middle="Relu"):
    assert_agrees(session.run(None, FEED), on_cpu(products(middle)).run(None, FEED))


each_placement = pytest.mark.parametrize("middle", ["Relu", FOREIGN], ids=["whole", "mixed"])


def test_registering_twice_lists_one_device():
    ringlet.provider.register()
    ringlet.provider.register()
    names = [device.ep_name for device in ort.get_ep_devices()]
    assert [name for name in names if "Ringlet" in name] == ringlet.provider.get_ep_names()


def test_old_host_is_refused(monkeypatch):
    monkeypatch.setattr(ort, "__version__", "1.26.0")
    with pytest.raises(RuntimeError, match=r"needs ONNX Runtime 1\.27 or later"):
        ringlet.provider.register()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (
            {"thread": 2},
            'no option "thread"; the options are target, threads, precision, calibration',
        ),
        ({"threads": "two"}, "threads must be a whole number"),
        ({"threads": -1}, "threads must be from 1"),
        ({"target": "abacus"}, 'no target "abacus"'),
        ({"precision": "f7"}, 'precision "f7"'),
    ],
)
def test_bad_option_is_an_error(options, message):
    with pytest.raises(Exception, match=message):
        on_ringlet(products(), options)


def test_reference_target():
    check_products(wholly_on_ringlet(products(), {"target": "reference", "precision": "f32"}))


def test_cache_is_filled_once_and_then_read(tmp_path):
    def entries():
        check_products(wholly_on_ringlet(products(), {"cache": str(tmp_path)}))
        return [(path.name, path.stat().st_ino) for path in tmp_path.iterdir()]

    first = entries()
    assert len(first) == 1
    assert entries() == first


def test_cache_that_cannot_be_written_is_a_warning(tmp_path, capfd):
    (tmp_path / "file").touch()
    options = {"cache": str(tmp_path / "file" / "cache")}
    check_products(wholly_on_ringlet(products(), options, log_severity_level=2))
    assert "cache" in capfd.readouterr().err


@pytest.mark.parametrize(
    ("middle", "severity", "lines"),
    [
        ("Relu", 2, []),
        ("Relu", 1, ["3 of 3 nodes, as 1 fused node"]),
        (
            FOREIGN,
            2,
            [f'2 of 3 nodes, as 2 fused nodes. Declined: {FOREIGN_REASON} (SampleOp "b")'],
        ),
    ],
)
def test_placement_is_logged_once(capfd, middle, severity, lines):
    session = on_ringlet(products(middle), log_severity_level=severity)
    session.run(None, FEED)
    assert re.findall(r"Ringlet runs ([^\x1b\n]*)", capfd.readouterr().err) == lines


def test_function_that_is_about_to_be_inlined_is_not_logged_as_declined(capfd):
    text = """main (float[n] x) => (float[n] y) { y = local.Twice (x) }
    <domain: "local", opset_import: ["" : 18]> Twice (a) => (b) { b = Add (a, a) }"""
    wholly_on_ringlet(text, log_severity_level=2).run(None, {"x": draw(2)})
    assert capfd.readouterr().err == ""


@pytest.mark.parametrize(
    ("middle", "options", "session_threads", "added"),
    [("Relu", {}, 1, 0), ("Relu", {"threads": 2}, 1, 1), (FOREIGN, {}, 2, 1)],
    ids=["follows the session", "own count", "borrows the host's"],
)
@with_no_workers_yet
def test_threads(middle, options, session_threads, added):
    before = set(os.listdir("/proc/self/task"))
    session = on_ringlet(products(middle), options, intra_op_num_threads=session_threads)
    session.run(None, FEED)
    assert len(set(os.listdir("/proc/self/task")) - before) == added
    check_products(session, middle)


@pytest.mark.skipif(len(os.sched_getaffinity(0)) == 1, reason="there is one core")
@with_no_workers_yet
def test_workers_that_queue_behind_other_sessions_are_still_counted():
    def threads_added_by(make_session):
        before = set(os.listdir("/proc/self/task"))
        session = make_session(products("Relu"), intra_op_num_threads=0)
        for other in others:
            other.run(None, FEED)  # Its workers go on spinning.
        session.run(None, FEED)
        return len(set(os.listdir("/proc/self/task")) - before)

    others = [on_cpu(products("Relu"), intra_op_num_threads=0) for _ in range(24)]
    of_the_host = threads_added_by(on_cpu)
    assert threads_added_by(on_ringlet) > of_the_host


@each_placement
def test_concurrent_runs(middle):
    session, oracle = on_ringlet(products(middle), intra_op_num_threads=2), on_cpu(products(middle))
    feeds = [{"x": draw(rows, 256)} for rows in range(0, 120, 5)]
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda feed: session.run(None, feed), feeds))
    assert_agrees(results, [oracle.run(None, feed) for feed in feeds])


def test_bad_request_names_its_node_and_leaves_the_session_on_ringlet():
    model = model_of("main (int64[n] i) => (float[n] y) { y = Gather (w, i) }", w=f32([5, 6]))
    session = wholly_on_ringlet(model)
    session.enable_fallback()
    with pytest.raises(InvalidArgument, match='in Gather "y"'):
        session.run(None, {"i": i64([2])})
    assert_agrees(session.run(None, {"i": i64([1])}), [f32([6])])
    assert session.get_providers()[0] == NAME


def test_binding_writes_to_the_caller_s_memory_even_over_an_input():
    text = """main (float[64,64] x) => (float[64,64] y, float[64,64] z, float[64,64] w) {
      y = MatMul (x, x)
      z = Transpose (x)
      w = Neg (x)
    }"""
    x = draw(64, 64)
    expected = [x @ x, x.T.copy(), -x]
    z = np.zeros_like(x)
    session = wholly_on_ringlet(text)
    binding = session.io_binding()
    binding.bind_cpu_input("x", x)
    for name, array in [("y", x), ("z", z)]:
        binding.bind_output(name, "cpu", 0, np.float32, array.shape, array.ctypes.data)
    binding.bind_output("w")
    session.run_with_iobinding(binding)
    assert_agrees([x, z, binding.copy_outputs_to_cpu()[2]], expected)


def write_context(folder, middle="Relu", embed=0):
    path = folder / "compiled.onnx"
    config = {"ep.context_enable": 1, "ep.context_file_path": path, "ep.context_embed_mode": embed}
    check_products(on_ringlet(products(middle), config=config), middle)
    return path


@each_placement
@pytest.mark.parametrize("embed", [0, 1])
def test_context_model_stands_alone_and_may_be_moved(tmp_path, middle, embed):
    (tmp_path / "old").mkdir()
    write_context(tmp_path / "old", middle, embed)
    path = (tmp_path / "old").rename(tmp_path / "new") / "compiled.onnx"
    regions = 1 if middle == "Relu" else 2
    graph = onnx.load(path).graph
    assert [node.op_type for node in graph.node].count("EPContext") == regions
    assert not graph.initializer
    assert len(list(path.parent.glob("*.ringlet"))) == (0 if embed else regions)
    session = on_ringlet(path.read_bytes() if embed else path)
    assert session.placement.regions == regions
    check_products(session, middle)


def test_model_compiler_writes_a_file_that_ringlet_opens(tmp_path):
    ringlet.provider.register()
    options = session_options()
    options.add_provider_for_devices([d for d in ort.get_ep_devices() if d.ep_name == NAME], {})
    ort.ModelCompiler(options, save(tmp_path, products())).compile_to_file(str(tmp_path / "c.onnx"))
    session = wholly_on_ringlet(tmp_path / "c.onnx")
    check_products(session)
    direct = ringlet.load(tmp_path / "c_0.ringlet").run(FEED)
    assert_agrees(list(direct.values()), session.run(None, FEED))


def test_context_file_that_is_lost_or_damaged_is_an_error(tmp_path):
    path, file = write_context(tmp_path), tmp_path / "compiled_0.ringlet"
    with pytest.raises(Exception, match=r"ep\.context_file_path"):
        on_ringlet(path.read_bytes())
    check_products(on_ringlet(path.read_bytes(), config={"ep.context_file_path": path}))
    content = file.read_bytes()
    file.unlink()
    with pytest.raises(Exception, match=r'"compiled_0\.ringlet" is missing'):
        on_ringlet(path)
    file.write_bytes(content[: len(content) // 2])
    with pytest.raises(Exception, match=r"truncated|damaged"):
        on_ringlet(path)


@pytest.fixture
def prefix(tmp_path):
    """A folder with the library of ONNX Runtime's wheel, and the headers that the build fetched."""
    cache = (Path(ringlet.__file__).parents[1] / "CMakeCache.txt").read_text()
    deps = Path(re.findall(r"^RINGLET_DEPS_DIR:\w+=(.*)", cache, re.MULTILINE)[0])
    (tmp_path / "include").symlink_to(next(deps.glob("*/include/onnxruntime")).parent)
    (tmp_path / "lib").mkdir()
    for name in ("libonnxruntime.so", "libonnxruntime.so.1"):
        library = next(Path(ort.__file__).parent.glob("capi/libonnxruntime.so.*"))
        (tmp_path / "lib" / name).symlink_to(library)
    return tmp_path


def test_long_run_that_is_profiled_writes_one_profile(prefix, tmp_path):
    text = """main () => (float[1] y) {
      y = Loop (endless, , one) <body = turn (int64 i, bool go, float[1] h)
                                          => (bool again, float[1] next) {
        again = Identity (go)
        next = Tanh (h)
      }>
    }"""
    model = save(tmp_path, model_of(text, endless=i64(2**62), one=f32([1])))
    program, source = tmp_path / "profiled_run", Path(__file__).with_name("profiled_run.cpp")
    flags = [f"-I{prefix}/include/onnxruntime/core/session", f"-L{prefix}/lib", "-lonnxruntime"]
    subprocess.run(["c++", source, "-o", program, *flags, f"-Wl,-rpath,{prefix}/lib"], check=True)
    words = [program, ringlet.provider.get_library_path(), model, tmp_path / "profile"]
    assert "timeout" in subprocess.run(words, capture_output=True, text=True, timeout=60).stdout
    assert len(list(tmp_path.glob("profile_*.json"))) == 1


def test_cpp_example(prefix, tmp_path):
    build = tmp_path / "build"
    settings = f"-DCMAKE_PREFIX_PATH={prefix}", "-DCMAKE_CXX_FLAGS=-Wall -Wextra -Werror"
    subprocess.run(["cmake", "-S", ROOT / "examples/provider", "-B", build, *settings], check=True)
    subprocess.run(["cmake", "--build", build], check=True)

    text = """main (float[1,n] x) => (float[1,n] y) {
      y = Loop (three, , x) <body = turn (int64 i, bool go, float[1,n] h)
                                      => (bool again, float[1,n] sum) {
        again = Identity (go)
        sum = Add (h, x)
      }>
    }"""
    path = save(tmp_path, model_of(text, three=i64(3)))
    words = [build / "run_session", ringlet.provider.get_library_path(), path, "1", "2.5"]
    assert subprocess.check_output(words, text=True, timeout=60) == "y: 4 10\n"
