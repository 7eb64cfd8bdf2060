"""Small models that between them launch every kind of GPU kernel.

The sizes are awkward, so that tiles have edges, and small enough for a race detector. They choose
their kernels on a device of four compute units, which RINGLET_DEBUG=units=4 makes of any. All but
the `fused` ones also need skip=fuse_steps.
"""

from collections.abc import Callable
from typing import TypeAlias

import numpy as np
from numpy.typing import DTypeLike

from ringlet._check.onnx_text import Array
from ringlet._check.samples import Draw, KernelModel, Sample, f32, graph, i64

Shape: TypeAlias = tuple[int, ...]
Builder: TypeAlias = Callable[..., Sample]

MODELS: list[KernelModel] = []
NARROW = "--atol 2e-2 --rtol 1e-2"
EXACT = "--atol 0 --rtol 0"


def model(flags: str = "", **variants: tuple[object, ...]) -> Callable[[Builder], Builder]:
    """Registers a builder, once for each tuple of further arguments. A str among them is flags."""

    def register(build: Builder) -> Builder:
        for suffix, values in (variants or {"": ()}).items():
            arguments = [each for each in values if not isinstance(each, str)]
            words = " ".join([flags, *(each for each in values if isinstance(each, str))])
            name = f"{build.__name__}_{suffix}".rstrip("_")
            MODELS.append(KernelModel(name, build, arguments, words))
        return build

    return register


def codes(draw: Draw, *shape: int) -> Array:
    high, low = draw(*shape) * 64 + 128, draw(*shape) * 8 + 16
    return np.asarray(high.astype(np.uint8) ^ low.astype(np.uint8))


@model(
    row=(1, 300, 70),
    gemv=(5, 130, 33),
    tiles=(67, 37, 70),
    split_k=(20, 530, 20),
    large_tiles=(130, 19, 131),
    column=(70, 50, 1),
    float16=(20, 24, 18, np.float16, NARROW),
    float16_chunks=(136, 40, 136, np.float16, NARROW),
    float16_split_k=(19, 531, 21, np.float16, NARROW),
    library=(131, 72, 120),
    library_tf32=(131, 72, 120, "--precision tf32"),
    library_float16=(131, 72, 120, np.float16, NARROW),
)
def matmul(
    draw: Draw, rows: int, depth: int, columns: int, dtype: DTypeLike = np.float32
) -> Sample:
    """With the last two nodes and five runs, CUDA records a graph and replays it."""
    nodes = """
        p = MatMul (x, w)
        s = Add (p, b)
        y = Relu (s)
        top = ReduceMax (x)
        t = Neg (x)
    """
    w, b = draw(depth, columns).astype(dtype) / 8, draw(columns).astype(dtype)
    return graph(nodes, {"x": draw(rows, depth).astype(dtype)}, runs=5, w=w, b=b)


@model()
def matmul_batches(draw: Draw) -> Sample:
    nodes = """
        t = Transpose <perm = [0, 2, 1]> (b)
        y = MatMul (a, t)
    """
    return graph(nodes, {"a": draw(3, 97, 64), "b": draw(3, 80, 64)})


@model()
def matmul_integers(draw: Draw) -> Sample:
    w = (draw(35, 9) * 16).astype(np.int8)
    nodes = "y = MatMulInteger (x, w, zero)"
    return graph(nodes, {"x": codes(draw, 10, 35)}, w=w, zero=np.array(7, np.uint8))


@model(EXACT, f16=("--precision f16",), bf16=("--precision bf16",))
def large_sums(draw: Draw) -> Sample:
    """The operands are exact in 16 bits, and the sums are not, nor within float16's range."""
    nodes = """
        p = MatMul (x, w)
        shifted = Add (p, half)
        bare = MatMul (x, v)
        c = Conv (image, filters)
        raised = Add (c, half)
    """

    def whole(*shape: int) -> Array:
        return f32(np.abs(draw(*shape)) * 16 + 32)

    inputs = {"x": whole(130, 72), "image": whole(1, 8, 34, 34)}
    weights = {"w": whole(72, 120), "v": whole(72, 120), "filters": whole(16, 8, 3, 3)}
    return graph(nodes, inputs, half=f32(0.5), **weights)


@model(given=(), narrowed=("--precision f16",))
def one_number(draw: Draw) -> Sample:
    """However the scores are rounded, all their users must agree. So every output is true."""
    nodes = """
        product = MatMul (x, w)
        scores = Mul (product, third)
        best, at = TopK (scores, two)
        second = Gather <axis = 1> (best, one)
        margin = Sub (scores, second)
        is_kept = GreaterOrEqual (margin, zero)
        kept = Cast <to = 7> (is_kept)
        count = ReduceSum (kept, one)
        keeps_two = GreaterOrEqual (count, two)
        picked = GatherElements <axis = 1> (scores, at)
        is_picked = Equal (picked, best)
        wide = Cast <to = 1> (scores)
        top = ReduceMax (wide, one)
        negated = Neg (scores)
        least = ReduceMin (negated, one)
        wide_least = Cast <to = 1> (least)
        gap = Add (top, wide_least)
        has_no_gap = Equal (gap, wide_zero)
    """
    numbers = {"third": np.array(1 / 3, np.float16), "zero": np.array(0, np.float16)}
    numbers |= {"wide_zero": f32(0), "one": i64([1]), "two": i64([2])}
    w = (draw(72, 120) / 7).astype(np.float16)
    return graph(nodes, {"x": draw(131, 72).astype(np.float16)}, w=w, **numbers)


@model(NARROW)
def float16_squares(draw: Draw) -> Sample:
    """Both squares are beyond float16, and neither result is."""
    nodes = """
        product = MatMul (x, w)
        squares = Mul (product, product)
        size = Sqrt (squares)
        signs = Div (product, size)
        again = Pow (x, two)
        mean = ReduceMean (again, one)
        root = Sqrt (mean)
        normal = Div (x, root)
    """
    x, w = (draw(9, 20) * 512).astype(np.float16), np.eye(20, dtype=np.float16)
    return graph(nodes, {"x": x}, w=w, two=np.array(2, np.float16), one=i64([1]))


@model(
    gemv=(1, True),
    tiles=(11, True),
    given=(3, False),
    cores=(11, True, f"--precision f16 {NARROW}"),
)
def four_bits(draw: Draw, rows: int, is_constant: bool) -> Sample:
    nodes = "y = com.microsoft.MatMulNBits <K = 64, N = 10, block_size = 32> (x, w, scales)"
    inputs, weights = {"x": draw(rows, 64)}, {"scales": draw(20) / 16}
    (weights if is_constant else inputs)["w"] = codes(draw, 10, 2, 16)
    return graph(nodes, inputs, **weights)


@model(
    square=((1, 5, 9, 8), (10, 5, 3, 3), {"pads": [1] * 4}),
    parts=((1, 33, 8, 8), (9, 33, 3, 3), {"pads": [1, 0, 0, 1], "strides": [2, 2]}),
    depthwise=((2, 6, 7, 7), (6, 1, 3, 3), {"pads": [2] * 4, "group": 6, "dilations": [2, 2]}),
    line=((1, 12, 4), (16, 12, 3), {"pads": [1, 1]}),
    float16=((1, 8, 9, 8), (10, 8, 3, 3), {"pads": [1] * 4}, np.float16, NARROW),
    library=((2, 16, 19, 17), (32, 8, 3, 3), {"pads": [1] * 4, "group": 2}),
    library_float16=((1, 16, 19, 17), (32, 16, 3, 3), {"pads": [1] * 4}, np.float16, NARROW),
)
def conv(
    draw: Draw,
    image: Shape,
    filters: Shape,
    attributes: dict[str, object],
    dtype: DTypeLike = np.float32,
) -> Sample:
    listed = ", ".join(f"{name} = {value}" for name, value in attributes.items())
    nodes = f"c = Conv <{listed}> (x, w, b)  y = Relu (c)  z = ReduceMax (x)  t = Neg (x)"
    w, b = draw(*filters).astype(dtype) / 8, draw(filters[0]).astype(dtype)
    return graph(nodes, {"x": draw(*image).astype(dtype)}, runs=5, w=w, b=b)


@model()
def conv_transpose(draw: Draw) -> Sample:
    nodes = "y = ConvTranspose <strides = [2, 2], pads = [1, 1, 1, 1]> (x, w)"
    return graph(nodes, {"x": draw(1, 4, 5, 5)}, w=draw(4, 9, 4, 4))


@model()
def pools(draw: Draw) -> Sample:
    nodes = """
        best = MaxPool <kernel_shape = [3, 3], strides = [2, 2], pads = [1, 1, 1, 1]> (x)
        mean = AveragePool <kernel_shape = [2, 2]> (x)
    """
    return graph(nodes, {"x": draw(1, 3, 8, 8)})


@model(
    decode=(1, 37, 20),
    splits=(2, 300, 12),
    tiles=(13, 70, 20),
    wide=(9, 20, 72),
    float16=(131, 139, 40, np.float16, NARROW),
    bf16=(19, 70, 24, f"--precision bf16 {NARROW}"),
)
def attention(
    draw: Draw, queries: int, keys: int, width: int, dtype: DTypeLike = np.float32
) -> Sample:
    nodes = """
        t = Transpose <perm = [0, 2, 1]> (k)
        p = MatMul (q, t)
        s = Add (p, mask)
        weights = Softmax (s)
        y = MatMul (weights, v)
    """
    inputs = {"q": draw(2, queries, width) / 8, "mask": draw(queries, keys)}
    inputs |= {"k": draw(2, keys, width), "v": draw(2, keys, width)}
    return graph(nodes, {name: x.astype(dtype) for name, x in inputs.items()})


@model(rows=(3, 50, 5), merge=(1, 2100, 7))
def top_k(draw: Draw, rows: int, count: int, k: int) -> Sample:
    return graph("best, at = TopK (x, k)", {"x": draw(rows, count)}, k=i64([k]))


@model()
def suppression(draw: Draw) -> Sample:
    corners = draw(1, 300, 2) * 4
    inputs = {"boxes": np.concatenate([corners, corners + 3], -1), "scores": draw(1, 2, 300)}
    nodes = "kept = NonMaxSuppression (boxes, scores, most, overlap, least)"
    return graph(nodes, inputs, most=i64([200]), overlap=f32([0.3]), least=f32([0.05]))


@model()
def norms(draw: Draw) -> Sample:
    nodes = """
        soft = Softmax (x)
        log = LogSoftmax <axis = 0> (x)
        normal = LayerNormalization (x, scale, bias)
    """
    return graph(nodes, {"x": draw(9, 130)}, scale=draw(130), bias=draw(130))


@model()
def normed_product(draw: Draw) -> Sample:
    nodes = "normal = LayerNormalization (x, scale, bias)  y = MatMul (normal, w)"
    return graph(nodes, {"x": draw(3, 270)}, scale=draw(270), bias=draw(270), w=draw(270, 9) / 16)


@model()
def long_rows(draw: Draw) -> Sample:
    nodes = """
        total = ReduceSum (x)
        best = ArgMax <axis = 1> (x)
        running = CumSum (x, one)
        back = CumSum <reverse = 1, exclusive = 1> (short, one)
    """
    return graph(nodes, {"x": draw(1, 9000), "short": draw(3, 45, 2)}, one=i64(1))


@model()
def nonzero(draw: Draw) -> Sample:
    return graph("r = Relu (x)  y = NonZero (r)", {"x": draw(90, 101)})


@model()
def scatter(draw: Draw) -> Sample:
    nodes = """
        added = ScatterND <reduction = "add"> (x, rows, updates)
        put = ScatterND (x, two, pair)
    """
    inputs = {"x": draw(9, 3), "rows": i64(codes(draw, 40, 1) % 9), "updates": draw(40, 3)}
    return graph(nodes, inputs | {"two": i64([[1], [4]]), "pair": draw(2, 3)})


@model()
def moves(draw: Draw) -> Sample:
    nodes = """
        padded = Pad <mode = "reflect"> (x, pads)
        joined = Concat <axis = 1> (padded, padded)
        picked = Gather <axis = 1> (joined, at)
        turned = Transpose (x)
        lower = Trilu <upper = 0> (square)
    """
    inputs = {"x": draw(3, 5, 7), "at": i64([0, -1, 3]), "square": draw(201, 203)}
    return graph(nodes, inputs, pads=i64([0, 1, 2, 1, 1, 1]))


@model()
def counting(draw: Draw) -> Sample:
    nodes = "steps = Range (start, limit, step)"
    return graph(nodes, {"limit": f32([300])}, start=f32(1), step=f32(0.5))


@model()
def resize(draw: Draw) -> Sample:
    nodes = 'y = Resize <mode = "linear"> (x, "", scales)'
    return graph(nodes, {"x": draw(1, 2, 5, 6)}, scales=f32([1, 1, 2, 1.5]))


@model("--atol 1e-4")
def fourier(draw: Draw) -> Sample:
    inputs = {"even": draw(2, 64, 1), "prime": draw(1, 131, 2)}
    return graph("a = DFT (even)  b = DFT (prime)", inputs)


@model()
def lstm(draw: Draw) -> Sample:
    nodes = "y = LSTM <hidden_size = 8> (x, w, r)"
    return graph(nodes, {"x": draw(40, 1, 6)}, w=draw(1, 32, 6) / 2, r=draw(1, 32, 8) / 8)


@model()
def fused_steps(draw: Draw) -> Sample:
    """One kernel, with every kind of step that computes."""
    nodes = """
        padded = Pad <mode = "reflect"> (x, pads)
        features = Conv <group = 2, pads = [1, 0], strides = [2]> (padded, filters, bias)
        pooled = MaxPool <kernel_shape = [3], pads = [1, 1]> (features)
        flat = Reshape (pooled, shape)
        product = MatMul (flat, w)
        normal = LayerNormalization (product, scale)
        soft = Softmax (normal)
        log = LogSoftmax <axis = 0> (normal)
        joined = Concat <axis = 1> (soft, log)
        best = ArgMax <axis = 1, keepdims = 0> (joined)
        picked = Gather <axis = 1> (joined, best)
        added = ScatterElements <axis = 1, reduction = "add"> (joined, places, picked)
        y = ReduceSumSquare (added, one)
    """
    weights = {"filters": draw(6, 2, 3), "bias": draw(6), "w": draw(30, 37) / 4, "scale": draw(37)}
    weights |= {"pads": i64([0, 0, 1, 0, 0, 2]), "shape": i64([2, 30]), "one": i64([1])}
    return graph(nodes, {"x": draw(2, 4, 7), "places": i64([[3, 3], [-1, 0]])}, **weights)


@model()
def fused_scan(draw: Draw, length: int = 5) -> Sample:
    """As in Mamba. Its lanes are on two axes, the last tile is short, and `clock` has no lanes."""
    nodes = """
        last, time, y, times = Scan <num_scan_inputs = 2, body = body (h, clock, u, b)
            => (next, later, row, shown) {
            decay = Sigmoid (u)
            kept = Mul (h, decay)
            next = Add (kept, b)
            weighed = Mul (next, clock)
            row = ReduceSum <keepdims = 0> (weighed, two)
            later = Cos (clock)
            shown = Neg (clock)
        }> (state, start, us, bs)
    """
    inputs = {"state": draw(2, 19, 16), "start": draw(16)}
    inputs |= {"us": draw(length, 2, 19, 1), "bs": draw(length, 2, 1, 16)}
    return graph(nodes, inputs, two=i64([2]))


@model()
def fused_while(draw: Draw, limit: float = 4.5) -> Sample:
    """The device tests the condition. The carried values change places."""
    nodes = """
        c, d, y = Loop ("", yes, a, b) <body = body (int64 i, bool go, p, q) => (again, r, s, row) {
            r = Identity (q)
            s = Add (p, one)
            row = Transpose (s)
            peak = ReduceMin <keepdims = 0> (s)
            again = Less (peak, limit)
        }>
    """
    inputs = {"a": np.abs(draw(3, 5)), "b": np.abs(draw(3, 5)), "limit": f32([limit])}
    return graph(nodes, inputs, yes=np.array(True), one=f32(1))


@model()
def maths(draw: Draw) -> Sample:
    nodes = """
        e = Erf (x)
        base = Softplus (e)
        power = Pow (base, x)
        y = Div (power, base)
    """
    return graph(nodes, {"x": draw(3, 100)})


@model()
def noise(draw: Draw) -> Sample:
    """Its mean is ten standard errors from either bound."""
    nodes = """
        u = RandomUniformLike (x)
        mean = ReduceMean (u)
        low = Less (mean, above)
        high = Greater (mean, below)
    """
    return graph(nodes, {"x": draw(100, 100)}, below=f32(0.47), above=f32(0.53))
