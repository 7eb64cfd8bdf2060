"""What each model is fed. A feeder takes the model's folder, and yields one feed a data set."""

import json
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime as ort
import skimage.data
from huggingface_hub import hf_hub_download
from numpy.typing import NDArray
from PIL import Image, ImageDraw, ImageFont, ImageOps
from transformers import AutoTokenizer, WhisperFeatureExtractor

from speech import speech

Array = NDArray[Any]
Feed = dict[str, Array]
Feeds = Iterator[Feed]
KOKORO = "onnx-community/Kokoro-82M-v1.0-ONNX"
PROSE = (
    "The lighthouse keeper counted the ships that passed each night, and wrote their names in a"
    " ledger that nobody else had ever read. One winter morning he found a page in another hand."
)


def with_unsigned_weights(path: Path) -> bytes:
    """Add 128 to int8 weights and zero points. The model means the same, but onnxruntime's
    uint8 x int8 product saturates on a processor without VNNI, and its uint8 x uint8 does not."""
    model = onnx.load(path)
    branches = [a.g for node in model.graph.node for a in node.attribute if a.HasField("g")]
    for graph in model.graph, *branches:
        del graph.value_info[:]
        for weight in graph.initializer:
            if weight.data_type == onnx.TensorProto.INT8:
                shifted = np.asarray(onnx.numpy_helper.to_array(weight).view(np.uint8) ^ 128)
                weight.CopyFrom(onnx.numpy_helper.from_array(shifted, weight.name))
    return bytes(model.SerializeToString())


@cache
def session(folder: Path) -> ort.InferenceSession:
    options = ort.SessionOptions()
    options.log_severity_level = 3
    path = folder / "model.onnx"
    model = with_unsigned_weights(path) if folder.name.endswith("decoder-int8") else path
    return ort.InferenceSession(model, options, ["CPUExecutionProvider"])


def accepted(folder: Path, feed: Feed) -> Feed:
    """The part of a feed that the model takes, in the model's order."""
    return {port.name: feed[port.name] for port in session(folder).get_inputs()}


def run(folder: Path, feed: Feed) -> Feed:
    names = [output.name for output in session(folder).get_outputs()]
    return dict(zip(names, session(folder).run(None, accepted(folder, feed)), strict=True))


def floats(values: object) -> Array:
    return np.array(values, np.float32)


def noise(*shape: int) -> Array:
    return np.random.default_rng(shape).standard_normal(shape, np.float32)


def photographs() -> list[Image.Image]:
    return [Image.fromarray(getattr(skimage.data, n)()) for n in ("astronaut", "coffee", "chelsea")]


def planes(*images: Image.Image) -> Array:
    return floats(np.stack(images).transpose(0, 3, 1, 2)) / 255


def normalised(*images: Image.Image) -> Array:
    mean, deviation = floats([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]])[..., None, None]
    return floats((planes(*images) - mean) / deviation)


def voice_chunks(folder: Path) -> Feeds:
    for rate, batch in (16000, 1), (8000, 1), (16000, 3):
        audio, state = speech()[:: 16000 // rate], np.zeros((2, batch, 128), np.float32)
        window = rate * 36 // 1000
        for chunk in range(20):
            start = chunk * rate * 32 // 1000
            rows = audio[start : start + batch * window].reshape(batch, window)
            feed: Feed = {"input": rows, "state": state, "sr": np.array(rate, np.int64)}
            state = run(folder, feed)["stateN"]
        yield feed


def table(rows: int, columns: int) -> Image.Image:
    image = Image.new("RGB", (488, 488), "white")
    draw, width = ImageDraw.Draw(image), 480 // columns
    for row in range(rows):
        for column in range(columns):
            left, top = 4 + column * width, 4 + row * 32
            draw.rectangle((left, top, left + width, top + 32), outline="black")
            text = f"{(row * 37 + column * 11) % 100}.5" if row else f"Item {column}"
            draw.text((left + 8, top + 8), text, "black", ImageFont.load_default(14))
    return image


def tables(_: Path) -> Feeds:
    for batch in [table(14, 6)], [table(3, 3)], [table(5, 4), table(8, 2)]:
        yield {"x": normalised(*batch)}


def ssd_images(_: Path) -> Feeds:
    first, second, third = photographs()
    for batch in [first], [second], [third, ImageOps.mirror(third)]:
        yield {"inputs": np.stack(batch)}
    # Noise gives more than 100 detections, and so takes the other branch of each If.
    yield {"inputs": np.random.default_rng(139).integers(0, 256, (1, 150, 150, 3), np.uint8)}


def yolo_images(_: Path) -> Feeds:
    for photograph, side in zip(photographs(), (416, 320), strict=False):
        boxed = ImageOps.pad(photograph, (side, side), color=(128, 128, 128))
        yield {
            "image": planes(boxed),
            "image_shape": floats([photograph.size[::-1]]),
        }


def classifier_images(folder: Path) -> Feeds:
    crops = [ImageOps.fit(photograph, (224, 224)) for photograph in photographs()]
    for batch in crops[:1], crops:
        yield {session(folder).get_inputs()[0].name: normalised(*batch)}


def mel_frames(_: Path) -> Feeds:
    features = WhisperFeatureExtractor()(speech(), sampling_rate=16000, return_tensors="np")
    yield {"input_features": features.input_features}


def empty_past(folder: Path) -> Feed:
    pasts = [i for i in session(folder).get_inputs() if i.name.startswith("past")]
    return {i.name: np.zeros((1, i.shape[1], 0, i.shape[3]), np.float32) for i in pasts}


def next_step(feed: Feed, result: Feed) -> Feed:
    """Feed back the likeliest token and the caches; an empty cache output means 'unchanged'."""
    caches = {n.replace("present", "past_key_values"): v for n, v in result.items() if v.size}
    return feed | {"input_ids": caches.pop("logits")[:, -1:].argmax(-1)} | caches


def whisper_steps(folder: Path) -> Feeds:
    """The 33rd step, which takes the cached branch, and then the first, which takes the other."""
    encoder = folder.with_name("whisper-base-encoder")
    is_base = "base" in folder.name
    heard = (
        run(encoder, next(mel_frames(encoder)))["last_hidden_state"]
        if is_base
        else noise(1, 1500, 1280)
    )
    feed = first = empty_past(folder) | {
        "input_ids": np.array([[50258, 50259, 50359, 50363]]),
        "encoder_hidden_states": heard,
        "use_cache_branch": np.array([False]),
    }
    for _ in range(32):
        feed = next_step(feed, run(folder, feed)) | {"use_cache_branch": np.array([True])}
    yield from (feed, first)


def tokens(tokenizer: str, *texts: str) -> Feed:
    encode = AutoTokenizer.from_pretrained(tokenizer)
    return dict(encode(list(texts), padding=len(texts) > 1, return_tensors="np"))


def decoding_steps(tokenizer: str, folder: Path) -> Feeds:
    """The step after a prompt, and then the prompt itself."""
    first = tokens(tokenizer, PROSE) | empty_past(folder)
    length = first["input_ids"].shape[1]
    first["position_ids"] = np.arange(length)[None]
    step = {
        "attention_mask": np.ones((1, length + 1), np.int64),
        "position_ids": np.array([[length]]),
    }
    yield from (next_step(first, run(folder, first)) | step, first)


def prompts(_: Path) -> Feeds:
    for text, count in (PROSE, 64), ("Once upon a time", 5), ("Hello", 0):
        prompt = tokens("distilbert/distilgpt2", text)["input_ids"]
        yield {"prompt": prompt, "max_tokens": np.array(count, np.int64)}


def sentences(tokenizer: str, _: Path) -> Feeds:
    for texts in [PROSE], [PROSE * 3, "A short one.", PROSE]:
        yield tokens(tokenizer, *texts)


def phonemes(_: Path) -> Feeds:
    for length in 61, 9:
        ids = np.random.default_rng(length).integers(14, 39, (1, length))
        no_noise = floats([0, 1, 0])
        yield {"input": ids, "input_lengths": np.array([length]), "scales": no_noise}


def signals(_: Path) -> Feeds:
    for shape in (1, 1000, 128), (3, 17, 128), (1, 1, 128):
        yield {"x": noise(*shape)}


def latents(_: Path) -> Feeds:
    for side, words in (16, 32), (6, 5):
        grid = [(0, row, column) for row in range(side) for column in range(side)]
        yield {
            "hidden_states": noise(1, side * side, 64),
            "encoder_hidden_states": noise(1, words, 512),
            "pooled_projections": noise(1, 768),
            "timestep": floats([0.5]),
            "img_ids": floats(grid),
            "txt_ids": np.zeros((words, 3), np.float32),
        }


def word_sequences(folder: Path) -> Feeds:
    states = [i.name for i in session(folder).get_inputs()[1:]]
    for length, batch in (35, 1), (1, 1), (7, 3):
        words = np.random.default_rng(length).integers(0, 10000, (length, batch))
        values = np.tanh(noise(len(states), 2, batch, 650))
        yield {"words": words} | dict(zip(states, values, strict=True))


def segmented_images(_: Path) -> Feeds:
    for count, size in (1, (256, 256)), (2, (80, 48)):
        yield {"images": normalised(*(ImageOps.fit(p, size) for p in photographs()[:count]))}


def impressions(_: Path) -> Feeds:
    for batch, bag in (128, 4), (1, 1), (5, 9):
        categories = np.random.default_rng(batch).integers(0, 10000, (batch, 26, bag))
        yield {"numbers": noise(batch, 13), "categories": categories}


def scenes(_: Path) -> Feeds:
    for photograph in photographs():
        yield {"images": planes(ImageOps.fit(photograph, (320, 320)))}


def grey_scenes(_: Path) -> Feeds:
    for photograph, size in zip(photographs(), ((320, 240), (128, 96)), strict=False):
        yield {"images": planes(ImageOps.fit(photograph, size)).mean(1, keepdims=True)}


def phrases(_: Path) -> Feeds:
    tokenizer = json.loads(Path(hf_hub_download(KOKORO, "tokenizer.json")).read_bytes())
    for phrase in "həlˈoʊ wˈɜːld, ðɪs ɪz ɐ tˈɛst.", "jˈɛs.":  # noqa: RUF001
        ids = np.array([[0, *(tokenizer["model"]["vocab"][c] for c in phrase), 0]])
        yield {"input_ids": ids, "style": noise(1, 256) / 10, "speed": floats([1])}


def token_ids(_: Path) -> Feeds:
    for lengths in [256], [40, 7, 23]:
        mask = np.arange(max(lengths)) < np.array(lengths)[:, None]
        ids = np.random.default_rng(lengths).integers(1, 1000, mask.shape)
        yield {"input_ids": ids * mask, "attention_mask": mask.astype(np.int64)}
