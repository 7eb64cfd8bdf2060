"""Finds the speech in a recording with Silero VAD, a recurrent model full of nested Ifs.

A stream carries the model's state from each step to the next.

The model, and the recording that is used unless you name one, come from its makers' source package
on PyPI (MIT licence). It is downloaded once, and neither it nor PyTorch is installed.
"""

import argparse
import statistics
import subprocess
import sys
import tarfile
import tempfile
import time
import wave
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

import ringlet

Samples = NDArray[np.float32]

VERSION = "6.2.3"
DOWNLOADS = Path(__file__).resolve().parents[1] / "build" / f"silero-vad-{VERSION}"
MODEL, RECORDING = DOWNLOADS / "silero_vad.onnx", DOWNLOADS / "test.wav"
MEMBERS = {
    RECORDING: "tests/data/test.wav",
    MODEL: "src/silero_vad/data/silero_vad.onnx",
}
STEP = 0.032  # The model hears this many seconds at a time,
OVERLAP = 0.004  # after this much of what it heard last.
SECONDS_A_LINE, STEPS_A_MARK = 10, 5


def download() -> None:
    print(f"Downloading silero-vad {VERSION}", file=sys.stderr)
    DOWNLOADS.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=DOWNLOADS) as scratch:
        pip = [sys.executable, "-m", "pip", "download", "--quiet", "--dest", scratch]
        source_only = ["--no-deps", "--no-binary", "silero-vad"]
        subprocess.run([*pip, *source_only, f"silero-vad=={VERSION}"], check=True)
        with tarfile.open(next(Path(scratch).glob("*.tar.gz"))) as archive:
            for target, name in MEMBERS.items():
                member = archive.extractfile(f"silero_vad-{VERSION}/{name}")
                assert member is not None
                partial = Path(scratch, target.name)
                partial.write_bytes(member.read())
                partial.replace(target)


def read_audio(path: Path) -> tuple[Samples, int]:
    """Return the first channel of a WAV file, and its sample rate."""
    with wave.open(str(path)) as file:
        rate = file.getframerate()
        if file.getsampwidth() != 2 or rate not in (8000, 16000):
            raise wave.Error("the model needs 16-bit samples at 8 or 16 kHz")
        samples = np.frombuffer(file.readframes(file.getnframes()), "<i2")[:: file.getnchannels()]
    if len(samples) < STEP * rate:
        raise wave.Error(f"the model needs at least {STEP} s")
    return samples / np.float32(32768), rate


def listen(model: ringlet.Model, audio: Samples, rate: int) -> tuple[list[float], list[float]]:
    """Return for each step the probability of speech, and the seconds that the model took."""
    step, overlap = round(STEP * rate), round(OVERLAP * rate)
    padded = np.pad(audio, (overlap, 0))
    stream = model.stream({"stateN": "state"}, initial={"state": np.zeros((2, 1, 128), np.float32)})
    sample_rate = np.array(rate, np.int64)
    probabilities, times = [], []
    for start in range(0, len(audio) - step + 1, step):
        window = padded[None, start : start + overlap + step]
        began = time.perf_counter()
        outputs = stream.run({"input": window, "sr": sample_rate})
        times.append(time.perf_counter() - began)
        probabilities.append(outputs["output"].item())
    return probabilities, times


def draw(probabilities: list[float]) -> None:
    lines: dict[int, str] = {}
    for start in range(0, len(probabilities), STEPS_A_MARK):
        second = int(start * STEP / SECONDS_A_LINE) * SECONDS_A_LINE
        is_speech = statistics.mean(probabilities[start : start + STEPS_A_MARK]) > 0.5
        lines[second] = lines.get(second, "") + ("#" if is_speech else ".")
    for second, marks in lines.items():
        print(f"{second // 60:2}:{second % 60:02}  {marks}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("recording", nargs="?", type=Path, default=RECORDING, help="a WAV file")
    parser.add_argument("--model", type=Path, default=MODEL, help="your own copy of the model")
    arguments = parser.parse_args()
    recording = arguments.recording
    if any(path in MEMBERS and not path.exists() for path in (recording, arguments.model)):
        download()
    try:
        audio, rate = read_audio(recording)
    except (OSError, EOFError, wave.Error) as error:
        sys.exit(f"error: cannot read {recording}: {str(error) or 'it ends too soon'}")

    began = time.perf_counter()
    model = ringlet.load(arguments.model)
    loading = time.perf_counter() - began
    probabilities, times = listen(model, audio, rate)

    print(f"Speech (#) and pauses (.) in {recording.name}:")
    draw(probabilities)
    heard, spoken = STEP * len(times), STEP * sum(p > 0.5 for p in probabilities)
    print(f"{spoken:.1f} s of speech in {heard:.1f} s. Compiled in {1e3 * loading:.0f} ms.")
    print(
        f"{len(times)} runs, {1e6 * statistics.median(times):.0f} microseconds each:"
        f" {heard / sum(times):.0f} times as fast as real time."
    )


if __name__ == "__main__":
    main()
