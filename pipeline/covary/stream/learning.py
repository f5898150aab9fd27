"""Gathers what a shard learns in a round, and makes the learners' proposals from it."""

from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa

from covary.batches import EXAMPLES, batch_of
from covary.join.logs import ASSUMPTION
from covary.learners.base import LabelledViews
from covary.model.published import PublishedModel
from covary.rows import Array

_ENTRIES = pa.schema([*EXAMPLES, ("round", pa.int64()), ("parts", pa.list_(pa.float64()))])


@dataclass
class ToLearn:
    examples: list[pa.RecordBatch] = field(default_factory=list)  # as the window kept them
    joins: list[Array] = field(default_factory=list)
    urls: list[pa.Array] = field(default_factory=list)  # of list entries
    entries: list[Array] = field(default_factory=list)

    def add_examples(self, examples: pa.RecordBatch, joins: Array) -> None:
        self.examples.append(examples)
        self.joins.append(joins)

    def add_entries(self, urls: pa.Array, entries: Array) -> None:
        if len(entries):
            self.urls.append(urls)
            self.entries.append(entries)

    def propose(self, model: PublishedModel, learners_since: int) -> dict[str, object] | None:
        """Each learner's update, if there is anything to learn."""
        if not (self.joins or self.entries):
            return None
        examples, records = self._examples(), [*self.joins, *self.entries]
        label, weight, source = (
            np.concatenate([it[name] for it in records]) for name in ("label", "weight", "source")
        )
        # Only a list is taken to be incomplete. Labels by id may well cover every bad example.
        assumed = (source == ASSUMPTION) & (model.settings.join.key != "id")
        if self.joins and self.entries:
            order = _interleaved(sum(map(len, self.joins)), sum(map(len, self.entries)))
            examples, label, weight = examples.take(order), label[order], weight[order]
            assumed = assumed[order]

        # The window keeps examples as they came, which is far smaller than their features.
        inputs, y = model.inputs(examples), 2.0 * label - 1

        # Scores from before a rollback, or from other learners, are made again. A list entry is
        # not traffic, and has no score: its parts stay 0, which keeps it out of the combiner.
        rounds = examples["round"].fill_null(-1).to_numpy()
        kept, stale = rounds > learners_since, (rounds >= 0) & (rounds <= learners_since)
        stored = examples["parts"].filter(kept).flatten().to_numpy()
        stored = stored.reshape(kept.sum(), -1 if len(stored) else 0)
        updates, start = {}, 0
        for name, learner in model.learners.items():
            again = learner.score(inputs[name].take(np.flatnonzero(stale))).parts
            width = again.shape[1]
            parts = np.zeros((len(rounds), width))
            parts[stale] = again
            if len(stored):
                parts[kept] = stored[:, start : start + width]
            start += width
            updates[name] = learner.propose(LabelledViews(inputs[name], y, weight, assumed), parts)
        return dict(updates)

    def _examples(self) -> pa.RecordBatch:
        """The examples and then the entries."""
        schema = self.examples[0].schema if self.examples else _ENTRIES
        entries = [batch_of(schema, len(urls), url=urls) for urls in self.urls]
        return pa.concat_batches([*self.examples, *entries])


def _interleaved(first: int, second: int) -> Array:
    """Two runs, laid end to end, spread evenly among each other. A run of one class misleads.

    >>> _interleaved(4, 2).tolist()
    [0, 4, 1, 2, 5, 3]
    """
    places = [(np.arange(count) + 0.5) / count for count in (first, second)]
    return np.argsort(np.concatenate(places), kind="stable")
