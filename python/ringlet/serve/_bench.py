"""`ringlet bench --clients N`: serves a model on loopback, and loads it from another process.

Each client keeps one connection, and sends its next request as soon as it has the last answer.
"""

import itertools
import multiprocessing
import random
import secrets
import sys
import threading
import time
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from dataclasses import dataclass
from http.client import HTTPConnection
from typing import Any
from urllib.parse import quote

import numpy as np

from ringlet._errors import InvalidInput, RunError
from ringlet._tools import fill_inputs
from ringlet.serve._application import application
from ringlet.serve._errors import json_bytes
from ringlet.serve._hosting import listen, server_of
from ringlet.serve._limits import Limits
from ringlet.serve._served import Served
from ringlet.serve._tensors import tensors_of, write_message

MAX_CLIENTS = 512
_PROMPT_TOKENS, _COMPLETION_TOKENS = 32, 64


@dataclass(frozen=True)
class _Load:
    path: str
    body: bytes
    headers: dict[str, str]
    tokens: int = 0  # That each request writes.


def _completions(served: Served, depth: int | None) -> _Load:
    assert served.language
    words = served.language[0]._tokenizer.compiled.get_vocab_size(with_added_tokens=False)
    prompt = random.Random(0).choices(range(words), k=depth or _PROMPT_TOKENS)
    asked = {"model": served.name, "prompt": prompt, "temperature": 0, "stream": True}
    asked |= {"max_tokens": _COMPLETION_TOKENS, "ignore_eos": True}
    return _Load("/v1/completions", json_bytes(asked), {}, _COMPLETION_TOKENS)


def _inferences(served: Served, flags: list[tuple[str, str]]) -> _Load:
    inputs, notes = fill_inputs(served.model, flags)
    print(*notes, sep="\n", end="\n" if notes else "", file=sys.stderr)
    ports = [port for port in served.model.inputs if port.name in inputs]
    tensors = [
        (*pair, True) for port in ports for pair in tensors_of(port, inputs[port.name]).items()
    ]
    body, headers = write_message({"parameters": {"binary_data_output": True}}, "inputs", tensors)
    return _Load(f"/v2/models/{quote(served.name)}/infer", body, headers)


def _request(connection: HTTPConnection, load: _Load) -> tuple[float, float]:
    """Give the seconds to the answer's first piece, and to its end."""
    began = time.perf_counter()
    connection.request("POST", load.path, load.body, load.headers)
    response = connection.getresponse()
    body = response.read1()
    first = time.perf_counter() - began
    body += response.read()
    if response.status != 200 or (load.tokens and b'data: {"error"' in body):
        raise RunError(
            f"the server answered {response.status}: {body[-500:].decode(errors='replace')}"
        )
    return first, time.perf_counter() - began


def _drive(
    port: int, key: str, load: _Load, clients: int, runs: int | None, seconds: float
) -> tuple[float, list[tuple[float, float]]]:
    """Give the seconds that it all took, and each request's. A client's first is not timed."""
    load.headers["Authorization"] = f"Bearer {key}"
    connections = [HTTPConnection("127.0.0.1", port) for _ in range(clients)]
    tickets = itertools.count()

    def client(connection: HTTPConnection) -> list[tuple[float, float]]:
        connection.close()  # The server may have, if it was idle for long.
        times: list[tuple[float, float]] = []
        while next(tickets) < runs if runs else not times or time.perf_counter() < began + seconds:
            times.append(_request(connection, load))
        return times

    with ThreadPoolExecutor(clients) as pool:
        list(pool.map(_request, connections, [load] * clients))
        began = time.perf_counter()
        times = [each for some in pool.map(client, connections) for each in some]
        return time.perf_counter() - began, times


def measure(
    source: str,
    options: dict[str, Any],
    limits: Limits,
    flags: list[tuple[str, str]],
    clients: int,
    seconds: float,
    runs: int | None = None,
    depth: int | None = None,
) -> dict[str, Any]:
    key = secrets.token_hex()
    app = application(source, limits=limits, api_key=key, **options)
    (served,) = app.state.models.values()
    if depth is not None and not served.language:
        raise InvalidInput("with --clients, --depth needs a language model with its tokenizer")
    load = (
        _completions(served, depth) if served.language and not flags else _inferences(served, flags)
    )
    listener, _ = listen("127.0.0.1", 0)
    port, server = listener.getsockname()[1], server_of(app)
    thread = threading.Thread(target=server.run, args=[[listener]])
    thread.start()
    try:
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
            total, times = process.submit(_drive, port, key, load, clients, runs, seconds).result()
    finally:
        server.should_exit = True
        thread.join()

    firsts, wholes = np.array(times).T * 1e3
    result = {"model": served.describe(), "target": options.get("target", "cpu")}
    result |= {"threads": served.model.threads, "clients": clients, "runs": len(times)}
    result |= {"requests_per_second": len(times) / total, "min_ms": wholes.min()}
    result |= {"median_ms": np.median(wholes), "p99_ms": np.percentile(wholes, 99, method="higher")}
    if load.tokens:
        result["tokens_per_second"] = load.tokens * len(times) / total
        result["first_token_median_ms"] = np.median(firsts)
        result["first_token_p99_ms"] = np.percentile(firsts, 99, method="higher")
    return result


def describe(result: dict[str, Any]) -> str:
    lines = [
        "model        {model}",
        "target       {target}, {threads} threads, {clients} clients over HTTP",
        "throughput   {requests_per_second:.1f} requests a second, over {runs}",
        "latency      min {min_ms:.2f} ms, median {median_ms:.2f} ms, p99 {p99_ms:.2f} ms",
    ]
    if "tokens_per_second" in result:
        lines += [
            "tokens       {tokens_per_second:.1f} a second",
            "first token  median {first_token_median_ms:.1f} ms, p99 {first_token_p99_ms:.1f} ms",
        ]
    return "\n".join(lines).format_map(result)
