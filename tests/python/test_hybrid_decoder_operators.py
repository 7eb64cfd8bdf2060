"""Mixtures of experts, and the layers of decoders that carry a recurrent state."""

import numpy as np
import pytest

import operator_kit
import ringlet
from operator_kit import draw

DOMAIN = "com.microsoft"
SWIGLU = {
    "activation_type": "swiglu",
    "swiglu_fusion": 1,
    "activation_alpha": 1.7,
    "activation_beta": 1.0,
    "swiglu_limit": 2.0,
}


def check(op, inputs, **node):
    operator_kit.check(op, 17, inputs, domain=DOMAIN, rtol=1e-4, atol=1e-4, **node)


def draws(*shapes):
    return [None if shape is None else draw(*shape, seed=i) for i, shape in enumerate(shapes)]


def codes(*shape):
    return np.random.default_rng(shape).integers(0, 256, shape, np.uint8)


@pytest.mark.parametrize(
    ("width", "node"),
    [(4, {"activation_type": "gelu"}), (8, SWIGLU | {"normalize_routing_weights": 1})],
)
def test_mixture_of_experts(width, node):
    inputs = draws((1, 3, 6), (3, 5), (5, width, 6), (5, width), (5, 6, 4), (5, 6))
    inputs[1][0] = 0  # A tie.
    check("MoE", inputs, k=2, **node)


def test_experts_that_no_row_chose_play_no_part():
    x, first, second = draws((2, 4), (3, 4, 4), (3, 4, 4))
    first[1] = np.nan
    scores = np.float32([[1, -9, 0], [0, -9, 1]])
    check("MoE", [x, scores, first, None, second], k=2, activation_type="silu")


def quantised_experts(bits, blocks, has_zero_points):
    """Three experts, with 32 features outside and inside."""
    inputs = draws((4, 32), (4, 3))
    zero_points = []
    for rows in 64, 32:
        scales = np.abs(draw(3, rows, *blocks)) / 2**bits / 4
        inputs += [codes(3, rows, 4 * bits), scales, draw(3, rows)]
        packed = (rows, -(-blocks[0] * bits // 8)) if blocks else (rows * bits // 8,)
        zero_points.append(codes(3, *packed) if has_zero_points else None)
    return [*inputs, None, None, None, *zero_points]


@pytest.mark.parametrize(
    ("bits", "blocks", "has_zero_points"), [(4, (2,), False), (4, (2,), True), (4, (), True)]
)
def test_quantised_mixture_of_experts(bits, blocks, has_zero_points):
    inputs = quantised_experts(bits, blocks, has_zero_points)
    node = SWIGLU | ({"block_size": 16} if blocks else {})
    check("QMoE", inputs, k=2, expert_weight_bits=bits, **node)


@pytest.mark.parametrize("normalises", [0, 1])
def test_experts_weighed_apart_from_their_scores(normalises):
    inputs = [*quantised_experts(8, (), False), None, np.abs(draw(4, 3))]
    check("QMoE", inputs, k=2, expert_weight_bits=8, normalize_routing_weights=normalises, **SWIGLU)


def test_each_expert_has_its_weights_packed():
    inputs = quantised_experts(4, (2,), False)
    form = ("symbolic", "constant")
    model, feed = operator_kit.build("QMoE", 17, inputs, form, domain=DOMAIN, k=2, **SWIGLU)
    scores = model.graph.initializer.pop(0)
    model.graph.input.add(name=scores.name).type.tensor_type.elem_type = scores.data_type
    for extent in None, 3:
        model.graph.input[1].type.tensor_type.shape.dim.add(dim_value=extent)
    steps = str(ringlet.profile(ringlet.load(model), feed | {scores.name: inputs[1]}))
    assert "quantised" in steps
    assert "reference" not in steps


def test_more_choices_than_experts():
    inputs = draws((2, 4), (2, 3), (3, 4, 4), None, (3, 4, 4))
    operator_kit.refuses("MoE", 17, inputs, "k is 4", domain=DOMAIN, k=4)


@pytest.mark.parametrize(("queries", "keys", "values"), [(2, 2, 4), (4, 2, 2)])
@pytest.mark.parametrize("rule", ["gated_delta", "gated"])
def test_linear_attention(queries, keys, values, rule):
    shapes = (2, 3, queries * 3), (2, 3, keys * 3), (2, 3, values * 2), (2, values, 3, 2)
    inputs = [x / 2 for x in draws(*shapes)] + [-np.abs(draw(2, 3, values))]
    inputs += [draw(2, 3, values)] * (rule == "gated_delta")
    node = {"q_num_heads": queries, "kv_num_heads": values, "update_rule": rule, "state_window": 0}
    check("LinearAttention", inputs, outputs=2, **node)


def test_causal_conv_with_state():
    inputs = draws((2, 4, 3), (4, 1, 3), (4,), (2, 4, 2))
    check("CausalConvWithState", inputs, outputs=2, ndim=1, activation="silu")
    inputs = draws((2, 1, 2, 2), (4, 1, 3), None, (2, 4, 2, 2))
    check("CausalConvWithState", inputs, outputs=2, channels_last=1, dilation=2)


def test_gates():
    check("LinearAttentionGate", draws((2, 3, 4), (4,), (4,), (2, 3, 4)), outputs=2)
    check("GatedAdd", draws((2, 3, 4), (2, 3, 4), (2, 3, 1)))
    check("GatedRMSNorm", [x / 99 for x in draws((2, 3, 8), (4,), (2, 3, 8))])
    check("GatedRMSNorm", draws((3, 8), (4,), (3, 8)), activation="sigmoid", epsilon=0.1)


@pytest.mark.parametrize("layout", [0, 1])
def test_multimodal_rotary_embedding(layout):
    positions = np.random.default_rng(0).integers(0, 7, (3, 2, 3))
    node = {"mrope_section": [3, 2, 1], "mrope_layout": layout}
    inputs = [draw(2, 3, 32), positions, *draws((7, 6), (7, 6))]
    check("MRotaryEmbedding", inputs, num_heads=2, rotary_embedding_dim=12, scale=0.5, **node)
    check("MRotaryEmbedding", [draw(2, 2, 3, 12), *inputs[1:]], interleaved=1, **node)
