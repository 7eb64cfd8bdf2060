"""Times `ringlet serve` over HTTP: serving.py [--chats FOLDER] [--encoder MODEL].

--chats sets eight different chats at once beside the same eight in turn, and compares their texts.
--encoder sets `ringlet bench --clients 16` beside `ringlet bench` on a batch of 16.
"""

import argparse
import contextlib
import json
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from http.client import HTTPConnection
from pathlib import Path
from typing import Any

RINGLET = [sys.executable, "-m", "ringlet"]
QUESTIONS = [
    "Explain why the sky is blue.",
    "Write a story about a lighthouse keeper who finds a letter in a bottle.",
    "How do I bake bread?",
    "List the planets of the solar system, and say something about each one.",
    "Write a Python function that sorts a list, and explain how it works.",
    "What is a prime number?",
    "Describe the history of Rome, from its founding to the fall of the empire.",
    "Give me advice on learning to play the piano as an adult.",
]


def chat(port: int, model: str, tokens: int, question: str) -> tuple[str, int]:
    asked = {"model": model, "messages": [{"role": "user", "content": question}], "temperature": 0}
    asked |= {"max_tokens": tokens, "stream": True, "stream_options": {"include_usage": True}}
    with contextlib.closing(HTTPConnection("127.0.0.1", port)) as connection:
        connection.request("POST", "/v1/chat/completions", json.dumps(asked))
        lines = connection.getresponse().read().splitlines()
    *chunks, last = (json.loads(line[6:]) for line in lines if line.startswith(b"data: {"))
    text = "".join(chunk["choices"][0]["delta"]["content"] for chunk in chunks)
    return text, last["usage"]["completion_tokens"]


def time_chats(folder: Path, tokens: int, rounds: int) -> None:
    command = [*RINGLET, "serve", str(folder), "--port=0", "--json"]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as server:
        try:
            assert server.stdout
            port = int(json.loads(server.stdout.readline())["url"].rpartition(":")[2])
            ask = partial(chat, port, folder.name, tokens)
            ask("Hello")
            rates, answers = {1: 0.0, 8: 0.0}, {}
            for clients in [1, 8] * rounds:
                with ThreadPoolExecutor(clients) as pool:
                    began = time.perf_counter()
                    answers[clients] = list(pool.map(ask, QUESTIONS))
                    rate = sum(count for _, count in answers[clients]) / (
                        time.perf_counter() - began
                    )
                rates[clients] = max(rates[clients], rate)
        finally:
            server.terminate()
    same = sum(alone == together for alone, together in zip(answers[1], answers[8], strict=True))
    print(
        f"{folder.name}: {rates[1]:.0f} tokens a second in turn, {rates[8]:.0f} at once, "
        f"ratio {rates[8] / rates[1]:.2f}; {same} of 8 texts are the same",
        flush=True,
    )


def bench(model: Path, *flags: str) -> Any:
    command = [*RINGLET, "bench", str(model), "--json", "--seconds=2", *flags]
    return json.loads(subprocess.run(command, check=True, capture_output=True).stdout)


def time_encoder(model: Path, length: int, rounds: int) -> None:
    extent = f"--dim=sequence_length={length}"
    direct, served = 0.0, []
    for _ in range(rounds):
        direct = max(direct, 16e3 / bench(model, extent, "--dim=batch_size=16")["median_ms"])
        served.append(bench(model, extent, "--clients=16"))
    best = max(served, key=lambda each: each["requests_per_second"])
    print(
        f"{length} tokens: {direct:.0f} rows a second directly, {best['requests_per_second']:.0f} "
        f"served, ratio {best['requests_per_second'] / direct:.2f}, p99 {best['p99_ms']:.0f} ms",
        flush=True,
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--chats", type=Path, nargs="+", default=[], metavar="FOLDER")
    parser.add_argument("--encoder", type=Path, metavar="MODEL", help="such as minilm")
    parser.add_argument("--tokens", type=int, default=128, help="in each answer, at most")
    parser.add_argument("--lengths", type=int, nargs="+", default=[16, 128], help="of each row")
    parser.add_argument("--rounds", type=int, default=3)
    asked = parser.parse_args()
    for folder in asked.chats:
        time_chats(folder.absolute(), asked.tokens, asked.rounds)
    for length in asked.lengths if asked.encoder else ():
        time_encoder(asked.encoder, length, asked.rounds)


if __name__ == "__main__":
    main()
