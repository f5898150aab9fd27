"""One shard's part of the join window: indexed in memory, and stored in segments."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from covary.join import rules
from covary.join.chains import Chains
from covary.join.keys import group_of
from covary.join.label_sources import LabelSources
from covary.join.ledger import EVICTED, EXPIRED, new_ledger
from covary.join.segments import SegmentLog
from covary.rows import Array
from covary.snapshots.formats import Segment
from covary.snapshots.store import Store


class Cutoff(NamedTuple):
    """The last round whose examples have left the window, and the last whose labels have."""

    examples: int
    labels: int


class NewJoins(NamedTuple):
    """A round's joins: each time that an example was given a class, or another class."""

    ordinals: Array  # of the examples, for `JoinWindow.fetch`
    joins: Array  # `rules.JOIN` records
    labelled_at: Array  # the label's timestamp, or `rules.UNSTATED` if it was assumed
    corrects: Array  # where in these arrays an earlier class is taken back
    corrected: Array  # the `rules.JOIN` records that those take back


class JoinWindow:
    """A round calls `begin`, the methods that it needs in the order written here, then `end`."""

    def __init__(
        self,
        store: Store,
        groups: range,
        sources: LabelSources,
        stored: Sequence[Segment],
        cutoff: Cutoff,
    ) -> None:
        self.sources = sources
        self._examples = Chains(("identity", "key"), rules.EXAMPLE)
        self._verdicts = Chains(("key",), rules.VERDICT)
        self._joins = Chains(("identity", "unit"), rules.JOIN)
        self._chains = {"examples": self._examples, "labels": self._verdicts, "joins": self._joins}
        self._segments = {kind: SegmentLog(store, kind, groups, stored) for kind in self._chains}
        for kind, chains in self._chains.items():
            pieces = self._stored(kind, groups, _by_kind(cutoff)[kind])
            chains.load(pieces, at_most=self._segments[kind].end)
        self.begin(0, 0, cutoff)

    def _stored(self, kind: str, groups: range, cut_through: int) -> Iterator[dict[str, Array]]:
        wanted = ["identity", "key", "unit", "round"] if kind == "examples" else None
        for table in self._segments[kind].scan(wanted):
            columns = {
                name: self.sources.numbers(column) if name == "source" else column.to_numpy()
                for name, column in zip(table.column_names, table.columns, strict=True)
            }
            group = columns["group"] if kind == "joins" else group_of(columns["key"])
            held = (group >= groups[0]) & (group <= groups[-1]) & (columns["round"] > cut_through)
            yield {name: column[held] for name, column in columns.items()}

    def __len__(self) -> int:
        return self._examples.end - self._examples.first

    def begin(self, round: int, expire_through: int, cutoff: Cutoff) -> None:
        """Let go of the rounds that are too old, and then of those for which there is no room."""
        self.ledger = new_ledger()
        self._round, self._base, self._origins = round, 0, np.empty((0, 3), np.int64)
        for limits, entry in (Cutoff(expire_through, expire_through), EXPIRED), (cutoff, EVICTED):
            through = _by_kind(limits)
            ends = {kind: chains.after(through[kind]) for kind, chains in self._chains.items()}
            rules.write_off(self._logs(), ends["examples"], ends["labels"], entry)
            for kind, chains in self._chains.items():
                chains.drop(ends[kind])
                self._segments[kind].forget(through[kind])
        self._base, self._verdicts_base = self._joins.end, self._verdicts.end

    def admit_examples(self, examples: pa.RecordBatch) -> None:
        """Keep every column of those that are not repeats."""
        count, segments = len(examples), self._segments["examples"]
        self._examples.reserve(count)
        self._verdicts.reserve(count)
        self._reserve_joins(count)
        identity, key, unit = (
            examples[name].to_numpy().copy() for name in ("identity", "key", "unit")
        )
        fresh = np.empty(count, np.bool_)
        rules.admit_examples(self._logs(), identity, key, unit, segments.end, fresh)
        examples = examples.append_column("round", pa.array(np.full(count, self._round)))
        segments.append(examples if fresh.all() else examples.filter(fresh), self._round)

    def admit_labels(self, labels: pa.RecordBatch) -> None:
        """Takes any batch with the columns key, label, weight, source, time and timestamp."""
        if not len(labels):
            return
        facts = np.zeros(len(labels), rules.VERDICT)
        facts["label"], facts["timestamp"] = labels["label"], labels["timestamp"]
        facts["weight"] = pc.fill_null(labels["weight"], 1.0)
        facts["stated"] = pc.fill_null(labels["time"].cast(pa.int64()), rules.UNSTATED)
        facts["source"] = self.sources.numbers(pc.fill_null(labels["source"], ""))
        self._verdicts.reserve(len(labels))
        keys, done, room = labels["key"].to_numpy().copy(), 0, len(labels)
        while done < len(labels):  # a URL or a domain may match any number of examples
            self._reserve_joins(room)
            done, room = rules.admit_labels(self._logs(), keys, facts, done), 4 * room

    def assume_good(self, after: int, through: int) -> None:
        """Give the good class to the examples of these rounds that still have no label."""
        start, end = self._examples.after(after), self._examples.after(through)
        if start < end:
            self._reserve_joins(end - start)
            rules.assume_good(self._logs(), start, end)

    def end(self) -> NewJoins:
        for kind, start in ("labels", self._verdicts_base), ("joins", self._base):
            if start < self._chains[kind].end:
                columns = self._chains[kind].columns(start)
                columns["source"] = self.sources.names(columns["source"])
                self._segments[kind].append(pa.record_batch(columns), self._round)
        for kind, segments in self._segments.items():
            segments.spill(keep_warm=kind == "examples")
        joins = self._joins.facts[self._base : self._joins.end]
        example, verdict, before = self._origins[: len(joins)].T
        corrects = np.flatnonzero(before >= 0)
        return NewJoins(
            self._examples.facts["ordinal"][example],
            joins,
            np.where(verdict >= 0, self._verdicts.facts["timestamp"][verdict], rules.UNSTATED),
            corrects,
            self._joins.facts[before[corrects]],
        )

    def journal(self, after: int, through: int) -> tuple[Array, Array]:
        """The examples' ordinals and the joins that these rounds learned, less excluded sources."""
        span = slice(self._joins.after(after), self._joins.after(through))
        joins = self._joins.facts[span]
        identities = self._joins.index.keys[span, rules.IDENTITY].copy()
        found = rules.find(self._examples.index, rules.IDENTITY, identities)
        examples = self._examples.facts[found]
        # An example that is newer than the join only reuses the id of one that has expired.
        usable = joins["learned"] & (found >= 0) & (examples["round"] <= joins["round"])
        usable &= ~rules.restated(self._joins.index, self._joins.facts, span.start, span.stop)

        # Keep an excluded source's label if another source has confirmed it since.
        doubted = np.flatnonzero(usable & self.sources.excluded[joins["source"]])
        keys = self._examples.index.keys[found[doubted], rules.KEY]
        at = rules.find(self._verdicts.index, rules.ONLY, keys)
        verdicts = self._verdicts.facts[at[at >= 0]]
        agrees = verdicts["label"] == joins["label"][doubted[at >= 0]]
        usable[doubted] = False
        usable[doubted[at >= 0]] = agrees & ~self.sources.excluded[verdicts["source"]]
        return examples["ordinal"][usable], joins[usable]

    def fetch(self, ordinals: Array) -> pa.RecordBatch:
        return self._segments["examples"].fetch(ordinals)

    def checkpoint(self, saved_round: int) -> list[Segment]:
        logs = self._segments.values()
        return [segment for log in logs for segment in log.checkpoint(saved_round)]

    def _reserve_joins(self, count: int) -> None:
        self._joins.reserve(count)
        made = self._origins[: self._joins.end - self._base]
        self._origins = np.concatenate([made, np.empty((count, 3), np.int64)])

    def _logs(self) -> rules.Logs:
        return rules.Logs(
            self._examples.index,
            self._examples.facts,
            self._verdicts.index,
            self._verdicts.facts,
            self._joins.index,
            self._joins.facts,
            self.sources.priority,
            self.sources.excluded,
            self.ledger,
            self._round,
            self._origins,
            self._base,
        )


def _by_kind(cutoff: Cutoff) -> dict[str, int]:
    return {"examples": cutoff.examples, "labels": cutoff.labels, "joins": cutoff.examples}
