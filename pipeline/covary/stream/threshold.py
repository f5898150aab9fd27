"""The threshold at which a given share of recent good examples would have been flagged."""

import numpy as np
import pyarrow as pa

from covary.state import State

_EDGES = 1 / (1 + np.exp(-np.linspace(-16, 16, 1281)))  # even in log odds
_ENOUGH = 5  # false positives that the budget must allow before their rate can be told
_HALF_LIFE = 50  # likewise counted; this many give the rate to about a tenth


class GoodScores:
    """A fading histogram of the probabilities that good examples were given on arrival."""

    def __init__(self, state: State) -> None:
        stored = state.get("histogram")
        self._weights = stored["weight"].to_numpy().copy() if stored else np.zeros(len(_EDGES))

    def add(self, outcomes: pa.RecordBatch, budget: float | None) -> None:
        good = outcomes["label"].to_numpy() == 0
        counts = outcomes["count"].to_numpy()[good]
        bins = np.searchsorted(_EDGES[:-1], outcomes["probability"].to_numpy()[good])
        self._weights *= 0.5 ** (len(counts) * (budget or 0.01) / _HALF_LIFE)
        self._weights += np.bincount(bins, counts, len(_EDGES))
        np.maximum(self._weights, 0, out=self._weights)  # a correction may outweigh what has faded

    def threshold(self, budget: float) -> float | None:
        """None until enough good examples have been seen."""
        at_or_below = np.cumsum(self._weights)
        if at_or_below[-1] * budget < _ENOUGH:
            return None
        return float(_EDGES[np.searchsorted(at_or_below, (1 - budget) * at_or_below[-1])])

    def state(self) -> State:
        return {"histogram": pa.table({"up_to": _EDGES, "weight": self._weights.copy()})}
