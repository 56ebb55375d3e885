"""Tells which of three cultivars a wine is made from."""

from pathlib import Path

MODEL = Path(__file__).parents[2] / "models" / "forest.joblib"
