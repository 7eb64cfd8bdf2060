# /// script
# requires-python = ">=3.11"
# dependencies = [
#   "onnx", "onnxruntime==1.32.0", "scikit-image", "timm==1.0.22", "torch==2.9.1",
#   "transformers==4.57.6",
# ]
# ///
"""Write the everyday models that need PyTorch: export_everyday.py OUT NAME."""

import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import skimage.data
import timm
import torch
import transformers
from huggingface_hub import hf_hub_download
from torch import Tensor, nn
from transformers.models.superpoint.modeling_superpoint import simple_nms

from narrowing import to_fused_int8


class Call(nn.Module):  # type: ignore[misc]
    """A function of a module and some tensors, as a module."""

    def __init__(self, function: Callable[..., Any], module: nn.Module | None = None) -> None:
        super().__init__()
        self.function, self.module = function, module

    def forward(self, *inputs: Tensor) -> Any:
        return self.function(self.module, *inputs)


def trace(model: nn.Module, target: Path, axes: dict[int, str], **inputs: Tensor) -> None:
    torch.onnx.export(
        model.eval(),
        tuple(inputs.values()),
        target,
        input_names=list(inputs),
        dynamic_axes=dict.fromkeys(inputs, axes),
        opset_version=17,
        dynamo=False,
    )


def classifier(name: str, target: Path, **options: Any) -> None:
    model = timm.create_model(name, **options)
    photographs = (getattr(skimage.data, each)() for each in ("astronaut", "coffee", "chelsea"))
    pixels = torch.stack([torch.tensor(each[:224, 112:336]) for each in photographs])
    images = (pixels.permute(0, 3, 1, 2) / 255 - 0.45) / 0.225
    torch.optim.swa_utils.update_bn([images], model)  # This keeps seeded activations near 1.
    trace(model, target, {0: "batch"}, images=images[:1])


def deberta(target: Path) -> None:
    config = transformers.DebertaV2Config(
        vocab_size=1000, hidden_size=384, num_hidden_layers=3, num_attention_heads=6,
        intermediate_size=1536, relative_attention=True, position_buckets=256, share_att_key=True,
        pos_att_type=["p2c", "c2p"], position_biased_input=False, norm_rel_ebd="layer_norm",
    )  # fmt: skip
    model = Call(lambda m, *inputs: m(*inputs)[0], transformers.DebertaV2Model(config))
    ones = torch.ones(1, 256, dtype=torch.int64)
    trace(model, target, {0: "batch", 1: "length"}, input_ids=ones, attention_mask=ones.clone())


def superpoint(target: Path) -> None:
    def keypoints(model: nn.Module, images: Tensor) -> Tensor:
        head = model.keypoint_decoder
        scores = head.conv_score_b(head.conv_score_a(model.encoder(images)[0]).relu()).softmax(1)
        return simple_nms(nn.functional.pixel_shuffle(scores[:, :-1], 8), 4)

    model = transformers.SuperPointForKeypointDetection(transformers.SuperPointConfig())
    for weight in (p for p in model.parameters() if p.ndim == 4):
        nn.init.kaiming_normal_(weight)  # With smaller weights the scores tie.
    images = torch.rand(1, 1, 240, 320)
    trace(Call(keypoints, model), target, {2: "height", 3: "width"}, images=images)


def minilm_fused(target: Path) -> None:
    source = hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")
    to_fused_int8(Path(source), target, heads=12, width=384)


MODELS: dict[str, Callable[[Path], None]] = {
    "deberta-v3": deberta,
    "efficientnet": partial(classifier, "efficientnet_b0"),
    "minilm-O3-int8": minilm_fused,
    "resnext50": partial(classifier, "resnext50_32x4d", zero_init_last=False),
    "superpoint": superpoint,
}

if __name__ == "__main__":
    torch.manual_seed(0)
    MODELS[sys.argv[2]](Path(sys.argv[1], sys.argv[2], "model.onnx"))
