"""Stream time. It comes from records' timestamps, and a few absurd ones do not move it.

Shards know only rounds. The clock tells them which rounds are older than a given age.
"""

from typing import NamedTuple

from msgspec import Struct, field

from covary.steady import WITNESSES

SAMPLE = 2 * WITNESSES + 1
"""The clock is the median of this many recent timestamps."""

_QUORUM = WITNESSES + 1
_MARKS = 256  # an age or a limit is kept to within one part in this many, plus a round


class Mark(Struct, array_like=True):
    round: int
    at: int  # a time, or a count of records


class Horizon(Struct):
    """Follows the last round that lies further back than some reach, with few marks."""

    marks: list[Mark] = field(default_factory=list)
    passed: int = 0

    def add(self, mark: Mark, reach: int) -> None:
        if len(self.marks) > 1 and mark.at - self.marks[-2].at <= reach // _MARKS:
            self.marks.pop()
        self.marks.append(mark)

    def pass_before(self, at: int) -> int:
        while self.marks and self.marks[0].at < at:
            self.passed = self.marks.pop(0).round
        return self.passed


class Gone(NamedTuple):
    """The last round whose examples have left the window, and the last whose labels have."""

    examples: int
    labels: int


class _Doubt(Struct, array_like=True):
    """A round whose latest timestamp the records after it have yet to bear out."""

    mark: Mark
    at_least: int
    witnesses: int = 0


class Clock(Struct):
    now: int = 0  # never falls
    floor: int = 0  # the current round is taken to begin no earlier than this
    recent: list[int] = field(default_factory=list)
    doubts: list[_Doubt] = field(default_factory=list)

    @property
    def started(self) -> bool:
        return len(self.recent) >= _QUORUM

    @property
    def latest(self) -> int:
        """Near the top of the recent timestamps, which may be in no order. One alone is ignored."""
        return sorted(self.recent)[-2] if len(self.recent) > 1 else 0

    def begin(self, timestamps: tuple[int, ...]) -> list[Mark]:
        """Take a round's sample. Returns marks for the earlier rounds whose time is now known."""
        if timestamps:
            self.recent = [*self.recent, *timestamps][-SAMPLE:]
            if self.started:
                self.floor = max(self.now, min(self.recent[-max(_QUORUM, len(timestamps)) :]))
                self.now = max(self.floor, sorted(self.recent)[(len(self.recent) - 1) // 2])
        for doubt in self.doubts:
            doubt.witnesses += len(timestamps)
        marks = []
        while self.doubts and self.doubts[0].witnesses >= _QUORUM:
            doubt = self.doubts.pop(0)
            doubt.mark.at = max(doubt.at_least, min(doubt.mark.at, self.now))
            marks.append(doubt.mark)
        return marks

    def end(self, round: int, timestamps: tuple[int, ...]) -> None:
        if timestamps:
            self.doubts.append(_Doubt(Mark(round, timestamps[-1]), self.floor))
