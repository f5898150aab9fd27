"""An online logistic regression from the blend's log odds and the signals to the final log odds.

The weights follow the bayes-logistic rule in the full form. They start by passing the blend's log
odds on unchanged. That weight stays positive, so that a higher margin never lowers the score.
"""

import numpy as np
import pyarrow as pa

from covary.jit import kernel, u
from covary.learners.rules import bayes_logistic
from covary.learners.tables import column, lists, matrix, record
from covary.numeric.simd import VECTORISE
from covary.rows import Array
from covary.state import State

_PRIOR = 0.1  # the variance of a new weight
_WANDER = 1e-7  # the variance that a weight gains with each label, so that it keeps learning
_MAX_WEIGHT = 100.0  # of one example
_FLOOR = 0.05
_MEAN_MEMORY = 5_000


class Regression:
    """Input 0 is the blend's log odds, and the signals follow. Signal 0 is the intercept."""

    def __init__(self, signals: int) -> None:
        self.weights, self.means = np.zeros((2, 1 + signals))  # the means serve only to explain
        self.covariance = np.empty((1 + signals, 1 + signals))
        self.seen = np.zeros(1)
        self.restart()

    def restart(self) -> None:
        self.weights[:] = np.eye(len(self.weights))[0]
        self.covariance[:] = _PRIOR * np.eye(len(self.weights))

    def learn(self, odds: Array, signals: Array, y: Array, h: Array) -> Array:
        """The log odds from before each step. A row with no signals keeps its own."""
        inputs = np.column_stack([odds, signals])
        return _learn(self.weights, self.covariance, self.means, self.seen, inputs, y, h)

    def change(self) -> tuple[Array, ...]:
        return self.weights.copy(), self.means.copy(), self.covariance.copy(), self.seen.copy()

    def apply(self, change: tuple[Array, ...]) -> None:
        self.weights, self.means, self.covariance, self.seen = map(np.array, change)

    def state(self) -> State:
        weights, means, covariance, seen = self.change()
        table = pa.table({"weight": weights, "mean": means, "covariance": lists(covariance)})
        return {"weights": table, "clock": record(["labels"], seen)}

    def load(self, state: State) -> None:
        table = state["weights"]
        self.weights, self.means = column(table, "weight"), column(table, "mean")
        self.covariance = matrix(table, "covariance", len(table))
        self.seen = column(state["clock"], "labels")


@kernel(fastmath=VECTORISE)
def _learn(
    weights: Array, covariance: Array, means: Array, seen: Array, inputs: Array, y: Array, h: Array
) -> Array:
    width = u(len(weights))
    odds, sx = np.empty(len(y)), np.empty(len(weights))
    for n in range(len(y)):
        odds[n] = inputs[n, 0]
        if inputs[n, 1] == 0:
            continue
        score = 0.0
        for i in range(width):
            score += weights[i] * inputs[n, i]
        odds[n] = score
        if not h[n] > 0:
            continue

        v = 0.0
        for i in range(width):
            total = 0.0
            for j in range(width):
                total += covariance[i, j] * inputs[n, j]
            sx[i] = total
            v += total * inputs[n, i]
        alpha, c = bayes_logistic(y[n] * score, max(v, 0.0), min(h[n], _MAX_WEIGHT))
        root = np.sqrt(c / (1 + c * v))
        seen[0] += 1
        rate = 1 / min(seen[0], _MEAN_MEMORY)
        for i in range(width):
            weights[i] += alpha * y[n] * sx[i]
            means[i] += rate * (inputs[n, i] - means[i])
            sx[i] *= root
        weights[0] = max(weights[0], _FLOOR)
        for i in range(width):
            scale = sx[i]
            for j in range(width):
                covariance[i, j] -= scale * sx[j]
            covariance[i, i] += _WANDER * max(0.0, 1 - covariance[i, i] / _PRIOR)
    return odds
