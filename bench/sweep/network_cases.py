"""The cases that are a network's layers."""

from typing import Any

import numpy as np

from cases import (
    MS,
    C,
    Operand,
    W,
    X,
    boxes,
    case,
    f16,
    f32,
    f64,
    i8,
    i16,
    i32,
    i64,
    index,
    u8,
    word,
)

Shape = tuple[int, ...]


def products() -> None:
    for name, a, b in [
        ("tokens", (128, 768), (768, 3072)),
        ("one row", (1, 2048), (2048, 2048)),
        ("one column", (4096, 1024), (1024, 1)),
        ("vector", (4096, 1024), (1024,)),
        ("points", (300000, 3), (3, 3)),
        ("deep", (4, 200000), (200000, 4)),
        ("outer", (1024, 1), (1, 1024)),
        ("heads", (96, 128, 64), (96, 64, 128)),
        ("many 3x3", (50000, 3, 3), (50000, 3, 3)),
        ("many 4x4 by 4x1", (50000, 4, 4), (50000, 4, 1)),
        ("many dots", (20000, 1, 64), (20000, 64, 1)),
    ]:
        case(f"MatMul {name}", X(*a), X(*b))
        case(f"MatMul {name}, weight", X(*a), W(*b))
    case("MatMul weight on the left", W(80, 201), X(1, 201, 3000))
    for t in (f64, i64, i32, f16):
        case(f"MatMul {word(t)}", X(128, 256, t=t), W(256, 256, t=t), tolerance=1e-2)
    case("Gemm", X(64, 2048), W(1000, 2048), W(1000), transB=1)
    case("Gemm transA", X(1024, 256), X(1024, 256), transA=1)
    case("Gemm float64", X(256, 256, t=f64), W(256, 256, t=f64), W(256, t=f64), transB=1)
    for equation, *shapes in [
        ("bhid,bhjd->bhij", (4, 12, 128, 64), (4, 12, 128, 64)),
        ("bqc,bchw->bqhw", (1, 100, 256), (1, 256, 64, 64)),
        ("bhwc,hkc->bhwk", (12, 64, 64, 64), (64, 64, 64)),
        ("bmchw,bnmc->bmhwn", (1, 4, 32, 40, 40), (1, 80, 4, 32)),
        ("bld,bld->bl", (32, 128, 256), (32, 128, 256)),
        ("i,j->ij", (4096,), (128,)),
        ("bii->b", (256, 64, 64)),
        ("bxi,oij,byj->boxy", (2, 64, 128), (16, 128, 128), (2, 64, 128)),
        ("ij,kl,jk->il", (64, 64), (64, 64), (64, 64)),
        ("nctv,vw->nctw", (2, 64, 150, 25), (25, 25)),
    ]:
        case(f"Einsum {equation}", *[X(*shape) for shape in shapes], equation=equation)
    case("Det", X(20000, 3, 3))
    case("Det 128", X(4, 128, 128, low=-0.25, high=0.25), tolerance=2e-2)
    case("Attention", *[X(1, 12, 512, 64)] * 3, opset=23, is_causal=1)
    case("Attention one query", X(1, 32, 1, 128), *[X(1, 8, 2048, 128)] * 2, opset=23)
    case("RotaryEmbedding", X(1, 32, 512, 128), X(1, 512, 64), X(1, 512, 64), opset=23)
    for op, gates in (("LSTM", 4), ("GRU", 3), ("RNN", 1)):
        for name, steps, batch, width, ways in [
            ("long", 1000, 1, 128, 1),
            ("batch", 100, 32, 256, 2),
            ("narrow", 2000, 1, 16, 1),
        ]:
            weight = W(ways, gates * width, width, low=-0.05, high=0.05)
            direction = "forward" if ways == 1 else "bidirectional"
            case(
                f"{op} {name}",
                X(steps, batch, width),
                weight,
                weight,
                hidden_size=width,
                direction=direction,
            )
    weight = W(2, 512, 128, low=-0.05, high=0.05)
    case(
        "LSTM with lengths",
        X(100, 16, 128),
        weight,
        weight,
        None,
        X(16, t=i32, low=10, high=100),
        hidden_size=128,
        direction="bidirectional",
    )


def windows() -> None:
    def conv(name: str, x: Shape, w: Shape, op: str = "Conv", **more: Any) -> None:
        pads = [side // 2 * more.get("dilations", [1] * 3)[i] for i, side in enumerate(w[2:])]
        more = {"pads": pads * 2} | more if op == "Conv" else more
        case(f"{op} {name}", X(*x), W(*w), **more)

    conv("3x3", (1, 64, 56, 56), (64, 64, 3, 3))
    conv("3x3 deep", (1, 512, 7, 7), (512, 512, 3, 3))
    conv("1x1", (1, 256, 56, 56), (64, 256, 1, 1))
    conv("stem", (1, 3, 224, 224), (64, 3, 7, 7), strides=[2, 2])
    conv("patches", (1, 3, 224, 224), (768, 3, 16, 16), strides=[16, 16], pads=[0] * 4)
    conv("to RGB", (1, 64, 256, 256), (3, 64, 3, 3))
    conv("to one channel", (1, 32, 256, 256), (1, 32, 1, 1))
    conv("one channel blur", (1, 1, 720, 1280), (1, 1, 5, 5))
    conv("RGB blur", (1, 3, 512, 512), (3, 1, 11, 11), group=3)
    conv("depthwise", (1, 144, 56, 56), (144, 1, 3, 3), group=144)
    conv("depthwise 31", (1, 64, 28, 28), (64, 1, 31, 31), group=64)
    conv("depthwise times 2", (1, 64, 56, 56), (128, 1, 3, 3), group=64)
    conv("32 groups", (1, 128, 56, 56), (128, 4, 3, 3), group=32)
    conv("groups of 2", (1, 64, 56, 56), (64, 2, 3, 3), group=32)
    conv("dilated", (1, 256, 33, 33), (256, 256, 3, 3), dilations=[12, 12])
    conv("1d", (1, 128, 4000), (128, 128, 7), dilations=[3])
    conv("1d filter", (1, 1, 160000), (1, 1, 129))
    conv("1d as STFT", (1, 1, 160000), (514, 1, 512), strides=[160])
    conv("1d depthwise", (1, 512, 500), (512, 1, 31), group=512)
    conv("3d", (1, 32, 16, 32, 32), (32, 32, 3, 3, 3))
    conv("3d depthwise", (1, 48, 16, 28, 28), (48, 1, 3, 3, 3), group=48)
    case("Conv weights as input", X(1, 256, 32, 32), X(256, 256, 3, 3), pads=[1] * 4)
    case("Conv correlation", X(1, 256, 31, 31), X(256, 1, 7, 7), group=256)
    case("Conv float16", X(1, 64, 56, 56, t=f16), W(64, 64, 3, 3, t=f16), tolerance=1e-2)
    back = {"op": "ConvTranspose"}
    conv("2x2", (1, 128, 64, 64), (128, 64, 2, 2), strides=[2, 2], **back)
    conv("4x4", (1, 128, 32, 32), (128, 64, 4, 4), strides=[2, 2], pads=[1] * 4, **back)
    conv("to one channel", (1, 24, 160, 160), (24, 1, 2, 2), strides=[2, 2], **back)
    conv("depthwise", (1, 64, 64, 64), (64, 1, 4, 4), strides=[2, 2], group=64, **back)
    conv("FCN", (1, 21, 28, 28), (21, 21, 16, 16), strides=[8, 8], **back)
    conv("1d", (1, 256, 400), (256, 128, 16), strides=[8], **back)
    conv("1d as inverse STFT", (1, 1026, 400), (1026, 1, 1024), strides=[256], **back)
    conv("1d depthwise", (1, 96, 4000), (96, 1, 12), strides=[2], group=96, **back)
    conv("3d", (1, 64, 16, 16, 16), (64, 32, 2, 2, 2), strides=[2] * 3, **back)
    case("DeformConv", X(1, 64, 40, 40), W(64, 64, 3, 3), X(1, 18, 40, 40), pads=[1] * 4, opset=22)
    for op in ("MaxPool", "AveragePool", "LpPool"):
        case(f"{op} 3x3", X(1, 64, 112, 112), kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4)
        case(f"{op} 13x13", X(1, 256, 20, 20), kernel_shape=[13, 13], pads=[6] * 4)
        case(f"{op} one channel", X(1, 1, 480, 640), kernel_shape=[9, 9], pads=[4] * 4)
        case(f"{op} 1d", X(1, 128, 8000), kernel_shape=[3], strides=[3])
        case(f"{op} 1d one channel", X(1, 1, 160000), kernel_shape=[400], strides=[160])
        case(f"{op} 3d", X(1, 32, 16, 56, 56), kernel_shape=[2] * 3, strides=[2] * 3)
    case("MaxPool with indices", X(1, 64, 112, 112), kernel_shape=[2, 2], strides=[2, 2], outputs=2)
    for t in (u8, f64):
        case(f"MaxPool {word(t)}", X(1, 64, 112, 112, t=t), kernel_shape=[3, 3], strides=[2, 2])
    spots = Operand(lambda _: np.arange(64 * 56 * 56).reshape(1, 64, 56, 56) * 4)
    case("MaxUnpool", X(1, 64, 56, 56), spots, kernel_shape=[2, 2], strides=[2, 2])
    for op in ("GlobalAveragePool", "GlobalMaxPool"):
        case(op, X(1, 96, 112, 112))
        case(f"{op} 7x7", X(8, 2048, 7, 7))


def images() -> None:
    for mode in ("nearest", "linear", "cubic"):
        case(f"Resize {mode} twice", X(1, 64, 80, 80), None, C([1, 1, 2, 2], f32), mode=mode)
        case(f"Resize {mode} masks", X(1, 8, 128, 128), None, None, C([1, 8, 720, 1280]), mode=mode)
        case(
            f"Resize {mode} photo", X(1, 3, 1080, 1920), None, None, C([1, 3, 224, 224]), mode=mode
        )
    for mode in ("nearest", "linear"):
        for t in (f32, u8):
            case(
                f"Resize {mode} NHWC {word(t)}",
                X(1, 720, 1280, 3, t=t),
                None,
                None,
                C([1, 640, 640, 3]),
                mode=mode,
                tolerance=2e-2,
            )
        case(
            f"Resize {mode} NCHW uint8",
            X(1, 3, 720, 1280, t=u8),
            None,
            None,
            C([1, 3, 640, 640]),
            mode=mode,
            tolerance=2e-2,
        )
        case(f"Resize {mode} 1d", X(1, 128, 2000), None, C([1, 1, 4], f32), mode=mode)
        case(f"Resize {mode} 3d", X(1, 8, 32, 32, 32), None, C([1, 1, 2, 2, 2], f32), mode=mode)
    for mode in ("linear", "cubic"):
        case(
            f"Resize {mode} antialias",
            X(1, 3, 1080, 1920),
            None,
            None,
            C([1, 3, 224, 224]),
            mode=mode,
            antialias=1,
        )
    for mode in ("linear", "nearest", "cubic"):
        case(f"GridSample {mode} image", X(1, 3, 512, 512), X(1, 512, 512, 2), mode=mode)
    case("GridSample features", X(1, 64, 96, 96), X(1, 96, 96, 2), padding_mode="border")
    case("GridSample attention", X(8, 32, 80, 80), X(8, 300, 4, 2))
    case("GridSample correlation", X(3000, 1, 46, 62), X(3000, 9, 9, 2), align_corners=1)
    case("GridSample 3d", X(1, 16, 16, 64, 64), X(1, 16, 64, 64, 3))
    case("AffineGrid", X(1, 2, 3), C([1, 3, 512, 512]))
    for ratio in (2, 0):
        case(
            f"RoiAlign ratio {ratio}",
            X(1, 256, 100, 100),
            boxes(300, side=60, size=35),
            index(300, below=1),
            output_height=7,
            output_width=7,
            sampling_ratio=ratio,
        )
    regions = Operand(lambda rng: np.pad(boxes(100, side=25, size=20).make(rng), [(0, 0), (1, 0)]))
    case("MaxRoiPool", X(1, 256, 50, 50), regions, pooled_shape=[7, 7])
    for count, classes, kept, threshold in [
        (8400, 80, 100, 0.99),
        (100000, 1, 300, 0),
        (100000, 1, 100000, 0),
    ]:
        case(
            f"NonMaxSuppression {kept} of {count}",
            boxes(1, count),
            X(1, classes, count, low=0),
            C([kept]),
            C([0.3], f32),
            C([threshold], f32),
        )


def signals() -> None:
    for size in (400, 512, 2048):
        case(f"STFT {size}", X(1, 160000, 1), C(size // 4), W(size), C(size), tolerance=1e-2)
    for size in (256, 400, 1009):
        case(f"DFT {size}", X(200, size, 1), tolerance=1e-2)
    case("DFT inverse", X(400, 1024, 2), inverse=1)
    case("DFT long", X(1, 131072, 1), tolerance=1e-2)
    case("DFT columns", X(48, 64, 64, 2), None, C(1))


def quantised() -> None:
    scale, zero = C(0.02, f32), C(128, u8)
    activation = X(128, 768, t=u8, high=255)
    weight = W(768, 768, t=i8, low=-60, high=60)
    case("QuantizeLinear", X(1, 64, 112, 112), scale, zero, tolerance=1e-2)
    case(
        "QuantizeLinear per channel",
        X(1, 64, 112, 112),
        W(64, low=0.01),
        W(64, t=u8),
        tolerance=1e-2,
    )
    case("QuantizeLinear int16", X(1, 64, 112, 112), scale, C(0, i16), tolerance=3e-2)
    case("DequantizeLinear", X(1, 64, 112, 112, t=u8), scale, zero)
    case("DynamicQuantizeLinear", X(8, 128, 768), outputs=3, tolerance=1e-2)
    case("MatMulInteger", activation, weight, zero)
    case("MatMulInteger two inputs", X(12, 128, 64, t=u8), X(12, 64, 128, t=u8), zero, zero)
    case(
        "QLinearMatMul",
        activation,
        scale,
        zero,
        weight,
        scale,
        C(0, i8),
        C(1, f32),
        zero,
        tolerance=1e-2,
    )
    for name, group in (("3x3", 1), ("depthwise", 64)):
        x, w = X(1, 64, 56, 56, t=u8, high=255), W(64, 64 // group, 3, 3, t=i8, low=-60, high=60)
        case(f"ConvInteger {name}", x, W(64, 64 // group, 3, 3, t=u8), zero, group=group)
        case(
            f"QLinearConv {name}",
            x,
            scale,
            zero,
            w,
            scale,
            C(0, i8),
            C(1, f32),
            zero,
            group=group,
            tolerance=1e-2,
        )
    x = X(1, 64, 112, 112, t=u8, high=255)
    more: dict[str, Any] = {"domain": MS, "tolerance": 1e-2}
    for op in ("QLinearAdd", "QLinearMul"):
        case(op, x, scale, zero, x, scale, zero, C(0.05, f32), zero, **more)
    for op in ("QLinearSigmoid", "QLinearLeakyRelu", "QLinearGlobalAveragePool"):
        case(op, x, scale, zero, C(0.01, f32), zero, **more)
    case("DynamicQuantizeMatMul", X(128, 768), weight, scale, domain=MS, tolerance=2e-2)
    for rows in (1, 128):
        for level in (0, 4):
            case(
                f"MatMulNBits {rows} rows, accuracy {level}",
                X(rows, 2048),
                W(2048, 64, 16, t=u8, high=255),
                W(2048 * 64),
                K=2048,
                N=2048,
                bits=4,
                block_size=32,
                accuracy_level=level,
                domain=MS,
                tolerance=2e-2,
            )


FAMILIES = products, windows, images, signals, quantised
