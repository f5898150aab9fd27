"""The URLs that most need a person's label, and the precision that a sample of them measures."""

import math
from itertools import zip_longest

import msgspec
import numpy as np
import pyarrow as pa

from covary.join.keys import URL
from covary.query.flagged import READ, distinct_urls, ruled_bad, url_hashes
from covary.query.shapes import MeasuredPrecision, Reason, Review, ToReview
from covary.query.window import StoredWindow, as_dicts, newest_first
from covary.rows import Array

SAMPLE = 100
"""Of the distinct URLs that the model flagged: those with the lowest hashes."""

_NEAR = 0.1  # a URL that passed is uncertain above this share of the threshold
_NEAREST = 200  # examples that passed, from each segment
_Z = 1.96


def review(window: StoredWindow, limit: int) -> Review:
    flagged, passed = _decided_by_the_model(window)
    hashes = url_hashes(window, flagged)[:, URL]
    bad = ruled_bad(*(flagged[name].combine_chunks() for name in ("verdict", "override")))
    sampled = np.zeros(len(flagged), np.bool_)
    sampled[np.argsort(hashes)[:SAMPLE]] = True
    unlisted, counts = np.array(bad.is_null()), flagged["count"].to_numpy()
    uncertain = np.array(passed["verdict"].is_null()) & np.array(passed["override"].is_null())
    uncertain &= ~np.isin(url_hashes(window, passed)[:, URL], hashes)

    parts: dict[Reason, pa.Table] = {
        "flagged": _in_order(flagged, unlisted & ~sampled, -counts),
        "sample": _in_order(flagged, unlisted & sampled, hashes),
        "uncertain": _in_order(passed, uncertain, -passed["probability"].to_numpy()),
    }
    each = ([it | {"reason": why} for it in as_dicts(urls[:limit])] for why, urls in parts.items())
    in_turn = [it for turn in zip_longest(*each) for it in turn if it][:limit]
    return Review(
        window.as_of,
        {why: len(urls) for why, urls in parts.items()},
        msgspec.convert(in_turn, list[ToReview]),
        _precision(bad.filter(sampled), len(flagged)),
    )


def _decided_by_the_model(window: StoredWindow) -> tuple[pa.Table, pa.Table]:
    """The distinct URLs that it flagged, and those that it came nearest to flagging."""
    threshold = window.manifest.progress.threshold

    def choose(rows: pa.Table) -> Array:
        unruled = np.array(rows["verdict"].is_null()) & np.array(rows["override"].is_null())
        chosen, chance = unruled & (rows["flagged"].to_numpy() == 1), rows["probability"].to_numpy()
        near = np.flatnonzero(
            unruled & ~chosen & (chance > _NEAR * threshold) & (chance <= threshold)
        )
        chosen[near[np.argsort(chance[near], kind="stable")[-_NEAREST:]]] = True
        return chosen

    by = ["flagged", "verdict", "override", "probability"]
    found = pa.concat_tables(window.scan("examples", by, choose, [*READ, "flagged"]))
    found = newest_first(found.filter(found["url"].is_valid()), "timestamp", "round", "identity")
    flagged = found["flagged"].to_numpy() == 1
    return distinct_urls(window, found.filter(flagged)), distinct_urls(
        window, found.filter(~flagged)
    )


def _in_order(urls: pa.Table, chosen: Array, key: Array) -> pa.Table:
    rows = np.flatnonzero(chosen)
    return urls.take(rows[np.argsort(key[rows], kind="stable")])


def _precision(bad: pa.BooleanArray, population: int) -> MeasuredPrecision:
    """A URL with no label may be either. Leaving it out would favour those that lists find."""
    size, least, most = len(bad), bad.true_count, len(bad) - bad.false_count
    if not size:
        return MeasuredPrecision(0, 0, 0, 0, None, 0, 1)
    z = _Z * math.sqrt((population - size) / max(population - 1, 1))  # none if all are sampled
    low, high = _wilson(least, size, -z), _wilson(most, size, z)
    estimate = least / size if least == most else None
    return MeasuredPrecision(population, size, least, bad.false_count, estimate, low, high)


def _wilson(count: int, size: int, z: float) -> float:
    """
    >>> round(_wilson(90, 100, -1.96), 3), round(_wilson(90, 100, 1.96), 3)
    (0.826, 0.945)
    """
    spread = z * math.sqrt(count * (size - count) / size + z * z / 4)
    return round((count + z * z / 2 + spread) / (size + z * z), 6)
