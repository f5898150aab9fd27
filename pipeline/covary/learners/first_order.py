"""Learners with no covariance.

Shards send the examples on which they would update, and the compaction actor learns those again.
"""

from abc import abstractmethod
from math import sqrt
from typing import NamedTuple

import numpy as np

from covary.jit import kernel
from covary.learners.base import LabelledBatch
from covary.learners.member import EXTRA, SEEN, WEIGHT, Patch, Sent, TableMember
from covary.learners.rules import sigmoid
from covary.numeric.sparse import dot, look_ahead
from covary.rows import Array, Rows
from covary.settings.learner import FIRST_ORDER, LearnerSettings

PERCEPTRON, PA, PA1, PA2, SGD, OGD = range(6)
SCALE, NORM, FOLDS = 1, 2, 3
"""ogd's scalars: w = scale × the table, ‖w‖², and how often a tiny scale was multiplied in."""

LEAST_GRADIENT = 0.01
"""An example with a smaller logistic gradient is neither learned from nor sent."""


class Relearner(TableMember):
    @abstractmethod
    def sweep(self, table: Array, scalars: Array, lesson: LabelledBatch, acted: Array) -> Array:
        """Learn on the given state. Marks the examples that mattered, and returns the scores."""

    def learn(self, lesson: LabelledBatch) -> Array:
        return self.sweep(self.table, self.scalars, lesson, np.zeros(lesson.rows.size))

    def propose(self, features: Array, lesson: LabelledBatch) -> tuple[Array, Array]:
        acted = np.zeros(lesson.rows.size)
        margins = self.sweep(self.take(features), self.scalars.copy(), lesson, acted)
        return margins, acted[:, None]

    def merge(self, sent: Sent, notes: Array) -> Patch:
        self.learn(sent.lesson)
        self.scalars[SEEN] += sent.unsent
        return self.patch(sent.features)


class Steps(NamedTuple):
    kind: int
    aggressiveness: float
    rate: float
    radius: float
    average: bool


class Additive(Relearner):
    """w += τyx: the perceptron, passive-aggressive learning and two kinds of gradient descent.

    The table keeps u = Σ t Δw beside w, so that the mean of all past weights is w − u/t.
    """

    extra = "timed_sum"
    scalar_names = ("seen", "scale", "squared_norm", "folds")

    def __init__(self, name: str, settings: LearnerSettings, bits: int) -> None:
        super().__init__(bits)
        kind = FIRST_ORDER.index(name)
        c, rate = float(settings.aggressiveness), float(settings.learning_rate)
        radius = float(settings.radius)
        self.steps = Steps(kind, c, rate, radius, bool(settings.average) and kind != OGD)

    def margins(self, rows: Rows) -> Array:
        margins = self.scalars[SCALE] * dot(self.table, WEIGHT, rows)
        if self.steps.average:
            margins -= dot(self.table, EXTRA, rows) / max(self.scalars[SEEN], 1)
        return margins

    def weights(self, features: Array) -> Array:
        w, u = self.table[features].T
        return self.scalars[SCALE] * w - self.steps.average * u / max(self.scalars[SEEN], 1)

    def sweep(self, table: Array, scalars: Array, lesson: LabelledBatch, acted: Array) -> Array:
        return _additive(self.steps, table, scalars, *lesson, acted)

    def merge(self, sent: Sent, notes: Array) -> Patch:
        folds = self.scalars[FOLDS]
        patch = super().merge(sent, notes)
        return patch if self.scalars[FOLDS] == folds else self.patch(self.touched()[0])

    def apply(self, change: Patch) -> None:
        if change.scalars[FOLDS] != self.scalars[FOLDS]:  # the patch is then the whole model
            self.table = np.zeros(self.table.shape)
        super().apply(change)

    def forget(self, rho: float) -> None:
        if self.steps.kind == OGD:  # the others' steps never shrink
            self.scalars[SEEN] *= rho


@kernel
def _step_length(steps: Steps, m: float, h: float, seen: float) -> float:
    """τ for a row of unit length with margin m and weight h."""
    loss, c = max(0.0, 1 - m), h * steps.aggressiveness
    if steps.kind == PERCEPTRON:
        return h if m <= 0 else 0.0
    if steps.kind == PA:  # Crammer and others, 2006; weights act as on the hard Gaussian rules
        return min(h, 1.0) * max(0.0, sqrt(max(h, 1.0)) - m)
    if steps.kind == PA1:
        return min(c, loss)
    if steps.kind == PA2:
        return loss * 2 * c / (2 * c + 1)
    if steps.kind == SGD:
        gradient = sigmoid(-m)
        return h * steps.rate * gradient if gradient > LEAST_GRADIENT else 0.0
    # Zinkevich, 2003, on the hinge loss. No step need be longer than the radius.
    return min(h * steps.rate / sqrt(seen + 1), 1.0) * steps.radius if loss > 0 else 0.0


@kernel
def _additive(
    steps: Steps, table: Array, scalars: Array, rows: Rows, y: Array, h: Array, acted: Array
) -> Array:
    indptr, indices, values = rows
    scores = np.empty(len(y))
    for n in range(len(y)):
        seen, scale = scalars[SEEN], scalars[SCALE]
        score = timed = 0.0
        for p in range(indptr[n], indptr[n + 1]):
            look_ahead(table, indices, p)
            score += table[indices[p], WEIGHT] * values[p]
            timed += table[indices[p], EXTRA] * values[p]
        score *= scale
        scores[n] = score - timed / max(seen, 1.0) if steps.average else score
        scalars[SEEN] += h[n] > 0
        pull = y[n] * _step_length(steps, y[n] * score, h[n], seen)
        if pull == 0:
            continue
        acted[n] = 1.0
        for p in range(indptr[n], indptr[n + 1]):
            table[indices[p], WEIGHT] += pull / scale * values[p]
            if steps.average:
                table[indices[p], EXTRA] += seen * pull * values[p]
        if steps.kind == OGD:
            _project(table, scalars, scalars[NORM] + pull * (2 * score + pull), steps.radius)
    return scores


@kernel
def _project(table: Array, scalars: Array, squared_norm: float, radius: float) -> None:
    """Shrink the weights onto the ball, lazily."""
    scalars[NORM] = min(squared_norm, radius * radius)
    if squared_norm > radius * radius:
        scalars[SCALE] *= radius / sqrt(squared_norm)
    if scalars[SCALE] < 1e-200:
        for i in range(len(table)):
            table[i, WEIGHT] *= scalars[SCALE]
        scalars[SCALE] = 1.0
        scalars[FOLDS] += 1
