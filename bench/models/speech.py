"""Makes the audio that the speech models are fed, by having the Piper voice read a text."""

from functools import cache

import numpy as np
from huggingface_hub import hf_hub_download
from numpy.typing import NDArray
from piper import PiperVoice, SynthesisConfig
from scipy.signal import resample_poly

VOICES = "rhasspy/piper-voices"
VOICE = "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"
RATE = 16000
SECONDS = 30  # What Whisper hears at once.
PAUSE = 0.4  # Seconds after each sentence.
TEXT = (
    "The lighthouse keeper counted the ships that passed each night, and wrote their names in a"
    " ledger that nobody else had ever read. One winter morning he found a page in another hand."
    " It listed seven ships that he had never seen, with the hour at which each had gone by."
    " He asked the man who brought the oil, and the woman who brought the bread, but neither"
    " had climbed the stairs. So he sat up with the lamp behind him, and watched the book"
    " instead of the sea. A little before dawn, the wind turned the page."
)


@cache
def speech() -> NDArray[np.float32]:
    """Return `SECONDS` of samples at `RATE`. The voice's noise is off, so every call agrees."""
    voice = PiperVoice.load(
        hf_hub_download(VOICES, VOICE), hf_hub_download(VOICES, f"{VOICE}.json")
    )
    pieces = []
    for sentence in voice.synthesize(TEXT, SynthesisConfig(noise_scale=0, noise_w_scale=0)):
        pieces.append(resample_poly(sentence.audio_float_array, RATE, sentence.sample_rate))
        pieces.append(np.zeros(int(PAUSE * RATE)))
    # The voice peaks at full scale, which resampling would overshoot.
    return np.resize(0.8 * np.concatenate(pieces), SECONDS * RATE).astype(np.float32)
