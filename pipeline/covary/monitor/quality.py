"""Metrics from counts. An outcome's cell is its truth, its prediction and its probability's bin."""

import math
from collections.abc import Sequence

import numpy as np
from msgspec.structs import replace

from covary.model.threshold import FEWEST
from covary.monitor.shapes import Calibration, Comparison, Quality
from covary.rows import Array

GOOD, BAD, ASSUMED = range(3)
_BINS = 256
_STEPS = 8  # bins to a unit of log odds
_SHAPE = (3, 2, _BINS)
CELLS = math.prod(_SHAPE)

_CENTRES = 1 / (1 + np.exp((_BINS // 2 - np.arange(_BINS)) / _STEPS))
_TENTHS = np.searchsorted(_CENTRES, np.arange(10) / 10)
_Z = 1.96
_NEED_BOTH_CLASSES = ("error_rate", "false_positive_rate", "precision", "auc", "calibration_error")


def cells_of(truth: Array, flagged: Array, probability: Array) -> Array:
    p = np.minimum(np.maximum(probability, _CENTRES[0]), _CENTRES[-1])
    bins = (np.log(p / (1 - p)) * _STEPS + (_BINS // 2 + 0.5)).astype(np.int32)
    return (truth.astype(np.int32) * 2 + flagged) * _BINS + bins


def is_fair(counts: Array) -> bool:
    """Whether the real labels in a row of cells can stand for the traffic, good and bad."""
    good, bad, assumed = counts.reshape(3, -1).sum(axis=1).tolist()
    return good > assumed or not (assumed or bad >= FEWEST)


def qualities(counts: Array, examples: Array, distinct: Array, fair: bool) -> list[Quality]:
    """One for each row of cells, given how many examples and labels came while it was counted."""
    cube = counts.reshape(-1, *_SHAPE)
    good, bad = cube[:, GOOD].sum(axis=1), cube[:, BAD].sum(axis=1)
    # A bad example beats the good ones in lower bins, and half of those in its own.
    wins = (bad * (good.cumsum(axis=1) - good / 2)).sum(axis=1)
    gaps = np.abs(_by_tenth((good + bad) * _CENTRES - bad)).sum(axis=1)
    rows = zip(
        *(x.tolist() for x in (cube.sum(axis=3), wins, gaps, examples, distinct)), strict=True
    )
    found = [_quality(*row) for row in rows]
    return found if fair else [replace(it, **dict.fromkeys(_NEED_BOTH_CLASSES)) for it in found]


def _quality(
    confusion: list[list[int]], wins: float, gap: float, examples: float, distinct: int
) -> Quality:
    (tn, fp), (fn, tp), assumed = confusion
    labels = tn + fp + fn + tp
    return Quality(
        labels=labels,
        mistakes=fp + fn,
        true_positives=tp,
        false_positives=fp,
        true_negatives=tn,
        false_negatives=fn,
        error_rate=ratio(fp + fn, labels),
        false_positive_rate=ratio(fp, fp + tn),
        precision=ratio(tp, tp + fp) if tn + fp else None,
        recall=ratio(tp, tp + fn),
        auc=ratio(wins, (tp + fn) * (tn + fp)),
        calibration_error=ratio(gap, labels),
        labelled_share=ratio(labels, max(labels, examples)),
        assumed=sum(assumed),
        assumed_flagged=assumed[1],
        distinct_labels=min(distinct, labels),
    )


def calibration(counts: Array) -> list[Calibration]:
    good, bad, _ = counts.reshape(_SHAPE).sum(axis=1)
    tenths = _by_tenth(np.array([good + bad, (good + bad) * _CENTRES, bad])).T.tolist()
    return [Calibration(int(n), expected / n, seen / n) for n, expected, seen in tenths if n]


def comparisons(patterns: Array, learners: Sequence[str], champion: str) -> list[Comparison]:
    """`patterns[m]` counts the examples on which just the learners in the bit mask m were wrong.

    The interval is Agresti and Min's for paired proportions: Wald's, with ½ added to each cell.
    """
    wrong = {name: np.arange(len(patterns)) >> i & 1 == 1 for i, name in enumerate(learners)}
    if champion not in wrong:
        return []
    theirs, n = wrong.pop(champion), int(patterns.sum())
    found = []
    for name, own in wrong.items():
        lost, won = (int(patterns[only].sum()) for only in (own & ~theirs, theirs & ~own))
        centre = (lost - won) / (n + 2)
        reach = _Z * math.sqrt(lost + won + 1 - (lost - won) * centre) / (n + 2)
        low, high = centre - reach, centre + reach
        found.append(
            Comparison(
                learner=name,
                labels=n,
                error_rate=ratio(int(patterns[own].sum()), n),
                champion_error_rate=ratio(int(patterns[theirs].sum()), n),
                difference=(lost - won) / max(n, 1),
                low=low,
                high=high,
                verdict="better" if high < 0 else "worse" if low > 0 else "undecided",
            )
        )
    return found


def ratio(part: float, whole: float) -> float | None:
    return part / whole if whole > 0 else None


def _by_tenth(weights: Array) -> Array:
    return np.add.reduceat(weights, _TENTHS, axis=-1)
