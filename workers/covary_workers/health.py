"""How this run is going. Unlike the metrics, none of it is repeatable."""

import itertools
import time
from dataclasses import dataclass, field

from covary.monitor.spread import Spread
from covary.stream.result import Cost, Result

_LATENCY_HALF_LIFE = 10.0  # seconds


@dataclass
class Health:
    state: str = "starting"  # then running, recovering, waiting or stopped
    problem: str | None = None  # what it is recovering from, or waiting for
    snapshot_problem: str | None = None
    recoveries: int = 0
    lag: int | None = 0  # unread records, or None while the broker does not answer
    result: Result | None = None  # of the last round
    cost: Cost | None = None

    shard_seconds: list[float] = field(default_factory=list)  # these three are totals
    merge_seconds: float = 0.0
    updates: int = 0
    latency: Spread = field(default_factory=Spread)
    _timed_at: float = 0.0

    def note(self, result: Result, cost: Cost) -> None:
        self.result, self.cost = result, cost
        totals = itertools.chain(self.shard_seconds, itertools.repeat(0.0))
        self.shard_seconds = [a + b for a, b in zip(cost.shard_seconds, totals, strict=False)]
        self.merge_seconds += cost.merge_seconds
        self.updates += cost.updates
        if len(result.arrivals):
            now = time.time()
            keep = 0.5 ** (max(now - self._timed_at, 0) / _LATENCY_HALF_LIFE)
            self.latency.add(1000 * now - result.arrivals["timestamp"].to_numpy(), keep)
            self._timed_at = now
