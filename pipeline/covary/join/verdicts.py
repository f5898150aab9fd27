"""The verdicts of every shard in one table, of which each scorer holds a copy.

It is not stored by itself: it is the union of the shards' logs of verdicts, which are.
"""

import copy
from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import Self

import numpy as np
import pyarrow as pa

from covary.jit import kernel
from covary.join.chains import Chains, Index
from covary.join.keys import DIRECT, EVENT, NAME_BITS, event_marks, hashes_of, names_of
from covary.join.label_sources import LabelSources
from covary.join.logs import ONLY, VERDICT, in_force, rank
from covary.join.segments import SegmentLog, columns_of
from covary.rows import Array
from covary.settings.pipeline import KEY_GROUPS, PipelineSettings
from covary.snapshots.formats import File, Segment
from covary.snapshots.parquet import read_table
from covary.snapshots.store import Store

SegmentCache = dict[File, pa.Table]
"""Label segments that have been read and checked, for a reader that follows a state."""


class VerdictTable:
    """It holds indirect verdicts for the join, and with `predictions.verdicts` the direct too."""

    def __init__(self, settings: PipelineSettings, sources: LabelSources) -> None:
        self._join, self._sources = settings.join, sources
        self._decides = settings.predictions.verdicts and settings.join.key != "id"
        self.chains = Chains(("key",), VERDICT)

    def load(
        self,
        store: Store,
        stored: Sequence[Segment],
        cutoff: int,
        cache: SegmentCache | None = None,
    ) -> None:
        """With a `cache`, it reads only new segments, and drops those that are not `stored`."""
        if self._join.key != "id":
            log = SegmentLog(store, "labels", range(KEY_GROUPS), stored)
            tables = log.scan() if cache is None else _through(cache, store, log.sealed)
            pieces = (self._wanted(table, cutoff) for table in tables)
            self.chains.load(pieces, log.end if self._decides else 0)

    def excluding(self, names: Collection[str]) -> Self:
        """A view of the same verdicts, in which these label sources alone are excluded."""
        view = copy.copy(self)
        view._sources = copy.deepcopy(self._sources)
        view._sources.exclude(names)
        return view

    def share(self, verdicts: pa.RecordBatch) -> pa.RecordBatch | None:
        """What the other shards need of one shard's new verdicts."""
        if self._join.key == "id":
            return None
        if not self._decides:
            verdicts = verdicts.filter(verdicts["scope"].to_numpy() != DIRECT[self._join.key])
        return verdicts if len(verdicts) else None

    def add(self, shares: Iterable[pa.RecordBatch]) -> None:
        for share in shares:
            self.chains.extend(self._wanted(share, 0))

    def _wanted(self, verdicts: pa.Table | pa.RecordBatch, cutoff: int) -> dict[str, Array]:
        columns = columns_of(verdicts, self._sources, DIRECT[self._join.key])
        wanted = self._decides | (columns["scope"] != DIRECT[self._join.key])
        columns["key"] = columns["key"] & NAME_BITS
        wanted &= columns["round"] > cutoff
        return {name: column[wanted] for name, column in columns.items()}

    def expire(self, cutoff: int) -> None:
        self.chains.drop(self.chains.after(cutoff))

    def news(self, round: int) -> Array:
        """The positions of a round's indirect verdicts, in an order that no reload changes."""
        start = self.chains.after(round - 1)
        found = start + np.flatnonzero(self.chains.facts["news"][start : self.chains.end])
        return found[np.argsort(self.chains.index.keys[found, ONLY], kind="stable")]

    def decide(self, examples: pa.RecordBatch) -> pa.StructArray | None:
        """The verdict that decides each example, or null. None if there is not one."""
        if not self._decides or self.chains.first == self.chains.end:
            return None
        hashes, sources, facts = hashes_of(examples, self._join), self._sources, self.chains.facts
        names, events = names_of(hashes, self._join.key), event_marks(hashes[:, EVENT])
        found = _best(self.chains.index, facts, sources.priority, sources.excluded, names, events)
        none = (found < 0) | examples["url"].is_null().to_numpy(zero_copy_only=False)
        if none.all():
            return None
        verdicts = facts[np.where(none, found.max(), found)]
        fields = pa.array(verdicts["label"]), sources.names(verdicts["source"])
        return pa.StructArray.from_arrays(fields, ["label", "source"], mask=pa.array(none))


def _through(cache: SegmentCache, store: Store, segments: Sequence[Segment]) -> Iterator[pa.Table]:
    """In the order of `SegmentLog.scan`."""
    files = [segment.file for segment in sorted(segments, key=lambda it: it.first_group)]
    for file in cache.keys() - files:
        del cache[file]
    for file in files:
        if file not in cache:
            cache[file] = read_table(store, file)
        yield cache[file]


@kernel
def _best(
    table: Index, verdicts: Array, priority: Array, excluded: Array, names: Array, events: Array
) -> Array:
    found = np.full(len(names), -1, np.int64)
    for i in range(len(names)):
        highest = 0
        for scope in range(EVENT):  # a label by id is the example's own
            at = in_force(table, verdicts, excluded, names[i, scope])
            if at >= 0 and verdicts[at].event != events[i]:
                own = rank(priority, verdicts[at].source, scope)
                if found[i] < 0 or own > highest:
                    found[i], highest = at, own
    return found
