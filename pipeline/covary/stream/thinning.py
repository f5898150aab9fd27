"""What a shard leaves out of its report of a large round, so that the coordinator keeps up.

Every count stays exact. Only the map and the alarm on novelty see a sample.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from covary.model.register import firsts_followed
from covary.numeric.draws import even_draws
from covary.rows import Array
from covary.settings.pipeline import PipelineSettings

LARGE_ROUND = 8192
"""Examples or labels in all shards together. A round with twice as many is thinned."""

MISTAKES = 50
"""The latest that are shown."""


def stride_for(count: int, settings: PipelineSettings) -> int:
    """One in how many to keep, of the `count` that one shard has."""
    return max(1, count * settings.shard_count // LARGE_ROUND) if settings.rounds.automatic else 1


class Sums(NamedTuple):
    """Of some arrivals."""

    sources: pa.Array  # distinct
    counts: Array  # by source
    flagged: int
    novelties: int
    novelty_sum: float

    @staticmethod
    def of(arrivals: pa.RecordBatch) -> "Sums":
        sources, counts = pc.value_counts(arrivals["source"]).flatten()
        novelty = arrivals["novelty"].to_numpy(zero_copy_only=False)
        novelty = novelty[np.isfinite(novelty)]
        flagged = int(np.count_nonzero(arrivals["label"].to_numpy()))
        return Sums(sources, counts.to_numpy(), flagged, len(novelty), float(novelty.sum()))


def thin_arrivals(
    arrivals: pa.RecordBatch, stride: int, levels: Sequence[int]
) -> tuple[pa.RecordBatch, Sums]:
    """An even sample, the first sights that registers of these `levels` follow, and the sums of
    all that is not in the sample."""
    sampled = even_draws(len(arrivals)) < 1 / stride
    rest = Sums.of(arrivals.select(["source", "novelty", "label"]).filter(~sampled))
    sent = sampled.copy()
    for name, level in zip(("url_hash", "domain_hash"), levels, strict=True):
        sent[firsts_followed(arrivals[name].to_numpy(), level)] = True
    at = arrivals.schema.get_field_index("unsampled")
    return arrivals.set_column(at, "unsampled", pa.array(sent, mask=sampled)).filter(sent), rest


def sample_of(arrivals: pa.RecordBatch) -> pa.RecordBatch:
    marks = arrivals["unsampled"]
    return arrivals if marks.null_count == len(marks) else arrivals.filter(marks.is_null())


def mistakes_among(outcomes: pa.RecordBatch) -> Array:
    """The positions of the latest real labels that contradict the model."""
    counts, label, flagged = (outcomes[name].to_numpy() for name in ("count", "label", "flagged"))
    real = outcomes["label_source"].is_valid().to_numpy(zero_copy_only=False)
    return np.flatnonzero(real & (counts > 0) & (label != flagged))[-MISTAKES:]


def thin_outcomes(outcomes: pa.RecordBatch) -> pa.RecordBatch:
    """Only the mistakes that can be shown keep their examples' text."""
    shown = mistakes_among(outcomes)
    hidden = np.ones(len(outcomes), bool)
    hidden[shown] = False
    rows = pa.array(np.arange(len(outcomes)), mask=hidden)
    for name in "id", "url":
        at = outcomes.schema.get_field_index(name)
        outcomes = outcomes.set_column(at, name, outcomes[name].take(rows))
    return outcomes
