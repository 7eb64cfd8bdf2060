"""Transcribes a recording with Whisper: the encoder once, then the merged decoder as a stream.

The stream keeps the decoder's caches inside Ringlet, and appends to them in place. To get FOLDER:

    optimum-cli export onnx --model openai/whisper-base FOLDER
"""

import argparse
import json
import sys
import time
import wave
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

import ringlet

Floats = NDArray[np.float32]

RATE = 16000
WINDOW = 30 * RATE  # Whisper hears this many samples at once,
FRAME, HOP = 400, 160  # as spectra of this length, this far apart.
MOST_TOKENS = 448


def read_audio(path: Path) -> Floats:
    """Return the first channel of a WAV file, at `RATE`."""
    with wave.open(str(path)) as file:
        if file.getsampwidth() != 2:
            raise wave.Error("the samples must have 16 bits")
        samples = np.frombuffer(file.readframes(file.getnframes()), "<i2")[:: file.getnchannels()]
        length = len(samples) * RATE // file.getframerate()
    if length == 0:
        raise wave.Error("it has no samples")
    resampled = np.fft.irfft(np.fft.rfft(samples / 32768), length) * (length / len(samples))
    return np.asarray(resampled, np.float32)


def mel_filters(count: int) -> NDArray[np.float64]:
    """Triangles of equal area, spaced evenly below 1 kHz and geometrically above."""
    octaves_a_mel = np.log2(6.4) / 27
    mels = np.linspace(0, 15 + np.log2(RATE / 2000) / octaves_a_mel, count + 2)
    corners = np.where(mels < 15, mels * 1000 / 15, 1000 * 2 ** ((mels - 15) * octaves_a_mel))
    frequencies = np.fft.rfftfreq(FRAME, 1 / RATE)
    triples = np.lib.stride_tricks.sliding_window_view(corners, 3)
    return np.array([np.interp(frequencies, x, [0, 2 / (x[2] - x[0]), 0]) for x in triples])


def spectrogram(audio: Floats, bands: int) -> Floats:
    """Return the encoder's input for up to `WINDOW` samples."""
    padded = np.pad(np.pad(audio, (0, WINDOW - len(audio))), FRAME // 2, mode="reflect")
    frames = np.lib.stride_tricks.sliding_window_view(padded, FRAME)[:-1:HOP]
    power = np.abs(np.fft.rfft(frames * np.hanning(FRAME + 1)[:-1])) ** 2
    levels = np.log10(np.maximum(mel_filters(bands) @ power.T, 1e-10))
    scaled: Floats = (np.maximum(levels, levels.max() - 8) / 4 + 1).astype(np.float32)
    return scaled[None]


class Vocabulary:
    def __init__(self, folder: Path) -> None:
        self.numbers: dict[str, int] = {}
        for name in "vocab.json", "added_tokens.json":
            self.numbers |= json.loads((folder / name).read_bytes())
        self.end = self.numbers["<|endoftext|>"]  # The other special tokens come after it.
        self._spellings = {number: token for token, number in self.numbers.items()}
        # A token spells a visible byte as itself, and the others as letters from 256 on.
        visible = [byte for byte in range(256) if chr(byte).isprintable() and byte != ord(" ")]
        others = sorted(set(range(256)) - set(visible))
        self._bytes = dict(enumerate(others, 256))

    def text(self, tokens: list[int]) -> str:
        spelt = "".join(self._spellings[token] for token in tokens)
        return spelt.translate(self._bytes).encode("latin-1").decode(errors="replace").strip()


def start_stream(decoder: ringlet.Model) -> ringlet.Stream:
    caches = {}
    for port in decoder.inputs:
        if port.name.startswith("past_key_values.") and port.shape is not None:
            heads, width = (extent for extent in port.shape if isinstance(extent, int))
            caches[port.name] = np.zeros((1, heads, 0, width), np.float32)
    return decoder.stream({"present.*": "past_key_values.*"}, initial=caches)


def decode(stream: ringlet.Stream, heard: Floats, prompt: list[int], end: int) -> Iterator[int]:
    """Yield the likeliest token, again and again."""
    stream.reset()
    tokens = prompt
    for step in range(MOST_TOKENS - len(prompt)):
        # The first step attends to `heard`. Later ones give that cache back empty: "unchanged".
        inputs = {"encoder_hidden_states": heard, "use_cache_branch": [step > 0]}
        logits = stream.run({"input_ids": [tokens], **inputs})["logits"]
        tokens = [int(logits[0, -1, : end + 1].argmax())]
        if tokens == [end]:
            return
        yield tokens[0]


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("folder", type=Path, help="a multilingual Whisper, exported by Optimum")
    parser.add_argument("recording", type=Path, help="a WAV file")
    parser.add_argument("--language", default="en", help="the recording's language [en]")
    arguments = parser.parse_args()
    try:
        audio = read_audio(arguments.recording)
        vocabulary = Vocabulary(arguments.folder)
        bands = json.loads((arguments.folder / "config.json").read_bytes())["num_mel_bins"]
        encoder = ringlet.load(arguments.folder / "encoder_model.onnx")
        stream = start_stream(ringlet.load(arguments.folder / "decoder_model_merged.onnx"))
    except (OSError, EOFError, wave.Error, ringlet.Error) as error:
        sys.exit(f"error: {str(error) or 'the recording ends too soon'}")
    if f"<|{arguments.language}|>" not in vocabulary.numbers:
        sys.exit(f"error: the model knows no language called {arguments.language!r}")
    task = ("startoftranscript", arguments.language, "transcribe", "notimestamps")
    prompt = [vocabulary.numbers[f"<|{word}|>"] for word in task]

    for start in range(0, len(audio), WINDOW):
        began = time.perf_counter()
        features = spectrogram(audio[start : start + WINDOW], bands)
        heard = encoder.run({"input_features": features})["last_hidden_state"]
        encoded = time.perf_counter()
        tokens = list(decode(stream, heard, prompt, vocabulary.end))
        encoding, decoding = encoded - began, time.perf_counter() - encoded
        print(vocabulary.text(tokens))
        print(
            f"({encoding:.2f} s to encode, {decoding:.2f} s for {len(tokens)} tokens)",
            file=sys.stderr,
        )


if __name__ == "__main__":
    main()
