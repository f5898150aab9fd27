"""The threshold at which a given share of recent good examples would have been flagged."""

import numpy as np
import pyarrow as pa

from covary.state import State

_EDGES = 1 / (1 + np.exp(-np.linspace(-20, 20, 1601)))  # even in log odds
_ENOUGH = 5  # false positives that the budget must allow before their rate can be told
_WINDOW = 100  # likewise counted; this many give the rate to about a tenth


class GoodScores:
    """The probabilities that the latest good examples were given on arrival.

    A window, not a fading average, whose tail would long remember a new model's wild scores.
    """

    def __init__(self, state: State) -> None:
        self._bins, self._counts = np.empty(0, np.int16), np.empty(0, np.int8)
        if (stored := state.get("scores")) is not None:
            self._bins, self._counts = stored["bin"].to_numpy(), stored["count"].to_numpy()

    def add(self, outcomes: pa.RecordBatch, budget: float | None) -> None:
        good = outcomes["label"].to_numpy() == 0
        bins = np.searchsorted(_EDGES[:-1], outcomes["probability"].to_numpy()[good])
        size = round(_WINDOW / (budget or 0.001))
        self._bins = np.append(self._bins, bins.astype(np.int16))[-size:]
        self._counts = np.append(self._counts, outcomes["count"].to_numpy()[good])[-size:]

    def threshold(self, budget: float) -> float | None:
        """None until enough good examples have been seen."""
        # A correction may outlast the outcome that it takes back.
        at_or_below = np.bincount(self._bins, self._counts, len(_EDGES)).clip(0).cumsum()
        if at_or_below[-1] * budget < _ENOUGH:
            return None
        return float(_EDGES[np.searchsorted(at_or_below, (1 - budget) * at_or_below[-1])])

    def state(self) -> State:
        return {"scores": pa.table({"bin": self._bins, "count": self._counts})}
