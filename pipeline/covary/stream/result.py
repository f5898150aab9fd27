"""What a round came to."""

from typing import NamedTuple

import pyarrow as pa

from covary.messages import Reject
from covary.stream.plan import Plan


class Result(NamedTuple):
    """The same whenever the round is run again."""

    plan: Plan
    arrivals: pa.RecordBatch  # `shard.ARRIVALS`, in the stream's order
    outcomes: pa.RecordBatch  # `outcomes.OUTCOMES`, shard by shard
    rejects: list[Reject]
    model_version: int  # after the round
    diagnostics: dict[str, float]  # of the learner that makes the predictions


class Cost(NamedTuple):
    """What a round took on this occasion. No result depends on it."""

    seconds: float
    shard_seconds: list[float]  # of CPU, in each shard's process since its last round
    merge_seconds: float  # likewise in the compaction actor's
    held: list[int]  # examples in each shard's window
    updates: int  # examples that were sent to the compaction actor
