"""Race Ringlet against llama.cpp and onnxruntime-genai on the SmolLM2 files of make_decoders.py.

Engines take turns twice, each in a process of its own, and keep their best tokens a second: reading
a prompt of 256, writing 64, and writing 64 after 1,500. "provider" is onnxruntime-genai with
Ringlet as its provider. The first run puts llama.cpp and its GGUF files into OUT/llama.cpp.
"""

import argparse
import json
import multiprocessing
import os
import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

os.environ.update(ORT_DISABLE_TELEMETRY="1", OPENBLAS_NUM_THREADS="1")

import numpy as np
from numpy.typing import NDArray

# The builder's folder, and the size and quantisation of the GGUF file that it runs against.
FILES = {
    "smollm2-135m-int4": ("135M", "Q4_0"),
    "smollm2-135m-int8": ("135M", "Q8_0"),
    "smollm2-360m-int4": ("360M", "Q4_0"),
}


@dataclass(frozen=True)
class Course:
    threads: int
    prompt: int = 256
    steps: int = 64
    depth: int = 1500


def output_of(*command: object, cwd: Path | None = None) -> str:
    done = subprocess.run(
        list(map(str, command)), cwd=cwd, capture_output=True, errors="replace", check=False
    )
    if done.returncode:
        sys.exit(f"{command[0]} failed: {done.stderr[-1000:]}")
    return done.stdout


# llama.cpp. Debian's build chooses kernels for the processor; conda-forge's has no AVX.


def fetch_llama(root: Path) -> None:
    """Unpack Debian forky's packages, with all that they depend on. Nothing is installed."""
    mirror = re.search(r"'(\S+/debian)/dists/", output_of("apt-get", "update", "--print-uris"))
    if not mirror:
        sys.exit("llama.cpp comes from Debian, but apt's sources name no Debian mirror")
    with tempfile.TemporaryDirectory(dir=root.parent) as name:
        scratch = Path(name)
        for folder in "lists/partial", "archives/partial", "empty":
            (scratch / folder).mkdir(parents=True)
        (scratch / "status").touch()
        keys = "/usr/share/keyrings/debian-archive-keyring.gpg"
        (scratch / "sources.list").write_text(f"deb [signed-by={keys}] {mirror[1]} forky main\n")
        places = {
            "Etc::sourcelist": "sources.list", "Etc::sourceparts": "empty", "State::lists": "lists",
            "State::status": "status", "Cache": ".", "Cache::archives": "archives",
        }  # fmt: skip
        apt = ["apt-get", *(f"-oDir::{key}={scratch / place}" for key, place in places.items())]
        output_of(*apt, "update")
        packages = "llama.cpp-tools", "llama.cpp-tools-extra"
        output_of(*apt, "install", "-y", "--download-only", "--no-install-recommends", *packages)
        for package in scratch.glob("archives/*.deb"):
            output_of("dpkg-deb", "-x", package, scratch / "root")
        (scratch / "root").rename(root)


def run_llama(home: Path, tool: str, *arguments: object) -> str:
    """It needs forky's C library, and ggml looks for its kernels in the working folder."""
    lib = home / "root/usr/lib/x86_64-linux-gnu"
    loader = lib / "ld-linux-x86-64.so.2", "--library-path", f"{lib}:{lib}/llama"
    return output_of(*loader, home / "root/usr/bin" / tool, *arguments, cwd=lib / "ggml/backends0")


def write_gguf(size: str, target: Path) -> None:
    """The checkpoint in float16, with only what llama-bench needs."""
    import gguf
    import ml_dtypes  # noqa: F401  It lets NumPy read bfloat16.
    from huggingface_hub import snapshot_download
    from safetensors.numpy import load_file

    repository = f"HuggingFaceTB/SmolLM2-{size}-Instruct"
    source = Path(snapshot_download(repository, allow_patterns=["*.json", "*.safetensors"]))
    config = json.loads((source / "config.json").read_text())
    heads = {"q_proj": config["num_attention_heads"], "k_proj": config["num_key_value_heads"]}
    writer = gguf.GGUFWriter(target, "llama")
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(heads["q_proj"])
    writer.add_head_count_kv(heads["k_proj"])
    writer.add_rope_freq_base(config["rope_theta"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    tokenizer = json.loads((source / "tokenizer.json").read_bytes())["model"]
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list(sorted(tokenizer["vocab"], key=tokenizer["vocab"].get))
    writer.add_token_merges([m if isinstance(m, str) else " ".join(m) for m in tokenizer["merges"]])
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    for name, weight in load_file(source / "model.safetensors").items():
        if count := heads.get(name.split(".")[-2]):  # GGUF rotates neighbours, and not halves.
            halves = weight.reshape(count, 2, -1, weight.shape[1])
            weight = halves.swapaxes(1, 2).reshape(weight.shape)
        weight = weight.astype(np.float16 if weight.ndim == 2 else np.float32)
        writer.add_tensor(str(names.get_name(name, try_suffixes=(".weight",))), weight)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def prepare_llama(home: Path) -> None:
    home.mkdir(exist_ok=True)
    if not (home / "root").exists():
        fetch_llama(home / "root")
    for name, (size, kind) in FILES.items():
        if not (home / f"{name}.gguf").exists():
            with tempfile.TemporaryDirectory(dir=home) as scratch:
                write_gguf(size, wide := Path(scratch) / "wide.gguf")
                run_llama(home, "llama-quantize", wide, narrow := wide.with_stem("narrow"), kind)
                narrow.rename(home / f"{name}.gguf")


def llama_rates(folder: Path, course: Course) -> list[float]:
    home = folder.with_name("llama.cpp")
    common = "-m", home / f"{folder.name}.gguf", "-t", course.threads, "-n", course.steps
    tests = ("-p", course.prompt, "-r", 2), ("-p", 0, "-d", course.depth, "-r", 1)
    reports = [run_llama(home, "llama-bench", *common, *test, "-o", "json") for test in tests]
    return [max(row["samples_ts"]) for report in reports for row in json.loads(report)]


# The others. `read` takes tokens, and `step` runs the likeliest next one.


class Stream:
    def __init__(self, folder: Path, course: Course) -> None:
        import ringlet

        config = json.loads((folder / "genai_config.json").read_text())["model"]["decoder"]
        empty = np.zeros((1, config["num_key_value_heads"], 0, config["head_size"]), np.float32)
        model = ringlet.load(folder / "model.onnx", threads=course.threads)
        caches = {i.name: empty for i in model.inputs if i.name.startswith("past")}
        self.stream = model.stream({"present.*": "past_key_values.*"}, initial=caches)

    def reset(self) -> None:
        self.stream.reset()
        self.length = 0

    def read(self, tokens: NDArray[Any]) -> None:
        self.length += len(tokens)
        feed = {"input_ids": tokens[None], "attention_mask": np.ones((1, self.length), np.int64)}
        self.likeliest = self.stream.run(feed)["logits"][0, -1:].argmax(-1)

    def step(self) -> None:
        self.read(self.likeliest)


class GenAI:
    """It has the builder's configuration, but for the threads, and never stops early."""

    def __init__(self, folder: Path, course: Course, on_ringlet: bool = False) -> None:
        import onnxruntime_genai as og

        og.disable_telemetry_events()
        config = og.Config(str(folder))
        options = {"session_options": {"intra_op_num_threads": course.threads}}
        config.overlay(json.dumps({"model": {"decoder": options}}))
        if on_ringlet:
            from ringlet.provider import get_ep_name, get_library_path

            og.register_execution_provider_library(get_ep_name(), get_library_path())
            config.clear_providers()
            config.append_provider(get_ep_name())
            config.set_provider_option(get_ep_name(), "threads", str(course.threads))
        self.model = og.Model(config)
        parameters = og.GeneratorParams(self.model)
        parameters.set_search_options(min_length=course.depth + course.steps + 8)
        self.generator = og.Generator(self.model, parameters)
        self.step = self.generator.generate_next_token

    def reset(self) -> None:
        self.generator.rewind_to(0)

    def read(self, tokens: NDArray[Any]) -> None:
        self.generator.append_tokens(tokens.astype(np.int32))
        self.step()  # The first step after a prompt only picks a token.


def rates(
    kind: Callable[[Path, Course], Stream | GenAI],
    folder: Path,
    course: Course,
    patience: float = np.inf,
) -> list[float]:
    """Writing stops early once it has taken `patience` seconds."""
    engine = kind(folder, course)
    tokens = np.random.default_rng(0).integers(100, 40000, course.depth)

    def reading(count: int) -> float:
        engine.reset()
        start = time.perf_counter()
        engine.read(tokens[:count])
        return count / (time.perf_counter() - start)

    def writing(depth: int) -> float:
        reading(depth)
        start, count = time.perf_counter(), 0
        while count < course.steps and time.perf_counter() - start < patience:
            engine.step()
            count += 1
        return count / (time.perf_counter() - start)

    prompt = max(reading(course.prompt) for _ in range(2))
    return [prompt, max(writing(1) for _ in range(2)), writing(course.depth)]


ENGINES: dict[str, Callable[[Path, Course], list[float]]] = {
    "llama.cpp": llama_rates,
    "genai": partial(rates, GenAI),
    "ringlet": partial(rates, Stream),
    "provider": partial(rates, partial(GenAI, on_ringlet=True), patience=1),
}


def race(folder: Path, course: Course, turns: int) -> dict[str, NDArray[Any]]:
    best = dict.fromkeys(ENGINES, np.zeros(3))
    for name in [*ENGINES] * turns:
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
            found = process.submit(ENGINES[name], folder, course).result()
        best[name] = np.maximum(best[name], found)
    return best


def main() -> bool:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out", type=Path, help="the folder that make_decoders.py wrote")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--least", default="0,0,0", metavar="PP,TG,DEEP", help="Ringlet's ratios")
    parser.add_argument("--quick", action="store_true", help="only show that every row runs")
    options = parser.parse_args()
    out, least = options.out.resolve(), np.array(options.least.split(","), float).reshape(3)
    course = Course(options.threads, 16, 4, 32) if options.quick else Course(options.threads)
    prepare_llama(out / "llama.cpp")
    columns = f"pp{course.prompt}", f"tg{course.steps}", f"tg{course.steps}@{course.depth}"
    print(f"{'tokens/s':30}", *(f"{column:>10}" for column in columns))
    ours, provider = np.full((2, 3), np.inf)
    for name in FILES:
        best = race(out / name, course, 1 if options.quick else 2)
        for engine, row in best.items():
            print(f"{name:19}{engine:11}", *(f"{rate:10.1f}" for rate in row), flush=True)
        ours = np.minimum(ours, best["ringlet"] / np.maximum(best["llama.cpp"], best["genai"]))
        provider = np.minimum(provider, best["provider"] / best["genai"])
    figures = "least ratios: Ringlet {:.2f},{:.2f},{:.2f} of the best peer;".format(*ours)
    print(figures, "provider {:.2f},{:.2f},{:.2f} of plain GenAI".format(*provider))
    return all(ours >= least) and all(provider >= 1)


if __name__ == "__main__":
    sys.exit(not main())
