"""Recurrent layers and attention."""

import numpy as np
import pytest

from operator_kit import build, check, draw, ints, onnx_reference, onnx_runtime, refuses

CLOSE = {"rtol": 1e-4, "atol": 1e-5}
STEPS, BATCH, FEATURES, HIDDEN = 4, 3, 2, 5
GATES = {"RNN": 1, "GRU": 3, "LSTM": 4}


def layer(op, direction="forward", lengths=None):
    """Every input of a recurrent layer, and the attributes that go with them."""
    count = 2 if direction == "bidirectional" else 1
    width = GATES[op] * HIDDEN
    inputs = [
        draw(STEPS, BATCH, FEATURES),
        draw(count, width, FEATURES),
        draw(count, width, HIDDEN) / 2,
        draw(count, 2 * width),
        None if lengths is None else np.int32(lengths),
        draw(count, BATCH, HIDDEN),
    ]
    if op == "LSTM":
        inputs += [draw(count, BATCH, HIDDEN, seed=1), draw(count, 3 * HIDDEN)]
    outputs = 3 if op == "LSTM" else 2
    return inputs, {"hidden_size": HIDDEN, "direction": direction, "outputs": outputs}


@pytest.mark.parametrize("op", GATES)
@pytest.mark.parametrize("direction", ["forward", "reverse", "bidirectional"])
@pytest.mark.parametrize("lengths", [None, [4, 0, 2]])
def test_recurrent_layers(op, direction, lengths):
    inputs, node = layer(op, direction, lengths)
    check(op, 14, inputs, **node, **CLOSE)


@pytest.mark.parametrize("lengths", [[2, 1, 2], [0, 0, 0]])
def test_steps_beyond_the_longest_sequence_give_zeros(lengths):
    inputs, node = layer("LSTM", "bidirectional", lengths)
    check("LSTM", 14, inputs, **node, **CLOSE)


@pytest.mark.parametrize("op", GATES)
def test_recurrent_defaults(op):
    inputs, node = layer(op)
    check(op, 7, inputs[:3], **node, **CLOSE)


@pytest.mark.parametrize("op", GATES)
def test_batch_first_layout(op):
    inputs, node = layer(op, "bidirectional")
    for i in {0, 5, 6} & set(range(len(inputs))):
        inputs[i] = inputs[i].swapaxes(0, 1).copy()
    check(op, 14, inputs, layout=1, oracle=onnx_reference, **node, **CLOSE)


@pytest.mark.parametrize(
    ("op", "options"),
    [
        ("GRU", {"linear_before_reset": 1}),
        ("GRU", {"clip": 0.4}),
        ("RNN", {"clip": 0.4, "activations": ["Relu"]}),
        ("LSTM", {"clip": 0.4}),
        ("LSTM", {"input_forget": 1}),
        (
            "LSTM",
            {
                "activations": ["HardSigmoid", "Softsign", "LeakyRelu"],
                "activation_alpha": [0.3, 0.1],
                "activation_beta": [0.4],
            },
        ),
    ],
)
def test_recurrent_options(op, options):
    inputs, node = layer(op)
    check(op, 14, inputs, **options, **node, **CLOSE)


@pytest.mark.parametrize("op", ["RNN", "GRU", "LSTM"])
def test_clip_of_zero_is_no_clip(op):
    inputs, node = layer(op)
    unclipped = onnx_runtime(*build(op, 14, inputs, **node))
    check(op, 14, inputs, clip=0.0, expected=unclipped, **node, **CLOSE)
    refuses(op, 14, inputs, "cannot be negative", clip=-1.0, **node)


def test_bad_recurrent_layers():
    inputs, node = layer("LSTM", lengths=[4, 5, 1])
    refuses("LSTM", 14, inputs, "length is out of range", **node)
    refuses("LSTM", 14, [draw(4, 3), *inputs[1:3]], "rank 3", **node)
    refuses("LSTM", 14, inputs[:3], "Mish", activations=["Mish"] * 3, **node)


def test_grouped_attention_with_a_cache():
    current = [draw(2, 3, 16), draw(2, 3, 8), draw(2, 3, 6)]
    inputs = [*current, draw(3, 5), draw(2, 2, 2, 4), draw(2, 2, 2, 3)]
    node = {"q_num_heads": 4, "kv_num_heads": 2, "is_causal": 1, "softcap": 2.0}
    check("Attention", 23, inputs, outputs=3, **node, **CLOSE)


def test_a_query_that_sees_nothing_gives_zeros():
    heads = [draw(2, 2, 3, 4), draw(2, 1, 5, 4), draw(2, 1, 5, 4, seed=1)]
    inputs = [*heads, draw(3, 4) > -0.5, None, None, ints(1, 4)]
    node = {"is_causal": 1, "left_window_size": 1, "qk_matmul_output_mode": 3}
    check("Attention", 25, inputs, outputs=4, oracle=onnx_reference, **node, **CLOSE)


@pytest.mark.parametrize("length", [0, 3])
def test_linear_attention(length):
    heads = [draw(2, length, width) / 2 for width in (12, 6, 4)]
    inputs = [*heads, draw(2, 2, 3, 2), -np.abs(draw(2, length, 2)), draw(2, length, 1)]
    node = {"q_num_heads": 4, "kv_num_heads": 2, "outputs": 3}
    check("LinearAttention", 29, inputs, oracle=onnx_reference, **node, **CLOSE)


@pytest.mark.parametrize("interleaved", [0, 1])
def test_rotary_embedding(interleaved):
    inputs = [draw(2, 3, 12), draw(7, 2), draw(7, 2, seed=1), ints([0, 1, 2], [6, 4, 5])]
    node = {"num_heads": 2, "rotary_embedding_dim": 4, "interleaved": interleaved}
    check("RotaryEmbedding", 23, inputs, **node)
