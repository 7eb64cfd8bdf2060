"""Puts `ringlet serve` under a mixed load on loopback, with bad requests and dropped connections.

Every answer is checked. The exit status is 1 if one is wrong or missing, or if the server's memory
or its open files grow. docs/serving.md describes the method.
"""

import argparse
import contextlib
import json
import os
import random
import statistics
import subprocess
import sys
import tempfile
import time
import uuid
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from http.client import HTTPConnection
from pathlib import Path
from typing import Any

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

import numpy as np
import onnx.parser

import tiny_language as tiny

CLIENTS = 8
MOST_GROWTH = 4 << 20  # Resident memory moves by whole huge pages, whatever is in use.
MAX_BODY = 100_000
TOKENS = 40
MODELS = {
    "picker": """main (float[n,k] x, int64[n,1] at) => (float[n,1] y) {
      y = GatherElements <axis = 1> (x, at)
    }""",
    "total": """main (float[1] x, float[1] state) => (float[1] y, float[1] stateN) {
      stateN = Add (state, x)
      y = Identity (stateN)
    }""",
}
CHAT = "/v1/chat/completions"


def tensor(name: str, array: Any) -> dict[str, Any]:
    datatype = "INT64" if array.dtype == np.int64 else "FP32"
    return {"name": name, "datatype": datatype, "shape": array.shape, "data": array.tolist()}


class Client:
    """Each public method is one kind of visit, which raises unless it goes as it should."""

    def __init__(self, port: int, seed: int, chats: list[tuple[dict[str, Any], str]]) -> None:
        self._connection = HTTPConnection("127.0.0.1", port, timeout=120)
        self._random, self._numbers = random.Random(seed), np.random.default_rng(seed)
        self._chats = chats

    def _post(self, path: str, body: object, status: int = 200) -> bytes:
        self._connection.request("POST", path, body if type(body) is bytes else json.dumps(body))
        response = self._connection.getresponse()
        answer = response.read()
        assert response.status == status, (path, response.status, answer)
        return answer

    def _pick(self, offset: int, status: int) -> None:
        x = self._numbers.integers(
            0, 999, (self._random.randint(1, 6), 2 ** self._random.randint(1, 7))
        )
        at = self._numbers.integers(0, x.shape[1], (len(x), 1))
        inputs = [tensor("x", x.astype(np.float32)), tensor("at", at + offset)]
        answer = json.loads(self._post("/v2/models/picker/infer", {"inputs": inputs}, status))
        if status == 200:
            assert answer["outputs"][0]["data"] == np.take_along_axis(x, at, 1).ravel().tolist()

    def inference(self) -> None:
        self._pick(0, 200)

    def failing_run(self) -> None:
        self._pick(999, 400)

    def bad_request(self) -> None:
        path, body, status = self._random.choice(
            [
                ("/v2/models/picker/infer", self._random.randbytes(99), 400),
                (f"/v2/models/{uuid.uuid4()}/infer", b"{}", 404),
                (CHAT, bytes(2 * MAX_BODY), 413),
                (CHAT, self._chats[0][0] | {"max_tokens": 10**6}, 400),
            ]
        )
        self._post(path, body, status)

    def sequence(self) -> None:
        """Half of them are left to expire."""
        name, length, ends = (
            str(uuid.uuid4()),
            self._random.randint(1, 5),
            self._random.random() < 0.5,
        )
        for step in range(1, length + 1):
            flags = {"sequence_start": step == 1, "sequence_end": ends and step == length}
            body = {
                "inputs": [tensor("x", np.ones(1))],
                "parameters": {"sequence_id": name, **flags},
            }
            answer = json.loads(self._post("/v2/models/total/infer", body))
            assert answer["outputs"][0]["data"] == [step]

    def chat(self) -> None:
        body, wanted = self._random.choice(self._chats)
        assert json.loads(self._post(CHAT, body))["choices"][0]["message"]["content"] == wanted

    def streamed_chat(self) -> None:
        body, wanted = self._random.choice(self._chats)
        *events, last = (
            self._post(CHAT, body | {"stream": True}).removeprefix(b"data: ").split(b"\n\ndata: ")
        )
        text = "".join(json.loads(event)["choices"][0]["delta"]["content"] for event in events)
        assert (text, last) == (wanted, b"[DONE]\n\n")

    def dropped(self) -> None:
        """In the middle of its body, while it waits, or in the middle of its answer."""
        asked = self._random.choice(self._chats)[0] | {"max_tokens": 400}
        moment = self._random.randrange(3)
        body = json.dumps(asked | {"stream": moment == 2})
        sent = body[: len(body) // 2] if moment == 0 else body
        self._connection.request("POST", CHAT, sent, {"Content-Length": str(len(body))})
        if moment == 2:
            with self._connection.getresponse() as response:
                response.read(600)
        self._connection.close()

    def visit_until(self, end: float, pause: float) -> Counter[str]:
        kinds = [self.inference] * 8 + [self.failing_run, self.bad_request, self.sequence]
        kinds += [self.chat, self.streamed_chat, self.dropped]
        tally: Counter[str] = Counter()
        while time.monotonic() < end:
            kind = self._random.choice(kinds)
            try:
                kind()
                tally[kind.__name__] += 1
            except Exception as error:
                print(f"{kind.__name__}: {error!r}", file=sys.stderr)
                self._connection.close()
                tally["wrong or lost"] += 1
            # The clients wake together, so that their requests meet in batches.
            time.sleep(pause - time.monotonic() % pause)
        self._connection.close()
        return tally


def write_models(root: Path) -> list[tuple[dict[str, Any], str]]:
    """Give some chats, each with its answer on ONNX Runtime."""
    for name, text in MODELS.items():
        model = onnx.parser.parse_model(f'<ir_version: 8, opset_import: ["" : 18]> {text}')
        onnx.save(model, root / f"{name}.onnx")
    chats = []
    for exporter in ("builder", "optimum"):
        folder = tiny.write(root / exporter, exporter)
        for length in (1, 9, 30, 70, 150, 400):
            messages = [{"role": "user", "content": ("the quick brown fox, " * 20)[:length]}]
            body = {"model": exporter, "messages": messages, "temperature": 0, "max_tokens": TOKENS}
            chats.append(
                (body, bytes(tiny.greedy(folder, tiny.tokens_of(messages), TOKENS)).decode())
            )
    return chats


def metrics_of(port: int) -> Counter[str]:
    """Each name's total over its labels."""
    with contextlib.closing(HTTPConnection("127.0.0.1", port)) as connection:
        connection.request("GET", "/metrics")
        lines = connection.getresponse().read().decode().splitlines()
    totals: Counter[str] = Counter()
    for series, value in (line.rsplit(" ", 1) for line in lines if not line.startswith("#")):
        totals[series.partition("{")[0]] += int(float(value))
    return totals


def endure(
    port: int, chats: list[tuple[dict[str, Any], str]], seconds: float, pause: float
) -> bool:
    files, resident = metrics_of(port)["process_open_fds"], []
    end = time.monotonic() + seconds
    with ThreadPoolExecutor(CLIENTS) as pool:
        visits = [
            pool.submit(Client(port, n, chats).visit_until, end, pause) for n in range(CLIENTS)
        ]
        for _ in range(40):
            time.sleep(seconds / 40)
            resident.append(metrics_of(port)["process_resident_memory_bytes"])
    tally = sum((each.result() for each in visits), Counter[str]())
    time.sleep(7)  # For the last sequences to expire.
    last = metrics_of(port)
    quarters = [statistics.median(resident[start : start + 10]) for start in range(0, 40, 10)]
    left = {name: last[f"ringlet_{name}"] for name in ("queue", "sequences")}
    left["files"] = last["process_open_fds"] - files
    print(f"{last['ringlet_requests_total']} requests, in these visits: {dict(tally)}")
    print("resident MB by quarter:", *(f"{each / 1e6:.1f}" for each in quarters))
    print("left open:", left)
    # The event loop opens a spare file with its first connection.
    is_tidy = left["queue"] == left["sequences"] == 0 and left["files"] <= 1
    return is_tidy and not tally["wrong or lost"] and quarters[3] - quarters[1] <= MOST_GROWTH


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=600)
    parser.add_argument("--pause", type=float, default=0.15, help="between a client's visits")
    asked = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        chats = write_models(Path(name))
        command = [
            sys.executable,
            "-m",
            "ringlet",
            "serve",
            *map(str, Path(name).iterdir()),
            "--json",
        ]
        command += ["--port=0", "--threads=1", f"--max-body={MAX_BODY}", "--sequence-timeout=5"]
        with subprocess.Popen(command, stdout=subprocess.PIPE) as server:
            try:
                assert server.stdout
                port = int(json.loads(server.stdout.readline())["url"].rpartition(":")[2])
                has_passed = endure(port, chats, asked.seconds, asked.pause)
            finally:
                server.terminate()
    return 0 if has_passed and server.returncode == 0 else 1


if __name__ == "__main__":
    sys.exit(main())
