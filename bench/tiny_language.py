"""Tiny seeded language models, in folders as genai's builder and Optimum write them.

Each has one layer of attention over bytes. Its weights are large, so that every earlier token and
position sways the next, and few logits are close.
"""

import json
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnx.parser
import onnxruntime
from onnx.numpy_helper import from_array

CONTROLS = ["<|end|>", "<|user|>", "<|assistant|>", "<|system|>"]
END, USER, ASSISTANT, SYSTEM, THINK = range(256, 261)
WORDS, WIDTH, CONTEXT = 264, 32, 1024  # The last logits are no tokens.
SWITCH = 300  # A longer text has other rotary tables, in the model of "long context".
TEMPLATE = (
    "{% for m in messages %}{{ '<|' + m.role + '|>' + m.content + eos_token }}{% endfor %}"
    "{% if add_generation_prompt %}<|assistant|>{% endif %}{# <think> #}"
)

_ATTENTION = {
    "builder": """
      sums = ReduceSum <keepdims = 0> (attention_mask, second)
      lasts = Sub (sums, one)
      lengths = Cast <to = 6> (lasts)
      mask_shape = Shape (attention_mask)
      long_total = Gather (mask_shape, one)
      total = Cast <to = 6> (long_total)
      y, "present.0.key", "present.0.value" = com.microsoft.GroupQueryAttention
        <num_heads = 1, kv_num_heads = 1, do_rotary = 1>
        (q, k, v, "past_key_values.0.key", "past_key_values.0.value", lengths, total, cos, sin)""",
    "optimum": """
      q4 = Unsqueeze (q, second)
      k4 = Unsqueeze (k, second)
      v4 = Unsqueeze (v, second)
      turned_q = RotaryEmbedding (q4, cos, sin, position_ids)
      turned_k = RotaryEmbedding (k4, cos, sin, position_ids)
      "present.0.key" = Concat <axis = 2> ("past_key_values.0.key", turned_k)
      "present.0.value" = Concat <axis = 2> ("past_key_values.0.value", v4)
      keys = Transpose <perm = [0, 1, 3, 2]> ("present.0.key")
      products = MatMul (turned_q, keys)
      scores = Mul (products, scale)
      past_shape = Shape ("past_key_values.0.key")
      held = Gather (past_shape, two)
      scores_shape = Shape (scores)
      spread = Unsqueeze (attention_mask, middle)
      square = Expand (spread, scores_shape)
      causal = Trilu <upper = 0> (square, held)
      seen = Cast <to = 9> (causal)
      masked = Where (seen, scores, lowest)
      weights = Softmax (masked)
      y4 = MatMul (weights, "present.0.value")
      y = Squeeze (y4, second)""",
}
_SWITCHED_ROTATION = """
      is_long = Greater (long_total, switch)
      cos_cache, sin_cache = If (is_long) <
        then_branch = a () => (a1, a2) { a1 = Identity (sin)  a2 = Identity (cos) },
        else_branch = b () => (b1, b2) { b1 = Identity (cos)  b2 = Identity (sin) }>
"""
# What comes between attention and the logits.
_EXTRAS = {
    "": "z = Add (x, y)",
    "pruned": "all = Add (x, y)  z = Slice (all, last, far, second)",
    "recurrent": """
      totals = CumSum (x, one)
      running = Add (totals, "past.0.sum")
      "present.0.sum" = Slice (running, last, far, second)
      bounded = Sin (running)
      z = Sum (x, y, bounded)""",
    "long context": "z = Add (x, y)",
    "dynamic": """
      all = Add (x, y)
      codes, step, zero = DynamicQuantizeLinear (all)
      z = DequantizeLinear (codes, step, zero)""",
}


def _model(exporter: str, extra: str, liked: bytes) -> onnx.ModelProto:
    random = np.random.default_rng(0)
    cache = f"float[batch_size,1,past_sequence_length,{WIDTH}]"
    inputs = ["int64[batch_size,sequence_length] input_ids", "int64[batch_size,all] attention_mask"]
    inputs += ["int64[batch_size,sequence_length] position_ids"] * (exporter == "optimum")
    inputs += [f'{cache} "past_key_values.0.{kind}"' for kind in ("key", "value")]
    outputs = [f"float[batch_size,n,{WORDS}] logits"]
    outputs += [f'float[?,?,?,?] "present.0.{kind}"' for kind in ("key", "value")]
    if extra == "recurrent":
        inputs.append(f'float[batch_size,1,{WIDTH}] "past.0.sum"')
        outputs.append('float[?,?,?] "present.0.sum"')
    attention = _ATTENTION[exporter]
    if extra == "long context":
        attention = attention.replace("cos, sin", "cos_cache, sin_cache")
        attention = attention.replace('y, "present', f'{_SWITCHED_ROTATION} y, "present')
    model = onnx.parser.parse_model(f"""
      <ir_version: 10, opset_import: ["" : 23, "com.microsoft" : 1]>
      main ({", ".join(inputs)}) => ({", ".join(outputs)}) {{
        x = Gather (table, input_ids)
        q = MatMul (x, wq)  k = MatMul (x, wk)  v = MatMul (x, wv)
        {attention}
        {_EXTRAS[extra]}
        steep = Mul (z, gain)
        waves = Sin (steep)
        plain = MatMul (waves, head)
        logits = Add (plain, bias)
      }}""")
    angles = np.outer(np.arange(CONTEXT), 100.0 ** -np.linspace(0, 1, WIDTH // 2))
    bias = np.full(WORDS, -1000.0)
    bias[list(liked)] = 0
    floats: dict[str, Any] = {
        name: random.normal(0, 0.25, (WIDTH, WIDTH)) for name in ("wq", "wk", "wv")
    }
    floats |= {
        "table": random.normal(size=(WORDS, WIDTH)),
        "head": random.normal(size=(WIDTH, WORDS)),
    }
    floats |= {"bias": bias, "cos": np.cos(angles), "sin": np.sin(angles)}
    floats |= {"scale": WIDTH**-0.5, "lowest": -1e30, "gain": 8}
    integers = {"one": 1, "two": 2, "second": [1], "middle": [1, 2], "last": [-1], "far": [2**62]}
    integers["switch"] = SWITCH
    weights = {name: np.array(x, np.float32) for name, x in floats.items()}
    weights |= {name: np.array(x, np.int64) for name, x in integers.items()}
    used = {"cos", "sin"} | {name for node in model.graph.node for name in node.input}
    model.graph.initializer.extend(
        from_array(x, name) for name, x in weights.items() if name in used
    )
    return model


def _tokenizer() -> dict[str, Any]:
    """Token n is byte n, which a byte-level vocabulary spells with a printable character."""
    printable = [*range(33, 127), *range(161, 173), *range(174, 256)]
    others = [byte for byte in range(256) if byte not in printable]
    spelt = {chr(byte): byte for byte in printable}
    spelt |= {chr(256 + index): byte for index, byte in enumerate(others)}
    flags = dict.fromkeys(["single_word", "lstrip", "rstrip", "normalized"], False)
    byte_level = {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": False}
    return {
        "version": "1.0",
        "added_tokens": [
            {"id": number, "content": text, "special": text in CONTROLS, **flags}
            for number, text in enumerate([*CONTROLS, "<think>"], END)
        ],
        "pre_tokenizer": byte_level,
        "decoder": byte_level,
        "model": {"type": "BPE", "vocab": spelt, "merges": []},
    }


def write(
    folder: Path, exporter: str = "builder", extra: str = "", liked: bytes = b"abcdefgh "
) -> Path:
    """The model writes only the tokens that are `liked`."""
    folder.mkdir(parents=True)
    onnx.save(_model(exporter, extra, liked), folder / "model.onnx")
    files: dict[str, Any] = {
        "tokenizer.json": _tokenizer(),
        "tokenizer_config.json": {"eos_token": CONTROLS[0]},
    }
    if exporter == "builder":
        files["genai_config.json"] = {"model": {"context_length": CONTEXT, "eos_token_id": [END]}}
        (folder / "chat_template.jinja").write_text(TEMPLATE)
    else:
        files["tokenizer_config.json"]["chat_template"] = TEMPLATE
        files["config.json"] = {"architectures": ["TinyForCausalLM"], "n_positions": CONTEXT}
    for name, content in files.items():
        (folder / name).write_text(json.dumps(content))
    return folder


def greedy(folder: Path, prompt: list[int], count: int) -> list[int]:
    """What a plain loop over ONNX Runtime writes."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(folder / "model.onnx", options)
    names = [port.name for port in session.get_inputs()]
    pasts = [name for name in names if name.startswith("past")]
    shapes = [(1, 1, WIDTH) if name.endswith("sum") else (1, 1, 0, WIDTH) for name in pasts]
    states = [np.zeros(shape, np.float32) for shape in shapes]
    text, new = list(prompt), prompt
    while len(text) < len(prompt) + count:
        feed: dict[str, Any] = {
            "input_ids": np.array([new]),
            "attention_mask": np.ones((1, len(text)), np.int64),
        }
        feed["position_ids"] = np.arange(len(text) - len(new), len(text))[None]
        feed |= dict(zip(pasts, states, strict=True))
        logits, *states = session.run(None, {name: feed[name] for name in names})
        text += (new := [int(logits[0, -1].argmax())])
    return text[len(prompt) :]


def tokens_of(messages: list[dict[str, str]]) -> list[int]:
    """What TEMPLATE makes of them, with their contents as plain bytes."""
    roles = {"user": USER, "assistant": ASSISTANT, "system": SYSTEM}
    turns = [[roles[each["role"]], *each["content"].encode(), END] for each in messages]
    return [token for turn in turns for token in turn] + [ASSISTANT]
