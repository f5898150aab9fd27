"""Each score given on arrival, beside the label that came for it: what metrics are made from."""

import numpy as np
import pyarrow as pa

from covary.batches import batch_of
from covary.join.label_sources import LabelSources
from covary.join.rules import UNSTATED
from covary.join.window import NewJoins

OUTCOMES = pa.schema(
    [
        ("count", pa.int8()),  # 1, or −1 to take back an earlier outcome that a label has corrected
        ("label", pa.int8()),
        ("label_source", pa.string()),  # null if assumed; "" if the label names none
        ("delay", pa.int64()),  # from example to label, in milliseconds; null if assumed or −1
        ("id", pa.string()),
        ("url", pa.string()),
        ("source", pa.string()),
        ("round", pa.int64()),  # in which the example came
        ("probability", pa.float64()),
        ("flagged", pa.int8()),  # the prediction's label
        ("votes", pa.uint8()),  # bit i: the i-th of `settings.learners` gave a positive score
    ]
)
NO_OUTCOMES = batch_of(OUTCOMES, 0)


def outcomes_of(
    joined: NewJoins, examples: pa.RecordBatch, sources: LabelSources
) -> pa.RecordBatch:
    """`examples` are the joined ones, as the window kept them."""
    joins = np.concatenate([joined.joins, joined.corrected])
    undone = len(joined.corrects)
    labelled_at = np.concatenate([joined.labelled_at, np.full(undone, UNSTATED)])
    kept = examples.select([*OUTCOMES.names[4:], "timestamp"])
    if undone:
        kept = pa.concat_batches([kept, kept.take(joined.corrects)])
    return batch_of(
        OUTCOMES,
        len(joins),
        count=np.repeat(np.array([1, -1], np.int8), [len(joined.joins), undone]),
        label=joins["label"],
        label_source=sources.names(joins["source"]),
        delay=pa.array(labelled_at - kept["timestamp"].to_numpy(), mask=labelled_at == UNSTATED),
        **{name: kept[name] for name in OUTCOMES.names[4:]},
    )
