"""A round's result, which the monitor follows."""

from typing import NamedTuple

import pyarrow as pa

from covary.messages import Reject
from covary.snapshots.formats import Plan


class Result(NamedTuple):
    """The same whenever the round is run again."""

    plan: Plan
    arrivals: pa.RecordBatch  # `shard.ARRIVALS`, in the stream's order
    outcomes: pa.RecordBatch  # `outcomes.OUTCOMES`, shard by shard
    rejects: list[Reject]
    model_version: int  # after the round
    diagnostics: dict[str, float]  # of the learner that makes the predictions
