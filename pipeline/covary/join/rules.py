"""The rules by which labels meet examples, over three append-only logs.

- examples: each distinct one, in the order of arrival.
- verdicts: each label that came into force for its key. The newest for a key is in force.
- joins: each time that an example's class was set or changed. This is the journal.

Nothing else is kept, so loading the logs restores the join exactly.
"""

from typing import NamedTuple

import numpy as np

from covary.jit import kernel, lean
from covary.join.chains import END, FIRST, Index, link, newest, older
from covary.join.ledger import (
    ACCEPTED,
    ASSUMED,
    CONFLICTING,
    DUPLICATE,
    EARLY,
    EXCLUDED,
    JOINED,
    LEARNED,
    MATCHED,
    ORPHANED,
    RECEIVED,
    REPEATED,
    REVERSED,
    WAITING,
)
from covary.rows import Array

EXAMPLE = np.dtype([("round", "i8"), ("unit", "u8"), ("ordinal", "i8")])
VERDICT = np.dtype(
    [
        ("round", "i8"),
        ("timestamp", "i8"),
        ("stated", "i8"),  # the label's own time, or UNSTATED
        ("weight", "f8"),
        ("source", "i2"),
        ("label", "i1"),
        ("early", "?"),  # no example has met it yet
    ]
)
JOIN = np.dtype(
    [
        ("round", "i8"),
        ("weight", "f8"),
        ("source", "i2"),
        ("label", "i1"),
        ("group", "u1"),
        ("learned", "?"),  # it taught something that its unit had not
    ]
)
UNSTATED = np.iinfo(np.int64).min
ASSUMPTION = 0  # the source of an assumed label

# Chains. Examples are found by identity and by key, joins by identity and by unit, verdicts by key.
IDENTITY, KEY, UNIT, ONLY = 0, 1, 1, 0


class Logs(NamedTuple):
    examples: Index
    example: Array
    verdicts: Index
    verdict: Array
    joins: Index
    join: Array
    priority: Array  # by source
    excluded: Array  # by source
    ledger: Array
    round: int
    # For each join from `base` on: its example, its verdict, and the join that it corrects, or −1.
    origins: Array
    base: int


@lean
def _outcome(logs: Logs, example: int) -> int:
    """The join that gives an example its class now, or −1."""
    at = newest(logs.joins, IDENTITY, logs.examples.keys[example, IDENTITY])
    # An older one belongs to an expired example with the same id.
    return at if at >= 0 and logs.join[at].round >= logs.example[example].round else -1


@lean
def _labelled(logs: Logs, example: int) -> bool:
    at = _outcome(logs, example)
    return at >= 0 and logs.join[at].source != ASSUMPTION


@lean
def _gives_way(logs: Logs, at: int, label: int, source: int) -> bool:
    """Whether a label overrules a join, which keeps its priority after its verdict expires."""
    join = logs.join[at]
    outranks = logs.priority[join.source] > logs.priority[source]
    return logs.excluded[join.source] or (join.label != label and not outranks)


@lean
def _join(logs: Logs, example: int, verdict: int) -> None:
    """Give an example a verdict's class, or with −1 assume that it is good."""
    label, source, weight = 0, ASSUMPTION, 1.0
    if verdict >= 0:
        given = logs.verdict[verdict]
        label, source, weight = given.label, given.source, given.weight

    before = _outcome(logs, example)
    if before < 0:
        logs.ledger[WAITING] -= 1
    elif logs.join[before].source == ASSUMPTION:
        logs.ledger[ASSUMED] -= 1
    elif _gives_way(logs, before, label, source):
        logs.ledger[JOINED] -= 1
    else:
        return
    logs.ledger[JOINED if verdict >= 0 else ASSUMED] += 1

    unit = logs.example[example].unit
    taught = newest(logs.joins, UNIT, unit)
    learned = taught < 0 or logs.join[taught].label != label
    learned = learned or logs.excluded[logs.join[taught].source]
    logs.ledger[LEARNED] += learned

    at = logs.joins.bounds[END]
    logs.joins.keys[at, IDENTITY] = logs.examples.keys[example, IDENTITY]
    logs.joins.keys[at, UNIT] = unit
    join = logs.join[at]
    join.round, join.weight, join.source, join.label = logs.round, weight, source, label
    join.group, join.learned = logs.examples.keys[example, KEY] >> np.uint64(57), learned
    link(logs.joins, 1)
    origin = logs.origins[at - logs.base]
    origin[0], origin[1], origin[2] = example, verdict, before


@lean
def _enforce(logs: Logs, key: np.uint64, facts: Array, row: int, early: bool) -> int:
    """Put a verdict in force."""
    at = logs.verdicts.bounds[END]
    logs.verdicts.keys[at, ONLY] = key
    logs.verdict[at] = facts[row]
    logs.verdict[at].round, logs.verdict[at].early = logs.round, early
    link(logs.verdicts, 1)
    return at


@lean
def admit_examples(
    logs: Logs, identities: Array, keys: Array, units: Array, ordinal: int, fresh: Array
) -> None:
    """Marks in `fresh` those that are not repeats; they are numbered from `ordinal`."""
    for i in range(len(keys)):
        logs.ledger[ACCEPTED] += 1
        fresh[i] = newest(logs.examples, IDENTITY, identities[i]) < 0
        logs.ledger[WAITING if fresh[i] else REPEATED] += 1
        if not fresh[i]:
            continue
        at = logs.examples.bounds[END]
        logs.examples.keys[at, IDENTITY], logs.examples.keys[at, KEY] = identities[i], keys[i]
        example = logs.example[at]
        example.round, example.unit, example.ordinal = logs.round, units[i], ordinal
        link(logs.examples, 1)
        ordinal += 1

        verdict = newest(logs.verdicts, ONLY, keys[i])
        if verdict >= 0 and not logs.excluded[logs.verdict[verdict].source]:
            if logs.verdict[verdict].early:
                logs.ledger[EARLY] -= 1
                logs.ledger[MATCHED] += 1
                verdict = _enforce(logs, keys[i], logs.verdict, verdict, False)
            _join(logs, at, verdict)


@lean
def admit_labels(logs: Logs, keys: Array, labels: Array, start: int) -> int:
    """Stops before a label whose joins may not fit, and returns how far it got."""
    for i in range(start, len(keys)):
        label = labels[i]
        standing = newest(logs.verdicts, ONLY, keys[i])
        match = newest(logs.examples, KEY, keys[i])
        # The verdict in force is void if its source is excluded, or was when the example came.
        void = standing >= 0 and (
            logs.excluded[logs.verdict[standing].source]
            or (match >= 0 and not _labelled(logs, match))
        )

        lead = 0
        if logs.excluded[label.source]:
            entry, stands = EXCLUDED, False
        elif standing < 0 or void:
            entry, stands = MATCHED if match >= 0 else EARLY, True
        else:
            old = logs.verdict[standing]
            entry = DUPLICATE if old.label == label.label else CONFLICTING
            lead = logs.priority[label.source] - logs.priority[old.source]
            stale = UNSTATED < label.stated < old.stated
            stands = lead > 0 or (lead == 0 and not stale)

        rejoins = stands and (entry != DUPLICATE or lead > 0)  # which may outrank more joins
        if rejoins and not _fits(logs, match):
            return i
        logs.ledger[RECEIVED] += 1
        logs.ledger[entry] += 1
        early = standing >= 0 and logs.verdict[standing].early
        if not stands:
            if entry == DUPLICATE:  # outranked, but it gives the one in force a new window
                _enforce(logs, keys[i], logs.verdict, standing, early)
            continue
        if void:
            logs.ledger[EARLY] -= early
            logs.ledger[EXCLUDED] += early
        logs.ledger[REVERSED] += entry == CONFLICTING
        verdict = _enforce(logs, keys[i], labels, i, entry == EARLY or (early and not void))
        while rejoins and match >= 0:
            _join(logs, match, verdict)
            match = older(logs.examples, KEY, match)
    return len(keys)


@lean
def _fits(logs: Logs, match: int) -> bool:
    end = logs.joins.bounds[END]
    room = min(len(logs.join), logs.base + len(logs.origins)) - end
    while match >= 0 and room >= 0:
        room -= 1
        match = older(logs.examples, KEY, match)
    return room >= 0


@lean
def assume_good(logs: Logs, start: int, end: int) -> None:
    for example in range(start, end):
        if _outcome(logs, example) < 0:
            _join(logs, example, -1)


@lean
def write_off(logs: Logs, examples: int, verdicts: int, entry: int) -> None:
    """Post the loss of the examples and verdicts before the given positions."""
    for example in range(logs.examples.bounds[FIRST], examples):
        if _outcome(logs, example) < 0:
            logs.ledger[WAITING] -= 1
            logs.ledger[entry] += 1
    for at in range(logs.verdicts.bounds[FIRST], verdicts):
        if (
            logs.verdict[at].early
            and newest(logs.verdicts, ONLY, logs.verdicts.keys[at, ONLY]) == at
        ):
            logs.ledger[EARLY] -= 1
            logs.ledger[ORPHANED] += 1


@kernel
def restated(joins: Index, join: Array, start: int, end: int) -> Array:
    """Which of these joins another source made again, while their own was excluded."""
    again = np.zeros(end - start, np.bool_)
    for at in range(start, end):
        later = newest(joins, IDENTITY, joins.keys[at, IDENTITY])
        while later > at and join[at].source != ASSUMPTION:
            again[at - start] = join[later].label == join[at].label  # the very next one counts
            later = older(joins, IDENTITY, later)
    return again


@kernel
def find(index: Index, chain: int, keys: Array) -> Array:
    found = np.empty(len(keys), np.int64)
    for i in range(len(keys)):
        found[i] = newest(index, chain, keys[i])
    return found
