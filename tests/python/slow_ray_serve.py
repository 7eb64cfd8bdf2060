"""The application as replicas on a local Ray cluster. It is slow, so scripts/test-all runs it."""

import runpy
import socket
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import openai

import tiny_language as tiny
from harness import save
from ringlet.serve import deployment
from serve_kit import Client

TOTAL = """main (float[n] x, float[n] state) => (float[n] y, float[n] stateN) {
  stateN = Add (state, x)
  y = Identity (stateN)
}"""


def test_two_replicas(tmp_path):
    example = runpy.run_path(Path(__file__).parents[2] / "examples/ray_batch_inference.py")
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
