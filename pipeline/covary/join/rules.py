"""The rules by which examples and labels enter the join, and which label is in force for a key."""

import numpy as np

from covary.jit import lean, u
from covary.join.chains import END, FIRST, link, newest, older
from covary.join.examples import (
    alike,
    credit,
    decide,
    fits,
    labelled,
    meet_event_label,
    outcome,
    rejoin,
    settled_through,
)
from covary.join.ledger import (
    ACCEPTED,
    CONFLICTING,
    DUPLICATE,
    EARLY,
    EXCLUDED,
    HELD_BACK,
    INDIRECT,
    MATCHED,
    ORPHANED,
    RECEIVED,
    REPEATED,
    RETRACTIONS,
    REVERSED,
    WAITING,
)
from covary.join.logs import IDENTITY, KEY, NO_LABEL, ONLY, UNSTATED, Logs, in_force
from covary.rows import Array

NOT_HELD, NARROWED, HELD = range(3)
"""What `hold_back` made of a label."""

# A label that is not in force is logged under its key with these bits flipped, on the same shard.
# It comes into force if the one that outranks it is retracted or excluded.
RUNNER_UP = u(0x00A5A5A5A5A5A5A5)
_LOOK_BACK = 64  # records of a key that are searched for a runner-up


@lean
def _log(logs: Logs, key: np.uint64, facts: Array, row: int, early: bool, news: bool) -> int:
    at = logs.verdicts.bounds[END]
    logs.verdicts.keys[at, ONLY] = key
    logs.verdict[at] = facts[row]
    verdict = logs.verdict[at]
    verdict.round, verdict.early = logs.round, early
    verdict.news = news and verdict.scope != logs.direct
    link(logs.verdicts, 1)
    return at


@lean
def admit_examples(logs: Logs, keys: Array, units: Array, ordinal: int, fresh: Array) -> None:
    """`keys` has a column for each chain. Those marked `fresh` are numbered from `ordinal`."""
    for i in range(len(keys)):
        logs.ledger[ACCEPTED] += 1
        fresh[i] = newest(logs.examples, IDENTITY, keys[i, IDENTITY]) < 0
        logs.ledger[WAITING if fresh[i] else REPEATED] += 1
        if not fresh[i]:
            continue
        at, key, since = logs.examples.bounds[END], keys[i, KEY], logs.joins.bounds[END]
        for chain in range(keys.shape[1]):
            logs.examples.keys[at, chain] = keys[i, chain]
        example = logs.example[at]
        example.round, example.unit, example.ordinal = logs.round, units[i], ordinal
        link(logs.examples, 1)
        ordinal += 1

        decide(logs, at, True)
        meet_event_label(logs, since, at)
        verdict = in_force(logs.verdicts, logs.verdict, logs.excluded, key)
        if verdict >= 0 and logs.verdict[verdict].early:
            logs.ledger[EARLY] -= 1
            logs.ledger[MATCHED] += 1
            _log(logs, key, logs.verdict, verdict, False, False)
            credit(logs, since, key, logs.verdict[verdict])


@lean
def admit_labels(logs: Logs, keys: Array, labels: Array, held: Array, start: int) -> int:
    """Stops before a label whose joins may not fit, and returns how far it got."""
    for i in range(start, len(keys)):
        if logs.excluded[labels[i].source]:
            entry = EXCLUDED
        elif labels[i].label == NO_LABEL:
            entry = _retract(logs, keys[i], labels, i)
        elif held[i] == HELD:
            entry = HELD_BACK
        else:
            entry = _admit(logs, keys[i], labels, i)
            entry = HELD_BACK if entry >= 0 and held[i] == NARROWED else entry
        if entry < 0:
            return i
        logs.ledger[RECEIVED] += 1
        logs.ledger[entry] += 1
    return len(keys)


@lean
def _admit(logs: Logs, key: np.uint64, labels: Array, i: int) -> int:
    """Returns the label's entry in the ledger, or −1 if its joins may not fit."""
    label, direct = labels[i], labels[i].scope == logs.direct
    standing, match = newest(logs.verdicts, ONLY, key), newest(logs.examples, KEY, key)
    early = standing >= 0 and logs.verdict[standing].early
    # A verdict is also void if its source was excluded when the example came.
    void = in_force(logs.verdicts, logs.verdict, logs.excluded, key) < 0 or (
        match >= 0 and not labelled(logs, match)
    )
    lead = 0
    if void:
        entry = INDIRECT if not direct else MATCHED if match >= 0 else EARLY
    else:
        old = logs.verdict[standing]
        entry = DUPLICATE if old.label == label.label else CONFLICTING
        lead = logs.priority[label.source] - logs.priority[old.source]
        if lead < 0 or (lead == 0 and UNSTATED < label.stated < old.stated):
            if label.source != old.source:
                _log(logs, key ^ RUNNER_UP, labels, i, False, False)
            if entry == DUPLICATE:  # it gives the one in force a new window
                _log(logs, key, logs.verdict, standing, early, False)
            return entry

    news = entry != DUPLICATE or lead > 0  # a higher priority may overrule more joins
    settled = -1
    if news:
        settled = settled_through(logs, logs.verdicts, logs.verdict, standing, label.source)
        if not fits(logs, KEY, key, settled):
            return -1
    if void:
        logs.ledger[EARLY] -= early
        logs.ledger[EXCLUDED] += early
    logs.ledger[REVERSED] += entry == CONFLICTING
    verdict = _log(logs, key, labels, i, entry == EARLY or (early and not void), news)
    if news and direct:
        rejoin(logs, key, logs.verdict[verdict], label.label, settled)
    return entry


@lean
def _retract(logs: Logs, key: np.uint64, labels: Array, i: int) -> int:
    """A source takes back its own label. Another source's for that key then comes into force."""
    standing = newest(logs.verdicts, ONLY, key)
    if standing < 0:
        return RETRACTIONS
    old, label = logs.verdict[standing], labels[i]
    if old.source != label.source or old.label == NO_LABEL:
        _log(logs, key ^ RUNNER_UP, labels, i, False, False)
        return RETRACTIONS
    if UNSTATED < label.stated < old.stated:
        return RETRACTIONS
    other = _runner_up(logs, key, label.source)
    if other >= 0 and alike(logs, logs.verdict[other], old):  # so it is no change
        _log(logs, key ^ RUNNER_UP, labels, i, False, False)
        _log(logs, key, logs.verdict, other, old.early, False)
        return RETRACTIONS
    settled = settled_through(logs, logs.verdicts, logs.verdict, standing, label.source)
    if not fits(logs, KEY, key, settled):
        return -1
    retraction = _log(logs, key, labels, i, False, True)
    if other >= 0:
        _log(logs, key, logs.verdict, other, old.early, False)
    elif old.early:
        logs.ledger[EARLY] -= 1
        logs.ledger[ORPHANED] += 1
    if label.scope == logs.direct:
        now = logs.verdict[logs.verdicts.bounds[END] - 1].label
        rejoin(logs, key, logs.verdict[retraction], now, settled)
    return RETRACTIONS


@lean
def _runner_up(logs: Logs, key: np.uint64, holder: int) -> int:
    """Of each other source's last word on a key, the label with the highest priority, or −1."""
    best = -1
    for chain in key, key ^ RUNNER_UP:
        at = newest(logs.verdicts, ONLY, chain)
        for _ in range(_LOOK_BACK):
            if at < 0:
                break
            source = logs.verdict[at].source
            lead = (
                1 if best < 0 else logs.priority[source] - logs.priority[logs.verdict[best].source]
            )
            if (
                (lead > 0 or (lead == 0 and at > best))
                and logs.verdict[at].label != NO_LABEL
                and source != holder
                and not logs.excluded[source]
                and not _spoke_after(logs, key, at)
            ):
                best = at
            at = older(logs.verdicts, ONLY, at)
    return best


@lean
def _spoke_after(logs: Logs, key: np.uint64, at: int) -> bool:
    """Whether a record's source has a later one. If too many are later to search, it may have."""
    for chain in key, key ^ RUNNER_UP:
        later, steps = newest(logs.verdicts, ONLY, chain), 0
        while later > at:
            if logs.verdict[later].source == logs.verdict[at].source or steps == _LOOK_BACK:
                return True
            later, steps = older(logs.verdicts, ONLY, later), steps + 1
    return False


@lean
def replace_excluded(logs: Logs, positions: Array) -> None:
    """Where these verdicts of an excluded source were in force, bring in the runner-up."""
    for at in positions:
        key = logs.verdicts.keys[at, ONLY]
        if newest(logs.verdicts, ONLY, key) == at:
            other = _runner_up(logs, key, logs.verdict[at].source)
            if other >= 0:
                _log(logs, key, logs.verdict, other, logs.verdict[at].early, False)


@lean
def write_off(logs: Logs, examples: int, verdicts: int, entry: int) -> None:
    """Post the loss of the examples and verdicts before the given positions."""
    for example in range(logs.examples.bounds[FIRST], examples):
        if outcome(logs, example) < 0:
            logs.ledger[WAITING] -= 1
            logs.ledger[entry] += 1
    for at in range(logs.verdicts.bounds[FIRST], verdicts):
        if (
            logs.verdict[at].early
            and newest(logs.verdicts, ONLY, logs.verdicts.keys[at, ONLY]) == at
        ):
            logs.ledger[EARLY] -= 1
            logs.ledger[ORPHANED] += 1
