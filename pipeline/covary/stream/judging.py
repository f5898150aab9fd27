"""The labels of a `Label` command, which enter the join as those of a topic do."""

import pyarrow as pa

from covary.batches import EXAMPLES, LABELS, batch_of, placed
from covary.commands import Label
from covary.settings.pipeline import PipelineSettings
from covary.stream.routing import Parcel, route
from covary.stream.source import Records


def route_labels(command: Label, now: int, settings: PipelineSettings) -> list[Parcel]:
    """A parcel for each shard. They arrive at `now` in stream time, and state the command's time.

    Their scope is never a site, so that a retraction always finds the label that it takes back.
    """
    size, by_id = len(command.subjects), settings.join.key == "id"
    labels = batch_of(
        LABELS,
        size,
        id=[it.id if by_id or not it.url else None for it in command.subjects],
        url=[it.url for it in command.subjects],
        label=[command.label] * size,
        retract=[command.label is None] * size,
        time=pa.array([command.milliseconds] * size, LABELS.field("time").type),
        source=[command.source] * size,
        scope=["url"] * size,
    )
    labels = placed(labels, [0] * size, range(size), [now] * size)
    records = Records(placed(batch_of(EXAMPLES, 0), [], [], []), labels, [])
    return route(records, settings.join, settings.shard_count)
