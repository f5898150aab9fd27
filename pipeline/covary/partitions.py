"""Places in a source's records."""

from collections.abc import Mapping
from typing import NamedTuple

FILES = "files-"
"""How the topic's name begins when the records come from files."""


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


class Cursor(NamedTuple):
    """How far a source has been read."""

    positions: dict[Partition, int]
    identities: dict[str, str]  # of each topic, so that a recreated one is noticed
