"""Turns a float32 model into a float16 or an int8 one, with ONNX Runtime's own tools."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from types import SimpleNamespace

import onnx
from onnxruntime.quantization import QuantFormat, QuantType, quantize_dynamic, quantize_static
from onnxruntime.transformers.fusion_options import FusionOptions
from onnxruntime.transformers.onnx_model import OnnxModel
from onnxruntime.transformers.optimizer import optimize_model


def to_float16(source: Path, target: Path) -> None:
    """Inputs and outputs stay float32."""
    model = OnnxModel(onnx.load(source))
    model.convert_float_to_float16(use_symbolic_shape_infer=False, keep_io_types=True)
    model.save_model_to_file(str(target))


def to_static_int8(source: Path, target: Path, samples: Iterator[Mapping[str, object]]) -> None:
    """Put QuantizeLinear and DequantizeLinear around each operator, with the samples' ranges.

    Weights get 7 bits, with which ONNX Runtime's products cannot saturate on any processor.
    """
    quantize_static(
        source,
        target,
        SimpleNamespace(get_next=lambda: next(samples, None)),
        quant_format=QuantFormat.QDQ,
        activation_type=QuantType.QUInt8,
        weight_type=QuantType.QInt8,
        per_channel=True,
        reduce_range=True,
    )


def to_fused_int8(source: Path, target: Path, heads: int, width: int) -> None:
    """Fuse a BERT as Optimum's level O3 does, and quantise it dynamically, with 7-bit weights."""
    options = FusionOptions("bert")
    options.enable_gelu_approximation = True
    fused = optimize_model(str(source), "bert", heads, width, options, opt_level=2)
    untyped = {"DefaultTensorType": onnx.TensorProto.FLOAT}
    quantize_dynamic(fused.model, target, reduce_range=True, extra_options=untyped)
