# /// script
# requires-python = "==3.11.*"
# dependencies = [
#   "numpy==1.26.4", "onnx==1.16.2", "protobuf==3.20.3", "scikit-image==0.26.0",
#   "tensorflow-cpu==2.15.1", "tf2onnx==1.16.1",
# ]
# ///
"""Export SSD-MobileNet-v1, YOLOv3 and Tiny YOLOv3 from TensorFlow with tf2onnx.

Usage: export_detectors.py OUT    (writes OUT/NAME/model.onnx)

These are the published architectures with seeded random weights, not the published files, so
their detections mean nothing. Batch norms and class biases are calibrated on three photographs
to keep activations of order 1 and to give a few dozen detections with distinct scores.
Every run gives the same weights and results, but tf2onnx varies the order and names of nodes.

ssd-mobilenet takes `inputs`: uint8 RGB, [N, H, W, 3]. The YOLOs take `image`: float RGB in
[0, 1], [1, 3, H, W], letterboxed on grey to multiples of 32, and `image_shape`: float [1, 2],
the photograph's own height and width.
"""

import sys
from collections.abc import Callable
from pathlib import Path
from typing import TypeAlias

import numpy as np
import onnx
import skimage.data
import tensorflow.compat.v1 as tf
import tf2onnx
from onnx import TensorProto, helper, numpy_helper

Tensor: TypeAlias = tf.Tensor
SCORE_THRESHOLD = 0.3
SSD_CLASSES, SSD_DETECTIONS, SSD_IOU = 90, 100, 0.6
YOLO_CLASSES, YOLO_PER_CLASS, YOLO_IOU = 80, 20, 0.45
# Anchor (width, height) in pixels, three for each output, coarsest output first.
YOLO_ANCHORS = [
    [116, 90, 156, 198, 373, 326],
    [30, 61, 62, 45, 59, 119],
    [10, 13, 16, 30, 33, 23],
]
TINY_ANCHORS = [[81, 82, 135, 169, 344, 319], [10, 14, 23, 27, 37, 58]]


class Layers:
    """Layers that draw and calibrate weights when run eagerly, then replay them in a graph."""

    def __init__(self, activation: Callable[[Tensor], Tensor], offset: float) -> None:
        self.activation = activation
        self.offset = offset  # Mean input of an activation: the higher, the less rounding grows.
        self.rng = np.random.default_rng(0)
        self.weights: list[np.ndarray] = []

    def weight(self, make: Callable[[], np.ndarray]) -> Tensor:
        if not tf.executing_eagerly():
            return tf.constant(self.weights.pop(0))
        # Calibrating in double precision and then rounding hides the CPU's order of summation.
        self.weights.append(np.asarray(make(), np.float32))
        return tf.constant(self.weights[-1], tf.float64)

    def conv(
        self,
        x: Tensor,
        channels: int | None,
        size: int,
        stride: int = 1,
        *,
        padding: str = "SAME",
        gain: float = 1.0,
    ) -> Tensor:
        """Convolution (depthwise if `channels` is None), batch norm and activation."""
        shape = (size, size, x.shape[3], channels or 1)
        fan_in = size * size * (x.shape[3] if channels else 1)
        kernel = self.weight(lambda: self.rng.normal(0, fan_in**-0.5, shape))
        convolve = tf.nn.conv2d if channels else tf.nn.depthwise_conv2d
        y = convolve(x, kernel, [1, stride, stride, 1], padding)
        scale = self.weight(lambda: gain * self.rng.uniform(0.8, 1.2, y.shape[3]))
        offset = self.weight(lambda: gain * self.rng.normal(self.offset, 0.2, y.shape[3]))
        mean = self.weight(lambda: np.mean(y, (0, 1, 2)))
        variance = self.weight(lambda: (v := np.var(y, (0, 1, 2))) * 0.8 + v.mean() * 0.2)
        if tf.executing_eagerly():  # The fused op has no double precision kernel.
            return self.activation(
                tf.nn.batch_normalization(y, mean, variance, offset, scale, 1e-3)
            )
        y, _, _ = tf.nn.fused_batch_norm(y, scale, offset, mean, variance, is_training=False)
        return self.activation(y)

    def head(
        self,
        x: Tensor,
        anchors: int,
        *,
        box: int = 0,
        objectness: int = 0,
        classes: int = 0,
        hits: int = 0,
    ) -> Tensor:
        """A 1x1 convolution giving each anchor that many box, objectness and class values.

        About `hits` class logits per photograph pass the score threshold. A cell's anchors have
        similar weights, so that they agree on a class and leave overlapping boxes to suppress.
        """
        kernel = bias = np.empty(0)
        if tf.executing_eagerly():
            kind = np.repeat([0, 1, 2], [box, objectness, classes])
            kernel = self.rng.normal(size=(x.shape[3], 1, len(kind)))
            kernel = kernel + self.rng.normal(0, 0.5, (x.shape[3], anchors, len(kind)))
            # Objectness falls as contrast rises, which evens out the photographs' counts.
            kernel = np.where(kind == 1, kernel / 10 - 1, kernel)
            y = np.tensordot(x, kernel, 1)
            mean, variance = y.mean((0, 1, 2)), y.var((0, 1, 2))
            gain = np.choose(kind, [0.4, 1.0, 2.5]) / np.sqrt((variance + variance.mean()) / 2)
            kernel, bias = kernel * gain, np.choose(kind, [0, 1, 0]) - mean * gain
            if classes:
                logits = np.sort((y * gain + bias)[..., -classes:].reshape(len(y), -1))
                threshold = np.log(SCORE_THRESHOLD / (1 - SCORE_THRESHOLD))
                bias[:, -classes:] += threshold - np.median(logits[:, -hits])
        y = tf.nn.conv2d(x, self.weight(lambda: kernel.reshape(1, 1, x.shape[3], -1)), 1, "SAME")
        return tf.nn.bias_add(y, self.weight(lambda: bias.ravel()))


def photographs(side: int, crops: int) -> Tensor:
    """The calibration batch, in [0, 1]: `crops` random crops of each of three photographs."""
    margins = np.random.default_rng(0).uniform(0, 0.2, (crops, 4))
    batch = [
        tf.image.crop_and_resize(
            photo[None], abs([0, 0, 1, 1] - margins), [0] * crops, (side, side)
        )
        for photo in (
            skimage.data.astronaut(),
            skimage.data.coffee(),
            skimage.data.chelsea(),
        )
    ]
    return tf.constant(np.concatenate(batch, dtype=np.float64) / 255)


def ssd_network(net: Layers, x: Tensor) -> tuple[Tensor, Tensor]:
    """Box codes [N, 1917, 4] and class logits [N, 1917, 91], background first."""
    x, maps = net.conv(x, 32, 3, 2), []
    for block, channels in enumerate([64, 128, 128, 256, 256, *[512] * 6, 1024, 1024], 1):
        x = net.conv(net.conv(x, None, 3, 2 if block in (2, 4, 6, 12) else 1), channels, 1)
        if block in (11, 13):
            maps.append(x)
    for channels in (512, 256, 256, 128):
        maps.append(net.conv(net.conv(maps[-1], channels // 2, 1), channels, 3, 2))
    net.rng = np.random.default_rng(31)  # Chosen for wide gaps between the photographs' scores.
    batch, codes, logits = tf.shape(x)[0], [], []
    for x, anchors, hits in zip(maps, (3, 6, 6, 6, 6, 6), (12, 12, 7, 4, 2, 1), strict=True):
        count = x.shape[1] * x.shape[2] * anchors
        codes.append(tf.reshape(net.head(x, anchors, box=4), [batch, count, 4]))
        y = net.head(x, anchors, classes=SSD_CLASSES + 1, hits=hits)
        logits.append(tf.reshape(y, [batch, count, SSD_CLASSES + 1]))
    return tf.concat(codes, 1), tf.concat(logits, 1)


def ssd_anchors() -> np.ndarray:
    """[1917, 4] as centre y, centre x, height and width, in fractions of the image."""
    scales, rows = [*np.linspace(0.2, 0.95, 6), 1.0], []
    for cells, scale, larger in zip((19, 10, 5, 3, 2, 1), scales[:-1], scales[1:], strict=True):
        shapes = [(scale, ratio) for ratio in (1, 2, 1 / 2, 3, 1 / 3)] + [
            ((scale * larger) ** 0.5, 1)
        ]
        if cells == 19:
            shapes = [(0.1, 1), *shapes[1:3]]
        rows += [
            ((y + 0.5) / cells, (x + 0.5) / cells, size / ratio**0.5, size * ratio**0.5)
            for y, x in np.ndindex(cells, cells)
            for size, ratio in shapes
        ]
    return np.array(rows, np.float32)


def where(mask: Tensor) -> Tensor:
    return tf.cast(tf.reshape(tf.where(mask), [-1]), tf.int32)


def pad_or_clip(x: Tensor) -> Tensor:
    missing = SSD_DETECTIONS - tf.shape(x)[0]
    y = tf.cond(
        missing < 0,
        lambda: tf.gather(x, tf.range(SSD_DETECTIONS)),
        lambda: tf.concat([x, tf.zeros([missing, *x.shape[1:]])], 0),
    )
    y.set_shape([SSD_DETECTIONS, *x.shape[1:]])
    return y


def ssd_select(all_boxes: Tensor, all_scores: Tensor, window: Tensor) -> list[Tensor]:
    """One image's boxes, classes, scores and count, with the classes unrolled."""
    found, (top, left, bottom, right) = [], tf.unstack(window)
    for label in range(SSD_CLASSES):
        with tf.name_scope(f"class_{label + 1}"):
            scores = tf.reshape(tf.slice(all_scores, [0, label], [-1, 1]), [-1])
            keep = where(scores > SCORE_THRESHOLD)
            edges, scores = (
                tf.split(tf.gather(all_boxes, keep), 4, 1),
                tf.gather(scores, keep),
            )
            y0, x0, y1, x1 = edges = [
                tf.maximum(tf.minimum(edge, high), low)
                for edge, low, high in zip(edges, [top, left] * 2, [bottom, right] * 2, strict=True)
            ]
            keep = where(tf.squeeze((y1 - y0) * (x1 - x0), 1) > 0)
            boxes, scores = (
                tf.gather(tf.concat(edges, 1), keep),
                tf.gather(scores, keep),
            )
            limit = tf.minimum(SSD_DETECTIONS, tf.shape(boxes)[0])
            keep = tf.image.non_max_suppression(boxes, scores, limit, SSD_IOU)
            boxes, scores = tf.gather(boxes, keep), tf.gather(scores, keep)
            found.append((boxes, tf.zeros_like(scores) + label, scores))
    fields = [tf.concat(field, 0) for field in zip(*found, strict=True)]
    count = tf.shape(fields[2])[0]
    order = tf.nn.top_k(fields[2], count).indices
    return [
        *(pad_or_clip(tf.gather(f, order)) for f in fields),
        tf.minimum(count, SSD_DETECTIONS),
    ]


def ssd_mobilenet() -> tf.Graph:
    net = Layers(tf.nn.relu6, offset=2.0)
    ssd_network(net, photographs(300, crops=12) * 2 - 1)
    with tf.Graph().as_default() as graph:
        images = tf.cast(tf.placeholder(tf.uint8, [None, None, None, 3], "inputs"), tf.float32)
        images = tf.map_fn(
            lambda image: tf.image.resize_bilinear(image[None], (300, 300))[0],
            images * (2 / 255) - 1,
            name="preprocess",
        )
        codes, logits = ssd_network(net, images)
        batch = tf.shape(codes)[0]
        anchors = tf.reshape(tf.tile(ssd_anchors()[None], [batch, 1, 1]), [-1, 4])
        y, x, h, w = tf.unstack(tf.transpose(anchors))
        dy, dx, dh, dw = tf.unstack(tf.transpose(tf.reshape(codes, [-1, 4])))
        y, x, h, w = (
            y + dy / 10 * h,
            x + dx / 10 * w,
            tf.exp(dh / 5) * h,
            tf.exp(dw / 5) * w,
        )
        boxes = tf.transpose(tf.stack([y - h / 2, x - w / 2, y + h / 2, x + w / 2]))
        scores = tf.slice(tf.sigmoid(logits), [0, 0, 1], [-1, -1, -1])
        windows = tf.tile([[0.0, 0.0, 1.0, 1.0]], [batch, 1])
        boxes, classes, scores, count = tf.map_fn(
            lambda image: ssd_select(*image),
            [tf.reshape(boxes, [batch, 1917, 4]), scores, windows],
            fn_output_signature=[tf.float32] * 3 + [tf.int32],
            name="postprocess",
        )
        tf.identity(boxes, "detection_boxes")
        tf.identity(classes + 1, "detection_classes")
        tf.identity(scores, "detection_scores")
        tf.identity(tf.cast(count, tf.float32), "num_detections")
    return graph


def merge(net: Layers, coarse: Tensor, fine: Tensor, channels: int) -> Tensor:
    x = net.conv(coarse, channels, 1)
    return tf.concat([tf.image.resize_nearest_neighbor(x, tf.shape(x)[1:3] * 2), fine], 3)


def yolo_head(net: Layers, x: Tensor, channels: int) -> Tensor:
    return net.head(net.conv(x, channels, 3), 3, box=4, objectness=1, classes=YOLO_CLASSES, hits=60)


def darknet53(net: Layers, x: Tensor) -> list[Tensor]:
    x, stages = net.conv(x, 32, 3), []
    heads: list[Tensor] = []
    for channels, blocks in ((64, 1), (128, 2), (256, 8), (512, 8), (1024, 4)):
        x = net.conv(tf.pad(x, [[0, 0], [1, 0], [1, 0], [0, 0]]), channels, 3, 2, padding="VALID")
        for _ in range(blocks):
            x += net.conv(net.conv(x, channels // 2, 1), channels, 3, gain=0.3)
        stages.append(x)
    for channels, stage in zip((512, 256, 128), stages[::-1], strict=False):
        x = net.conv(merge(net, x, stage, channels) if heads else stage, channels, 1)
        for _ in range(2):
            x = net.conv(net.conv(x, channels * 2, 3), channels, 1)
        heads.append(yolo_head(net, x, channels * 2))
    return heads


def tiny_darknet(net: Layers, x: Tensor) -> list[Tensor]:
    for channels in (16, 32, 64, 128, 256):
        fine = net.conv(x, channels, 3)
        x = tf.nn.max_pool2d(fine, 2, 2, "SAME")
    x = tf.nn.max_pool2d(net.conv(x, 512, 3), 2, 1, "SAME")
    x = net.conv(net.conv(x, 1024, 3), 256, 1)
    return [yolo_head(net, x, 512), yolo_head(net, merge(net, x, fine, 128), 256)]


def yolo(network: Callable[[Layers, Tensor], list[Tensor]], anchors: list[list[int]]) -> tf.Graph:
    """Every candidate's box, in the photograph's pixels, and class scores."""
    net = Layers(lambda x: tf.nn.leaky_relu(x, 0.1), offset=0.5)
    network(net, photographs(416, crops=2))
    with tf.Graph().as_default() as graph:
        image = tf.transpose(
            tf.placeholder(tf.float32, [None, 3, None, None], "image"), [0, 2, 3, 1]
        )
        photo = tf.placeholder(tf.float32, [None, 2], "image_shape")[0]
        canvas = tf.cast(tf.shape(image)[1:3], tf.float32)
        zoom, boxes, scores = tf.reduce_min(canvas / photo), [], []
        for head, sizes in zip(network(net, image), anchors, strict=True):
            rows, columns = tf.shape(head)[1], tf.shape(head)[2]
            ys = tf.tile(tf.reshape(tf.range(rows), [-1, 1, 1, 1]), [1, columns, 1, 1])
            xs = tf.tile(tf.reshape(tf.range(columns), [1, -1, 1, 1]), [rows, 1, 1, 1])
            head = tf.reshape(head, [-1, rows, columns, 3, 5 + YOLO_CLASSES])
            cell = tf.sigmoid(head[..., :2]) + tf.cast(tf.concat([xs, ys], 3), tf.float32)
            centre = cell[..., ::-1] / tf.cast(tf.stack([rows, columns]), tf.float32)
            centre = (centre - 0.5) * canvas / zoom + photo / 2
            half = (tf.exp(head[..., 2:4]) * np.array(sizes, np.float32).reshape(3, 2))[
                ..., ::-1
            ] / (2 * zoom)
            boxes.append(tf.reshape(tf.concat([centre - half, centre + half], 4), [-1, 4]))
            score = tf.sigmoid(head[..., 4:5]) * tf.sigmoid(head[..., 5:])
            scores.append(tf.reshape(score, [-1, YOLO_CLASSES]))
        tf.expand_dims(tf.concat(boxes, 0), 0, "boxes")
        tf.expand_dims(tf.transpose(tf.concat(scores, 0)), 0, "scores")
    return graph


def convert(graph: tf.Graph, inputs: list[str], outputs: list[str], opset: int) -> onnx.ModelProto:
    model: onnx.ModelProto
    model, _ = tf2onnx.convert.from_graph_def(
        graph.as_graph_def(),
        name="tf2onnx",
        opset=opset,
        input_names=[f"{name}:0" for name in inputs],
        output_names=[f"{name}:0" for name in outputs],
        tensors_to_rename={f"{name}:0": name for name in inputs + outputs},
    )
    return model


def convert_ssd(graph: tf.Graph) -> onnx.ModelProto:
    outputs = [
        "detection_boxes",
        "detection_classes",
        "detection_scores",
        "num_detections",
    ]
    return convert(graph, ["inputs"], outputs, opset=12)


def convert_yolo(graph: tf.Graph) -> onnx.ModelProto:
    """Ends in one suppression over all classes, which no TensorFlow op converts to directly."""
    model = convert(graph, ["image", "image_shape"], ["boxes", "scores"], opset=10)
    limits: dict[str, np.ndarray] = {
        "max_per_class": np.array([YOLO_PER_CLASS], np.int64),
        "iou_threshold": np.array([YOLO_IOU], np.float32),
        "score_threshold": np.array([SCORE_THRESHOLD], np.float32),
    }
    model.graph.initializer.extend(numpy_helper.from_array(v, name) for name, v in limits.items())
    model.graph.node.extend(
        [
            helper.make_node(
                "NonMaxSuppression", ["boxes", "scores", *limits], ["selected"], "nms"
            ),
            helper.make_node("Cast", ["selected"], ["indices"], "nms_cast", to=TensorProto.INT32),
        ]
    )
    model.graph.output.append(
        helper.make_tensor_value_info("indices", TensorProto.INT32, ["found", 3])
    )
    return model


def main() -> None:
    if len(sys.argv) != 2:
        sys.exit("usage: export_detectors.py OUT")
    tf.logging.set_verbosity(tf.logging.ERROR)
    tf.disable_control_flow_v2()  # The published SSD is a TensorFlow 1 graph.
    exports: dict[str, Callable[[], onnx.ModelProto]] = {
        "ssd-mobilenet": lambda: convert_ssd(ssd_mobilenet()),
        "yolov3": lambda: convert_yolo(yolo(darknet53, YOLO_ANCHORS)),
        "tiny-yolov3": lambda: convert_yolo(yolo(tiny_darknet, TINY_ANCHORS)),
    }
    for name, export in exports.items():
        path = Path(sys.argv[1], name, "model.onnx")
        path.parent.mkdir(parents=True, exist_ok=True)
        onnx.save(export(), path)
        print(path, flush=True)


if __name__ == "__main__":
    main()
