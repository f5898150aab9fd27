"""The append-only logs that are all of the join's state, so that loading them restores it exactly.

- examples: each distinct one, in the order of arrival.
- verdicts: each label that came into force for its key. The newest for a key is in force.
- joins: each time that an example's class was set or changed. This is the journal.
- entries: each URL that a label named, and whether the learners have had it yet.
"""

from typing import NamedTuple

import numpy as np

from covary.jit import lean
from covary.join.chains import Index, newest
from covary.rows import Array

EXAMPLE = np.dtype([("round", "i8"), ("unit", "u8"), ("ordinal", "i8")])
VERDICT = np.dtype(
    [
        ("round", "i8"),
        ("timestamp", "i8"),
        ("stated", "i8"),  # the label's own time, or UNSTATED
        ("weight", "f8"),
        ("event", "u4"),  # a hash of the label's id: it must not decide that very example
        ("source", "i2"),
        ("label", "i1"),
        ("scope", "i1"),
        ("early", "?"),  # it is direct, and no example has met it yet
        ("news", "?"),  # it is indirect, and may change the class of examples that are held
    ]
)
JOIN = np.dtype(
    [
        ("round", "i8"),
        ("weight", "f8"),
        ("source", "i2"),
        ("label", "i1"),
        ("scope", "i1"),
        ("group", "u1"),
        ("learned", "?"),  # it taught something that its unit had not
    ]
)
ENTRY = np.dtype(
    [
        ("round", "i8"),
        ("ordinal", "i8"),
        ("key", "u8"),  # of its verdict
        ("weight", "f8"),
        ("source", "i2"),
        ("label", "i1"),
        ("state", "i1"),
    ]
)
UNSTATED = np.iinfo(np.int64).min
ASSUMPTION = 0  # the source of an assumed label
NO_LABEL = -1  # in a record that takes an earlier one back

# An entry waits, is taught, and is then known. Or else an example with its URL was learned instead.
WAITS, TAUGHT, KNOWN, BY_JOIN = range(4)

# Chains. Examples are found by identity and by key, joins by identity and by unit. Verdicts have
# one chain, by key, and so have entries, by unit.
IDENTITY, KEY, UNIT, ONLY = 0, 1, 1, 0

# The columns of `Logs.origins`.
OF_EXAMPLE, CORRECTS, LABELLED_AT, LABEL_KEY = range(4)


class Logs(NamedTuple):
    """One shard's logs as kernels take them: an index of each, and its records."""

    examples: Index
    example: Array
    verdicts: Index
    verdict: Array
    joins: Index
    join: Array
    entries: Index
    entry: Array
    table: Index  # the verdicts of every shard, up to the round before
    tabled: Array
    direct: int  # the scope of `join.key`
    chain_of: Array  # by scope: the examples' chain, or −1
    priority: Array  # by source
    excluded: Array  # by source
    ledger: Array
    round: int
    origins: Array  # a row for each join from `base` on
    base: int


@lean
def in_force(index: Index, verdicts: Array, excluded: Array, key: np.uint64) -> int:
    """The verdict for a key, or −1 if there is none, it is retracted or its source is excluded."""
    at = newest(index, ONLY, key)
    if at < 0 or verdicts[at].label == NO_LABEL or excluded[verdicts[at].source]:
        return -1
    return at


@lean
def rank(priority: Array, source: int, scope: int) -> int:
    """The higher priority wins, and then the narrower scope."""
    return 4 * priority[source] + scope


@lean
def taught(logs: Logs, unit: np.uint64, label: int) -> bool:
    """Whether this is the last label that the learners were given for a unit, or will be given."""
    joined, listed = newest(logs.joins, UNIT, unit), newest(logs.entries, ONLY, unit)
    if listed >= 0:
        entry = logs.entry[listed]
        # A round adds its entries after its joins.
        if joined < 0 or (entry.round >= logs.join[joined].round and entry.state != BY_JOIN):
            return entry.label == label
    if joined < 0:
        return False
    return logs.join[joined].label == label and not logs.excluded[logs.join[joined].source]
