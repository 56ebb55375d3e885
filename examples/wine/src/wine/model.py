"""Predicts with the saved model."""

from __future__ import annotations

import joblib

from . import MODEL


class Cultivar:
    def __init__(self) -> None:
        self.model = joblib.load(MODEL)

    def __call__(self, wine: dict[str, float]) -> dict[str, float]:
        chances = self.model.predict_proba([wine])[0]
        return {"cultivar": int(chances.argmax()), "confidence": round(float(chances.max()), 2)}
