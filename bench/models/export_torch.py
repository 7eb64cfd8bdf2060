# /// script
# requires-python = ">=3.11"
# dependencies = [
#   "accelerate", "diffusers==0.35.2", "onnx==1.19.1", "onnx-ir==0.1.13", "onnxruntime==1.23.2",
#   "onnxscript==0.5.7", "optimum-onnx==0.1.0", "timm==1.0.22", "torch==2.9.1",
#   "onnxruntime-genai==0.11.2", "transformers==4.57.6",
# ]
# ///
"""Export PyTorch models with the exporters their users use: export_torch.py OUT [FAMILY...].

README.md says which have their published weights. The rest have seeded ones.
"""

import shutil
import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

import onnx
import onnx.parser
import torch
from onnxruntime.quantization import QuantType, quantize_dynamic
from onnxruntime.quantization.matmul_bnb4_quantizer import MatMulBnb4Quantizer
from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer
from optimum.exporters.onnx import main_export, onnx_export_from_model
from torch import nn

from narrowing import to_float16
from networks import MambaBlock, Recommender, UNet, WordModel

SMOLLM2 = "HuggingFaceTB/SmolLM2-135M-Instruct"


def slot(out: Path, name: str) -> Path:
    """Return where the model of this name goes."""
    (out / name).mkdir(parents=True, exist_ok=True)
    return out / name / "model.onnx"


def quantise(out: Path, name: str) -> None:
    """Write the five variants that Hugging Face publishes beside a float decoder."""
    source = slot(out, name)
    inside_branches = {"EnableSubgraph": True}
    for suffix, kind in ("int8", QuantType.QInt8), ("uint8", QuantType.QUInt8):
        target = slot(out, f"{name}-{suffix}")
        quantize_dynamic(source, target, weight_type=kind, extra_options=inside_branches)
    quantize_dynamic(
        source,
        slot(out, f"{name}-quantized"),
        per_channel=True,
        reduce_range=True,
        extra_options=inside_branches,
    )
    for suffix, quantiser in (
        (
            "q4",
            MatMulNBitsQuantizer(onnx.load(source), block_size=32, is_symmetric=True),
        ),
        (
            "bnb4",
            MatMulBnb4Quantizer(onnx.load(source), MatMulBnb4Quantizer.NF4, block_size=64),
        ),
    ):
        quantiser.process()
        onnx.save(quantiser.model.model, slot(out, f"{name}-{suffix}"))


def whisper(out: Path) -> None:
    """The encoder, and the decoder merged into one If on `use_cache_branch`."""
    with tempfile.TemporaryDirectory() as scratch:
        task = "automatic-speech-recognition-with-past"
        main_export("openai/whisper-base", scratch, task=task, do_validation=False)
        shutil.move(f"{scratch}/encoder_model.onnx", slot(out, "whisper-base-encoder"))
        shutil.move(f"{scratch}/decoder_model_merged.onnx", slot(out, "whisper-base-decoder"))
    quantise(out, "whisper-base-decoder")


def whisper_turbo(out: Path) -> None:
    """A merged decoder of the size of whisper-large-v3-turbo, which is published in float16."""
    from transformers import WhisperConfig, WhisperForConditionalGeneration

    config = WhisperConfig(
        vocab_size=51866, num_mel_bins=128, d_model=1280, encoder_layers=1, decoder_layers=4,
        encoder_attention_heads=20, decoder_attention_heads=20, decoder_ffn_dim=5120,
    )  # fmt: skip
    with tempfile.TemporaryDirectory() as scratch:
        model = WhisperForConditionalGeneration(config).half().float().eval()
        task = "automatic-speech-recognition-with-past"
        onnx_export_from_model(model, scratch, task=task, do_validation=False)
        shutil.move(f"{scratch}/decoder_model_merged.onnx", slot(out, "whisper-turbo-decoder"))
    quantise(out, "whisper-turbo-decoder")


def greedy_loop(step: onnx.ModelProto) -> onnx.ModelProto:
    """Wrap one DistilGPT2 step in a Loop that carries a growing key/value cache."""
    pasts = [i.name for i in step.graph.input if i.name.startswith("past")]
    presents = [f'"{name.replace("past_key_values", "present")}"' for name in pasts]
    carried_pasts = ", ".join(f'float[1,12,?,64] "{name}"' for name in pasts)
    model = onnx.parser.parse_model(f"""
        <ir_version: 8, opset_import: ["" : {step.opset_import[0].version}]>
        generate (int64[1, prompt_length] prompt, int64 max_tokens) => (int64[count, 1, 1] tokens)
        <int64[1] last = {{-1}}, int64 end = {{50256}}, int64 one = {{1}},
         int64[1,1] attend = {{1}}, bool go = {{1}}, float[1,12,0,64] no_past = {{}}> {{
          prompt_shape = Shape(prompt)
          mask = Expand(attend, prompt_shape)
          positions = CumSum<exclusive = 1>(mask, one)
          {", ".join(f"unused{i}" for i in range(3 + len(pasts)))}, tokens =
            Loop(max_tokens, go, prompt, mask, positions, {", ".join(["no_past"] * len(pasts))})
          <body = step (int64 trip, bool going, int64[1,?] input_ids, int64[1,?] attention_mask,
                        int64[1,?] position_ids, {carried_pasts})
            => (keep_going, token, next_mask, next_position, {", ".join(presents)}, emitted) {{
            scores = Gather<axis = 1>(logits, last)
            token = ArgMax<axis = 2, keepdims = 0>(scores)
            emitted = Identity(token)
            next_mask = Concat<axis = 1>(attention_mask, attend)
            position = Gather<axis = 1>(position_ids, last)
            next_position = Add(position, one)
            scalar_token = Squeeze(token)
            ended = Equal(scalar_token, end)
            keep_going = Not(ended)
          }}>
        }}""")
    body = model.graph.node[-1].attribute[0].g
    nodes = [*step.graph.node, *body.node]
    body.ClearField("node")
    body.node.extend(nodes)
    body.initializer.extend(step.graph.initializer)
    return model


def distilgpt2(out: Path) -> None:
    """One decoding step, and the whole greedy generation as one graph."""
    with tempfile.TemporaryDirectory() as scratch:
        task = "text-generation-with-past"
        main_export("distilbert/distilgpt2", scratch, task=task, do_validation=False)
        shutil.move(f"{scratch}/model.onnx", slot(out, "distilgpt2"))
    onnx.save(
        greedy_loop(onnx.load(slot(out, "distilgpt2"))),
        slot(out, "distilgpt2-generate"),
    )


def smollm2(out: Path) -> None:
    """One decoding step of a Llama-style model, in standard operators."""
    with tempfile.TemporaryDirectory() as scratch:
        main_export(SMOLLM2, scratch, task="text-generation-with-past", do_validation=False)
        shutil.move(f"{scratch}/model.onnx", slot(out, "smollm2"))


def smollm2_q4(out: Path) -> None:
    """The same from ONNX Runtime's model builder, with 4-bit weights and float32 activations."""
    with tempfile.TemporaryDirectory() as scratch:
        builder = [sys.executable, "-m", "onnxruntime_genai.models.builder", "-m", SMOLLM2]
        folders = ["-o", scratch, "-c", f"{scratch}/cache"]
        options = ["--extra_options", "int4_accuracy_level=0", "hf_token=false"]
        subprocess.run([*builder, *folders, "-p", "int4", "-e", "cpu", *options], check=True)
        for file in "model.onnx.data", "model.onnx":
            shutil.move(f"{scratch}/{file}", slot(out, "smollm2-q4").with_name(file))


def bert(out: Path) -> None:
    """BERT base in float16, between float32 inputs and outputs, as Hugging Face publishes it."""
    with tempfile.TemporaryDirectory() as scratch:
        task = "feature-extraction"
        main_export("google-bert/bert-base-uncased", scratch, task=task, do_validation=False)
        to_float16(Path(scratch, "model.onnx"), slot(out, "bert-fp16"))


def word_models(out: Path) -> None:
    """Recurrent language models that take and return their states."""
    for name, layer, states in ("lstm-lm", nn.LSTM, ["h", "c"]), ("gru-lm", nn.GRU, ["h"]):
        torch.onnx.export(
            WordModel(layer).eval(),
            (torch.zeros(5, 1, dtype=torch.int64), *(torch.zeros(2, 1, 650) for _ in states)),
            slot(out, name),
            input_names=["words", *states],
            output_names=["logits", *(f"next_{state}" for state in states)],
            dynamic_axes={"words": {0: "length", 1: "batch"}} | {s: {1: "batch"} for s in states},
            opset_version=17,
            dynamo=False,
        )


def unet(out: Path) -> None:
    """Segments images whose sides are multiples of 16."""
    model = UNet()
    with torch.no_grad():
        torch.optim.swa_utils.update_bn([torch.randn(2, 3, 64, 64)], model)
    torch.onnx.export(
        model.eval(),
        (torch.randn(1, 3, 32, 32),),
        slot(out, "unet"),
        input_names=["images"],
        dynamic_axes={"images": {0: "batch", 2: "height", 3: "width"}},
        opset_version=17,
        dynamo=False,
    )


def dlrm(out: Path) -> None:
    """A recommender whose batch and bags have any size."""
    torch.onnx.export(
        Recommender().eval(),
        (torch.randn(2, 13), torch.zeros(2, 26, 3, dtype=torch.int64)),
        slot(out, "dlrm"),
        input_names=["numbers", "categories"],
        dynamic_axes={"numbers": {0: "batch"}, "categories": {0: "batch", 2: "bag"}},
        opset_version=17,
        dynamo=False,
    )


def mamba(out: Path) -> None:
    """Four Mamba layers over a sequence of any length."""
    torch.onnx.export(
        nn.Sequential(*(MambaBlock() for _ in range(4))).eval(),
        (torch.randn(1, 8, 128),),
        slot(out, "mamba"),
        input_names=["x"],
        dynamic_axes={"x": {0: "batch", 1: "length"}},
        opset_version=17,
        dynamo=False,
    )


def flux(out: Path) -> None:
    """A narrow FLUX transformer whose text and image lengths are dynamic."""
    from diffusers import FluxTransformer2DModel

    model = FluxTransformer2DModel(
        num_layers=2, num_single_layers=4, num_attention_heads=4, joint_attention_dim=512,
    ).eval()  # fmt: skip
    image, text = torch.export.Dim("image"), torch.export.Dim("text")
    inputs = {
        "hidden_states": (torch.randn(1, 64, 64), {1: image}),
        "encoder_hidden_states": (torch.randn(1, 16, 512), {1: text}),
        "pooled_projections": (torch.randn(1, 768), None),
        "timestep": (torch.ones(1), None),
        "img_ids": (torch.zeros(64, 3), {0: image}),
        "txt_ids": (torch.zeros(16, 3), {0: text}),
        "return_dict": (False, None),
    }
    torch.onnx.export(
        model,
        kwargs={name: value for name, (value, _) in inputs.items()},
        f=slot(out, "flux"),
        dynamic_shapes={name: axes for name, (_, axes) in inputs.items()},
        optimize=False,  # The optimiser would replace the sequence operators.
        external_data=True,
    )


def classifiers(out: Path) -> None:
    """Image classifiers with a dynamic batch."""
    import timm
    from torchvision import models

    seeded = {
        "mobilenet-v2": models.mobilenet_v2(),
        "densenet121": models.densenet121(),
        "inception-v3": models.inception_v3(aux_logits=False, init_weights=False),
    }
    with torch.no_grad():  # Fitted batch norms keep seeded activations near 1.
        for model in seeded.values():
            torch.optim.swa_utils.update_bn([torch.randn(4, 3, 224, 224)], model)
    trained = {"resnet50": timm.create_model("resnet50.a1_in1k", pretrained=True)}
    for name, model in (seeded | trained).items():
        torch.onnx.export(
            model.eval(),
            (torch.randn(2, 3, 224, 224),),
            slot(out, name),
            input_names=["images"],
            dynamic_shapes=({0: torch.export.Dim("batch")},),
            external_data=False,
        )
    with tempfile.TemporaryDirectory() as scratch:
        main_export(
            "google/vit-base-patch16-224",
            scratch,
            "image-classification",
            do_validation=False,
        )
        shutil.move(f"{scratch}/model.onnx", slot(out, "vit-base"))


FAMILIES: dict[str, Callable[[Path], None]] = {
    family.__name__: family
    for family in (
        *(whisper, whisper_turbo, distilgpt2, smollm2, smollm2_q4, bert, word_models),
        *(mamba, flux, classifiers, unet, dlrm),
    )
}

if __name__ == "__main__":
    for family in sys.argv[2:] or FAMILIES:
        torch.manual_seed(0)
        FAMILIES[family](Path(sys.argv[1]))
