"""A digit classifier. Calls that arrive together are scored together, which costs little more than one.

    hotpin deploy examples/digits/digits.py
    hotpin map classify examples/digits/samples.jsonl
"""

from __future__ import annotations

from sklearn.datasets import load_digits
from sklearn.ensemble import RandomForestClassifier

import hotpin


@hotpin.function(name="classify", batch_size=64, batch_wait="2ms", init={"trees": 50})
class Classifier:
    def __init__(self, trees: int) -> None:
        digits = load_digits()
        self.model = RandomForestClassifier(trees, random_state=0).fit(digits.data, digits.target)

    def __call__(self, images: list[list[float]]) -> list[object]:
        """Takes the argument of each call in the batch, and returns the result of each."""
        valid = [image for image in images if len(image) == 64]
        labels = iter(self.model.predict(valid) if valid else ())
        return [next(labels) if len(image) == 64 else ValueError("an image is 64 numbers") for image in images]
