"""A pixel does no harm to the outputs of a convolution that do not see it.

The layers are wide enough for Winograd's method, on squares and on lines.
"""

import itertools

import numpy as np
import pytest
from onnx import TensorProto, helper, numpy_helper

import ringlet
from random_networks import difference, model_of

CHANNELS = 32
# The image's sides, the filter's, and the dilation.
LAYERS = {
    "square": ((18, 23), (3, 3), 1),
    "rows": ((16, 24), (1, 7), 1),
    "columns": ((24, 16), (5, 1), 1),
    "dilated": ((200,), (3,), 3),
    "long": ((200,), (11,), 1),
}


class Layer:
    def __init__(self, sides, taps, dilation):
        self.rng, self.dilation = np.random.default_rng(0), dilation
        self.x = self.noise(1, CHANNELS, *sides)
        self.w = self.noise(CHANNELS, CHANNELS, *taps) / 8
        self.pads = [n // 2 * dilation for n in taps]
        self.middle = (..., *(n // 2 + 1 for n in sides))
        self.hole = (..., *(slice(3, n // 2 + 4) for n in sides))

    def noise(self, *shape):
        return self.rng.standard_normal(shape, np.float32)

    def direct(self, x, w):
        padded = np.pad(x.astype(np.float64), [(0, 0), (0, 0)] + [(n, n) for n in self.pads])
        total = 0
        for tap in itertools.product(*map(range, w.shape[2:])):
            starts = [at * self.dilation for at in tap]
            box = (slice(at, at + n) for at, n in zip(starts, x.shape[2:], strict=True))
            with np.errstate(invalid="ignore"):
                total = total + np.einsum("kc,nc...->nk...", w[(..., *tap)], padded[(..., *box)])
        return total

    def load(self, weights=None, **options):
        dilations = [self.dilation] * len(self.pads)
        node = helper.make_node("Conv", ["x", "w"], ["y"], pads=self.pads * 2, dilations=dilations)
        given = {"x": self.x, "w": self.w} if weights is None else {"x": self.x}
        inputs = [
            helper.make_tensor_value_info(n, TensorProto.FLOAT, x.shape) for n, x in given.items()
        ]
        constants = [] if weights is None else [numpy_helper.from_array(weights, "w")]
        return ringlet.load(model_of([node], inputs, ["y"], constants), **options)

    def check(self):
        got = self.load(self.w).run({"x": self.x})["y"]
        # An outlier may reach its own windows through a weight that is far below the others.
        tolerances = np.where(np.abs(self.x) < 100, 2e-5, 1e-3)
        allowed = self.direct(tolerances * np.abs(self.x), np.abs(self.w))
        found = difference(got, self.direct(self.x, self.w).astype(np.float32), allowed)
        assert not found


@pytest.fixture(params=LAYERS)
def layer(request):
    return Layer(*LAYERS[request.param])


@pytest.mark.parametrize("channels", [5, slice(None)], ids=["one", "all"])
@pytest.mark.parametrize("value", [1e3, 1e4, 1e6, 1e30, np.inf, -np.inf, np.nan])
def test_a_pixel_stays_in_its_windows(layer, value, channels):
    layer.x[0, channels][layer.middle] = value
    layer.check()


def test_a_window_of_zeros_gives_zero(layer):
    layer.x[layer.hole] = 0
    layer.check()


def test_scattered_pixels_leave_zeros_between_them(layer):
    layer.x *= layer.rng.random(layer.x.shape[2:]) < 0.05
    layer.check()


def test_a_tap_of_zero_does_not_see_an_outlier(layer):
    layer.w.reshape(CHANNELS, CHANNELS, -1)[..., layer.w[0, 0].size // 2 :] = 0
    layer.x[layer.middle] = 1e6
    layer.check()


def test_a_filter_sees_the_holes_of_its_own_channel(layer):
    layer.w[7, 1:] = 0
    layer.x[0, 0][layer.hole] = 0
    layer.check()


def test_a_large_channel_with_small_weights_hides_no_outlier(layer):
    layer.x[0, 0] *= 1e7
    layer.w[:, 0] /= 1e7
    layer.x[0, 1][layer.middle] = 1e6
    layer.check()


def test_an_outlier_whose_channels_cancel_stays_in_its_windows(layer):
    layer.w -= layer.w.mean(axis=1, keepdims=True)
    layer.x[layer.middle] = 1e6
    layer.check()


@pytest.mark.parametrize(("pixels", "weights"), [(5e37, 1e-10), (1e-10, 3e38), (1e-15, 1e-15)])
def test_extreme_values_whose_sums_are_finite(layer, pixels, weights):
    layer.x *= pixels
    layer.w *= weights
    layer.check()


@pytest.mark.parametrize("value", [np.inf, np.nan])
def test_a_weight_that_is_not_finite_spoils_only_its_filter(layer, value):
    layer.w[3, 5].flat[layer.w[3, 5].size // 2] = value
    layer.x[layer.middle] = 0
    layer.check()


def test_one_filter_of_ones_counts_exactly(layer):
    layer.x = (layer.x > 0).astype(np.float32)
    counting = layer.w.copy()
    counting[-1] = 1
    wanted = layer.direct(layer.x, counting)[:, -1]
    np.testing.assert_array_equal(layer.load(counting).run({"x": layer.x})["y"][:, -1], wanted)

    model = layer.load()  # Its weights change from run to run.
    model.run({"x": layer.x, "w": layer.w})
    np.testing.assert_array_equal(model.run({"x": layer.x, "w": counting})["y"][:, -1], wanted)


def test_threads_do_not_change_which_results_are_redone(layer):
    layer.x *= 10 ** layer.rng.uniform(-3, 3, layer.x.shape[2:]).astype(np.float32)
    one, three = (layer.load(layer.w, threads=n).run({"x": layer.x})["y"] for n in (1, 3))
    np.testing.assert_array_equal(one, three)


@pytest.mark.parametrize("precision", ["f32", "bf16"])
def test_a_chain_of_bands_keeps_holes_and_nan_in_place(precision):
    layer = Layer((160, 160), (3, 3), 1)
    layer.x[..., 30:131, 41:90] = 0
    layer.x[0, 3, 141, 102] = np.nan
    nodes = [helper.make_node("Conv", [x, "w"], [y], pads=[1] * 4) for x, y in ("xh", "hy")]
    inputs = [helper.make_tensor_value_info("x", TensorProto.FLOAT, layer.x.shape)]
    model = model_of(nodes, inputs, ["y"], [numpy_helper.from_array(layer.w, "w")])
    y = ringlet.load(model, precision=precision).run({"x": layer.x})["y"]

    spoilt = np.zeros(y.shape, bool)
    spoilt[..., 139:144, 100:105] = True
    np.testing.assert_array_equal(np.isnan(y), spoilt)
    assert not y[..., 32:129, 43:88].any()
