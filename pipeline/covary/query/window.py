"""Reads the join window of a snapshot from its segments, with no index and no actor.

Labels and overrides that people have given since the snapshot are read from the log of commands.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property
from typing import Any

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from covary.batches import EXAMPLES, PLACE
from covary.commands import Command, GiveLabels
from covary.join.label_sources import LabelSources
from covary.join.logs import NO_LABEL
from covary.join.verdicts import VerdictTable
from covary.join.window import DECIDED_BY
from covary.model.controls import Controls
from covary.query.later import with_later_labels
from covary.query.shapes import AsOf
from covary.rows import Array
from covary.snapshots.formats import Manifest, Segment
from covary.snapshots.parquet import opened
from covary.snapshots.plans import commands_after, commands_of
from covary.snapshots.store import Store

NO_TIME = 365 * 86_400_000
"""A timestamp below this only counts the examples of a file that has no times."""
LAST_TIME = 253_402_000_000_000  # late in 9999; only a broken clock gives more

_TYPES = {field.name: field.type for field in (*EXAMPLES, *PLACE, *DECIDED_BY)} | {
    **dict.fromkeys(["key", "identity", "unit"], pa.uint64()),
    **dict.fromkeys(["round", "model_version", "stated"], pa.int64()),
    **dict.fromkeys(["flagged", "scope"], pa.int8()),
    "probability": pa.float64(),
}
_VERDICT = _TYPES["verdict"]


class StoredWindow:
    def __init__(self, store: Store, manifest: Manifest, threads: int = 4) -> None:
        self._store, self.manifest, self._threads = store, manifest, threads
        self.join = manifest.settings.join
        self.as_of = AsOf(manifest.round, manifest.time)
        self.has_verdicts = self.join.key != "id" and manifest.settings.predictions.verdicts

    @cached_property
    def later(self) -> list[Command]:
        """The commands that are logged, and that this snapshot does not hold."""
        return commands_after(self._store, self.manifest.round)

    @cached_property
    def controls(self) -> Controls:
        return Controls.restore(self.manifest.progress.controls).with_overrides(self.later)

    def labelled_bad(self) -> list[str]:
        """The URLs that people have called bad within the window, whatever has been said since."""
        progress = self.manifest.progress
        given = commands_after(self._store, min(progress.label_cutoff, progress.example_cutoff))
        bad = (it for it in given if isinstance(it, GiveLabels) and it.action == "bad")
        return [subject.url for it in bad for subject in it.subjects if subject.url]

    def commands(self, rounds: Iterable[int]) -> list[Command]:
        return commands_of(self._store, rounds)

    def scan(
        self,
        kind: str,
        by: Sequence[str],
        choose: Callable[[pa.Table], Any],
        columns: Sequence[str],
    ) -> Iterator[pa.Table]:
        """The `columns` of the held rows that `choose` marks, given the columns in `by`.

        The newest segments come first, since a running pipeline soon replaces those. A column that
        a segment lacks is null.
        """
        yield _conformed(pa.table({}), columns)
        progress = self.manifest.progress
        cutoff = progress.label_cutoff if kind == "labels" else progress.example_cutoff

        def read(segment: Segment) -> pa.Table | None:
            with opened(self._store, segment.file) as file:
                rows = np.flatnonzero(choose(_conformed(file.read([*by], False), by)))
                if not len(rows):
                    return None
                # Only the last row group is short, so a row's place among those read is simple.
                groups, nth = np.unique(rows // segment.group_rows, return_inverse=True)
                whole = file.read_row_groups(groups.tolist(), [*{*columns, "round"}], False)
            chosen = whole.take(nth * segment.group_rows + rows % segment.group_rows)
            return _conformed(chosen.filter(chosen["round"].to_numpy() > cutoff), columns)

        segments = [it for it in self.manifest.segments if it.kind == kind]
        segments.sort(key=lambda it: (-it.last_round, it.first_group))
        with ThreadPoolExecutor(self._threads) as pool:
            yield from filter(None, pool.map(read, segments))

    def verdicts(self, examples: pa.Table) -> pa.StructArray:
        """The verdict now in force for each URL. Where there are none, each example's label."""
        stored = self._stored_verdicts(examples)
        if not (later := [it for it in self.later if isinstance(it, GiveLabels)]):
            return stored
        return with_later_labels(stored, examples, later, self.join)

    def _stored_verdicts(self, examples: pa.Table) -> pa.StructArray:
        if not self.has_verdicts:
            return self._joined(examples["identity"].combine_chunks())
        # With no id, so that a label that one of them carried counts too.
        urls = examples["url"].combine_chunks()
        found = self._table.decide(
            pa.record_batch({"id": pa.nulls(len(urls), urls.type), "url": urls})
        )
        return pa.nulls(len(urls), _VERDICT) if found is None else found

    def overrides(self, urls: pa.ChunkedArray) -> pa.StringArray:
        rules = self.controls.overrides.match(urls.combine_chunks())
        return pa.array(rules, pa.string()) if rules else pa.nulls(len(urls), pa.string())

    @cached_property
    def _table(self) -> VerdictTable:
        manifest = self.manifest
        table = VerdictTable(manifest.settings, LabelSources(self.join, self.controls.excluded))
        table.load(self._store, manifest.segments, manifest.progress.label_cutoff)
        return table

    def _joined(self, identities: pa.Array) -> pa.StructArray:
        if not len(identities):
            return pa.nulls(0, _VERDICT)
        wanted = Members(identities.drop_null().to_numpy())
        columns = ["identity", "label", "source", "round"]
        found = self.scan("joins", ["identity"], lambda it: wanted.hold(it["identity"]), columns)
        joins = newest_first(pa.concat_tables(found), "round")
        last = joins.take(pc.index_in(identities, joins["identity"].combine_chunks()))
        label, source = (last[name].combine_chunks() for name in ("label", "source"))
        void = pc.is_in(source, pa.array([None, *self.controls.excluded], pa.string()))
        void = pc.or_(void, pc.equal(label.fill_null(NO_LABEL), NO_LABEL))
        return pa.StructArray.from_arrays([label, source], ["label", "source"], mask=void)


class Members:
    """A set of hashes to test whole columns against. `is_in` would build it anew for each."""

    def __init__(self, hashes: Array) -> None:
        self._sorted = np.unique(hashes)
        self._maybe = np.zeros(2**20, np.bool_)
        self._maybe[self._sorted & np.uint64(2**20 - 1)] = True

    def hold(self, column: Any) -> Array:
        hashes = np.asarray(column)
        found = self._maybe[hashes & np.uint64(2**20 - 1)]
        places = np.minimum(self._sorted.searchsorted(hashes[found]), len(self._sorted) - 1)
        found[found] = self._sorted[places] == hashes[found]
        return found


def newest_first(rows: pa.Table, *keys: str) -> pa.Table:
    """Rows with equal keys come in the reverse of their stored order."""
    return rows.take(np.lexsort([rows[key].to_numpy() for key in reversed(keys)])[::-1])


def published_labels(examples: pa.Table) -> Array:
    """Whether each was flagged. The stored `flagged` leaves verdicts out."""
    decided = pc.struct_field(examples["verdict"], "label")
    return pc.coalesce(decided, examples["flagged"]).to_numpy() == 1


def times_of(examples: pa.Table) -> Array:
    """In seconds, or NaN: when each came, or failing that the time that it states."""
    came, stated = examples["timestamp"].to_numpy(), examples["time"].cast(pa.int64()).to_numpy()
    times = np.where(came < NO_TIME, stated, came)
    return np.where(times < LAST_TIME, times, np.nan) / 1000


def as_dicts(rows: pa.Table) -> list[dict[str, Any]]:
    return [
        row | {"context": row["context"] and msgspec.json.decode(row["context"])}
        for row in rows.to_pylist()
    ]


def _conformed(table: pa.Table, names: Sequence[str]) -> pa.Table:
    there = table.column_names
    return pa.table({n: table[n] if n in there else pa.nulls(len(table), _TYPES[n]) for n in names})
