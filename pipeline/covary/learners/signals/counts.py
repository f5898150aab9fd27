"""A table of fixed size that counts keys by class, and keeps the frequent ones.

A key may lie in either slot of a pair, where a tag tells it from other keys. A new key takes the
slot with the lower count. So a full table loses rare keys, and does not mix them into the others.
"""

import numpy as np
import pyarrow as pa

from covary.jit import inner, u
from covary.learners.tables import column
from covary.numeric.simd import prefetch
from covary.rows import Array

GOOD, BAD = range(2)

# `followers` is for the character models: how many distinct letters have come after a run.
_SLOT = np.dtype([("tag", "u4"), ("count", "f4", 2), ("followers", "u2", 2)])
_FORGOTTEN = 1 / 64  # a count that decays below this is dropped


def new_table(bits: int) -> Array:
    return np.zeros(1 << bits, _SLOT)


def stored(table: Array) -> pa.Table:
    slots = np.flatnonzero(table["tag"]).astype(np.int32)
    columns = {"slot": slots, "tag": table["tag"][slots]}
    for kind, name in enumerate(("good", "bad")):
        columns[name] = table["count"][slots, kind]
        columns[f"{name}_followers"] = table["followers"][slots, kind]
    return pa.table(columns)


def load(table: Array, state: pa.Table) -> None:
    for piece in state.to_batches(1 << 16):
        slots = column(piece, "slot")
        table["tag"][slots] = column(piece, "tag")
        for kind, name in enumerate(("good", "bad")):
            table["count"][slots, kind] = column(piece, name)
            table["followers"][slots, kind] = column(piece, f"{name}_followers")


@inner
def _home(table: Array, key: np.uint64) -> np.uint64:
    return key >> u(32) & u(len(table) - 2)


@inner
def _tag(key: np.uint64) -> np.uint32:
    return np.uint32(key | u(1))  # an empty slot has 0


@inner
def expect(table: Array, key: np.uint64) -> None:
    """Start to fetch the key's slots."""
    prefetch(table, np.int64(_home(table, key)))


@inner
def find(table: Array, key: np.uint64) -> tuple[np.uint64, bool]:
    """A slot, and whether it holds the key."""
    slot = _home(table, key)
    slot += u(table[slot + u(1)]["tag"] == _tag(key))
    return slot, table[slot]["tag"] == _tag(key)


@inner
def claim(table: Array, key: np.uint64) -> np.uint64:
    """The key's slot, which is cleared if the key is new."""
    slot, found = find(table, key)
    if not found:
        one, other = table[slot]["count"], table[slot + u(1)]["count"]
        slot += u(other[GOOD] + other[BAD] < one[GOOD] + one[BAD])
        entry = table[slot]
        entry["tag"] = _tag(key)
        entry["count"][GOOD] = entry["count"][BAD] = 0
        entry["followers"][GOOD] = entry["followers"][BAD] = 0
    return slot


@inner
def decay(table: Array, kind: int, rho: float) -> None:
    """Multiply one class's counts by ρ."""
    for slot in range(len(table)):
        entry = table[slot]
        if entry["count"][kind]:
            entry["count"][kind] *= rho
            if entry["count"][kind] < _FORGOTTEN:
                entry["count"][kind] = entry["followers"][kind] = 0
                if not entry["count"][1 - kind]:
                    entry["tag"] = entry["followers"][1 - kind] = 0
