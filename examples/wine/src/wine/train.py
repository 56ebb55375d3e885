"""Trains the model on the wines that come with scikit-learn, and saves it: python -m wine.train"""

from __future__ import annotations

import joblib
from sklearn.datasets import load_wine
from sklearn.ensemble import RandomForestClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer

from . import MODEL
from .features import MEASUREMENTS, to_rows


def known_wines() -> tuple[list[dict[str, float]], list[int]]:
    """Returns the measurements of each wine, and its cultivar."""
    known = load_wine()
    columns = {name: known.feature_names.index(name) for name in MEASUREMENTS}
    wines = [{name: row[column] for name, column in columns.items()} for row in known.data.tolist()]
    return wines, known.target.tolist()


def main() -> None:
    forest = RandomForestClassifier(n_estimators=300, oob_score=True, random_state=0)
    model = make_pipeline(FunctionTransformer(to_rows), forest).fit(*known_wines())
    MODEL.parent.mkdir(exist_ok=True)
    joblib.dump(model, MODEL)
    print(f"Saved {MODEL.name}, whose out-of-bag accuracy is {forest.oob_score_:.0%}.")


if __name__ == "__main__":
    main()
