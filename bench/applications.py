"""Times three unmodified applications with and without `ringlet exec`, and runs the examples.

    pip install --group applications
    python bench/applications.py build/models

piper-tts speaks a sentence, onnx-asr transcribes that, and rapid-table reads a table. Each must
give the same result both ways, with every model wholly on Ringlet, or the exit status is 1.
"""

import argparse
import json
import os
import re
import statistics
import subprocess
import sys
import tempfile
import time
import wave
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from huggingface_hub import hf_hub_download
from PIL import Image, ImageDraw, ImageFont

import ringlet
from application_tasks import SENTENCE, TASKS
from report import markdown_table, number

HERE = Path(__file__).resolve().parent
PROGRAM = Path(ringlet.__file__).parent / "bin" / "ringlet"
MODELS = {
    "voice.onnx": "piper",
    "silero_vad.onnx": "silero-vad",
    "slanet.onnx": "slanet-plus",
    "whisper/encoder_model.onnx": "whisper-base-encoder",
    "whisper/decoder_model_merged.onnx": "whisper-base-decoder",
}
VOICE = "rhasspy/piper-voices", "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx.json"
WHISPER_FILES = "config.json", "vocab.json", "added_tokens.json"
ROWS, COLUMNS = 14, 6


@dataclass(frozen=True)
class Outcome:
    process_seconds: float
    task_seconds: float
    result: Any


def draw_table(path: Path) -> None:
    width, height = 80, 32
    image = Image.new("RGB", (COLUMNS * width + 8, ROWS * height + 8), "white")
    draw = ImageDraw.Draw(image)
    for row, column in np.ndindex(ROWS, COLUMNS):
        left, top = 4 + column * width, 4 + row * height
        draw.rectangle((left, top, left + width, top + height), outline="black")
        text = f"{(row * 37 + column * 11) % 100}.5" if row else f"Item {column}"
        draw.text((left + 8, top + 8), text, "black", ImageFont.load_default(14))
    image.save(path)


def lay_out(models: Path, folder: Path) -> None:
    """Put the corpus's models where the applications look, so that they download nothing."""
    (folder / "whisper").mkdir()
    for name, model in MODELS.items():
        source = models.resolve() / model / "model.onnx"
        if not source.exists():
            sys.exit(f"error: {source} is missing; bench/models/make_models.py makes it")
        (folder / name).symlink_to(source)
    (folder / "voice.onnx.json").symlink_to(hf_hub_download(*VOICE))
    for name in WHISPER_FILES:
        (folder / "whisper" / name).symlink_to(hf_hub_download("openai/whisper-base", name))
    draw_table(folder / "table.png")


def output_of(*words: object) -> str:
    environment = os.environ | {"ORT_DISABLE_TELEMETRY": "1", "HF_HUB_OFFLINE": "1"}
    done = subprocess.run([*map(str, words)], capture_output=True, text=True, env=environment)
    if done.returncode != 0:
        sys.exit(f"error: {' '.join(map(str, words))} failed\n{done.stderr}")
    return done.stdout


def run_task(name: str, folder: Path, *launcher: object) -> Outcome:
    began = time.perf_counter()
    text = output_of(*launcher, sys.executable, HERE / "application_tasks.py", name, folder)
    printed = json.loads(text)
    return Outcome(time.perf_counter() - began, printed["seconds"], printed["result"])


def says_the_sentence(text: str) -> bool:
    return re.findall(r"\w+", text.lower()) == re.findall(r"\w+", SENTENCE.lower())


def same_speech(ours: list[int], theirs: list[int]) -> bool:
    """Within the corpus's tolerance for this model, and the rounding to 16 bits."""
    return len(ours) == len(theirs) and np.allclose(ours, theirs, 1e-3, 1e-3 * 32768 + 1)


def same_transcript(ours: list[list[Any]], theirs: list[list[Any]]) -> bool:
    return ours == theirs and says_the_sentence(" ".join(text for _, _, text in ours))


def same_table(ours: dict[str, Any], theirs: dict[str, Any]) -> bool:
    """The same cells, as many as were drawn, within a tenth of a pixel."""
    same_cells = ours["cells"] == theirs["cells"] and len(ours["cells"]) == ROWS * COLUMNS
    return same_cells and np.allclose(ours["boxes"], theirs["boxes"], 0, 0.1)


CHECKS: dict[str, Callable[[Any, Any], bool]] = {
    "piper-tts": same_speech,
    "onnx-asr": same_transcript,
    "rapid-table": same_table,
}


def misplacements(report: dict[str, Any]) -> Iterator[str]:
    if not any(model["calls"] for model in report["models"]):
        yield f"Ringlet ran nothing {report['notes']}"
    for model in report["models"]:
        if model["placement"] != "whole" or model["rerun_calls"]:
            causes = "; ".join([*model["reasons"], model["failure"]])
            yield f"{model['name']} is not wholly on Ringlet: {causes}"


def measure(name: str, folder: Path, rounds: int, faults: set[str]) -> list[str]:
    """Return the application's row of the table. The two ways take turns."""
    report_file = folder / "report.json"
    plain, ours = [], []
    for _ in range(rounds):
        plain.append(run_task(name, folder))
        ours.append(
            run_task(name, folder, PROGRAM, "exec", "--json", "--report", report_file, "--")
        )
        report = json.loads(report_file.read_text())
        faults.update(f"{name}: {fault}" for fault in misplacements(report))
        if not CHECKS[name](ours[-1].result, plain[-1].result):
            faults.add(f"{name}: the result is wrong")
    row = [name, str(sum(model["calls"] > 0 for model in report["models"]))]
    for figure in "process_seconds", "task_seconds":
        before, after = (
            statistics.median(getattr(outcome, figure) for outcome in outcomes)
            for outcomes in (plain, ours)
        )
        row += [number(before), number(after), f"{before / after:.2f}"]
    return row


def example_faults(folder: Path) -> Iterator[str]:
    examples, spoken = HERE.parent / "examples", folder / "spoken.wav"
    text = output_of(sys.executable, examples / "whisper.py", folder / "whisper", spoken)
    if not says_the_sentence(text):
        yield f"examples/whisper.py heard {text!r}"

    # The sentence at 16 kHz, and then as long a silence.
    with wave.open(str(spoken)) as file:
        samples = np.frombuffer(file.readframes(file.getnframes()), "<i2")
        positions = np.arange(0, 2 * len(samples), file.getframerate() / 16000)
    with wave.open(str(folder / "half.wav"), "wb") as half:
        half.setparams((1, 2, 16000, 0, "NONE", ""))
        resampled = np.interp(positions, np.arange(len(samples)), samples, right=0)
        half.writeframes(resampled.astype("<i2").tobytes())
    words = examples / "silero_vad.py", "--model", folder / "silero_vad.onnx", folder / "half.wav"
    text = output_of(sys.executable, *words)
    found = re.search(r"([\d.]+) s of speech in ([\d.]+) s", text)
    if found is None or not 0.4 < float(found[1]) / float(found[2]) < 0.52:
        yield f"examples/silero_vad.py should find speech in half of the recording:\n{text}"


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("models", type=Path, help="the corpus, from bench/models/make_models.py")
    parser.add_argument("--rounds", type=int, default=5, help="how often to run each way [5]")
    arguments = parser.parse_args()
    if arguments.rounds < 1:
        parser.error("--rounds must be at least 1")
    faults: set[str] = set()
    times = ["ONNX Runtime", "Ringlet", "Ratio"]
    rows = [
        ["Application", "Models called", *(f"{a}: {b}" for a in ("Process", "Task") for b in times)]
    ]
    with tempfile.TemporaryDirectory() as scratch:
        lay_out(arguments.models, Path(scratch))
        rows += [measure(name, Path(scratch), arguments.rounds, faults) for name in TASKS]
        faults.update(example_faults(Path(scratch)))
    print(f"Seconds, medians of {arguments.rounds}. A process includes its imports and loading.\n")
    print(markdown_table(rows))
    if faults:
        sys.exit("\n".join(["", *sorted(faults)]))
    print("\nEvery result agrees, every model is wholly on Ringlet, and the examples work.")


if __name__ == "__main__":
    main()
