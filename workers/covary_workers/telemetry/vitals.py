"""How this run is going. Unlike the metrics, none of it is repeatable."""

import itertools
import time
from collections.abc import Sequence
from dataclasses import dataclass, field

import pyarrow as pa

from covary.monitor.spread import Spread
from covary.stream.shard import Report
from covary_workers.actors.shard import Merged

_LATENCY_HALF_LIFE = 10.0  # seconds


@dataclass
class Health:
    state: str = "starting"  # then running, recovering, waiting or stopped
    problem: str | None = None  # what it is recovering from, or waiting for
    snapshot_problem: str | None = None
    recoveries: int = 0
    failures: int = 0  # in a row: since the last snapshot, or a long calm
    lag: int | None = 0  # unread records, or None while the broker does not answer
    round_seconds: float = 0.0  # of the last round
    held: list[int] = field(default_factory=list)  # examples in each shard's window after it

    # Totals: of CPU, and of the examples that were sent to the compaction actor.
    shard_seconds: list[float] = field(default_factory=list)
    merge_seconds: float = 0.0
    updates: int = 0

    latency: Spread = field(default_factory=Spread)
    _timed_at: float = 0.0

    def note(
        self, arrivals: pa.RecordBatch, reports: Sequence[Report], merged: Merged, seconds: float
    ) -> None:
        """What a round took on this occasion."""
        self.round_seconds, self.held = seconds, [report.held for report in reports]
        totals = itertools.chain(self.shard_seconds, itertools.repeat(0.0))
        self.shard_seconds = [r.seconds + total for r, total in zip(reports, totals, strict=False)]
        self.merge_seconds += merged.seconds
        self.updates += merged.updates
        if len(arrivals):
            now = time.time()
            keep = 0.5 ** (max(now - self._timed_at, 0) / _LATENCY_HALF_LIFE)
            self.latency.add(1000 * now - arrivals["timestamp"].to_numpy(), keep)
            self._timed_at = now
