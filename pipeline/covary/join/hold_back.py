"""Keeps one label from condemning a host or a domain that has much good traffic."""

from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from covary.features.urls import normalise
from covary.jit import kernel, u
from covary.join.keys import DOMAIN, HOST, URL, hashes_of, label_keys
from covary.join.logs import NO_LABEL
from covary.join.rules import HELD, NARROWED, NOT_HELD
from covary.rows import Array
from covary.settings.pipeline import JoinSettings
from covary.state import State

_BUCKETS, _WAYS = 2**15, 4
_MOST = 1_000_000  # so that a site which has gone quiet gives up its slot in the end
_PAGE = r"^(?:[^/]*//)?[^/?]*[/?]."  # a normalised URL that goes on past its host

HELD_LABELS = pa.schema(
    [("url", pa.string()), ("source", pa.string()), ("good", pa.int64()), ("narrowed", pa.bool_())]
)


class GoodCounts(NamedTuple):
    """How many good examples some hosts and domains have gained. A correction makes it negative."""

    hashes: Array
    counts: Array

    @staticmethod
    def of(hashes: Array, counts: Array) -> "GoodCounts":
        """From each example's hashes in every scope, and its count."""
        sub = hashes[:, HOST] != hashes[:, DOMAIN]
        both = np.concatenate([hashes[:, DOMAIN], hashes[sub, HOST]])
        return GoodCounts(both, np.concatenate([counts, counts[sub]])).summed()

    def summed(self) -> "GoodCounts":
        hashes, which = np.unique(self.hashes, return_inverse=True)
        return GoodCounts(hashes, np.bincount(which, self.counts, len(hashes)).astype(np.int64))


class GoodTraffic:
    """Counts good examples for the busiest hosts and domains, in fixed memory.

    Each bucket is a Misra–Gries summary. So it may miss good examples, but never invents any.
    No correction takes a count back below `enough`, or listing a busy page would expose its site.
    """

    def __init__(self, enough: int) -> None:
        self._enough = enough
        self._hashes = np.zeros((_BUCKETS, _WAYS), np.uint64)
        self._counts = np.zeros((_BUCKETS, _WAYS), np.int64)

    def add(self, gained: GoodCounts) -> None:
        _add(self._hashes, self._counts, self._enough, *map(np.array, gained))

    def count(self, hashes: Array) -> Array:
        buckets = hashes % u(_BUCKETS)
        return (self._counts[buckets] * (self._hashes[buckets] == hashes[:, None])).sum(axis=1)

    def state(self) -> State:
        slots = np.flatnonzero(self._counts)
        columns = {
            "slot": slots,
            "hash": self._hashes.take(slots),
            "count": self._counts.take(slots),
        }
        return {"counts": pa.table(columns)} if len(slots) else {}

    def load(self, state: State) -> None:
        for table in state.values():
            self._hashes.put(table["slot"], table["hash"])
            self._counts.put(table["slot"], table["count"])


@kernel
def _add(hashes: Array, counts: Array, enough: int, new_hashes: Array, gains: Array) -> None:
    for i in range(len(gains)):
        held, count = hashes[new_hashes[i] % u(_BUCKETS)], counts[new_hashes[i] % u(_BUCKETS)]
        own, least = -1, 0
        for way in range(_WAYS):
            own = way if count[way] and held[way] == new_hashes[i] else own
            least = way if count[way] < count[least] else least
        if own >= 0:
            count[own] = min(max(count[own] + gains[i], enough * (count[own] >= enough)), _MOST)
        elif gains[i] > 0:
            paid = min(gains[i], count[least])
            for way in range(_WAYS):
                count[way] -= paid
            if gains[i] > paid:
                held[least], count[least] = new_hashes[i], gains[i] - paid


def hold_back(
    labels: pa.RecordBatch, traffic: GoodTraffic, join: JoinSettings
) -> tuple[pa.RecordBatch, Array, pa.RecordBatch | None]:
    """The labels, what was made of each, and the `HELD_LABELS`.

    Under `join.key = "domain"` a label that names a page is narrowed to that page, as is its
    retraction. Any other is held back whole.
    """
    held, covers = np.full(len(labels), NOT_HELD, np.int8), labels["covers"].to_numpy()
    if not join.hold_back or not (covers <= HOST).any():
        return labels, held, None
    label = np.where(labels["retract"].fill_null(False), NO_LABEL, labels["label"].fill_null(0))
    trusted = pc.is_in(labels["source"], pa.array(join.trusted, pa.string()))
    rows = np.flatnonzero((covers <= HOST) & (label != 0) & ~np.array(trusted))
    hashes = hashes_of(labels.take(rows), join)
    good = traffic.count(hashes[np.arange(len(rows)), covers[rows]])
    rows, hashes, good = (column[good >= join.hold_back] for column in (rows, hashes, good))
    if not len(rows):
        return labels, held, None

    chosen = labels.take(rows)
    page = np.array(pc.match_substring_regex(normalise(chosen["url"]), _PAGE))
    narrowed = (join.key == "domain") & (
        np.array(chosen["own"]) | page & np.array(chosen["scope"].is_null())
    )
    held[rows] = np.where(narrowed, NARROWED, HELD)
    covers, keys = covers.copy(), labels["key"].to_numpy().copy()
    covers[rows[narrowed]] = URL
    keys[rows] = label_keys(hashes, covers[rows], join.key)
    for name, column in ("covers", covers), ("key", keys):
        labels = labels.set_column(labels.schema.get_field_index(name), name, pa.array(column))
    shown = pa.record_batch(
        [chosen["url"], chosen["source"].fill_null(""), good, narrowed], schema=HELD_LABELS
    )
    return labels, held, shown.filter(label[rows] == 1)
