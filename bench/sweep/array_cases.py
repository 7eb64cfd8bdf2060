"""The cases that compute on arrays of any kind."""

import numpy as np
from onnx import helper

from cases import (
    C,
    Operand,
    W,
    X,
    case,
    distinct,
    f16,
    f32,
    f64,
    i16,
    i32,
    i64,
    index,
    u8,
    u16,
    word,
)


def elementwise() -> None:
    t: type
    image, tokens = (1, 64, 112, 112), (8, 128, 768)
    unary = """Abs Neg Relu Sigmoid Tanh Exp Erf Sin Cos Tan Atan Asin Acos Sinh Cosh Asinh Atanh
        Floor Ceil Round Sign Softplus Softsign Elu Selu Celu LeakyRelu HardSigmoid HardSwish
        Mish Gelu ThresholdedRelu Shrink IsNaN IsInf Identity"""
    for op in unary.split():
        case(op, X(*image, low=-0.99, high=0.99))
    for op in ("Log", "Sqrt", "Reciprocal", "Acosh"):
        case(op, X(*image, low=1, high=9))
    case("Sin large angles", X(*image, low=0, high=1e5), tolerance=2e-2)
    case("Gelu tanh", X(*tokens), approximate="tanh")
    case("Clip", X(*image), C(0, f32), C(0.5, f32))
    case("PRelu", X(*image), W(64, 1, 1))
    for op in ("Add", "Mul", "Div", "Max", "Less", "Equal"):
        case(op, X(*image), X(*image, low=1, high=2))
    case("Add channel", X(*image), X(64, 1, 1))
    case("Add last axis of 3", X(720, 1280, 3), X(3))
    case("Mul last axis of 1", X(200000, 4), X(200000, 1))
    case("Sub pairwise", X(1000, 1, 2), X(1, 1000, 2))
    case("Add mask", X(8, 12, 128, 128), X(8, 1, 1, 128))
    case("Pow 2", X(*tokens), C(2, f32))
    case("Pow 2.2", X(*tokens, low=0.1), C(2.2, f32))
    case("Pow tensor", X(*tokens, low=0.1), X(*tokens))
    case("Pow int64 exponent", X(*tokens), C(3))
    case("Mod float", X(*tokens, low=0, high=50), C(7, f32), fmod=1)
    case("Sum of 8", *[X(*image)] * 8)
    case("Mean of 4", *[X(*image)] * 4)
    case("Where", X(*image, t=bool), X(*image), X(*image))
    case("Where mask", X(1, 1, 512, 512, t=bool), X(1, 12, 512, 512), C(-1e4, f32))
    for op in ("And", "Or", "Xor"):
        case(op, X(*image, t=bool), X(*image, t=bool))
    case("Not", X(*image, t=bool))
    for t in (i64, i32, f64, f16, u8):
        for op in ("Add", "Mul", "Div", "Max", "Equal", "Greater"):
            case(f"{op} {word(t)}", X(*tokens, t=t), X(*tokens, t=t, low=1, high=3))
        case(f"Where {word(t)}", X(*tokens, t=bool), X(*tokens, t=t), X(*tokens, t=t))
        case(f"Clip {word(t)}", X(*tokens, t=t), C(0, t), C(50, t))
        case(f"Abs {word(t)}", X(*tokens, t=t))
    for t in (i64, i32):
        case(f"Mod {word(t)}", X(*tokens, t=t, high=10**6), C(97, t))
        case(f"Pow {word(t)}", X(*tokens, t=t), C(2, t))
        case(f"BitwiseAnd {word(t)}", X(*tokens, t=t), C(15, t))
    for t in (u8, np.uint32, np.uint64):
        case(f"BitShift {word(t)}", X(*tokens, t=t), C(2, t), direction="RIGHT")
    for op in ("Exp", "Sqrt", "Sigmoid", "Tanh", "Relu", "Sin"):
        case(f"{op} float64", X(*tokens, t=f64, low=0))
    pairs: list[tuple[type, type]] = [(u8, f32), (f32, u8), (f32, f16), (f16, f32), (i64, f32)]
    pairs += [(f32, i64), (f32, f64), (f64, f32), (i64, i32), (i32, i64)]
    pairs += [(bool, f32), (f32, bool), (bool, i64), (i64, bool)]
    pairs += [(i16, f32), (f32, i16), (u16, f32), (i64, f64), (u8, i64), (i64, f16)]
    for source, to in pairs:
        code = helper.np_dtype_to_tensor_dtype(np.dtype(to))
        case(f"Cast {word(source)} to {word(to)}", X(3, 512, 512, t=source, low=0), to=code)


def reductions() -> None:
    t: type
    for op in ("Sum", "Mean", "Max", "Min", "Prod", "L1", "L2", "SumSquare", "LogSumExp"):
        case(f"Reduce{op} last", X(8, 128, 768), C([-1]))
        case(f"Reduce{op} channels", X(1, 64, 112, 112), C([1]))
    for op in ("Sum", "Max"):
        case(f"Reduce{op} all", X(1, 64, 112, 112))
        case(f"Reduce{op} space", X(1, 256, 56, 56), C([2, 3]))
        case(f"Reduce{op} last of 3", X(720, 1280, 3), C([-1]))
        case(f"Reduce{op} first, 3 columns", X(500000, 3), C([0]))
        case(f"Reduce{op} outer and inner", X(32, 64, 28, 28), C([0, 2, 3]))
        for t in (i64, i32, f64, f16):
            case(f"Reduce{op} {word(t)}", X(1024, 768, t=t), C([-1]), tolerance=1e-2)
    case("ReduceMax uint8", X(1024, 768, t=u8), C([-1]))
    case("ReduceMax bool", X(1024, 768, t=bool), C([-1]))
    for t in (f32, f64, f16, u8, i64):
        case(f"ArgMax vocabulary {word(t)}", X(16, 50257, t=t), axis=-1)
    case("ArgMax channels", X(1, 21, 512, 512), axis=1)
    case("ArgMax classes", X(1, 8400, 80), axis=2)
    case("ArgMin codebook", X(1500, 1024), axis=1)
    for op in ("Softmax", "LogSoftmax"):
        case(f"{op} scores", X(8, 12, 128, 128))
        case(f"{op} vocabulary", X(16, 50257))
        case(f"{op} channels", X(1, 21, 256, 256), axis=1)
        case(f"{op} of 2", X(200000, 2))
        case(f"{op} float64", X(1024, 768, t=f64))
    case("Hardmax", X(1024, 768))
    for t in (f32, i64, i32, f64):
        case(f"CumSum long {word(t)}", X(1000000, t=t, low=0), C(0))
        case(f"CumSum rows {word(t)}", X(64, 4096, t=t, low=0), C(1))
    case("CumSum columns", X(2048, 512, low=0), C(0))
    case("CumSum middle of 9", X(1, 100000, 9, low=0), C(1))
    case("CumSum reverse", X(64, 4096, low=0), C(1), reverse=1, exclusive=1)
    for count, k in [(50257, 1), (151936, 50), (1000000, 1000), (200000, 200000)]:
        case(f"TopK {k} of {count}", X(1, count), C([k]), outputs=2)
    case("TopK 2 of 8 experts", X(50000, 8), C([2]), outputs=2)
    case("TopK 1 in rows", X(2048, 1000), C([1]), outputs=2)
    case("TopK 20 neighbours", X(1024, 1024), C([20]), outputs=2, largest=0)
    case("TopK first axis", X(8400, 80), C([100]), outputs=2, axis=0)
    for t in (f64, f16, i64):
        case(f"TopK {word(t)}", X(8, 50257, t=t), C([50]), outputs=2)
    case("LayerNormalization", X(8, 128, 768), W(768), W(768))
    case("LayerNormalization of 32", X(25000, 32), W(32), W(32))
    case("LayerNormalization float64", X(1024, 768, t=f64), W(768, t=f64), W(768, t=f64))
    case("RMSNormalization", X(8, 128, 768), W(768), opset=23)
    case("InstanceNormalization", X(1, 64, 128, 128), W(64), W(64))
    case("GroupNormalization", X(1, 320, 64, 64), W(320), W(320), num_groups=32)
    case("BatchNormalization", X(1, 64, 112, 112), W(64), W(64), W(64), W(64, low=0.5))
    case("LpNormalization", X(1024, 768))
    case("MeanVarianceNormalization", X(4, 64, 56, 56))
    case("LRN", X(1, 96, 55, 55), size=5)


def movement() -> None:
    for t in (f32, u8, f16, i64):
        case(f"Transpose to NCHW {word(t)}", X(1, 720, 1280, 3, t=t), perm=[0, 3, 1, 2])
        case(f"Transpose to NHWC {word(t)}", X(1, 3, 720, 1280, t=t), perm=[0, 2, 3, 1])
        case(f"Transpose matrix {word(t)}", X(1024, 1024, t=t))
    case("Transpose heads", X(8, 128, 12, 64), perm=[0, 2, 1, 3])
    case("Transpose windows", X(1, 8, 7, 8, 7, 96), perm=[0, 1, 3, 2, 4, 5])
    case("Transpose pixel shuffle", X(1, 16, 2, 2, 128, 128), perm=[0, 1, 4, 2, 5, 3])
    case("Concat channels", *[X(1, 64, 56, 56)] * 4, axis=1)
    case("Concat last of 1", *[X(200000, 1)] * 4, axis=1)
    case("Concat 500 features", *[X(256, 8)] * 500, axis=1)
    case("Split qkv", X(8, 128, 2304), axis=2, num_outputs=3, outputs=3)
    case("Split columns", X(200000, 4), axis=1, num_outputs=4, outputs=4)
    case("Slice crop", X(1, 64, 128, 128), C([8, 8]), C([120, 120]), C([2, 3]))
    case("Slice step 2", X(1, 3, 640, 640), C([0, 0]), C([640, 640]), C([2, 3]), C([2, 2]))
    case("Slice flip uint8", X(720, 1280, 3, t=u8), C([-1]), C([-9]), C([2]), C([-1]))
    for mode in ("constant", "reflect", "edge", "wrap"):
        case(f"Pad {mode}", X(1, 64, 128, 128), C([0, 0, 3, 3] * 2), mode=mode)
    case("Pad audio", X(1, 480000), C([0, 200] * 2), mode="reflect")
    case("Pad NHWC uint8", X(1, 720, 1280, 3, t=u8), C([0, 8, 8, 0] * 2))
    case("Pad last of 3", X(300000, 3), C([0, 0, 0, 1]))
    case("Tile", X(1, 128, 768), C([8, 1, 1]))
    case("Tile last", X(200000, 1), C([1, 4]))
    case("Expand heads", X(1, 8, 1, 1024, 64), C([1, 8, 4, 1024, 64]))
    case("Expand last", X(200000, 1), C([200000, 4]))
    case("DepthToSpace", X(1, 64, 128, 128), blocksize=2, mode="CRD")
    case("SpaceToDepth", X(1, 3, 640, 640), blocksize=2)
    case("Trilu", X(4, 512, 512))
    case("Trilu bool", X(2048, 2048, t=bool))
    case("EyeLike", X(1024, 1024))
    case("OneHot", index(2048, below=1000), C(1000), C([0, 1], f32))
    case("OneHot vocabulary", index(64, below=50000), C(50000), C([0, 1], f32))
    case("ReverseSequence", X(200, 16, 256), X(16, t=i64, low=1, high=200))
    case("Range", Operand(lambda _: np.array(0)), C(1000000), C(1))
    case("Range float", Operand(lambda _: np.array(0, f32)), C(1000000, f32), C(1, f32))
    case("ConstantOfShape", Operand(lambda _: np.array([1024, 1024])))
    case("CenterCropPad", X(720, 1280, 3), C([512, 512]), axes=[0, 1])
    case("Col2Im", X(1, 576, 3136), C([56, 56]), C([3, 3]), pads=[1] * 4)
    case("Col2Im overlap-add", X(1, 1024, 400), C([1, 103168]), C([1, 1024]), strides=[1, 256])
    for op in ("RandomNormalLike", "RandomUniformLike", "Bernoulli"):
        case(op, X(1, 192, 4000, low=0), tolerance=None)


def indexing() -> None:
    t: type
    case("Gather embedding", W(30522, 384), index(8, 128, below=30522))
    case("Gather elements", X(1000000), index(1000000, below=1000000))
    case("Gather last axis", X(512, 2048), index(1024, below=2048), axis=1)
    case("Gather one column", X(500000, 4), C(2), axis=1)
    case("Gather BGR uint8", X(720, 1280, 3, t=u8), C([2, 1, 0]), axis=2)
    case("Gather edges", X(50000, 16), index(400000, below=50000))
    case("GatherElements last", X(512, 2048), index(512, 2048, below=2048), axis=1)
    case("GatherElements rows", X(1, 8400, 256), index(1, 900, 256, below=8400), axis=1)
    case("GatherElements relative", X(12, 256, 512), index(12, 256, 256, below=512), axis=2)
    case("GatherND points", X(512, 512, 8), index(200000, 2, below=512))
    case("GatherND batched", X(8, 4096, 64), index(8, 1024, 1, below=4096), batch_dims=1)
    case("ScatterND rows", X(50000, 64), distinct(20000, 50000), X(20000, 64))
    case("ScatterND points", X(1, 64, 128, 128), distinct(300000, 1, 64, 128, 128), X(300000))
    case(
        "ScatterND add", X(50000, 64), index(200000, 1, below=50000), X(200000, 64), reduction="add"
    )
    for t in (f32, i64, f64, f16):
        for how in ("add", "max") if t is not f16 else ():
            operands = X(20000, 16, t=t), index(100000, 16, below=20000), X(100000, 16, t=t)
            case(f"ScatterElements {how} {word(t)}", *operands, reduction=how)
        case(
            f"ScatterElements {word(t)}",
            X(64, 50257, t=t),
            index(64, 1, below=50257),
            X(64, 1, t=t),
            axis=1,
        )
    for t in (bool, f32, u8, i64):
        case(f"NonZero {word(t)}", X(1, 1000, 1000, t=t, high=2 if t in (u8, i64) else None))
    case("NonZero sparse", X(1000, 1000, t=bool, high=0.001))
    case("Compress", X(200000, 8), X(200000, t=bool), axis=0)
    case("Compress flat", X(1000000), X(1000000, t=bool))
    case("Unique few", index(500000, below=100), outputs=4)
    case("Unique many", index(200000, below=100000), outputs=4)
    case("Unique float", X(200000), outputs=1)
    case("Unique rows", index(50000, 3, below=30), axis=0, outputs=4)


def text() -> None:
    words = X(50000, t=str)
    case("Equal string", words, words)
    case("Gather string", W(30000, t=str), index(50000, below=30000))
    case("Concat string", words, words, axis=0)
    case("Where string", X(50000, t=bool), words, words)
    case("StringConcat", words, words)
    case("StringSplit", words, outputs=2)
    case("Cast int64 to string", index(50000, below=10**6), to=8)
    case(
        "Cast string to float32",
        Operand(lambda rng: rng.random(50000).astype(str).astype(object)),
        to=1,
    )
    case("StringNormalizer", words, case_change_action="LOWER", stopwords=["a", "the"], locale="C")
    for name, rows in (("one row", 1), ("rows", 64)):
        case(
            f"TfIdfVectorizer {name}",
            index(rows, 200, below=20000),
            mode="TF",
            min_gram_length=1,
            max_gram_length=1,
            max_skip_count=0,
            ngram_counts=[0],
            ngram_indexes=range(20000),
            pool_int64s=range(20000),
        )
    case("NegativeLogLikelihoodLoss", X(512, 5000), index(512, below=5000))
    case("SoftmaxCrossEntropyLoss", X(512, 5000), index(512, below=5000))


FAMILIES = elementwise, reductions, movement, indexing, text
