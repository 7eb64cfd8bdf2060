"""Fits and converts scikit-learn models. They have no ZipMap, so every output is a tensor."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from pydoc_data.topics import topics
from typing import Any

import numpy as np
import onnx
from skl2onnx import to_onnx
from skl2onnx.common.data_types import StringTensorType
from sklearn.datasets import load_diabetes, load_digits
from sklearn.ensemble import RandomForestClassifier
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from feeds import Array, Feeds

ML_OPSETS = {"": 17, "ai.onnx.ml": 3}
NO_ZIPMAP = {"zipmap": False}


def digits() -> tuple[Array, Array]:
    pixels, labels = load_digits(return_X_y=True)
    return pixels.astype(np.float32), labels


def diabetes() -> tuple[Array, Array]:
    measurements, progress = load_diabetes(return_X_y=True)
    return measurements, progress


def manual() -> tuple[Array, Array]:
    """The paragraphs of Python's help topics, and whether each is indented."""
    paragraphs = [p for text in topics.values() for p in text.split("\n\n")]
    kept = [p for p in paragraphs if len(p) > 100 and p.isascii()]
    return np.array(kept, object)[:, None], np.array([int(p[0] == " ") for p in kept])


def rows(data: Callable[[], tuple[Array, Array]], count: int = 256) -> Callable[[Path], Feeds]:
    return lambda _: ({"X": batch} for batch in (data()[0][:count], data()[0][-1:]))


def fitted(
    estimator: Any, data: Callable[[], tuple[Array, Array]], options: Any, target: Path
) -> None:
    x, y = data()
    onnx.save(to_onnx(estimator.fit(x, y), x[:1], options=options, target_opset=ML_OPSETS), target)


def tfidf(target: Path) -> None:
    texts, labels = manual()
    pipeline = make_pipeline(TfidfVectorizer(), LogisticRegression()).fit(texts[:, 0], labels)
    types = [("X", StringTensorType([None, 1]))]
    options = {LogisticRegression: NO_ZIPMAP, TfidfVectorizer: {"locale": "C"}}
    model = to_onnx(pipeline, initial_types=types, options=options, target_opset=ML_OPSETS)
    onnx.save(model, target)


logistic = partial(
    fitted, make_pipeline(StandardScaler(), LogisticRegression(max_iter=200)), digits, NO_ZIPMAP
)
forest = partial(fitted, RandomForestClassifier(30, random_state=0), digits, NO_ZIPMAP)
process = partial(fitted, GaussianProcessRegressor(alpha=0.1, optimizer=None), diabetes, None)
