"""The rules by which an example gets its class, changes it or loses it."""

from typing import Any

import numpy as np

from covary.jit import kernel, lean
from covary.join.chains import END, Index, link, newest, older
from covary.join.keys import EVENT
from covary.join.ledger import ASSUMED, JOINED, LEARNED, WAITING
from covary.join.logs import (
    ASSUMPTION,
    CORRECTS,
    IDENTITY,
    KEY,
    LABEL_KEY,
    LABELLED_AT,
    NO_LABEL,
    OF_EXAMPLE,
    ONLY,
    UNIT,
    UNSTATED,
    Logs,
    in_force,
    rank,
    taught,
)
from covary.rows import Array

MOST_CHANGES = 3
"""Of a key's verdict, by sources of one priority. The examples from before them are settled, and
those sources' labels reach only the newest. So labels that disagree cost linear time."""

MOST_LEARNED = 1000
"""Examples that one label teaches, the newest first. It joins the others for the metrics alone."""


@lean
def outcome(logs: Logs, example: int) -> int:
    """The join that gives an example its class now, or −1."""
    at = newest(logs.joins, IDENTITY, logs.examples.keys[example, IDENTITY])
    # An older join belongs to an expired example with the same id.
    if at < 0 or logs.join[at].round < logs.example[example].round:
        return -1
    return -1 if logs.join[at].label == NO_LABEL else at


@lean
def labelled(logs: Logs, example: int) -> bool:
    at = outcome(logs, example)
    return at >= 0 and logs.join[at].source != ASSUMPTION


@lean
def _append(
    logs: Logs, example: int, label: int, source: int, weight: float, scope: int, teach: bool
) -> None:
    """Give an example a class, or with `NO_LABEL` let it wait again."""
    before, unit = outcome(logs, example), logs.example[example].unit
    if before < 0:
        logs.ledger[WAITING] -= 1
    else:
        logs.ledger[ASSUMED if logs.join[before].source == ASSUMPTION else JOINED] -= 1
    if label == NO_LABEL:
        logs.ledger[WAITING] += 1
        unit = ~unit  # what the unit was last taught stays as it is
    else:
        logs.ledger[ASSUMED if source == ASSUMPTION else JOINED] += 1
    learned = teach and not taught(logs, unit, label)
    logs.ledger[LEARNED] += learned

    at = logs.joins.bounds[END]
    logs.joins.keys[at, IDENTITY] = logs.examples.keys[example, IDENTITY]
    logs.joins.keys[at, UNIT] = unit
    join = logs.join[at]
    join.round, join.weight, join.source, join.label = logs.round, weight, source, label
    join.group, join.learned = logs.examples.keys[example, KEY] >> np.uint64(57), learned
    join.scope = scope
    link(logs.joins, 1)
    origin = logs.origins[at - logs.base]
    origin[OF_EXAMPLE], origin[CORRECTS], origin[LABELLED_AT] = example, before, UNSTATED


@lean
def _overrules(logs: Logs, verdict: Any, at: int) -> bool:
    """A join keeps its rank, even after the verdict behind it has left the window."""
    if at < 0 or logs.join[at].source == ASSUMPTION or logs.excluded[logs.join[at].source]:
        return True
    join = logs.join[at]
    own = rank(logs.priority, verdict.source, verdict.scope)
    return join.label != verdict.label and own >= rank(logs.priority, join.source, join.scope)


@lean
def decide(logs: Logs, example: int, teach: bool) -> None:
    """Join an example with the highest-ranking verdict that covers it, if that changes anything."""
    keys = logs.examples.keys[example]
    at = in_force(logs.verdicts, logs.verdict, logs.excluded, keys[KEY])
    verdicts = logs.verdict
    for scope in range(len(logs.chain_of)):
        if scope == logs.direct or logs.chain_of[scope] < 0:
            continue
        other = in_force(logs.table, logs.tabled, logs.excluded, keys[logs.chain_of[scope]])
        if other >= 0 and (
            at < 0
            or rank(logs.priority, logs.tabled[other].source, scope)
            > rank(logs.priority, verdicts[at].source, verdicts[at].scope)
        ):
            at, verdicts = other, logs.tabled
    if at >= 0 and _overrules(logs, verdicts[at], outcome(logs, example)):
        verdict = verdicts[at]
        _append(logs, example, verdict.label, verdict.source, verdict.weight, verdict.scope, teach)


@lean
def credit(logs: Logs, since: int, key: np.uint64, verdict: Any) -> None:
    """However many joins a label has made from `since` on, only the last counts as its arrival."""
    if logs.joins.bounds[END] > since:
        origin = logs.origins[logs.joins.bounds[END] - 1 - logs.base]
        origin[LABELLED_AT], origin[LABEL_KEY] = verdict.timestamp, np.int64(key)


@lean
def meet_event_label(logs: Logs, since: int, example: int) -> None:
    """Credit an indirect label by id, if it is what a new example was joined with."""
    if logs.direct != EVENT and logs.joins.bounds[END] > since and logs.join[since].scope == EVENT:
        name = logs.examples.keys[example, logs.chain_of[EVENT]]
        credit(logs, since, name, logs.tabled[newest(logs.table, 0, name)])


@lean
def alike(logs: Logs, one: Any, other: Any) -> bool:
    return one.label == other.label and logs.priority[one.source] == logs.priority[other.source]


@lean
def settled_through(logs: Logs, index: Index, verdicts: Array, at: int, source: int) -> int:
    """The last round whose examples a source leaves alone, given a key's verdicts up to `at`."""
    changes, priority = 0, logs.priority
    while at >= 0:
        before, by = older(index, ONLY, at), verdicts[at].source
        if before >= 0 and priority[by] == priority[source] and not logs.excluded[by]:
            changes += not alike(logs, verdicts[before], verdicts[at])
            if changes == MOST_CHANGES:
                return verdicts[at].round
        at = before
    return -1


@lean
def _next_open(logs: Logs, chain: int, match: int, settled: int) -> int:
    """The next older example in a chain, or −1 if it is from the round `settled` or before."""
    match = older(logs.examples, chain, match)
    return match if match >= 0 and logs.example[match].round > settled else -1


@lean
def fits(logs: Logs, chain: int, key: np.uint64, settled: int) -> bool:
    """Whether there is room for the two joins that a label may need for each of its examples."""
    room = min(len(logs.join), logs.base + len(logs.origins)) - logs.joins.bounds[END]
    match = newest(logs.examples, chain, key)
    while match >= 0 and room >= 0:
        room -= 2
        match = _next_open(logs, chain, match, settled)
    return room >= 0


@lean
def rejoin(logs: Logs, key: np.uint64, verdict: Any, standing: int, settled: int) -> None:
    """Apply a new verdict, or a retraction, to the held examples that it covers.

    `standing` is the label now in force for the key, or `NO_LABEL`.
    """
    chain, since = logs.chain_of[verdict.scope], logs.joins.bounds[END]
    match, most = newest(logs.examples, chain, key), logs.ledger[LEARNED] + MOST_LEARNED
    while match >= 0:
        if verdict.label == NO_LABEL and labelled(logs, match):
            join = logs.join[outcome(logs, match)]
            outranked = logs.priority[join.source] > logs.priority[verdict.source]
            if join.scope == verdict.scope and join.label != standing and not outranked:
                _append(logs, match, NO_LABEL, verdict.source, 0.0, verdict.scope, False)
        decide(logs, match, logs.ledger[LEARNED] < most)
        match = _next_open(logs, chain, match, settled)
    if verdict.label != NO_LABEL:
        credit(logs, since, key, verdict)


@lean
def rejoin_indirect(logs: Logs, news: Array, start: int) -> int:
    """Apply these rows of the table. Returns how far it got before it ran out of room."""
    for i in range(start, len(news)):
        name, verdict = logs.table.keys[news[i], ONLY], logs.tabled[news[i]]
        before = older(logs.table, ONLY, news[i])
        settled = settled_through(logs, logs.table, logs.tabled, before, verdict.source)
        if not fits(logs, logs.chain_of[verdict.scope], name, settled):
            return i
        rejoin(logs, name, verdict, logs.tabled[newest(logs.table, ONLY, name)].label, settled)
    return len(news)


@lean
def assume_good(logs: Logs, start: int, end: int) -> None:
    for example in range(start, end):
        if outcome(logs, example) < 0:
            _append(logs, example, 0, ASSUMPTION, 1.0, logs.direct, True)


@kernel
def superseded(joins: Index, join: Array, start: int, end: int) -> Array:
    """Which of these joins were retracted, or made again while their own source was excluded."""
    found = np.zeros(end - start, np.bool_)
    for at in range(start, end):
        last = later = newest(joins, IDENTITY, joins.keys[at, IDENTITY])
        while later > at and join[at].source != ASSUMPTION:  # only the very next one counts
            retracted = join[later].label == NO_LABEL and join[last].label != join[at].label
            found[at - start] = retracted or join[later].label == join[at].label
            later = older(joins, IDENTITY, later)
    return found
