"""The steps of the image pipeline, which marks the parts of a photograph that look like a flower."""

from __future__ import annotations

import io
from typing import Any

import numpy
from PIL import Image
from sklearn.datasets import load_sample_image
from sklearn.ensemble import RandomForestClassifier

SIDE, PATCH = 224, 3


def resize(jpeg: bytes) -> Any:
    return numpy.asarray(Image.open(io.BytesIO(jpeg)).convert("RGB").resize((SIDE, SIDE)))


def _patches(image: Any) -> Any:
    """Returns a row for each pixel, with its colour and those of its neighbours."""
    return numpy.lib.stride_tricks.sliding_window_view(image, (PATCH, PATCH, 3)).reshape(-1, PATCH * PATCH * 3)


class Segment:
    """A random forest that is trained on the two photographs that come with scikit-learn."""

    def __init__(self) -> None:
        other, flower = (_patches(load_sample_image(name))[::101] for name in ("china.jpg", "flower.jpg"))
        labels = [0] * len(other) + [1] * len(flower)
        self.model = RandomForestClassifier(50, random_state=0).fit(numpy.concatenate([other, flower]), labels)

    def __call__(self, image: Any) -> Any:
        return self.model.predict_proba(_patches(image))[:, 1].reshape(SIDE - PATCH + 1, -1)


def render(scores: Any) -> bytes:
    Image.fromarray((scores * 255).astype(numpy.uint8)).save(png := io.BytesIO(), "PNG")
    return png.getvalue()
