"""Times applications that call ONNX Runtime from native code, with and without `ringlet exec`.

    native_applications.py detect MODELS/ssd-mobilenet/model.onnx     needs a C++ compiler
    native_applications.py voice MODELS/silero-vad-v5/model.onnx WAV  needs sherpa-onnx
    native_applications.py generate DECODERS/smollm2-135m-int4        needs onnxruntime-genai

The two ways take turns, three times or as ROUNDS says, and the least time of each counts.
"""

import json
import os
import subprocess
import sys
import tempfile
import wave
from pathlib import Path
from time import perf_counter

import numpy as np

ROUNDS = 3


def voice(model: str, recording: str) -> tuple[float, object]:
    import sherpa_onnx

    with wave.open(recording) as file:
        samples = np.frombuffer(file.readframes(file.getnframes()), np.int16) / np.float32(32768)
    config = sherpa_onnx.VadModelConfig(sample_rate=16000)
    config.silero_vad.model = model
    detector = sherpa_onnx.VoiceActivityDetector(config, buffer_size_in_seconds=600)
    loaded = perf_counter()
    samples = np.resize(samples, 300 * 16000)
    segments = []
    for start in range(0, len(samples), 512):
        detector.accept_waveform(samples[start : start + 512].tolist())
        while not detector.empty():
            segments.append(detector.front.start)
            detector.pop()
    return loaded, segments


def generate(folder: str) -> tuple[float, object]:
    import onnxruntime_genai as og

    og.disable_telemetry_events()
    model = og.Model(folder)
    tokenizer = og.Tokenizer(model)
    loaded = perf_counter()
    prompt = tokenizer.encode("The capital of France is")
    params = og.GeneratorParams(model)
    params.set_search_options(do_sample=False, max_length=len(prompt) + 64, min_length=64)
    generator = og.Generator(model, params)
    generator.append_tokens(prompt)
    while not generator.is_done():
        generator.generate_next_token()
    return loaded, tokenizer.decode(generator.get_sequence(0))


def build_detector(folder: Path) -> str:
    from ringlet._package import find_onnxruntime

    here = Path(__file__).parent
    headers = next(here.parent.glob(".deps/*/include/onnxruntime/core/session"))
    library = folder / "libonnxruntime.so.1"
    library.symlink_to(str(find_onnxruntime()))
    flags = [f"-I{headers}", str(library), f"-Wl,-rpath,{folder}", "-o", str(folder / "detect")]
    subprocess.run(["c++", "-std=c++17", here / "native" / "detect.cpp", *flags], check=True)
    return str(folder / "detect")


def race(application: list[str], rounds: int) -> None:
    ways = {"as it is": application}
    ways["under exec"] = [sys.executable, "-m", "ringlet", "exec", "--", *application]
    turns = [
        {way: json.loads(subprocess.check_output(words)) for way, words in ways.items()}
        for _ in range(rounds)
    ]
    for way in ways:
        load, work = (min(turn[way][part] for turn in turns) for part in ("load", "work"))
        print(
            f"{way:10}  loading {load:.3f} s, work {work:.3f} s: {turns[0][way]['result']!r:.300}"
        )
    same = len({json.dumps(each["result"]) for turn in turns for each in turn.values()}) == 1
    print("the results are", "the same" if same else "NOT the same")


def main(name: str, *paths: str) -> None:
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    rounds = int(os.environ.get("ROUNDS", ROUNDS))
    if name == "detect":
        with tempfile.TemporaryDirectory() as folder:
            race([build_detector(Path(folder)), *paths], rounds)
    elif name in ("voice", "generate"):
        race([sys.executable, __file__, f"--{name}", *paths], rounds)
    else:
        began = perf_counter()
        loaded, result = voice(*paths) if name == "--voice" else generate(*paths)
        work = perf_counter() - loaded
        print(json.dumps({"load": loaded - began, "work": work, "result": result}))


if __name__ == "__main__":
    if len(sys.argv) < 3:
        sys.exit(__doc__)
    main(*sys.argv[1:])
