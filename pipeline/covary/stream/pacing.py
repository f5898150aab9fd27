"""When list entries are learned.

A list is nearly all bad, and may be far larger than the traffic. Learned at once, it would teach
that everything is bad, and hold up scoring meanwhile. So entries are paid for with good labels:
each good label learned lets half an entry through, the newest first.

If that leaves a backlog, the backlog is also worked off from its oldest end, in time to finish well
inside the join window. Those entries weigh less, so that they too are in proportion to good labels.
"""

from dataclasses import astuple, dataclass
from typing import Self

from covary.join.entries import Quota
from covary.settings import milliseconds
from covary.settings.pipeline import PipelineSettings
from covary.snapshots.formats import StoredPace

_PER_GOOD = 0.5
_MOST_CREDIT = 1000.0  # what a quiet spell can save up for a burst
_BACKLOG_PER_GOOD = 0.25  # of weight
_LEAST_WEIGHT = 0.01


@dataclass
class EntryPace:
    credit: float = 0.0  # entries that may be learned at their full weight
    began: int | None = None  # when entries began to wait, in stream time
    last: int = 0  # the time up to which the backlog's share has been worked out
    owed: float = 0.0  # entries of the backlog whose turn has come
    goods: float = 0.0  # good labels that have been learned meanwhile

    def owes_work(self, waiting: int) -> bool:
        return waiting > 0 and max(self.credit, self.owed) >= 1

    def quota(self, waiting: int, now: int, settings: PipelineSettings) -> Quota:
        """Each shard's quota for a round."""
        delay, shards = milliseconds(settings.join.assume_good_after or "0s"), settings.shard_count
        if not (waiting and now):
            self.began, self.owed, self.goods = None, 0.0, 0.0
        elif self.began is None:
            self.began, self.last = now, now + delay  # no good label is assumed before this
        deadline = (self.began or now) + (delay + milliseconds(settings.join.window)) // 2
        if waiting and now > self.last:
            share = (now - self.last) / max(deadline - self.last, now - self.last)
            self.owed, self.last = self.owed + share * (waiting - self.owed), now
        self.owed = waiting if now > deadline else min(self.owed, waiting)
        oldest, weight = min(int(self.owed), 2 * settings.rounds.max_size), 1.0
        if oldest:
            weight = min(max(_BACKLOG_PER_GOOD * self.goods / self.owed, _LEAST_WEIGHT), 1.0)
            self.goods *= 1 - oldest / self.owed
            self.owed -= oldest * (now <= deadline)  # after it, rounds go on until none waits
        return Quota(-(-int(self.credit) // shards), -(-oldest // shards), weight)

    def count(self, entries_learned: int, good_learned: int) -> None:
        left = max(self.credit - entries_learned, 0.0)
        self.credit = min(left + _PER_GOOD * good_learned, _MOST_CREDIT)
        self.goods += good_learned

    def stored(self) -> StoredPace:
        return StoredPace(*astuple(self))

    @classmethod
    def restore(cls, it: StoredPace) -> Self:
        return cls(it.credit, it.began, it.last, it.owed, it.goods)
