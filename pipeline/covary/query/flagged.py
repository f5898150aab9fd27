"""The distinct URLs that were flagged, of the examples that a snapshot holds."""

from collections.abc import Callable

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from covary.join.keys import URL, hashes_of
from covary.query.shapes import FlaggedPage, FlaggedUrl
from covary.query.window import (
    NO_TIME,
    Members,
    StoredWindow,
    as_dicts,
    newest_first,
    published_labels,
    times_of,
)
from covary.rows import Array

READ = ("url", "probability", "source", "context", "time", "timestamp", "round", "identity")


class Flagged:
    """`urls` has the fields of `FlaggedUrl`, and the last seen come first."""

    def __init__(self, window: StoredWindow, since: float | None = None) -> None:
        """`since` is in seconds before the stream's latest time."""
        self.window, self._earliest = window, -np.inf
        examples = self._examples(["flagged", "verdict"], published_labels)
        if since is not None:
            now = window.manifest.progress.watermark.now
            latest = now / 1000 if now >= NO_TIME else np.nanmax(times_of(examples), initial=0)
            self._earliest = latest - since
            examples = self._recent(examples)
        self.without_url = examples["url"].null_count
        self.urls = distinct_urls(window, examples.filter(examples["url"].is_valid()))

    def _examples(self, by: list[str], choose: Callable[[pa.Table], Array]) -> pa.Table:
        found = self.window.scan("examples", by, choose, READ)
        return newest_first(pa.concat_tables(found), "timestamp", "round", "identity")

    def _recent(self, examples: pa.Table) -> pa.Table:
        return examples.filter(~(times_of(examples) < self._earliest))

    def matching(self, search: str) -> pa.Table:
        return _matching(self.urls, search)

    def missed(self, search: str) -> pa.Table:
        """As `matching`, the held URLs that are not flagged, but that a person has labelled bad."""
        window, labelled = self.window, pa.array(self.window.labelled_bad(), pa.string())
        hashes = url_hashes(window, pa.table({"url": labelled}))[:, URL]
        if not len(hashes := np.setdiff1d(hashes, url_hashes(window, self.urls)[:, URL])):
            return self.urls[:0]
        wanted = Members(hashes)
        examples = self._examples(["url"], lambda it: wanted.hold(url_hashes(window, it)[:, URL]))
        # Under a join by id, a URL's examples may have different labels. One good one spares it.
        own = url_hashes(window, examples)[:, URL]
        ruled = ruled_bad(window.verdicts(examples), window.overrides(examples["url"]))
        spared = np.isin(own, own[~np.array(ruled.fill_null(True))])
        urls = distinct_urls(window, self._recent(examples.filter(~spared)))
        return _matching(urls.filter(ruled_bad(urls["verdict"], urls["override"])), search)

    def page(self, search: str, offset: int, limit: int) -> FlaggedPage:
        urls = self.matching(search)
        return FlaggedPage(self.window.as_of, len(urls), as_structs(urls[offset : offset + limit]))


def _matching(urls: pa.Table, search: str) -> pa.Table:
    """Those whose URL, source or context holds the text, in any case."""
    if not search:
        return urls
    found = np.zeros(len(urls), np.bool_)
    for name in "url", "source", "context":
        holds = pc.match_substring(urls[name], search, ignore_case=True)
        found |= holds.fill_null(False).to_numpy()
    return urls.filter(found)


def distinct_urls(window: StoredWindow, examples: pa.Table) -> pa.Table:
    """Spellings that the join takes for one URL are one. `examples` come newest first."""
    _, latest, which, counts = np.unique(
        url_hashes(window, examples)[:, URL], True, return_inverse=True, return_counts=True
    )
    times, (first, last) = times_of(examples), np.full((2, len(latest)), np.nan)
    np.fmin.at(first, which, times)
    np.fmax.at(last, which, times)

    verdicts, judged = window.verdicts(examples), np.full(len(latest), len(examples))
    known = np.flatnonzero(verdicts.is_valid())
    np.minimum.at(judged, which[known], known)
    verdicts = verdicts.take(pa.array(judged, mask=judged == len(examples)))

    urls = examples.select(["url", "probability", "source", "context"]).take(latest)
    overrides = window.overrides(urls["url"])
    added = {
        "count": pa.array(counts),
        "first": pa.array(first, from_pandas=True),
        "last": pa.array(last, from_pandas=True),
        "verdict": verdicts,
        "override": overrides,
        "withdrawn": pc.invert(ruled_bad(verdicts, overrides)).fill_null(False),
    }
    for name, column in added.items():
        urls = urls.append_column(name, column)
    return urls.take(np.argsort(latest))


def ruled_bad(verdicts: pa.Array, overrides: pa.Array) -> pa.BooleanArray:
    """Null where neither decides."""
    bad = pc.equal(pc.struct_field(verdicts, "label"), 1)
    return pc.coalesce(pc.starts_with(overrides, "block"), bad)


def url_hashes(window: StoredWindow, rows: pa.Table) -> Array:
    """Of each row's URL, in each scope."""
    nameless = pa.table({"id": pa.nulls(len(rows), pa.string()), "url": rows["url"]})
    return hashes_of(nameless, window.join)


def as_structs(urls: pa.Table) -> list[FlaggedUrl]:
    return msgspec.convert(as_dicts(urls), list[FlaggedUrl])
