"""Operators of com.microsoft and ai.onnx.ml, and the standard ones that few networks use."""

import numpy as np

from cases import ML, MS, C, Operand, W, X, case, f32, i8, i16, i32, index, u8, u16, word


def fused_layers() -> None:
    tokens = X(4, 128, 768)
    case("SkipLayerNormalization", tokens, tokens, W(768), W(768), W(768), domain=MS)
    case("SkipSimplifiedLayerNormalization", tokens, tokens, W(768), domain=MS)
    case("BiasGelu", tokens, W(768), domain=MS)
    case("FastGelu", tokens, W(768), domain=MS)
    case("QuickGelu", tokens, domain=MS)
    case("FusedMatMul", X(12, 128, 64), X(12, 128, 64), transB=1, alpha=0.125, domain=MS)
    case("MultiHeadAttention", tokens, tokens, tokens, num_heads=12, domain=MS)
    weight = W(768, 2304, low=-0.05, high=0.05)
    case("Attention with projections", X(1, 128, 768), weight, W(2304), num_heads=12, domain=MS)
    tables = W(30522, 384), W(512, 384), W(2, 384), W(384), W(384)
    ids = X(8, 128, t=i32, high=30522), X(8, 128, t=i32, high=2)
    case("EmbedLayerNormalization", *ids, *tables, outputs=2, domain=MS)
    for rows in (1, 64):
        experts = W(8, 512, 256, low=-0.1, high=0.1), None, W(8, 256, 512, low=-0.1, high=0.1)
        case(f"MoE {rows} rows", X(rows, 256), X(rows, 8), *experts, k=2, domain=MS)
    for new, past in ((1, 2047), (256, 0)):
        cache = X(1, 4, past, 64)
        heads = X(1, new, 1024), X(1, new, 256), X(1, new, 256), cache, cache
        lengths = C([past + new - 1], i32), C(past + new, i32)
        name = f"GroupQueryAttention {new} after {past}"
        case(name, *heads, *lengths, num_heads=16, kv_num_heads=4, outputs=3, domain=MS)


def classical() -> None:
    table, columns = X(10000, 64), np.linspace(0.5, 2, 64).tolist()
    case("Scaler", table, offset=columns, scale=columns, domain=ML)
    case("Normalizer", table, norm="L2", domain=ML)
    case("Binarizer", table, threshold=0.1, domain=ML)
    case("Imputer", table, imputed_value_floats=columns, replaced_value_float=0.0, domain=ML)
    case("LinearRegressor", table, coefficients=columns, intercepts=[1.0], domain=ML)
    case("ArrayFeatureExtractor", table, C(range(0, 64, 3)), domain=ML)
    case("OneHotEncoder", index(10000, below=50), cats_int64s=range(50), domain=ML)
    words = [f"Word{i} and text{i % 7}" for i in range(5000)]
    case("LabelEncoder", X(50000, t=str), keys_strings=words, values_int64s=range(5000), domain=ML)


def uncommon() -> None:
    for t in (i8, i16, u16):
        case(f"Add {word(t)}", X(8, 128, 768, t=t, high=50), X(8, 128, 768, t=t, high=50))
        case(f"Transpose matrix {word(t)}", X(1024, 1024, t=t))
    case("ArgMax int8", X(16, 50257, t=i8), axis=-1)
    case("BitwiseXor uint8", X(720, 1280, 3, t=u8), X(720, 1280, 3, t=u8))
    case("Multinomial", X(16, 50257), sample_size=8, tolerance=None)
    case("RegexFullMatch", X(50000, t=str), pattern=r"Word\d*7 and .*")
    case("Dropout", X(8, 128, 768), C(0.1, f32))
    case("HannWindow", Operand(lambda _: np.array(4096)))
    case("GlobalLpPool", X(1, 96, 112, 112))


FAMILIES = fused_layers, classical, uncommon
