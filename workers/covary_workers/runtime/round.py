"""Rounds and snapshots, on a crew that has loaded one snapshot. Any failure ends this object."""

import time
from typing import Any, NamedTuple

import msgspec
import numpy as np
import pyarrow as pa
from msgspec.structs import replace

from covary.batches import PREDICTIONS
from covary.commands import Rollback
from covary.messages import Reject
from covary.model.threshold import GoodScores
from covary.monitor.monitor import Monitor
from covary.settings.pipeline import PipelineSettings
from covary.snapshots.manifest import Manifest, new_folder, newest_round, write_manifest
from covary.snapshots.parquet import read_state, write_state
from covary.snapshots.store import Store
from covary.state import nest
from covary.stream.plan import Plan
from covary.stream.progress import Progress
from covary.stream.reader import Reader
from covary.stream.result import Result
from covary.stream.routing import gather
from covary.stream.shard import Report
from covary.stream.source import Offer
from covary_workers.actors.pool import Crew
from covary_workers.actors.shard import CompactorRole, ShardRole
from covary_workers.connectors.wiring import Feed, Files, Topics
from covary_workers.runtime.readers import OwnReader, ShardReaders
from covary_workers.telemetry.vitals import Health


class _Played(NamedTuple):
    """A round that has been reported, but is not yet in the books."""

    plan: Plan
    publish: bool
    started: float
    reports: list[Report]
    outcomes: pa.RecordBatch
    rejects: list[Reject]
    reached: Progress
    merging: Any  # a future
    publishing: list[Any]  # futures


class Rounds:
    def __init__(
        self, crew: Crew, feed: Feed, store: Store, manifest: Manifest, health: Health
    ) -> None:
        self._crew, self._feed, self._store, self._health = crew, feed, store, health
        self.manifest = manifest  # the last one
        self.draft: Manifest | None = None  # the next, while its model is being written
        self.settings = msgspec.convert(manifest.settings, PipelineSettings)
        self.progress = Progress.stored(manifest)
        self.monitor = Monitor(self.settings, read_state(store, manifest.tables, "monitor"))
        self._good_scores = GoodScores(read_state(store, manifest.tables, "threshold"))
        self.watched = read_state(store, manifest.tables, "watch")  # no round depends on these
        self.progress.move_to(feed.catalogue.open(self.progress.cursor))
        self.settled = self.progress.copy()  # as of the last round that the monitor has had
        self._unsettled: _Played | None = None
        self.delivered = 0  # the broker has the predictions of every round up to this one

        self._shards, self._compactor = crew.muster(self.settings.shard_count)
        wires = (feed.connect, feed.labels) if isinstance(feed, Topics) else (None, "")
        loads = [
            shard.call("load", ShardRole, store, manifest, number, *wires)
            for number, shard in enumerate(self._shards)
        ]
        crew.get([*loads, self._compactor.call("load", CompactorRole, store, manifest)])
        self._change: Any = None  # the last merge's, which shards take up with their next work
        self._readers: ShardReaders | OwnReader = ShardReaders(crew, self._shards)
        if isinstance(feed, Files):
            self._readers = OwnReader(Reader(feed.catalogue, "labels", self.settings))
            feed.outlet.rewind(self.progress.written)

    def play(self, plan: Plan, *, publish: bool = True) -> None:
        """One round, whose plan is already in the log. Its merge may run on: see `settle`."""
        started, progress = time.perf_counter(), self.progress
        orders = progress.begin(plan, self.settings)._replace(publish=publish)

        # 1. Readers decode the planned records, and route each to the shard that owns its key.
        parcels, rejected = self._readers.route(orders, progress.cursor.positions)

        # 2. Shards take up the last merge, then score, join labels, and propose updates.
        work = [
            shard.call("work", orders, self._change, *(sent[i] for sent in parcels), returns=2)
            for i, shard in enumerate(self._shards)
        ]

        # 3. The compaction actor merges the proposals into the next version of the model.
        proposals = (proposal for _, proposal in work)
        merging, self._change = self._compactor.call(
            "merge", progress.controls.champion, *proposals, returns=2
        )

        # 4. Meanwhile readers fetch ahead, and shards publish their predictions.
        self._readers.fetch_ahead(orders, progress.cursor.positions)
        publishers = self._shards if isinstance(self._feed, Topics) and publish else []
        publishing = [shard.call("publish") for shard in publishers]
        self.settle()

        # 5. The coordinator moves on by the shards' reports, which is all that the next plan needs.
        rejects = rejected()
        reports = self._crew.get([report for report, _ in work])
        outcomes = pa.concat_batches([report.outcomes for report in reports])
        entries = np.sum([report.entries for report in reports], axis=0)
        progress.end(plan, self.settings.join, entries, outcomes, len(rejects))
        budget = progress.controls.budget
        self._good_scores.add(outcomes, budget)
        if budget:
            progress.threshold = self._good_scores.threshold(budget) or progress.threshold

        # 6. The books can wait until the next round has been set going.
        self._unsettled = _Played(
            plan, publish, started, reports, outcomes, rejects, progress.copy(), merging, publishing
        )

    def settle(self) -> None:
        """Wait for the rest of the last round, and put it in the books."""
        last, self._unsettled = self._unsettled, None
        if not last:
            return
        arrivals = gather([report.arrivals for report in last.reports])
        if isinstance(self._feed, Files) and last.publish:
            self._feed.outlet.publish(arrivals.select(PREDICTIONS.names), last.rejects)
        merged, *_ = self._crew.get([last.merging, *last.publishing])
        if isinstance(self._feed, Topics):  # or a round is unpublished because it was delivered
            self.delivered = last.plan.round - 1
        result = Result(
            last.plan, arrivals, last.outcomes, last.rejects, merged.version, merged.diagnostics
        )
        self.monitor.add(result, last.reached)
        self.settled = last.reached
        self._health.note(arrivals, last.reports, merged, time.perf_counter() - last.started)

    def begin_snapshot(self, settings: PipelineSettings | None = None) -> None:
        """Of the state after the last round, under new settings if they are given."""
        store, progress, feed = self._store, self.progress, self._feed
        folder = new_folder(progress.round)
        self.settle()

        # 1. Shards wait for their predictions to be acknowledged, and write what is new to them.
        saved = newest_round(store)  # a manifest may be there although its write was said to fail
        checkpoints = [shard.call("checkpoint", saved) for shard in self._shards]
        if isinstance(feed, Files):
            progress.written |= feed.outlet.flush()
            progress.move_to(feed.catalogue.refresh(progress.cursor))

        # 2. The compaction actor copies the model, to write it while the rounds go on.
        copying = self._compactor.call("checkpoint", folder)

        # 3. The coordinator writes its own tables.
        own = nest("monitor", self.monitor.state()) | nest("threshold", self._good_scores.state())
        tables = write_state(store, folder, own | nest("watch", self.watched))
        *held, version = self._crew.get([*checkpoints, copying])
        self.draft = Manifest(
            folder,
            progress.round,
            time.time(),
            version,
            "",
            msgspec.to_builtins(settings or self.settings),
            msgspec.to_builtins(progress),
            tables,
            list({segment.file.name: segment for some in held for segment in some}.values()),
        )

    def commit_snapshot(self, *, wait: bool) -> Manifest | None:
        """The snapshot that was begun, if there is one and its model has been written."""
        draft, self.draft = self.draft, None  # a failure ends it
        if not draft:
            return None
        [written] = self._crew.get([self._compactor.call("written", wait)])
        if not written:
            self.draft = draft
            return None

        # 4. The manifest commits it.
        manifest = replace(draft, model_hash=written.hash, tables=draft.tables | written.tables)
        self._store.check_owner()
        write_manifest(self._store, manifest)
        self.manifest = manifest

        # 5. Only now may outside tools see the offsets move.
        self._feed.catalogue.commit(Progress.stored(manifest).cursor)
        return manifest

    def roll_back(self, command: Rollback, to: Manifest) -> None:
        self.progress.roll_back(command, Progress.stored(to))
        self._crew.get([self._compactor.call("roll_back", to)])

    def can_read(self, plan: Plan) -> bool:
        """False if the plan was made for other files, or for records that are gone."""
        (positions, identities), feed = self.progress.cursor, self._feed
        if isinstance(feed, Files):
            return all(span.partition.topic == feed.catalogue.topic for span in plan.spans)
        stored = self.manifest.progress["identities"]
        if any(stored.get(topic) not in (None, "", now) for topic, now in identities.items()):
            return False
        return all(positions.get(span.partition, span.end) <= span.start for span in plan.spans)

    def offers(self, wait: float) -> list[Offer]:
        return self._readers.offers(self.progress.cursor.positions, wait)
