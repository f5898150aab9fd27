"""One shard's round: score what has come, join labels, and propose what to learn."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from covary.batches import PREDICTIONS, batch_of
from covary.join.label_sources import Sources
from covary.join.outcomes import NO_OUTCOMES, outcomes_of
from covary.join.window import Window
from covary.learners.base import LabelledBatch
from covary.model.predictions import Scored, as_lists, predict
from covary.model.published import Model, Proposal
from covary.rows import Array, Rows
from covary.snapshots.manifest import Manifest
from covary.snapshots.store import Store
from covary.stream.progress import Orders, Progress
from covary.stream.routing import Parcel, gather, groups_of, with_own_labels

ARRIVALS = pa.schema(
    [*PREDICTIONS, ("timestamp", pa.int64()), ("x", pa.float32()), ("y", pa.float32())]
)
"""Predictions, each with its record's timestamp and its first two kernel PCA coordinates."""

NO_ARRIVALS = batch_of(ARRIVALS, 0)


class Report(NamedTuple):
    """What a shard tells the coordinator of a round."""

    arrivals: pa.RecordBatch
    outcomes: pa.RecordBatch
    entries: Array  # for the ledger
    held: int  # examples in its window
    seconds: float = 0.0  # of CPU, filled in by the process that hosts the shard


class Shard:
    def __init__(self, store: Store, manifest: Manifest, number: int) -> None:
        progress = Progress.stored(manifest)
        self.model = Model.stored(store, manifest)
        self.controls = progress.controls
        settings = self.model.settings
        self.window = Window(
            store,
            groups_of(number, settings.shard_count),
            Sources(settings.join.priorities, self.controls.excluded),
            manifest.segments,
            progress.gone,
        )

    def work(self, orders: Orders, parcels: Sequence[Parcel]) -> tuple[Report, Proposal]:
        window = self.window
        if orders.controls:
            self.controls = orders.controls
            window.sources.exclude(self.controls.excluded)
        window.begin(orders.round, orders.expire_through, orders.gone)

        # Examples are scored before any label is looked at, so none can leak into a score.
        arrivals, share = NO_ARRIVALS, None
        if parcels:
            examples = gather([parcel.examples for parcel in parcels])
            if len(examples):
                arrivals, share = self._score(examples, orders.threshold)
            labels = gather([parcel.labels for parcel in parcels])
            window.admit_labels(with_own_labels(labels, examples))
        window.assume_good(*orders.assume)
        settled = window.end()

        outcomes, lessons = NO_OUTCOMES, []
        if orders.recall[0] < orders.recall[1]:
            ordinals, joins = window.recall(*orders.recall)
            if len(joins):
                lessons.append((window.fetch(ordinals), joins))
        if len(settled.joins):
            examples = window.fetch(settled.ordinals)
            outcomes = outcomes_of(settled, examples, window.sources)
            new = settled.joins["learned"]
            if new.any() and not self.controls.paused:
                lessons.append(
                    (examples if new.all() else examples.filter(new), settled.joins[new])
                )

        updates = self._propose(lessons) if lessons else None
        report = Report(arrivals, outcomes, window.ledger, len(window))
        return report, Proposal(updates, share)

    def _score(self, examples: pa.RecordBatch, threshold: float) -> tuple[pa.RecordBatch, object]:
        model, observation, share = self.model, None, None
        rows = model.rows(examples)
        if model.stage:
            observation, share = model.stage.propose(rows, examples["identity"].to_numpy())
        rows = model.inputs(rows, observation)
        scored = predict(model, self.controls, threshold, examples, rows, observation)
        self.window.admit_examples(_to_keep(examples, scored))

        x, y = observation.coordinates[:, :2].T.astype(np.float32) if observation else (None, None)
        predictions = dict(zip(PREDICTIONS.names, scored.predictions.columns, strict=True))
        timestamp = examples["timestamp"]
        arrivals = batch_of(ARRIVALS, len(examples), **predictions, timestamp=timestamp, x=x, y=y)
        return arrivals, share

    def _propose(self, lessons: Sequence[tuple[pa.RecordBatch, Array]]) -> dict[str, object]:
        examples = pa.concat_batches([examples for examples, _ in lessons])
        joins = np.concatenate([joins for _, joins in lessons])
        # The window keeps examples as they came, which is far smaller than their features.
        rows = self.model.inputs(self.model.rows(examples))
        lesson = LabelledBatch(rows, 2.0 * joins["label"] - 1, joins["weight"].copy())
        parts = self._parts_on_arrival(examples, rows)
        return {name: it.propose(lesson, parts[name]) for name, it in self.model.learners.items()}

    def _parts_on_arrival(self, examples: pa.RecordBatch, rows: Rows) -> dict[str, Array]:
        """Scores from before a rollback, or from other learners, are made again."""
        stale = examples["round"].to_numpy() <= self.controls.since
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
