"""Check and time ringlet.LanguageModel on float32 folders: generation.py FOLDER...

Its greedy tokens, with and without drafts, must be those of onnxruntime-genai on a builder's
folder, and those of a plain loop over ONNX Runtime on Optimum's. Its speed is set beside that of a
bare stream, which is given the same tokens, and only takes the largest logit. The contestants take
turns, and each keeps its best.
"""

import argparse
import os
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

os.environ.update(ORT_DISABLE_TELEMETRY="1", OPENBLAS_NUM_THREADS="1")

import numpy as np

import ringlet
from ringlet._tools import find_decoder

CODE = "def area(width, height):\n    return width * height\n\ndef perimeter(width, height):\n    return 2 * (width + height)\n"  # noqa: E501
PROMPTS: dict[str, Any] = {
    "prose": [{"role": "user", "content": "Explain why the sky is blue."}],
    "code": f"{CODE}\n# The same again:\n{CODE}\n# And again:\n",
}


def feed_of(names: list[str], new: list[int], total: int) -> dict[str, Any]:
    feed = {"input_ids": np.array([new]), "attention_mask": np.ones((1, total), np.int64)}
    if "position_ids" in names:
        feed["position_ids"] = np.arange(total - len(new), total)[None]
    return feed


def first_states(model: ringlet.Model) -> dict[str, Any]:
    return {each["input"]: np.zeros(each["shape"], "f") for each in find_decoder(model)["states"]}


def on_genai(folder: Path) -> Callable[[list[int], int], list[int]]:
    import onnxruntime_genai as og

    og.disable_telemetry_events()
    model = og.Model(str(folder))

    def write(prompt: list[int], count: int) -> list[int]:
        settings = og.GeneratorParams(model)
        settings.set_search_options(do_sample=False, max_length=len(prompt) + count)
        generator = og.Generator(model, settings)
        generator.append_tokens(prompt)
        tokens = []
        while not generator.is_done():
            generator.generate_next_token()
            tokens.append(int(generator.get_next_tokens()[0]))
        return tokens

    return write


def on_onnxruntime(folder: Path, first: dict[str, Any]) -> Callable[[list[int], int], list[int]]:
    import onnxruntime

    session = onnxruntime.InferenceSession(folder / "model.onnx")
    names = [port.name for port in session.get_inputs()]

    def write(prompt: list[int], count: int) -> list[int]:
        text, new, states = list(prompt), prompt, first
        for _ in range(count):
            logits, *presents = session.run(None, feed_of(names, new, len(text)) | states)
            states = dict(zip(first, presents, strict=True))
            text += (new := [int(logits[0, -1].argmax())])
        return text[len(prompt) :]

    return write


def agrees(folder: Path, models: dict[str, ringlet.LanguageModel], count: int) -> bool:
    is_builders = (folder / "genai_config.json").exists()
    first = first_states(models["drafts"].model)
    peer = on_genai(folder) if is_builders else on_onnxruntime(folder, first)
    verdicts = []
    for name, prompt in PROMPTS.items():
        written = [model.generate(prompt, max_tokens=count) for model in models.values()]
        for generation in written:
            list(generation)
        wanted = peer(written[0].prompt_tokens, len(written[0].tokens))
        verdicts.append(all(generation.tokens == wanted for generation in written))
        print(f"{folder.name}, {name}: {len(wanted)} tokens", "agree" if verdicts[-1] else "DIFFER")
    return all(verdicts)


def bare_rate(model: ringlet.Model, prompt: list[int], count: int) -> float:
    stream = model.stream({"present.*": "past_key_values.*"}, first_states(model))
    names, new, began = [port.name for port in model.inputs], prompt, 0.0
    for step in range(count):
        new = [int(stream.run(feed_of(names, new, len(prompt) + step))["logits"][0, -1].argmax())]
        began = began or time.perf_counter()
    return (count - 1) / (time.perf_counter() - began)


def rate(model: ringlet.LanguageModel, prompt: Any, count: int) -> float:
    """Each piece is written and flushed, as the command does."""
    times: list[float] = []
    with open(os.devnull, "w") as sink:
        for piece in model.generate(
            prompt,
            max_tokens=count,
            ignore_eos=True,
            progress=lambda *_: times.append(time.perf_counter()),
        ):
            print(piece, end="", file=sink, flush=True)
    return (count - 1) / (time.perf_counter() - times[-1])


def race(folder: Path, models: dict[str, ringlet.LanguageModel], count: int, rounds: int) -> None:
    for name, prompt in PROMPTS.items():
        best = dict.fromkeys(["bare", *models], 0.0)
        tokens = models["drafts"].generate(prompt).prompt_tokens
        for _ in range(rounds):
            rates = {key: rate(model, prompt, count) for key, model in models.items()}
            rates["bare"] = bare_rate(models["no drafts"].model, tokens, count)
            best = {key: max(best[key], rates[key]) for key in best}
        ratios = ", ".join(f"{key} {best[key] / best['bare']:.2f}" for key in models)
        print(
            f"{folder.name}, {name}: bare {best['bare']:.0f} tokens a second, {ratios}", flush=True
        )


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folders", type=Path, nargs="+")
    parser.add_argument("--tokens", type=int, default=64)
    parser.add_argument("--rounds", type=int, default=5, help="0 only checks")
    parser.add_argument("--no-check", action="store_true", help="for a quantised model")
    asked = parser.parse_args()
    failed = False
    for folder in asked.folders:
        models = {"no drafts": ringlet.LanguageModel(folder, drafts=False)}
        models["drafts"] = ringlet.LanguageModel(folder)
        failed |= not (asked.no_check or agrees(folder, models, asked.tokens))
        if asked.rounds:
            race(folder, models, asked.tokens, asked.rounds)
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
