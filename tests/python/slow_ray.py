"""Ray Data and Ray Serve on a local cluster. It is slow to start, so scripts/test-all runs this."""

import runpy
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import openai

import tiny_language as tiny
from casekit import Draw, parse
from harness import assert_same, save
from ringlet.serve import deployment
from serve_kit import Client

EXAMPLE = Path(__file__).parents[2] / "examples/ray_batch_inference.py"
TOTAL = """main (float[n] x, float[n] state) => (float[n] y, float[n] stateN) {
  stateN = Add (state, x)
  y = Identity (stateN)
}"""


def test_ray_data_example(tmp_path):
    draw = Draw("ray")
    x, w = draw(250, 128), draw(128, 128)
    layer = parse("main (float[n,128] x) => (float[n,128] y) { y = MatMul (x, w) }", w=w)
    np.save(tmp_path / "rows.npy", x)
    paths = save(tmp_path, layer), tmp_path / "rows.npy", tmp_path / "outputs.npz"
    subprocess.run([sys.executable, EXAMPLE, *paths], check=True, timeout=600)
    assert_same(np.load(paths[-1])["y"], x @ w)


def test_two_replicas(tmp_path):
    example = runpy.run_path(EXAMPLE)
    from ray import serve  # After the example, which turns its usage reports off.

    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    folder = tiny.write(tmp_path / "tiny")
    app = deployment(folder, save(tmp_path / "total", TOTAL), replicas=2, api_key="secret")
    client = Client(port, "secret")

    def add(number, **parameters):
        inputs = [
            {"name": x, "datatype": "FP32", "shape": [1], "data": [number]} for x in ("x", "state")
        ]
        return client.ask("/v2/models/total/infer", {"inputs": inputs, "parameters": parameters})

    with example["local_cluster"](cores=2):
        serve.start(http_options={"host": "127.0.0.1", "port": port})
        try:
            serve.run(app)
            with ThreadPoolExecutor(8) as pool:
                sums = [answer["outputs"][0]["data"] for _, answer in pool.map(add, range(64))]
                starts = set(pool.map(client.metric, ["process_start_time_seconds"] * 64))
            assert sums == [[2 * number] for number in range(64)]
            assert len(starts) == 2
            assert "keeps no sequences" in add(1, sequence_id=1, sequence_start=True)[1]["error"]
            assert Client(port).ask("/v1/models")[0] == 401

            messages = [{"role": "user", "content": "hello"}]
            http = openai.DefaultHttpxClient(trust_env=False)
            url = f"http://127.0.0.1:{port}/v1"
            chunks = openai.OpenAI(
                base_url=url, api_key="secret", http_client=http
            ).chat.completions.create(
                model="tiny", messages=messages, temperature=0, max_tokens=20, stream=True
            )
            text = "".join(chunk.choices[0].delta.content for chunk in chunks)
            assert text == bytes(tiny.greedy(folder, tiny.tokens_of(messages), 20)).decode()
        finally:
            serve.shutdown()
