"""Generates with onnxruntime-genai, on its own and then with Ringlet as its AMDGPU provider.

It prints both series of tokens, and the bytes that each of Ringlet's steps uploads.
"""

import json
import sys
from pathlib import Path

import numpy as np
import onnx
import onnxruntime_genai as og

import ringlet.provider
from casekit import Draw, i64
from provider_kit import model_of

DECODER = """main (int64[b, n] input_ids, int64[b, t] attention_mask,
    float[b, 1, p, 16] past_key_0, float[b, 1, p, 16] past_value_0)
    => (float[b, n, 32] logits, float[b, 1, t, 16] key_0, float[b, 1, t, 16] value_0) {
    q = Gather (queries, input_ids)
    k = Gather (keys, input_ids)
    count = ReduceSum <keepdims = 0> (attention_mask, axis)
    last = Sub (count, one)
    lengths = Cast <to = 6> (last)
    shape = Shape (attention_mask)
    length = Gather (shape, one)
    total = Cast <to = 6> (length)
    logits, key_0, value_0 = com.microsoft.GroupQueryAttention <num_heads = 2, kv_num_heads = 1>
        (q, k, k, past_key_0, past_value_0, lengths, total)
}"""
LAYOUT = {"filename": "model.onnx", "head_size": 16, "hidden_size": 32, "num_hidden_layers": 1}
LAYOUT |= {"num_attention_heads": 2, "num_key_value_heads": 1}
LAYOUT["inputs"] = {"past_key_names": "past_key_%d", "past_value_names": "past_value_%d"}
LAYOUT["outputs"] = {"present_key_names": "key_%d", "present_value_names": "value_%d"}


def write_model(folder):
    draw = Draw("genai")
    weights = {"queries": draw(32, 32), "keys": draw(32, 16), "axis": i64([1]), "one": i64(1)}
    onnx.save(model_of(DECODER, **weights), folder / "model.onnx")
    model = {"type": "llama", "vocab_size": 32, "context_length": 256, "decoder": LAYOUT}
    model |= {"eos_token_id": 31, "pad_token_id": 31}
    search = {"max_length": 256, "min_length": 20, "past_present_share_buffer": True}
    (folder / "genai_config.json").write_text(json.dumps({"model": model, "search": search}))


def generate(config):
    model = og.Model(config)
    generator, uploads = og.Generator(model, og.GeneratorParams(model)), []
    generator.append_tokens(np.array([3, 1, 4], np.int32))
    for _ in range(8):
        before = ringlet.provider.traffic().uploaded_bytes
        generator.generate_next_token()
        uploads.append(ringlet.provider.traffic().uploaded_bytes - before)
    return generator.get_sequence(0).tolist(), uploads


if __name__ == "__main__":
    og.disable_telemetry_events()
    write_model(Path(sys.argv[1]))
    config = og.Config(sys.argv[1])
    expected, _ = generate(config)
    library = ringlet.provider.get_library_path()
    og.register_execution_provider_library("AMDGPUExecutionProvider", library)
    config.append_provider("AMDGPU")
    tokens, uploads = generate(config)
    declined = ringlet.provider.last_placement().declined
    print(json.dumps([expected, tokens, uploads, declined]))
