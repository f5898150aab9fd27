"""A shard actor's worker: the library's `Shard`, with its connections."""

import copy
import time
from collections.abc import Callable

from covary.batches import PREDICTIONS
from covary.messages import Reject
from covary.model.published import ModelChange, Proposal
from covary.partitions import Positions
from covary.snapshots.formats import Manifest, Segment
from covary.snapshots.store import Store
from covary.stream.progress import Orders
from covary.stream.reader import Reader
from covary.stream.routing import Parcel
from covary.stream.shard import NO_ARRIVALS, Shard, ShardReport
from covary.stream.sink import Sink
from covary.stream.source import Log, Offer


class ShardWorker:
    """It is given `open_log` only if shards read the source, and `sink` only if they write it."""

    def __init__(
        self,
        store: Store,
        manifest: Manifest,
        number: int,
        open_log: Callable[[], Log] | None,
        sink: Sink | None,
    ) -> None:
        self._shard = Shard(store, manifest, number)
        self._reader = Reader(open_log(), manifest.settings) if open_log else None
        self._sink, self._arrivals = copy.copy(sink), NO_ARRIVALS
        if self._sink:
            self._sink.restore({})
        self._cpu = time.process_time()

    def offer(self, positions: Positions, wait: float) -> list[Offer]:
        assert self._reader
        return self._reader.offer(positions, wait)

    def route(self, orders: Orders) -> tuple[list[Reject], *tuple[Parcel, ...]]:
        assert self._reader
        rejects, parcels = self._reader.route(orders)
        return rejects, *parcels

    def work(
        self, orders: Orders, change: ModelChange | None, *parcels: Parcel
    ) -> tuple[ShardReport, Proposal]:
        if change:
            self._shard.apply(change)
        report, proposal = self._shard.work(orders, parcels)
        self._arrivals = report.arrivals
        before, self._cpu = self._cpu, time.process_time()
        return report._replace(seconds=self._cpu - before), proposal

    def publish(self, *rejects: list[Reject]) -> None:
        """Send the last `work`'s predictions, once those of earlier rounds are acknowledged."""
        assert self._sink
        self._sink.snapshot()
        if len(self._arrivals) or any(rejects):
            predictions = self._arrivals.select(PREDICTIONS.names)
            self._sink.write(predictions, [reject for some in rejects for reject in some])

    def checkpoint(self, saved_round: int) -> list[Segment]:
        segments = self._shard.window.checkpoint(saved_round)
        if self._sink:
            self._sink.snapshot()
        return segments

    def close(self) -> None:
        if self._reader:
            self._reader.log.close()
        if self._sink:
            self._sink.close()
