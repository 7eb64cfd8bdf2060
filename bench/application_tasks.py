"""One task for each of three applications from PyPI, which know nothing of Ringlet.

    python application_tasks.py NAME FOLDER

FOLDER is laid out by applications.py. This prints the result, and the seconds that the task took
once its models were loaded, as JSON.
"""

import json
import sys
import time
import wave
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

Task = Callable[[], Any]

SENTENCE = (
    "The lighthouse keeper counted the ships that passed each night, and wrote their names in a"
    " book that nobody else had ever read."
)


def piper_tts(folder: Path) -> Task:
    from piper import PiperVoice, SynthesisConfig

    voice = PiperVoice.load(folder / "voice.onnx")

    def speak() -> list[int]:
        # With the voice's noise off, every run says the same.
        steady = SynthesisConfig(noise_scale=0, noise_w_scale=0)
        with wave.open(str(folder / "spoken.wav"), "wb") as file:
            voice.synthesize_wav(SENTENCE, file, steady)
        with wave.open(str(folder / "spoken.wav")) as file:
            return list(np.frombuffer(file.readframes(file.getnframes()), "<i2").tolist())

    return speak


def onnx_asr(folder: Path) -> Task:
    from onnx_asr import load_model, load_vad

    model = load_model("whisper", folder / "whisper").with_vad(load_vad("silero", folder))
    recording = folder / "spoken.wav"
    return lambda: [[each.start, each.end, each.text] for each in model.recognize(recording)]


def rapid_table(folder: Path) -> Task:
    from rapid_table import RapidTable, RapidTableInput

    engine = RapidTable(RapidTableInput(model_dir_or_path=folder / "slanet.onnx", use_ocr=False))

    def read() -> dict[str, Any]:
        table = engine(folder / "table.png")
        return {"cells": table.logic_points[0].tolist(), "boxes": table.cell_bboxes[0].tolist()}

    return read


TASKS = {"piper-tts": piper_tts, "onnx-asr": onnx_asr, "rapid-table": rapid_table}


def main() -> None:
    name, folder = sys.argv[1:]
    task = TASKS[name](Path(folder))
    began = time.perf_counter()
    result = task()
    print(json.dumps({"seconds": time.perf_counter() - began, "result": result}))


if __name__ == "__main__":
    main()
