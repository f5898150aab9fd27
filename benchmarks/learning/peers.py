"""Vowpal Wabbit and River on the rows that Covary gets."""

import subprocess
import sys
import tempfile
from itertools import pairwise
from pathlib import Path

import numpy as np
from river import linear_model

from benchmarks.learning.data import BITS

LOGISTIC, HINGE = "--loss_function logistic", "--loss_function hinge"
VW_SETTINGS = [
    LOGISTIC,
    f"{LOGISTIC} -l 2",
    f"{LOGISTIC} --coin",
    *(f"{LOGISTIC} --ftrl --ftrl_alpha {alpha}" for alpha in (0.1, 0.5, 2)),
    HINGE,
    f"{HINGE} -l 0.1",
]


def as_dicts(rows, unit=False):
    for start, stop in pairwise(rows.indptr):
        values = rows.values[start:stop]
        values = values / np.linalg.norm(values) if unit else values
        yield dict(zip(rows.indices[start:stop].tolist(), values.tolist(), strict=True))


def vowpal_scores(batch):
    """The progressive scores of each setting. VW scales features itself, so they are raw.

    A row whose label is 0 is only scored.
    """
    with tempfile.TemporaryDirectory() as folder:
        data, scores = Path(folder, "rows.vw"), Path(folder, "scores")
        with data.open("w") as file:
            for y, row in zip(batch.y, as_dicts(batch.rows), strict=True):
                print(
                    f"{y:.0f} |" if y else "|", *(f"{i}:{x:.6g}" for i, x in row.items()), file=file
                )
        for setting in VW_SETTINGS:
            flags = ["--quiet", "-b", str(BITS), "-d", data, "-c", "-p", scores, *setting.split()]
            subprocess.run([sys.executable, "-m", "vowpalwabbit", *flags], check=True)
            yield np.loadtxt(scores)


def river_pa_scores(rows, y):
    """River's PA-I, scoring each dict and then learning from it."""
    model, scores = linear_model.PAClassifier(C=1.0, mode=1, learn_intercept=False), []
    for x, bad in zip(rows, (y > 0).tolist(), strict=True):
        scores.append(model.predict_proba_one(x)[True] - 0.5)
        model.learn_one(x, bad)
    return scores
