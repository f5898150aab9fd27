"""Slots number the few features in use, so that work on them needs only small, dense arrays."""

import numpy as np

from covary.jit import inner, kernel, u
from covary.numeric.simd import prefetch
from covary.numeric.sparse import AHEAD, read_only
from covary.rows import Array, Rows

_MANY = 2**17


def empty_index(capacity: int) -> Array:
    """An open-addressing hash table for `capacity` features. It holds their slots, or −1."""
    return np.full(1 << (capacity * 3 // 2).bit_length(), -1, np.int32)


@inner
def home(index: Array, feature: int) -> int:
    """Where the search for a feature begins, in a table whose length is a power of two."""
    return u(feature * 0x9E3779B1 >> 15) & u(len(index) - 1)


@inner
def place(index: Array, features: Array, feature: int) -> int:
    """Where the index holds the feature's slot, or would. `features`, by slot, is not empty."""
    at = home(index, feature)
    # One test for "taken, by another", which is seldom true. Either half alone is unpredictable.
    while min(index[at] + 1, features[u(max(index[at], 0))] ^ feature) > 0:
        at = (at + u(1)) & u(len(index) - 1)
    return at


@kernel
def enrol(index: Array, features: Array, indices: Array, slots: Array) -> int:
    """Fill an empty index, giving slots in order of appearance. Returns how many it gave, or −1 if
    the index is too small."""
    count, last = np.uint32(0), len(indices) - 1
    for p in range(len(indices)):
        prefetch(index, home(index, indices[u(min(p + AHEAD, last))]))
        # Whether a feature is new cannot be predicted, so no branch asks. It is put in the next
        # slot in any case, and an empty place, whose −1 is huge when unsigned, leads there.
        feature = features[count] = indices[p]
        at = home(index, feature)
        slot = min(np.uint32(index[at]), count)
        while features[slot] != feature:
            at = (at + u(1)) & u(len(index) - 1)
            slot = min(np.uint32(index[at]), count)
        index[at] = slots[p] = slot
        count = np.uint32(count + (slot == count))
        if 4 * count > 3 * len(index):
            return -1
    return int(count)


def localise(rows: Rows, known: Array | None = None) -> tuple[Array, Rows]:
    """The distinct features, `known` ones first, and the rows with positions among those."""
    indices = rows.indices if known is None else np.concatenate([known, rows.indices])
    indices = read_only(indices, np.int32)
    features, slots = np.empty_like(indices), np.empty_like(indices)
    count = -1
    if len(indices) > _MANY:  # most features recur, and a smaller index stays in the cache
        count = enrol(empty_index(len(indices) // 4), features, indices, slots)
    if count < 0:
        count = enrol(empty_index(len(indices)), features, indices, slots)
    return features[:count], Rows(rows.indptr, slots[len(slots) - len(rows.indices) :], rows.values)


def slots_of(features: Array, known: Array) -> Array:
    """Each feature's position among the known, or their number if it is not one of them."""
    query = Rows(np.array([0, len(features)]), features, np.empty(0))
    return np.minimum(localise(query, known)[1].indices, len(known))
