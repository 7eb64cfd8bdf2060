"""The transformer operators and fused layers of ONNX Runtime's com.microsoft domain."""

import numpy as np
import onnx
import pytest

import operator_kit
from operator_kit import draw, ints

DOMAIN = "com.microsoft"


def check(op, inputs, atol=1e-5, **node):
    operator_kit.check(op, 17, inputs, domain=DOMAIN, rtol=1e-4, atol=atol, **node)


def refuses(op, inputs, message, **node):
    operator_kit.refuses(op, 17, inputs, message, domain=DOMAIN, **node)


def draws(*shapes):
    return [None if shape is None else draw(*shape, seed=i) for i, shape in enumerate(shapes)]


def test_gelus():
    x, bias = draws((2, 3, 4), (4,))
    check("Gelu", [x])
    check("BiasGelu", [x, bias])
    check("FastGelu", [x])
    check("FastGelu", [x, bias])
    check("QuickGelu", [x])
    check("QuickGelu", [x], alpha=1.0)


@pytest.mark.parametrize(
    ("activation", "parameters"),
    [
        ("Relu", []),
        ("Tanh", []),
        ("Sigmoid", []),
        ("LeakyRelu", [0.3]),
        ("Clip", [-0.5, 2.0]),
        ("HardSigmoid", [0.1, 0.4]),
    ],
)
def test_fused_conv(activation, parameters):
    node = {"activation": activation, "pads": [1, 1, 1, 1]}
    if parameters:
        node["activation_params"] = parameters
    inputs = draws((1, 3, 5, 4), (2, 3, 3, 3), (2,), (1, 2, 5, 4))
    check("FusedConv", inputs, **node)
    check("FusedConv", inputs[:2], **node)


def test_fused_products():
    check("FusedMatMul", draws((2, 4, 3), (2, 5, 4)), transA=1, transB=1, alpha=0.5)
    check("FusedMatMul", draws((3, 2, 6, 4), (5, 2, 6, 4)), transBatchA=1, transBatchB=1, transB=1)
    node = {"activation": "LeakyRelu", "activation_alpha": 0.2, "transB": 1, "alpha": 2.0}
    check("FusedGemm", draws((3, 4), (5, 4), (5,)), **node)


@pytest.mark.parametrize("skip", [(2, 3, 4), (1, 3, 4), (3, 4)])
def test_skip_normalisations(skip):
    inputs = draws((2, 3, 4), skip, (4,), (4,), (4,))
    check("SkipLayerNormalization", inputs, outputs=4, epsilon=1e-3)
    check("SkipLayerNormalization", inputs[:3])
    check("SkipSimplifiedLayerNormalization", inputs[:4], outputs=4, epsilon=1e-3)
    check("SkipSimplifiedLayerNormalization", inputs[:3])


def test_simplified_layer_normalization():
    inputs = draws((2, 3, 4), (3, 4))
    operator_kit.check("SimplifiedLayerNormalization", 14, inputs, outputs=2, axis=1, epsilon=0.1)


def test_embed_layer_normalization():
    words, mask = np.int32([[4, 0, 2], [1, 1, 6]]), np.int32([[1, 1, 0], [1, 1, 1]])
    tables = draws((7, 4), (5, 4), (2, 4), (4,), (4,))
    check("EmbedLayerNormalization", [words, 1 - mask, *tables, mask], outputs=3)
    tables[2] = None
    check("EmbedLayerNormalization", [words, None, *tables, None, words[:1]], outputs=2)
    refuses("EmbedLayerNormalization", [words - 1, None, *tables], "negative")


def test_quantised_embed_layer_normalization():
    words, mask = np.int32([[4, 0, 2], [1, 1, 6]]), np.int32([[1, 1, 0], [1, 1, 1]])
    tables = [draw(*shape, dtype=np.int8) for shape in ((7, 4), (5, 4), (2, 4), (4,), (1, 4))]
    tables[4] = tables[4][0]
    parameters = [*np.float32([0.1, 0.2, 0.3, 0.4, 0.5]), *np.int8([1, -2, 3, 0, -1])]
    check("QEmbedLayerNormalization", [words, 1 - mask, *tables, mask, *parameters], outputs=2)


# For a batch of 2, with 3 queries and 5 keys.
MASKS = [
    None,
    np.int32([4, 5]),
    np.int32([4, 5, 1, 0]),
    np.int32([[1, 0, 1, 1, 0], [0, 1, 1, 1, 1]]),
    np.int32(draw(2, 3, 5) > -0.5),
]


@pytest.mark.parametrize("mask", MASKS)
@pytest.mark.parametrize("causal", [0, 1])
def test_attention_with_a_past(mask, causal):
    x, weights, bias, past = draws((2, 3, 5), (5, 24), (24,), (2, 2, 2, 2, 4))
    inputs = [x / 2, weights, bias, mask, past]
    check("Attention", inputs, outputs=2, num_heads=2, unidirectional=causal)


@pytest.mark.parametrize("mask", [np.int32([2, 1, 0, 3, 6, 0, 3, 6]), np.int32([[0], [1]])])
def test_attention_with_rarer_masks(mask):
    inputs = [*draws((2, 3, 5), (5, 24), (24,)), mask]
    check("Attention", inputs, num_heads=2, mask_filter_value=-1e30)


def test_quantised_attention():
    x, weights = draw(2, 3, 5, dtype=np.uint8), draw(5, 24, dtype=np.int8)
    scales = [np.float32(0.1), np.abs(draw(24, seed=1)) / 9]
    zero_points = [np.uint8(4), draw(24, dtype=np.int8)]
    inputs = [x, weights, draw(24), *scales, MASKS[3], *zero_points, draw(2, 2, 2, 2, 4)]
    check("QAttention", inputs, outputs=2, num_heads=2, unidirectional=1)


def test_attention_with_narrower_values():
    inputs = draws((2, 3, 5), (5, 22), (22,), None, None, (1, 2, 3, 3))
    check("Attention", inputs, num_heads=2, qkv_hidden_sizes=[8, 8, 6], scale=0.1)


@pytest.mark.parametrize("mask", [MASKS[0], MASKS[1], *MASKS[3:]])
@pytest.mark.parametrize("causal", [0, 1])
def test_multi_head_attention_with_a_past(mask, causal):
    new, past = (2, 3, 8), (2, 2, 2, 4)
    inputs = draws(new, new, new, (24,), None, (2, 1, 3, 5), past, past)
    inputs[4] = mask
    check("MultiHeadAttention", inputs, outputs=3, num_heads=2, unidirectional=causal)


def test_multi_head_cross_attention():
    check("MultiHeadAttention", draws((2, 3, 8), (2, 5, 8), (2, 5, 6), (22,)), num_heads=2)
    cached = draws((2, 3, 8), (2, 2, 5, 4), (2, 2, 5, 4), (24,))
    check("MultiHeadAttention", cached, num_heads=2, scale=0.3)


def test_multi_head_attention_scores():
    def oracle(model, feed):
        model.graph.output[3].type.tensor_type.elem_type = onnx.TensorProto.FLOAT
        return operator_kit.onnx_runtime(model, feed)

    inputs = [*draws((2, 3, 8), (2, 5, 8), (2, 5, 8), None), MASKS[3]]
    check("MultiHeadAttention", inputs, oracle=oracle, num_heads=2, outputs=4)


def test_packed_multi_head_attention():
    packed = draw(2, 3, 2, 3, 4)
    parts = [packed[:, :, :, i].reshape(2, 3, 8) for i in range(3)]
    apart = operator_kit.build("MultiHeadAttention", 17, parts, domain=DOMAIN, num_heads=2)
    expected = operator_kit.onnx_runtime(*apart)
    check("MultiHeadAttention", [packed], expected=expected, num_heads=2)
    check("MultiHeadAttention", [parts[0], packed[:, :, :, 1:]], expected=expected, num_heads=2)


@pytest.mark.parametrize("interleaved", [0, 1])
@pytest.mark.parametrize("positions", [ints(2), ints([0, 1, 2], [6, 4, 5])])
def test_rotary_embedding(interleaved, positions):
    caches = draws((7, 2), (7, 2))
    node = {"interleaved": interleaved}
    check("RotaryEmbedding", [draw(2, 3, 12), positions, *caches], **node)
    node |= {"num_heads": 2, "rotary_embedding_dim": 4}
    check("RotaryEmbedding", [draw(2, 2, 3, 6), positions, *caches], **node)
    whole_head = draws((7, 3), (7, 3))
    check("RotaryEmbedding", [draw(2, 2, 3, 6), positions, *whole_head], **node)


GROUPS = {"num_heads": 4, "kv_num_heads": 2, "outputs": 3}


def group_query(length, past, ends, rotary=True):
    """Inputs for `length` new tokens, a cache of `past` rows, and sequences of lengths `ends`."""
    batch = len(ends)
    cache = None if past is None else (batch, 2, past, 16)
    tensors = draws((batch, length, 64), (batch, length, 32), (batch, length, 32), cache, cache)
    tables = draws((12, 8), (12, 8)) if rotary else [None, None]
    return [*tensors, np.int32(ends) - 1, np.int32(max(ends)), *tables]


@pytest.mark.parametrize(
    ("length", "past", "ends"),
    [
        (4, None, [4]),
        (4, 0, [4, 4]),
        (4, 0, [2, 4]),  # A prompt that is padded on the right.
        (1, 5, [6, 6]),
        (1, 5, [3, 6]),
        (3, 5, [8]),  # A later part of a prompt.
        (4, 10, [4]),  # From here on, the cache has spare rows.
        (1, 10, [7, 3]),
    ],
)
def test_group_query_attention(length, past, ends):
    check("GroupQueryAttention", group_query(length, past, ends), do_rotary=1, **GROUPS)


@pytest.mark.parametrize(
    "options",
    [
        {"local_window_size": 2},
        {"softcap": 1.5, "scale": 0.5},
        {"smooth_softmax": 1},
        {"causal": 0},
        {"do_rotary": 1, "rotary_interleaved": 1},
    ],
)
def test_group_query_options(options):
    inputs = group_query(3, 5, [8], rotary="do_rotary" in options)
    check("GroupQueryAttention", inputs, **options, **GROUPS)


@pytest.mark.parametrize("past", [0, 5])
def test_group_query_optional_inputs(past):
    inputs = group_query(3, past, [past + 3])
    inputs[:3] = np.concatenate(inputs[:3], axis=2), None, None
    inputs += [ints([2, 9, 4]), draw(1, 4, 3, past + 3), draw(4)]
    check("GroupQueryAttention", inputs, do_rotary=1, **GROUPS)


@pytest.mark.parametrize(("past", "ends"), [(0, [131, 70]), (9, [140])])
def test_a_long_prompt_with_a_bias(past, ends):
    inputs = [*group_query(131, past, ends, rotary=False), None, draw(1, 1, 131, max(ends))]
    check("GroupQueryAttention", inputs, **GROUPS)


@pytest.mark.parametrize(
    ("length", "ends"), [(3, [3]), (9, [9]), (1, [5, 6]), (1, [7, 12]), (4, [11])]
)
def test_group_query_attention_with_a_sliding_cache(length, ends):
    inputs = group_query(length, 6, ends)
    node = {"local_window_size": 4, "sliding_window_cache": 1, "do_rotary": 1}
    model = operator_kit.build("GroupQueryAttention", 17, inputs, domain=DOMAIN, **node, **GROUPS)
    wanted = operator_kit.onnx_runtime(*model)
    for target in operator_kit.TARGETS:
        y, *caches = operator_kit.run(*model, target)
        np.testing.assert_allclose(y, wanted[0], atol=1e-5)
        for row, end in enumerate(ends):
            held = end if end <= 6 else 4 + (end - 7) % 3
            for cache, right in zip(caches, wanted[1:], strict=True):
                np.testing.assert_allclose(cache[row, :, :held], right[row, :, :held], atol=1e-5)


def test_group_query_attention_with_norms():
    inputs, weights = group_query(3, 5, [8]), draws((16,), (16,))
    normalised = list(inputs)
    for i, weight in enumerate(weights):
        heads = inputs[i].reshape(1, 3, -1, 16)
        heads = heads / np.sqrt(np.mean(heads**2, -1, keepdims=True) + 0.25) * weight
        normalised[i] = heads.reshape(inputs[i].shape)
    node = {"do_rotary": 1, **GROUPS}
    apart = operator_kit.build("GroupQueryAttention", 17, normalised, domain=DOMAIN, **node)
    expected = operator_kit.onnx_runtime(*apart)
    inputs += [None] * 5 + weights
    check("GroupQueryAttention", inputs, expected=expected, qk_norm_epsilon=0.25, **node)


def test_multi_head_attention_follows_beams_through_a_shared_cache():
    new, past = (4, 1, 8), (4, 2, 5, 4)
    inputs = draws(new, new, new, None, None, None, past, past)
    beams = draw(2, 2, 5, dtype=np.int32) % 2
    rows = (beams[:, :, :3] + np.int32([0, 2])[:, None, None]).reshape(4, 1, 3, 1)
    followed = inputs[:6] + [np.take_along_axis(x[:, :, :3], rows, 0) for x in inputs[6:]]
    node = {"num_heads": 2, "outputs": 3}
    apart = operator_kit.build("MultiHeadAttention", 17, followed, domain=DOMAIN, **node)
    expected = [operator_kit.onnx_runtime(*apart)[0], inputs[6].copy(), inputs[7].copy()]
    for i in (1, 2):
        expected[i][:, :, 3] = inputs[i].reshape(4, 2, 4)
    check("MultiHeadAttention", [*inputs, np.int32([3]), beams], expected=expected, **node)


def test_bad_group_query_attention():
    refuses("GroupQueryAttention", group_query(1, 2, [6]), "does not fit the past", **GROUPS)
    refuses("GroupQueryAttention", group_query(1, 2, [0, 3]), "seqlens_k", **GROUPS)
    inputs = group_query(1, 2, [3])
    refuses("GroupQueryAttention", inputs, "needs a window", sliding_window_cache=1, **GROUPS)


@pytest.mark.parametrize("per_channel", [False, True])
@pytest.mark.parametrize("direction", ["forward", "bidirectional"])
def test_dynamic_quantize_lstm(per_channel, direction):
    count = 1 if direction == "forward" else 2
    each = (count, 20) if per_channel else (count,)
    weights = [draw(count, rows, 20, dtype=np.int8) * 5 for rows in (3, 5)]
    scale, zero = np.abs(draw(*each)) / 100 + 0.01, np.zeros(each, np.int8)
    states = draws((count, 40), None, (count, 2, 5), (count, 2, 5), None)
    inputs = [draw(4, 2, 3), *weights, *states, scale, zero, scale / 2, zero]
    check("DynamicQuantizeLSTM", inputs, outputs=3, hidden_size=5, direction=direction)
