"""The blend's combiner in version 2: a regression weighs the blend's log odds and the signals.

`parts` holds the members' margins, then how many times a seat had been cleared when the example
came, then the signals. By that count a fresh team knows which margins are not its own.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from covary.learners.blend import Blend
from covary.learners.signals.regression import Regression
from covary.learners.signals.values import NAMES
from covary.learners.tables import column
from covary.rows import Array
from covary.state import State, nest, unnest


class Stack(Blend):
    def __init__(self, names: Sequence[str]) -> None:
        super().__init__(names)
        self.regression = Regression(len(NAMES))
        self.cleared = np.zeros(len(self.inputs))  # for each member's column, the count just after
        self._stamp = len(self.inputs)
        self._signals = slice(self._stamp + 1, None)

    def new_parts(self, size: int, signals: Array | None) -> Array:
        parts = np.zeros((size, self._stamp + 1 + len(NAMES)))
        parts[:, self._stamp] = self.cleared.max()
        if signals is not None:
            parts[:, self._signals] = signals
        return parts

    def odds(self, parts: Array) -> Array:
        zeros = np.zeros(len(parts))
        return self.regression.learn(super().odds(parts), parts[:, self._signals], zeros, zeros)

    def learn(self, parts: Array, y: Array, h: Array, missed: Array) -> tuple[Array, Sequence[int]]:
        parts[:, : self._stamp][parts[:, self._stamp, None] < self.cleared] = 0.0
        odds, reset = super().learn(parts, y, h, missed)
        span = slice(len(odds))
        odds = self.regression.learn(odds, parts[span, self._signals], y[span], h[span])
        if reset:
            self.cleared[list(reset)] = self.cleared.max() + 1
            if len(self.teams()) > 1:  # after drift, the signals must earn their weights again
                self.regression.restart()
        return odds, reset

    def refresh(self, parts: Array) -> None:
        parts[:, self._stamp] = self.cleared.max()

    def gains(self, parts: Array) -> Array:
        has_url = parts[:, self._signals][:, :1] != 0
        return super().gains(parts) * np.where(has_url, self.regression.weights[0], 1.0)

    def shares(self, parts: Array) -> dict[str, float]:
        """A signal's share is for how far it lies from its mean. The means go to the first."""
        signals, shares = parts[self._signals], dict.fromkeys(NAMES, 0.0)
        if not signals[0]:
            return {}
        weights, means = self.regression.weights[1:], self.regression.means[1:]
        for name, share in zip(NAMES, (weights * (signals - means)).tolist(), strict=True):
            shares[name] += share
        shares[NAMES[0]] += float(weights @ means)
        return shares

    def change(self) -> Any:
        return super().change(), self.regression.change(), self.cleared.copy()

    def apply(self, change: Any) -> None:
        super().apply(change[0])
        self.regression.apply(change[1])
        self.cleared = np.array(change[2])

    def state(self) -> State:
        seats = {"seats": pa.table({"cleared": self.cleared.copy()})}
        return super().state() | nest("regression", self.regression.state()) | seats

    def load(self, state: State) -> None:
        super().load(state)
        self.regression.load(unnest("regression", state))
        self.cleared = column(state["seats"], "cleared")
