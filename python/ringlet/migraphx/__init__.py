"""MIGraphX's Python interface for running models, as a thin layer over `ringlet.load`.

>>> import ringlet.migraphx as migraphx
>>> program = migraphx.parse_onnx("model.onnx", map_input_dims={"x": [1, 3, 224, 224]})
>>> program.compile(migraphx.get_target("gpu"))
>>> y = np.array(program.run({"x": x})[0])

docs/migraphx.md says what differs.
"""

from ringlet import __version__
from ringlet.migraphx._arguments import (
    argument,
    create_argument,
    fill_argument,
    from_gpu,
    generate_argument,
    gpu_sync,
    shape,
    to_gpu,
)
from ringlet.migraphx._program import (
    get_target,
    load,
    parse_onnx,
    parse_onnx_buffer,
    program,
    quantize_bf16,
    quantize_fp16,
    quantize_int8,
    save,
    target,
)

__all__ = [
    "__version__",
    "argument",
    "create_argument",
    "fill_argument",
    "from_gpu",
    "generate_argument",
    "get_target",
    "gpu_sync",
    "load",
    "parse_onnx",
    "parse_onnx_buffer",
    "program",
    "quantize_bf16",
    "quantize_fp16",
    "quantize_int8",
    "save",
    "shape",
    "target",
    "to_gpu",
]

_POINTERS = "Model.run takes device memory through DLPack, and `out=` writes into it"
_BUILDING = "write the graph with onnxscript, and parse that"
_INSTEAD = {
    "parse_tf": "convert the graph with tf2onnx, and parse that",
    "quantize_fp8": "use quantize_fp16, quantize_bf16 or quantize_int8",
    "get_onnx_operators": "`ringlet ops` lists them",
    **dict.fromkeys(["save_buffer", "load_buffer"], "use save and load, or pickle a Model"),
    **dict.fromkeys(["allocate_gpu", "argument_from_pointer"], _POINTERS),
    **dict.fromkeys(["op", "module", "macro"], _BUILDING),
}


def __getattr__(name: str) -> object:
    advice = f": {_INSTEAD[name]}" if name in _INSTEAD else ""
    raise AttributeError(f"ringlet.migraphx has no {name}{advice}")
