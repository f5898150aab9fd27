"""One shard's round: score what has come, join labels, and propose what to learn."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from covary.batches import PREDICTIONS, as_lists, batch_of
from covary.join.keys import groups_of
from covary.join.label_sources import LabelSources
from covary.join.outcomes import NO_OUTCOMES, outcomes_of
from covary.join.window import JoinWindow
from covary.learners.base import LabelledBatch
from covary.model.published import Proposal
from covary.model.scorer import Scored, SnapshotScorer
from covary.rows import Array, Rows
from covary.snapshots.formats import Manifest
from covary.snapshots.store import Store
from covary.stream.progress import Orders, Progress
from covary.stream.routing import Parcel, gather, with_own_labels

ARRIVALS = pa.schema(
    [*PREDICTIONS, ("timestamp", pa.int64()), ("x", pa.float32()), ("y", pa.float32())]
)
"""Predictions, each with its record's timestamp and its first two kernel PCA coordinates."""

NO_ARRIVALS = batch_of(ARRIVALS, 0)


class ShardReport(NamedTuple):
    """What a shard tells the coordinator of a round."""

    arrivals: pa.RecordBatch
    outcomes: pa.RecordBatch
    entries: Array  # for the ledger
    held: int  # examples in its window
    seconds: float = 0.0  # of CPU, filled in by the actor


class Shard:
    def __init__(self, store: Store, manifest: Manifest, number: int) -> None:
        settings = manifest.settings
        self.scorer = SnapshotScorer(store, manifest)
        self.model = self.scorer.model
        self.window = JoinWindow(
            store,
            groups_of(number, settings.shard_count),
            LabelSources(settings.join.priorities, self.scorer.controls.excluded),
            manifest.segments,
            Progress.restore(manifest).cutoff,
        )

    def work(self, orders: Orders, parcels: Sequence[Parcel]) -> tuple[ShardReport, Proposal]:
        window, scorer = self.window, self.scorer
        scorer.threshold = orders.threshold
        if orders.controls:
            scorer.controls = orders.controls
            window.sources.exclude(orders.controls.excluded)
        window.begin(orders.round, orders.expire_through, orders.cutoff)

        # Examples are scored before any label is looked at, so none can leak into a score.
        arrivals, share = NO_ARRIVALS, None
        if parcels:
            examples = gather([parcel.examples for parcel in parcels])
            if len(examples):
                arrivals, share = self._score(examples)
            labels = gather([parcel.labels for parcel in parcels])
            window.admit_labels(with_own_labels(labels, examples))
        window.assume_good(*orders.assume_good)
        joined = window.end()

        outcomes, to_learn = NO_OUTCOMES, []
        if orders.relearn[0] < orders.relearn[1]:
            ordinals, joins = window.journal(*orders.relearn)
            if len(joins):
                to_learn.append((window.fetch(ordinals), joins))
        if len(joined.joins):
            examples = window.fetch(joined.ordinals)
            outcomes = outcomes_of(joined, examples, window.sources)
            new = joined.joins["learned"]
            if new.any() and not scorer.controls.paused:
                examples = examples if new.all() else examples.filter(new)
                to_learn.append((examples, joined.joins[new]))

        updates = self._propose(to_learn) if to_learn else None
        return ShardReport(arrivals, outcomes, window.ledger, len(window)), Proposal(updates, share)

    def _score(self, examples: pa.RecordBatch) -> tuple[pa.RecordBatch, object]:
        scored = self.scorer.score(examples, examples["identity"].to_numpy())
        self.window.admit_examples(_to_keep(examples, scored))

        seen = scored.observation
        x, y = seen.coordinates[:, :2].T.astype(np.float32) if seen else (None, None)
        predictions = dict(zip(PREDICTIONS.names, scored.predictions.columns, strict=True))
        timestamp = examples["timestamp"]
        arrivals = batch_of(ARRIVALS, len(examples), **predictions, timestamp=timestamp, x=x, y=y)
        return arrivals, scored.share

    def _propose(self, to_learn: Sequence[tuple[pa.RecordBatch, Array]]) -> dict[str, object]:
        examples = pa.concat_batches([examples for examples, _ in to_learn])
        joins = np.concatenate([joins for _, joins in to_learn])
        # The window keeps examples as they came, which is far smaller than their features.
        rows = self.model.inputs(self.model.rows(examples))
        batch = LabelledBatch(rows, 2.0 * joins["label"] - 1, joins["weight"].copy())
        parts = self._parts_on_arrival(examples, rows)
        return {name: it.propose(batch, parts[name]) for name, it in self.model.learners.items()}

    def _parts_on_arrival(self, examples: pa.RecordBatch, rows: Rows) -> dict[str, Array]:
        """Scores from before a rollback, or from other learners, are made again."""
        stale = examples["round"].to_numpy() <= self.scorer.controls.learners_since
        stored = examples["parts"].filter(~stale).flatten().to_numpy()
        stored = stored.reshape(len(stale) - stale.sum(), -1 if len(stored) else 0)
        stale_rows, parts, start = rows.take(np.flatnonzero(stale)), {}, 0
        for name, learner in self.model.learners.items():
            again = learner.score(stale_rows).parts
            width = again.shape[1]
            parts[name] = np.empty((len(stale), width))
            parts[name][stale] = again
            if len(stored):
                parts[name][~stale] = stored[:, start : start + width]
            start += width
        return parts


def _to_keep(examples: pa.RecordBatch, scored: Scored) -> pa.RecordBatch:
    """The examples, with what their labels will be judged against."""
    scores = scored.scores.values()
    kept = {
        "probability": scored.predictions["probability"],
        "flagged": scored.predictions["label"],
        "model_version": scored.predictions["model_version"],
        "votes": pa.array(sum((s.score > 0) << i for i, s in enumerate(scores)), pa.uint8()),
        "parts": as_lists(np.hstack([s.parts for s in scores])),
    }
    given = examples.drop_columns(["label", "weight"])
    return pa.record_batch([*given.columns, *kept.values()], [*given.schema.names, *kept])
