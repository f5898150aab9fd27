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


class LeaderEpoch(NamedTuple):
    """No record that was read before `end` came from a later leader epoch than `number`.

    If the partition later says otherwise, an unclean election has replaced those records.
    """

    number: int
    end: int


LeaderEpochs = Mapping[Partition, LeaderEpoch]


class Cursor(NamedTuple):
    """How far a source has been read."""

    positions: dict[Partition, int]
    identities: dict[str, str]  # of each topic, so that a recreated one is noticed
    leader_epochs: LeaderEpochs = {}  # noqa: RUF012

    def with_leader_epochs(self, fetched: LeaderEpochs) -> "Cursor":
        """Readers fetch ahead, so their ends may lie past our positions."""
        known = {
            partition: LeaderEpoch(number, min(end, self.positions[partition]))
            for partition, (number, end) in fetched.items()
            if partition in self.positions
        }
        return self._replace(leader_epochs={**self.leader_epochs, **known})
