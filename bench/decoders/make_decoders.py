# /// script
# requires-python = ">=3.11"
# dependencies = [
#   "accelerate==1.16.0", "onnx==1.24.0", "onnx-ir==1.2.0", "onnxruntime==1.32.0",
#   "onnxruntime-genai==0.18.0", "torch==2.9.1", "transformers==5.27.1",
# ]
# ///
"""Write decoders with onnxruntime-genai's model builder: uv run make_decoders.py OUT [NAME...].

Each OUT/NAME is the builder's whole folder, and one that is already there is kept. SmolLM2 has its
published weights. Those under OUT/families are tiny and seeded, and have the default options.
"""

import contextlib
import io
import logging
import os
import shutil
import sys
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

import onnxruntime_genai as og
import torch
import transformers
from huggingface_hub import hf_hub_download, snapshot_download
from onnxruntime_genai.models import builder
from safetensors.torch import load_file, save_file

SMOLLM2 = "HuggingFaceTB/SmolLM2-{}-Instruct"
TINY = {
    "vocab_size": 512, "hidden_size": 128, "intermediate_size": 256, "num_hidden_layers": 2,
    "num_attention_heads": 4, "num_key_value_heads": 2, "max_position_embeddings": 512,
    "bos_token_id": 1, "eos_token_id": 2, "pad_token_id": 0, "initializer_range": 0.08,
}  # fmt: skip
WINDOWED = {"head_dim": 32, "sliding_window": 16}


def build(source: Path | str, target: Path, precision: str, *options: str) -> None:
    with tempfile.TemporaryDirectory() as cache, contextlib.redirect_stdout(io.StringIO()):
        job = None, str(source), str(target), precision, "cpu", cache
        parsed = builder.parse_extra_options(*job, ["hf_token=false", *options])
        if parsed["hf_details"]["hf_config"].model_type == "gemma3_text":
            flatten_rope(parsed["hf_details"]["hf_config"])
        builder.create_model(*job, **parsed)


def flatten_rope(config: Any) -> None:
    """The builder cannot read rotary parameters that are given for each kind of layer."""
    flat = config.rope_parameters | config.rope_parameters["full_attention"]
    config.rope_local_base_freq = flat["sliding_attention"]["rope_theta"]
    object.__setattr__(config, "rope_parameters", flat)


def smollm2(size: str, precision: str, target: Path) -> None:
    """With prune_lm_head the model gives only the last token's logits, as llama.cpp does."""
    source = snapshot_download(SMOLLM2.format(size), allow_patterns=["*.json", "*.safetensors"])
    build(source, target, precision, "prune_lm_head=true")


def add_mxfp4_experts(file: Path) -> None:
    """The builder reads gpt-oss's experts only as they are published, in blocks of 32 codes."""
    weights = load_file(file)
    for name in [name for name in weights if name.endswith("_proj")]:
        experts, depth, width = weights[name].shape
        blocks = experts, width, depth // 32
        weights[f"{name}_blocks"] = torch.randint(256, (*blocks, 16), dtype=torch.uint8)
        weights[f"{name}_scales"] = torch.randint(121, 123, blocks, dtype=torch.uint8)
    save_file(weights, file, {"format": "pt"})


def seeded(architecture: Any, settings: dict[str, Any], target: Path) -> None:
    torch.manual_seed(0)
    model = architecture(architecture.config_class(**settings))
    for name, weight in model.named_parameters():
        if "norm" in name:
            weight.data += 0.2 * torch.randn_like(weight)
    with tempfile.TemporaryDirectory() as source:
        model.save_pretrained(source)
        for file in "tokenizer.json", "tokenizer_config.json":
            shutil.copy(hf_hub_download(SMOLLM2.format("135M"), file), source)
        if model.config.model_type == "gpt_oss":
            add_mxfp4_experts(Path(source) / "model.safetensors")
        build(source, target, "int4")


def family(name: str, **settings: Any) -> Callable[[Path], None]:
    return partial(seeded, getattr(transformers, f"{name}ForCausalLM"), TINY | settings)


QWEN35 = {
    "text_config": TINY | {
        "num_hidden_layers": 4, "head_dim": 64, "linear_key_head_dim": 32,
        "linear_value_head_dim": 32, "linear_num_key_heads": 2, "linear_num_value_heads": 4,
        "rope_parameters": {
            "rope_type": "default", "rope_theta": 1e4, "partial_rotary_factor": 0.25,
            "mrope_section": [3, 3, 2], "mrope_interleaved": True,
        },
    },
    "vision_config": {
        "depth": 1, "hidden_size": 32, "intermediate_size": 32, "num_heads": 2,
        "out_hidden_size": 128,
    },
}  # fmt: skip
MODELS: dict[str, Callable[[Path], None]] = {
    "smollm2-135m-int4": partial(smollm2, "135M", "int4"),
    "smollm2-135m-int8": partial(smollm2, "135M", "int8"),
    "smollm2-135m-fp32": partial(smollm2, "135M", "fp32"),
    "smollm2-360m-int4": partial(smollm2, "360M", "int4"),
    "families/qwen3": family("Qwen3", head_dim=32),
    "families/phi3": family("Phi3", original_max_position_embeddings=512),
    "families/gemma3": family("Gemma3", **WINDOWED, num_hidden_layers=6, query_pre_attn_scalar=32),
    "families/lfm2": family("Lfm2", layer_types=["conv", "full_attention"]),
    "families/qwen35": partial(seeded, transformers.Qwen3_5ForConditionalGeneration, QWEN35),
    "families/gptoss": family(
        "GptOss", **WINDOWED, num_local_experts=4, num_experts_per_tok=2, intermediate_size=128
    ),
}


def main(models: dict[str, Callable[[Path], None]]) -> None:
    og.disable_telemetry_events()
    logging.disable(logging.WARNING)  # The builder logs every node.
    for name in sys.argv[2:] or models:
        folder = Path(sys.argv[1]).resolve() / name
        if not folder.exists():
            folder.parent.mkdir(parents=True, exist_ok=True)
            with tempfile.TemporaryDirectory(prefix=".", dir=folder.parent) as scratch:
                models[name](built := Path(scratch) / "built")
                built.rename(folder)
        print(name, flush=True)


if __name__ == "__main__":
    main(MODELS)
