"""The verdicts that `GiveLabels` commands have made, for a scorer whose snapshot is older."""

from collections.abc import Sequence
from typing import NamedTuple

import pyarrow as pa

_KEPT = 64  # batches that a snapshot holds too, so that a slightly older scorer can catch up


class GivenVerdicts(NamedTuple):
    since: int  # it lacks none from after this round
    verdicts: tuple[tuple[int, pa.RecordBatch], ...] = ()  # each with its round, oldest first

    def adding(self, round: int, verdicts: Sequence[pa.RecordBatch], saved: int) -> "GivenVerdicts":
        """`saved` is the round of the newest snapshot."""
        dropped = [at for at, _ in self.verdicts[:-_KEPT] if at <= saved]
        kept = (*self.verdicts[len(dropped) :], *((round, it) for it in verdicts))
        return GivenVerdicts(max([self.since, *dropped]), kept)

    def after(self, round: int) -> list[pa.RecordBatch]:
        return [batch for at, batch in self.verdicts if at > round]
