"""scikit-learn's GridSearchCV on the digits, through joblib."""

from __future__ import annotations

import functools
from typing import Any

import joblib
from sklearn.datasets import load_digits
from sklearn.model_selection import GridSearchCV
from sklearn.svm import SVC

import hotpin.joblib  # noqa: F401

from .systems import WORKERS
from .timing import Turn, repeat

DEFAULT = "joblib's default backend"
_GRID = {"C": [1, 10, 100], "gamma": [0.0003, 0.001]}


def turns(ours: str) -> dict[str, Turn]:
    """Returns the turns of hotpin's backend, under the name ours, and of the default one."""
    images, labels = load_digits(return_X_y=True)

    def scores(backend: str, **options: object) -> Any:
        with joblib.parallel_backend(backend, n_jobs=WORKERS, **options):  # A refit would use no worker.
            return GridSearchCV(SVC(), _GRID, refit=False).fit(images, labels).cv_results_["mean_test_score"].tolist()

    expected = scores("sequential")

    def turn(backend: str, seconds: float, **options: object) -> list[float]:
        return repeat(seconds, lambda _: scores(backend, **options), lambda _, result: result == expected)

    return {ours: functools.partial(turn, "hotpin", min_replicas=WORKERS), DEFAULT: functools.partial(turn, "loky")}
