"""One round, from top to bottom: plan it, play it, and book it."""

import time
from typing import NamedTuple

import pyarrow as pa

from covary.batches import PREDICTIONS
from covary.snapshots.formats import Manifest, Plan
from covary.stream.progress import Progress, RoundCounts
from covary.stream.result import Result
from covary.stream.routing import gather
from covary.stream.shard import ShardReport
from covary_workers.actors.client import Pending
from covary_workers.actors.compactor import CompactorWorker, MergeReport
from covary_workers.actors.pool import CrashError
from covary_workers.actors.shard import ShardWorker
from covary_workers.runtime.epoch import Epoch, Run

_CLOCK_SKEW = 60  # seconds by which a timestamp that is not trusted may lie in the future


class Planned(NamedTuple):
    plan: Plan | None  # if there is anything to do
    more: bool  # some records on offer did not fit
    behind: bool  # the source holds more than it offered


class _Unbooked(NamedTuple):
    """A round that the shards have reported, and that is not yet booked."""

    result: Result  # all but the merge's part
    publish: bool
    started: float
    reports: list[ShardReport]
    progress: Progress
    merging: Pending[MergeReport]
    publishing: list[Pending[None]]


class Rounds:
    def __init__(self, run: Run) -> None:
        self.run = run
        self.epoch: Epoch  # from the first `load` on
        self.loaded = False
        self._unbooked: _Unbooked | None = None

    def load(self, manifest: Manifest) -> None:
        """Start a new epoch from a snapshot."""
        self._unbooked = None
        self.epoch, self.loaded = Epoch(self.run, manifest), True

    def plan(self, wait: float) -> Planned:
        """Choose the next round's records, waiting up to `wait` seconds for the first."""
        epoch, source, progress = self.epoch, self.run.source, self.epoch.progress
        progress.cursor = source.refresh(progress.cursor)
        offers = epoch.readers.offers(progress.cursor.positions, 0 if progress.owes_work else wait)
        spans, timestamps = progress.choose(offers, epoch.settings)
        now = time.time()
        if not source.trusted_timestamps:  # or one producer's broken clock would stop stream time
            timestamps = tuple(min(at, round(1000 * (now + _CLOCK_SKEW))) for at in timestamps)
        ends = {span.partition: span.end for span in spans}
        return Planned(
            Plan(progress.round + 1, now, spans, timestamps)
            if spans or progress.owes_work
            else None,
            any(len(o.offsets) and o.offsets[-1] >= ends.get(o.partition, 0) for o in offers),
            any(offer.behind for offer in offers),
        )

    def play(self, plan: Plan, *, overlap: bool = False, publish: bool = True) -> None:
        """Play a plan that is already in the log.

        With `overlap` it returns while the merge still runs, and the next round books it. A crash
        in that merge is then blamed on the next round, until recovery plays them one at a time.
        """
        try:
            self._unbooked = self._play(plan, publish)
            if not overlap:
                self.book()
        except CrashError as error:
            error.round = plan.round
            raise

    def _play(self, plan: Plan, publish: bool) -> _Unbooked:
        started, epoch, progress = time.perf_counter(), self.epoch, self.epoch.progress
        orders = progress.begin(plan, epoch.settings)

        # 1. Readers decode the planned records, and route each to the shard that owns its key.
        routed = epoch.readers.route(orders, progress.cursor.positions)

        # 2. Shards apply the last merge, then score, join labels, and propose updates.
        work = [
            shard.call_pair(
                ShardWorker.work, orders, epoch.change.value, *(r.parcels[i].value for r in routed)
            )
            for i, shard in enumerate(epoch.shards)
        ]

        # 3. The compaction actor merges the proposals into the next version of the model.
        merging, epoch.change = epoch.compactor.call_pair(
            CompactorWorker.merge, progress.controls.champion, *(it.value for _, it in work)
        )

        # 4. Meanwhile readers fetch ahead, shards publish, and the round before is booked.
        epoch.readers.fetch_ahead(orders, progress.cursor.positions)
        publishers = epoch.shards if publish and self.run.sink.written_by_shards else []
        publishing = [
            shard.call(ShardWorker.publish, *(r.rejects.value for r in routed[i : i + 1]))
            for i, shard in enumerate(publishers)
        ]
        self.book()

        # 5. The coordinator takes in the shards' reports, which is all that the next plan needs.
        rejects = epoch.readers.rejects(routed)
        reports = self.run.pool.get(report for report, _ in work)
        outcomes = pa.concat_batches([report.outcomes for report in reports])
        arrivals = gather([report.arrivals for report in reports])
        counts = RoundCounts.sum([report.counts for report in reports])
        progress.end(plan, epoch.settings.join, counts, outcomes, len(rejects))
        new = epoch.first_seen.add(arrivals, outcomes, progress)
        progress.follow_budget(epoch.first_seen.threshold(progress, now=plan.command is not None))

        held_back = [report.held_back for report in reports if report.held_back]
        result = Result(
            plan, arrivals, outcomes, rejects, 0, {}, len(new), int(new.sum()), held_back
        )
        return _Unbooked(result, publish, started, reports, progress.copy(), merging, publishing)

    def book(self) -> None:
        """Wait for the rest of the last round, and give its result to the sink and the monitor."""
        last, self._unbooked = self._unbooked, None
        if not last:
            return
        epoch, (pool, _, sink, _, stats) = self.epoch, self.run
        result, arrivals = last.result, last.result.arrivals
        if last.publish and not sink.written_by_shards:
            sink.write(arrivals.select(PREDICTIONS.names), result.rejects)
        [merged] = pool.get([last.merging])
        pool.get(last.publishing)
        if sink.written_by_shards:  # before they publish, shards wait for the round before
            epoch.delivered = result.plan.round - 1

        epoch.booked = last.progress
        with stats.surviving_monitoring_faults():
            if isinstance(merged.diagnostics, Exception):
                raise merged.diagnostics
            result = result._replace(model_version=merged.version, diagnostics=merged.diagnostics)
            epoch.monitor.add(result, last.progress)
            stats.add_round(arrivals, last.reports, merged, time.perf_counter() - last.started)
