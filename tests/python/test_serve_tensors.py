"""The Open Inference Protocol, through Triton's own client and by hand."""

import gzip
import json
import signal
import socket
import subprocess
import sys
from dataclasses import asdict

import numpy as np
import onnx
import pytest
import tritonclient.http as triton
from onnx import helper
from tritonclient.utils import InferenceServerException, np_to_triton_dtype

import ringlet
from casekit import f32, parse
from harness import assert_same, command, identity, save, tensor_type
from ringlet.serve import Limits, application
from serve_kit import Client, answer_on, held, serving, wait_until

TABLE = f32(np.arange(20).reshape(10, 2))
LOOKUP = """main (int64[n] x) => (float[n,2] y, float[n,2] minus) {
  y = Gather (table, x)
  minus = Neg (y)
}"""
TOTAL = """main (float[?,1] x, float[1,?,1] state) => (float[?,1] y, float[1,?,1] stateN) {
  stateN = Add (state, x)
  y = ReduceSum <keepdims = 0> (stateN, first)
}"""
CENTRE = "main (float[n] x) => (float[n] y) { mean = ReduceMean (x)  y = Sub (x, mean) }"
TYPES = [np.dtype(code) for code in "?bhilBHILefdO"]


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    root = tmp_path_factory.mktemp("served")
    save(root / "lookup", parse(LOOKUP, table=TABLE))
    save(root / "total", parse(TOTAL, first=np.int64([0])))
    onnx.save(parse(CENTRE), root / "centre.onnx")
    for dtype in TYPES:
        save(root / dtype.name, identity(tensor_type(dtype, ["n", 2])))
    save(root / "list", identity(helper.make_sequence_type_proto(tensor_type("f4", ["n"]))))
    save(
        root / "map",
        identity(helper.make_map_type_proto(onnx.TensorProto.INT64, tensor_type("f4", []))),
    )
    return root


@pytest.fixture(scope="module")
def server(root):
    paths = [path / "model.onnx" if path.name == "total" else path for path in root.iterdir()]
    with serving(
        *paths, api_key="secret", limits=Limits(max_body=10_000, max_sequences=2)
    ) as client:
        yield client


@pytest.fixture(scope="module")
def infer(server):
    def call(model, x, binary=True, **settings):
        given = triton.InferInput("x", x.shape, np_to_triton_dtype(x.dtype))
        given.set_data_from_numpy(x, binary_data=binary)
        wanted = None if binary else [triton.InferRequestedOutput("y", binary_data=False)]
        return client.infer(model, [given], outputs=wanted, headers=server.headers, **settings)

    with triton.InferenceServerClient(f"127.0.0.1:{server.port}") as client:
        call.client = client
        yield call


def message(data, datatype="INT64", shape=None, name="x", **others):
    shape = [len(data)] if shape is None else shape
    return {
        "inputs": [{"name": name, "datatype": datatype, "shape": shape, "data": data}],
        **others,
    }


def route(model):
    return f"/v2/models/{model}/infer"


def test_health_and_metadata(server, infer):
    client, key = infer.client, {"headers": server.headers}
    assert client.is_server_live() and client.is_server_ready()
    assert client.is_model_ready("lookup", "1", **key)
    assert not client.is_model_ready("lookup", "2", **key)
    assert "binary_tensor_data" in client.get_server_metadata(**key)["extensions"]
    inputs = client.get_model_metadata("lookup", **key)["inputs"]
    assert inputs == [{"name": "x", "datatype": "INT64", "shape": [-1]}]
    assert client.get_model_config("centre", **key)["output"][0]["data_type"] == "TYPE_FP32"
    assert "total" in [each["name"] for each in client.get_model_repository_index(**key)]
    with pytest.raises(InferenceServerException, match="404"):
        client.load_model("lookup", **key)


@pytest.mark.parametrize("dtype", TYPES, ids=str)
@pytest.mark.parametrize("binary", [True, False])
def test_each_element_type_goes_both_ways(infer, dtype, binary):
    if dtype.kind == "O":
        x = np.array([[b"", b"\xff\0"] if binary else ["", "é\n"]], object)
    else:
        x = np.array([[0, 1], [1, np.iinfo(dtype).max if dtype.kind in "iu" else 0.1]], dtype)
    result = infer(dtype.name, x, binary, request_id="7")
    assert_same(result.as_numpy("y"), x)
    assert result.get_response()["id"] == "7"


def test_sequences_and_maps_are_several_tensors(server):
    for model, tensors in [
        ("list", {"0": ("FP32", [1.0]), "1": ("FP32", [2.0, 3.0])}),
        ("map", {"keys": ("INT64", [4, 9]), "values": ("FP32", [0.5, 1.5])}),
    ]:
        inputs = [
            message(data, kind, name=f"x.{part}")["inputs"][0]
            for part, (kind, data) in tensors.items()
        ]
        outputs = server.ask(route(model), {"inputs": inputs})[1]["outputs"]
        assert outputs == [each | {"name": each["name"].replace("x", "y")} for each in inputs]


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        ("{", "Invalid JSON"),
        ("[" * 5000, "recursion limit"),
        ({}, "inputs: Field required"),
        ({"inputs": []}, '"x"'),
        (message([1], name="z"), 'no input "z"'),
        (message([1], "INT32"), "int32"),
        (message([1], "COMPLEX"), "the datatypes are"),
        (message([1], shape=[-1]), "inputs.0.shape.0"),
        (message([1], shape=[2**40, 2**40]), "it has 1 elements"),
        (message([], shape=[0, 2**62, 2**62]), "cannot be"),
        (message([1.5]), "cannot hold 1.5"),
        (message([2**70]), "cannot be INT64"),
        (message(["1"]), "has a str"),
        (message([1, [2]]), "has a list"),
        (message([10]), "out of range"),
        (message([1], outputs=[{"name": "z"}]), "no output 'z'"),
        (
            message([1], outputs=[{"name": "y", "parameters": {"classification": 1}}]),
            "classification",
        ),
        (message([1], parameters={"sequence_id": 1, "sequence_start": True}), "no state"),
        ({"inputs": message([1])["inputs"] * 2}, "given twice"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_bad_input_is_a_400_that_names_the_cause(server, body, cause):
    status, answer = server.ask(route("lookup"), body)
    assert status == 400
    assert cause in answer["error"]


@pytest.mark.parametrize(
    ("datatype", "size", "data", "cause"),
    [
        ("INT64", 9, bytes(8), "but 8 are left"),
        ("INT64", 7, bytes(7), "7 bytes, and not 8"),
        ("INT64", 8, bytes(9), "belong to no input"),
        ("BYTES", 5, b"\xff\xff\xff\xffa", "do not add up"),
    ],
)
def test_bad_binary_data(server, datatype, size, data, cause):
    given = {
        "name": "x",
        "datatype": datatype,
        "shape": [1],
        "parameters": {"binary_data_size": size},
    }
    header = json.dumps({"inputs": [given]}).encode()
    length = {"Inference-Header-Content-Length": str(len(header))}
    status, answer = server.ask(route("lookup"), header + data, length)
    assert status == 400
    assert cause in answer["error"]


def test_the_key_the_names_and_the_size_of_a_body(server, infer, root):
    for key in (None, "secre", "secret!"):
        assert Client(server.port, key).ask(route("lookup"), message([1]))[0] == 401
    assert Client(server.port).ask("/metrics")[0] == 401
    assert server.ask(route(root / "centre.onnx"), message([1]))[0] == 404
    assert server.ask(route("lookup"), b"", {"Content-Length": str(2**40)})[0] == 413
    assert server.ask(route("lookup"), iter([bytes(6000)] * 2))[0] == 413
    assert (
        server.ask(route("lookup"), gzip.compress(bytes(10**6)), {"Content-Encoding": "gzip"})[0]
        == 413
    )
    packed = infer("lookup", np.int64([3]), request_compression_algorithm="deflate")
    assert_same(packed.as_numpy("minus"), -TABLE[[3]])


def ask_together(client, model, bodies):
    """All but the first arrive while that one runs. Gives the answers, and the number of runs."""
    runs = f'ringlet_batch_requests_count{{model="{model}"}}'
    before, connections = client.metric(runs), []
    with held(ringlet.Model, "run"):
        for body in bodies:
            connections.append(client.send(route(model), body))
            client.wait_for("ringlet_queue", len(connections))
    return [answer_on(each) for each in connections], client.metric(runs) - before


@pytest.mark.parametrize("culprit", [[9], [99]])
def test_requests_share_a_run_but_not_a_failure(server, culprit):
    rows = [[0], [1, 2], culprit, [3]]
    answers, runs = ask_together(server, "lookup", [message(each) for each in rows])
    assert runs == 2
    for picked, (status, answer) in zip(rows, answers, strict=True):
        assert status == (400 if picked == [99] else 200)
        assert picked == [99] or answer["outputs"][0]["data"] == TABLE[picked].ravel().tolist()


def test_a_model_that_mixes_its_rows_is_not_batched(server):
    answers, runs = ask_together(server, "centre", [message([0, 2 * n], "FP32") for n in range(4)])
    assert runs == 4
    assert [answer["outputs"][0]["data"] for _, answer in answers] == [[-n, n] for n in range(4)]


def test_a_full_queue_refuses_and_a_client_that_leaves_frees_its_place(root):
    with serving(root / "lookup", limits=Limits(max_queue=2)) as client:
        assert (
            client.ask(route("lookup"), message([1]), {"Origin": "https://example.com"})[0] == 403
        )
        with held(ringlet.Model, "run") as calls:
            running = client.send(route("lookup"), message([1]))
            wait_until(lambda: calls)
            leaving = client.send(route("lookup"), message([2]))
            client.wait_for("ringlet_queue", 2)
            assert client.ask(route("lookup"), message([3]))[0] == 503
            leaving.close()
            client.wait_for("ringlet_queue", 1)
            waiting = client.send(route("lookup"), message([4]))
        assert [answer_on(x)[1]["outputs"][0]["data"] for x in (running, waiting)] == [
            [2, 3],
            [8, 9],
        ]
        assert client.metric("ringlet_batch_requests_sum") == 2
        assert client.metric('ringlet_requests_total{model="lookup",status="499"}') == 1


def test_each_sequence_keeps_its_own_state(infer):
    def add(name, *values, **flags):
        result = infer("total", f32(values)[:, None], sequence_id=name, **flags)
        return result.as_numpy("y").ravel().tolist()

    assert add(1, 1, sequence_start=True) == [1]
    assert add("b", 10, 20, sequence_start=True) == [10, 20]
    with pytest.raises(InferenceServerException, match=r"503.*2 open sequences"):
        add(3, 1, sequence_start=True)
    with pytest.raises(InferenceServerException, match="400"):
        add("b", 1, 2, 3)
    assert add(1, 2) == [3]
    assert add("b", 1, 1, sequence_end=True) == [11, 21]
    with pytest.raises(InferenceServerException, match="'b' is not open"):
        add("b", 1, 1)
    assert add(1, 5, sequence_start=True, sequence_end=True) == [5]


def test_an_idle_sequence_expires(root):
    with serving(
        root / "total", limits=Limits(sequence_timeout=0.05), state={"state*N": "state*"}
    ) as client:
        body = message([1], "FP32", [1, 1], parameters={"sequence_id": 1, "sequence_start": True})
        assert client.ask(route("total"), body)[0] == 200
        client.wait_for("ringlet_sequences", 0)
        assert (
            "not open"
            in client.ask(route("total"), body | {"parameters": {"sequence_id": 1}})[1]["error"]
        )


def test_what_cannot_be_served_is_refused_at_the_start(root):
    for models, settings, cause in [
        ([root / "lookup", root / "lookup/model.onnx"], {}, "would be named 'lookup'"),
        ([root / "lookup"], {"api_key": ""}, "empty"),
        ([root / "lookup"], {"state": {"z": "x"}}, "no model has an output 'z'"),
    ]:
        with pytest.raises(ringlet.InvalidInput, match=cause):
            application(*models, **settings)


def test_help_has_the_default_limits():
    text = " ".join(command("serve", "--help").out.split())
    for name, value in asdict(Limits()).items():
        assert text.split(f"--{name.replace('_', '-')} ")[1].split("[")[1].startswith(f"{value}]")


def test_the_command_drains_on_sigterm(root):
    words = [sys.executable, "-m", "ringlet", "serve", root / "lookup", "--port=0", "--json"]
    with subprocess.Popen(words, stdout=subprocess.PIPE) as process:
        try:
            host, port = json.loads(process.stdout.readline())["url"].rsplit(":", 1)
            assert host == "http://127.0.0.1"
            client, body = Client(int(port)), json.dumps(message([4])).encode()
            connection = client.send(route("lookup"), body[:9], {"Content-Length": str(len(body))})
            client.wait_for("ringlet_queue", 1)
            process.send_signal(signal.SIGTERM)

            def is_closed():
                with socket.socket() as probe:
                    return probe.connect_ex(("127.0.0.1", client.port)) != 0

            wait_until(is_closed)
            connection.send(body[9:])
            assert answer_on(connection)[1]["outputs"][0]["data"] == [8, 9]
            assert process.wait(120) == 0
        finally:
            process.kill()


def test_bench_with_clients(root, monkeypatch):
    monkeypatch.setenv("RINGLET_EXEC_PYTHON", sys.executable)
    printed = command(
        "bench", root / "lookup/model.onnx", "--clients=3", "--runs=20", "--dim=n=5", "--json"
    )
    result = printed.json()
    assert (result["clients"], result["runs"], result["model"]) == (3, 20, "lookup: batched")
    assert 0 < result["median_ms"] <= result["p99_ms"] < 20e3 / result["requests_per_second"]
    assert "int64[5]" in printed.err


def test_the_command_calibrates_on_samples_and_leaves_no_files(tmp_path, monkeypatch):
    random = np.random.default_rng(0)
    text = "main (float[n,256] x) => (float[n,256] y) { y = MatMul (x, w) }"
    path = save(tmp_path / "product", parse(text, w=random.standard_normal((256, 256), np.float32)))
    x = random.standard_normal((4, 256), np.float32)
    np.savez(tmp_path / "sample.npz", x=x)
    (tmp_path / "temporary").mkdir()
    monkeypatch.setenv("TMPDIR", str(tmp_path / "temporary"))
    words = ["serve", path.parent, "--port=0", "--precision=int8"]
    words += ["--calibration", tmp_path / "sample.npz"]
    with subprocess.Popen(
        [sys.executable, "-m", "ringlet", *words], stdout=subprocess.PIPE
    ) as server:
        try:
            client = Client(int(server.stdout.readline().split(b":")[-1]))
            _, answer = client.ask(
                "/v2/models/product/infer", message(x.tolist(), "FP32", [4, 256])
            )
        finally:
            server.terminate()
    wanted = ringlet.load(path, precision="int8", calibration=[{"x": x}]).run({"x": x})["y"]
    assert answer["outputs"][0]["data"] == wanted.ravel().tolist()
    assert list((tmp_path / "temporary").iterdir()) == []
