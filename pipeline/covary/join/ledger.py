"""Where every example and every label went."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from covary.rows import Array

EXAMPLES = ("accepted", "joined", "assumed", "waiting", "expired", "evicted", "repeated")
LABELS = (
    "received",
    "joined",
    "waiting",
    "orphaned",
    "duplicate",
    "conflicting",
    "excluded",
    "indirect",
    "held_back",
    "retractions",
)
"""In each account the first entry is the sum of the others."""

_BESIDE = ("reversed", "learned", "entries_learned", "entries_waiting", "entries_dropped")

# Positions in a ledger, which is one array so that kernels can post to it and shards' can be added.
(
    ACCEPTED,
    JOINED,
    ASSUMED,
    WAITING,
    EXPIRED,
    EVICTED,
    REPEATED,
    RECEIVED,
    MATCHED,
    EARLY,
    ORPHANED,
    DUPLICATE,
    CONFLICTING,
    EXCLUDED,
    INDIRECT,
    HELD_BACK,
    RETRACTIONS,
    REVERSED,  # the conflicting labels that prevailed
    LEARNED,
    ENTRIES_LEARNED,
    ENTRIES_WAITING,
    ENTRIES_DROPPED,
) = range(22)


def new_ledger() -> Array:
    return np.zeros(ENTRIES_DROPPED + 1, np.int64)


def balances(ledger: Array) -> bool:
    accounts = ledger[ACCEPTED:RECEIVED], ledger[RECEIVED:REVERSED]
    return all(account[0] == account[1:].sum() and account.min() >= 0 for account in accounts)


def named(ledger: Array | list[int]) -> dict[str, Any]:
    counts = [int(count) for count in ledger]
    return {
        "examples": dict(zip(EXAMPLES, counts[ACCEPTED:RECEIVED], strict=True)),
        "labels": dict(zip((*LABELS, *_BESIDE), counts[RECEIVED:], strict=True)),
    }


def from_names(counts: Mapping[str, Mapping[str, int]]) -> list[int]:
    """The reverse of `named`. An entry that is newer than the counts is 0."""
    accounts = named(new_ledger()).items()
    return [
        counts.get(account, {}).get(entry, 0) for account, entries in accounts for entry in entries
    ]
