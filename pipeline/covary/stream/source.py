"""The small interface behind which Kafka and files are the same thing: a log."""

from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple, Protocol

import pyarrow as pa

from covary.messages import Reject
from covary.rows import Array

SKIPPED = "skipped: it crashed its round repeatedly"


class Partition(NamedTuple):
    topic: str
    number: int


Positions = Mapping[Partition, int]
"""The next offset to read in each partition."""


class Span(NamedTuple):
    """The records of one partition with `start <= offset < end`. Offsets may have gaps."""

    partition: Partition
    start: int
    end: int


class Offer(NamedTuple):
    """The records that a partition has ready, from the position that was asked for."""

    partition: Partition
    offsets: Array  # int64, rising
    timestamps: Array  # int64 milliseconds
    behind: bool  # the partition is known to hold more than these
    labels: bool  # the partition carries no examples
    counts: Array | None = None  # of the rows in each record, if any record is a batch
    order: Array | None = None  # across partitions, if the log knows better than the timestamps


class Records(NamedTuple):
    """What some spans hold. Both batches have the `PLACE` columns, and run in the spans' order."""

    examples: pa.RecordBatch
    labels: pa.RecordBatch
    rejects: list[Reject]


class Log(Protocol):
    """One reader's view of its partitions. It moves only as its caller's positions do."""

    def offer(self, positions: Positions, limit: int, wait: float) -> list[Offer]:
        """One offer for each partition: up to `limit` records, or a byte budget.

        Waits up to `wait` seconds if there is nothing. A partition that is behind offers at least
        one record, unless its leader is down. Raises `GapError` if a position no longer exists.
        """

    def read(self, spans: Sequence[Span], skip: Collection[tuple[Partition, int]]) -> Records:
        """Decode the spans, fetching them first if they were not just offered.

        The records at the places in `skip` are rejected as `SKIPPED`, without being decoded.
        Raises `GapError` or `UnavailableError`.
        """

    def close(self) -> None: ...


class Outlet(Protocol):
    """Where predictions and rejects go. Both verbs raise `UnavailableError` on a failure."""

    def publish(self, predictions: pa.RecordBatch, rejects: Sequence[Reject]) -> None:
        """Start to send, first waiting if too much is still unacknowledged."""

    def flush(self) -> None:
        """Return once everything published is acknowledged."""

    def close(self) -> None: ...


class Cursor(NamedTuple):
    """How far a log has been read: the part of a snapshot that belongs to the input."""

    positions: dict[Partition, int]
    identities: dict[str, str]  # of each topic, so that a recreated one is noticed


class Catalogue(Protocol):
    """The coordinator's view of a log. Only `open` may block."""

    def open(self, cursor: Cursor) -> Cursor:
        """Check a stored or empty cursor against the log, and add the partitions that it lacks.

        Raises `GapError` for lost offsets or a recreated topic, unless told to skip gaps, and
        `UnavailableError` if the log does not answer.
        """

    def refresh(self, cursor: Cursor) -> Cursor:
        """As `open`, from what was last heard of the log. Called before every round."""

    def lag(self, cursor: Cursor) -> int | None:
        """How many records are unread, or None while the log does not answer."""

    def commit(self, cursor: Cursor) -> None:
        """Show progress to outside tools. Recovery never relies on it."""

    def close(self) -> None: ...
