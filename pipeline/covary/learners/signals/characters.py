"""Character models: how likely a string is among the good ones, and among the bad.

A letter's probability starts at 1/64. Each longer context refines it, as in Witten-Bell smoothing:

    p ← (n(context, letter) + d p) / (n(context) + d)

where d is three times the number of distinct letters seen after the context. A context is itself a
run of letters, so one table of runs gives both counts.
"""

from math import log
from typing import NamedTuple

import numpy as np

from covary.features.url_parts import LONGEST_STRING
from covary.jit import inner, u
from covary.learners.signals.counts import BAD, GOOD, claim, expect, find
from covary.rows import Array

ORDER, LOW_ORDER = 5, 2  # letters of context
_END = 1  # the letter that follows a string; zeros come before it
_MOST_FOLLOWERS = 64  # a run that was dropped and comes back is counted as a follower again
_f = np.float32


class Scratch(NamedTuple):
    """Arrays by the length of a run less one, and by the place where it ends."""

    keys: Array
    slots: Array
    counts: Array  # these two by class first
    followers: Array
    p: Array  # by place alone


def new_scratch() -> Scratch:
    shape = ORDER + 1, LONGEST_STRING + 2
    keys, slots = np.empty((2, *shape), np.uint64)
    counts, followers = np.empty((2, 2, *shape), np.float32)
    return Scratch(keys, slots, counts, followers, np.empty(shape[1], np.float32))


@inner
def _key(run: np.uint64, length: int, model: int) -> np.uint64:
    h = (run | u(length + 1 + 8 * model) << u(56)) * u(0x9E3779B97F4A7C15)
    return (h ^ h >> u(32)) * u(0xBF58476D1CE4E5B9)


@inner
def list_runs(table: Array, model: int, letters: Array, order: int, scratch: Scratch) -> None:
    """Put the keys of a string's runs in `scratch`, for `log_likelihoods` and `teach`."""
    window = u(0)
    for place in range(len(letters) + 2):
        if place:
            window = window << u(8) | u(letters[place - 1] if place <= len(letters) else _END)
        for k in range(order + 1):
            key = scratch.keys[k, place] = _key(window & ~u(0) >> u(56 - 8 * k), k + 1, model)
            expect(table, key)


@inner
def log_likelihoods(
    table: Array, model: int, size: int, order: int, scratch: Scratch
) -> tuple[float, float, float, float]:
    """The means over a string's letters and its end: good and bad, then both at the low order."""
    for k in range(order + 1):
        for place in range(u(size + 2)):
            slot, found = find(table, scratch.keys[k, place])
            entry = table[slot]
            for kind in range(2):
                scratch.counts[kind, k, place] = entry["count"][kind] * _f(found)
                scratch.followers[kind, k, place] = _f(entry["followers"][kind])
    good, low_good = _of_class(table, model, GOOD, size, order, scratch)
    bad, low_bad = _of_class(table, model, BAD, size, order, scratch)
    return good, bad, low_good, low_bad


@inner
def _of_class(
    table: Array, model: int, kind: int, size: int, order: int, scratch: Scratch
) -> tuple[float, float]:
    counts, followers, p = scratch.counts[kind], scratch.followers[kind], scratch.p
    slot, found = find(table, _key(u(0), 0, model))
    total, kinds = table[slot]["count"][kind] * _f(found), _f(table[slot]["followers"][kind])
    for i in range(u(size + 1)):
        p[i] = _refined(_f(1 / 64), counts[0, i + u(1)], total, kinds)
    low = 0.0
    for k in range(1, order + 1):
        runs, contexts, after = counts[k], counts[k - 1], followers[k - 1]
        for i in range(u(size + 1)):
            p[i] = _refined(p[i], runs[i + u(1)], contexts[i], after[i])
        if k == LOW_ORDER:
            low = _mean_log(p, size + 1)
    return _mean_log(p, size + 1), low


@inner
def _refined(p: np.float32, run: np.float32, context: np.float32, kinds: np.float32) -> np.float32:
    d = _f(3) * max(kinds, _f(1))
    return (min(run, context) + d * p) / (context + d)


@inner
def _mean_log(p: Array, size: int) -> float:
    total, product = 0.0, 1.0
    for i in range(u(size)):
        product *= max(np.float64(p[i]), 1e-12)
        if product < 1e-280:
            total, product = total + log(product), 1.0
    return (total + log(product)) / size


@inner
def teach(
    table: Array, model: int, kind: int, size: int, order: int, amount: float, scratch: Scratch
) -> None:
    empty = claim(table, _key(u(0), 0, model))
    table[empty]["count"][kind] += amount * (size + 1)
    for k in range(order + 1):
        for place in range(size + 2):
            slot = scratch.slots[k, place] = claim(table, scratch.keys[k, place])
            count = table[slot]["count"]
            if place and not count[kind]:
                after = table[scratch.slots[k - 1, place - 1] if k else empty]["followers"]
                after[kind] = min(after[kind] + 1, _MOST_FOLLOWERS)
            count[kind] += amount
