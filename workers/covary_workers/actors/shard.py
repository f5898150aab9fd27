"""What lives in each actor: a plain object from the library, and its connections."""

import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import pyarrow as pa

from covary.batches import PREDICTIONS
from covary.errors import StateError
from covary.model.published import Change, Model, Proposal
from covary.snapshots.manifest import Manifest, Segment
from covary.snapshots.parquet import File, write_state
from covary.snapshots.store import Store
from covary.state import State, state_hash
from covary.stream.progress import Orders
from covary.stream.reader import Reader
from covary.stream.routing import Parcel
from covary.stream.shard import NO_ARRIVALS, Report, Shard
from covary.stream.source import Log, Offer, Outlet, Positions

Connect = Callable[[], tuple[Log, Outlet]]


class StaleEpochError(RuntimeError):
    """The call was made before the last recovery."""


class Host:
    """Carries calls to what it holds, unless they come from another epoch."""

    def __init__(self) -> None:
        self._epoch = 0
        self._held: Any = None

    def call(self, epoch: int, method: str, *arguments: Any) -> Any:
        if epoch < self._epoch or (epoch > self._epoch and method != "load"):
            raise StaleEpochError(f"{method} is from epoch {epoch}, and this is {self._epoch}")
        if method != "load":
            return getattr(self._held, method)(*arguments)
        if self._held:
            self._held.close()
        self._epoch, self._held = epoch, None  # free the old state before the new one is read
        role, store, *rest = arguments
        if not store.names("snapshots"):
            raise StateError(f"a Ray node cannot see {store}: use a shared disk, or s3://")
        self._held = role(store, *rest)
        pa.default_memory_pool().release_unused()  # what reading the snapshot took
        return None


class _Stopwatch:
    def __init__(self) -> None:
        self._last = time.process_time()

    def lap(self) -> float:
        before, self._last = self._last, time.process_time()
        return self._last - before


class ShardRole:
    """With `connect` it also reads partitions and publishes; without, the coordinator does."""

    def __init__(
        self, store: Store, manifest: Manifest, number: int, connect: Connect | None, labels: str
    ) -> None:
        self._shard = Shard(store, manifest, number)
        self._outlet, self._arrivals = None, NO_ARRIVALS
        if connect:
            log, self._outlet = connect()
            self._reader = Reader(log, labels, self._shard.model.settings)
        self._stopwatch = _Stopwatch()

    def offer(self, positions: Positions, wait: float) -> list[Offer]:
        return self._reader.offer(positions, wait)

    def route(self, orders: Orders) -> tuple[Any, ...]:
        rejects, parcels = self._reader.route(orders)
        if rejects and self._outlet and orders.publish:
            self._outlet.publish(NO_ARRIVALS.select(PREDICTIONS.names), rejects)
        return rejects, *parcels

    def work(
        self, orders: Orders, change: Change | None, *parcels: Parcel
    ) -> tuple[Report, Proposal]:
        if change:
            self._shard.model.apply(change)
        report, proposal = self._shard.work(orders, parcels)
        self._arrivals = report.arrivals
        return report._replace(seconds=self._stopwatch.lap()), proposal

    def publish(self) -> None:
        """Send the last `work`'s predictions, once those of earlier rounds are acknowledged."""
        assert self._outlet
        self._outlet.flush()
        if len(self._arrivals):
            self._outlet.publish(self._arrivals.select(PREDICTIONS.names), [])

    def checkpoint(self, saved_round: int) -> list[Segment]:
        segments = self._shard.window.checkpoint(saved_round)
        if self._outlet:
            self._outlet.flush()
        return segments

    def close(self) -> None:
        if self._outlet:
            self._reader.log.close()
            self._outlet.close()


class Merged(NamedTuple):
    version: int
    diagnostics: dict[str, float]
    updates: int
    seconds: float


class Written(NamedTuple):
    hash: str
    tables: dict[str, File]


class CompactorRole:
    def __init__(self, store: Store, manifest: Manifest) -> None:
        self._store = store
        self._model = Model.stored(store, manifest)
        self._writer = ThreadPoolExecutor(1, "covary-snapshot")
        self._stopwatch = _Stopwatch()

    def merge(self, champion: str, *proposals: Proposal) -> tuple[Merged, Change | None]:
        model = self._model
        change = model.merge(proposals)
        updates = sum(p.updates[champion].examples for p in proposals if p.updates)
        diagnostics = model.learners[champion].diagnostics()
        return Merged(model.version, diagnostics, updates, self._stopwatch.lap()), change

    def roll_back(self, manifest: Manifest) -> None:
        self._model.roll_back(Model.stored(self._store, manifest, self._model.settings))

    def checkpoint(self, folder: str) -> int:
        """Start to write a copy of the model, and return its version."""
        self._writing = self._writer.submit(self._write, folder, self._model.state())
        return self._model.version

    def written(self, wait: bool) -> Written | None:
        return self._writing.result() if wait or self._writing.done() else None

    def _write(self, folder: str, state: State) -> Written:
        return Written(state_hash(state), write_state(self._store, folder, state))

    def close(self) -> None:
        self._writer.shutdown()
