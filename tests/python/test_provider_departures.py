"""Where ONNX Runtime departs from the standard, the provider changes no answer."""

import numpy as np
import pytest

from operator_kit import FORMS, build, draw, floats, ints
from provider_kit import compare

LINE, IMAGE = draw(1, 2, 8), draw(1, 2, 4, 5)
PIXELS = (IMAGE * 30 + 100).astype(np.uint8)
SAME, NONE = {"auto_pad": "SAME_UPPER"}, floats()


def case(op_type, opset, *inputs, **node):
    return pytest.param(op_type, opset, inputs, node, id=op_type)


def by(transform, **node):
    return {"coordinate_transformation_mode": transform, **node}


def placements(op_type, opset, inputs, node, forms):
    return [compare(*build(op_type, opset, inputs, form, **node)) for form in forms]


FOLLOWED = [
    *(
        case("Slice", 13, draw(5), ints(3), ints(end), ints(0), ints(step))
        for end in (2**31 - 1, 2**63 - 1, 2**31, 1)
        for step in (-2, 1)
    ),
    case("Slice", 10, draw(5), *np.int32([[-1], [2**31 - 1], [0], [-1]])),
    case("ReduceMean", 13, draw(2, 0), axes=[1]),
    case("ReduceMean", 13, IMAGE, axes=[2, 3]),
    case("Upsample", 9, IMAGE, floats(1, 1, 1.1, 1.1), mode="linear"),
    case("Resize", 10, IMAGE, floats(1, 1, 1, 1.1)),
    case("Resize", 13, IMAGE, NONE, floats(1, 1, 1.1, 1.1), mode="cubic"),
    case("Resize", 13, IMAGE, NONE, floats(1, 1, 1.1, 1.5), mode="linear"),
    case("Resize", 18, IMAGE, NONE, floats(1, 1, 1.1, 0.5), mode="linear", antialias=1),
    # These are the near misses of those that are declined.
    case("Resize", 13, PIXELS, NONE, floats(1, 1, 2, 2)),
    case("Resize", 11, IMAGE, NONE, floats(1, 1, 2, 2), **by("tf_half_pixel_for_nn")),
    case("MaxPool", 19, LINE, kernel_shape=[2], dilations=[2]),
    case("MaxPool", 19, LINE, kernel_shape=[3], strides=[2], **SAME),
    case("Conv", 19, LINE, draw(2, 2, 1), strides=[2], **SAME),
    case("ConvTranspose", 19, LINE, draw(2, 2, 2), kernel_shape=[2], strides=[2], **SAME),
    case("AveragePool", 11, LINE, kernel_shape=[9], pads=[1, 0], count_include_pad=1),
    case("AveragePool", 11, LINE, kernel_shape=[9], strides=[2], count_include_pad=1),
    case("Cast", 19, ints(3, -4), to=8),
]
DECLINED = [
    *(
        case(pool, 19, LINE, kernel_shape=[2], **window, **SAME, outputs=outputs)
        for pool, outputs in (("MaxPool", 2), ("AveragePool", 1), ("LpPool", 1))
        for window in ({"dilations": [3]}, {"strides": [4]})
    ),
    case("Conv", 19, LINE, draw(2, 2, 1), strides=[4], **SAME),
    case("ConvInteger", 19, PIXELS, PIXELS[:, :, :1, :1], strides=[4, 4], **SAME),
    case("ConvTranspose", 19, LINE, draw(2, 2, 2), strides=[3], **SAME),
    case("Resize", 13, PIXELS, NONE, floats(1, 1, 2, 2), mode="linear"),
    case("Upsample", 9, PIXELS, floats(1, 1, 3, 3), mode="linear"),
    case(
        *("Resize", 13, IMAGE, floats(0, 0, 0.2, 0.2, 1, 1, 0.8, 0.8), floats(1, 1, 1, 2)),
        **by("tf_crop_and_resize", mode="linear"),
    ),
    case(
        *("Resize", 11, IMAGE, NONE, floats(1, 1, 2, 2)),
        **by("tf_half_pixel_for_nn", nearest_mode="ceil"),
    ),
    case("AffineGrid", 20, draw(1, 2, 3), ints(1, 1, 3, 1), align_corners=1),
    case("Cast", 19, np.array([1 / 3]), to=8),
    case("Cast", 19, np.array([" 4"], object), to=1),
    case("Dropout", 10, LINE, outputs=2),
    case("NonZero", 13, np.float32(1)),
    case("OneHot", 9, ints(-1, 1), ints(3), floats(0, 1)),
    case("StringSplit", 20, np.array(["a,b", ""], object), delimiter=",", outputs=2),
]


@pytest.mark.parametrize(("op_type", "opset", "inputs", "node"), FOLLOWED)
def test_ringlet_gives_the_host_s_answer(op_type, opset, inputs, node):
    for placement in placements(op_type, opset, inputs, node, FORMS[:-1]):
        assert (placement.claimed, placement.declined) == (1, {})


@pytest.mark.parametrize(("op_type", "opset", "inputs", "node"), DECLINED)
def test_node_is_left_to_the_host(op_type, opset, inputs, node):
    (placement,) = placements(op_type, opset, inputs, node, [("static", "constant")])
    assert any("has its own way" in reason for reason in placement.declined)
