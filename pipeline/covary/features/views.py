"""Examples as learners take them: one or more rows each, and the parts of their URLs."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from covary.features.url_parts import UrlParts
from covary.rows import Array, Rows


class Views(NamedTuple):
    """Example i owns the rows from `first[i]` to `first[i + 1]`: its plain view, then the rest."""

    rows: Rows
    first: Array
    urls: UrlParts | None = None

    @staticmethod
    def of(given: "Rows | Views") -> "Views":
        return given if isinstance(given, Views) else Views(given, np.arange(given.size + 1))

    @staticmethod
    def concat(parts: Sequence["Views"]) -> "Views":
        if len(parts) == 1:
            return parts[0]
        first = np.append(0, np.cumsum(np.concatenate([np.diff(it.first) for it in parts])))
        urls = None
        if any(it.urls for it in parts):
            each = (it.urls or UrlParts.absent(it.size) for it in parts)
            urls = UrlParts(*map(np.concatenate, zip(*each, strict=True)))
        return Views(Rows.concat([it.rows for it in parts]), first, urls)

    @property
    def size(self) -> int:
        return len(self.first) - 1

    @property
    def single(self) -> bool:
        """Whether each example has one row."""
        return self.rows.size == self.size

    @property
    def owners(self) -> Array:
        """Each row's example."""
        return np.repeat(np.arange(self.size), np.diff(self.first))

    @property
    def plain(self) -> Rows:
        return self.rows if self.single else self.rows.take(self.first[:-1])

    def take(self, which: Array) -> "Views":
        """The examples at the given positions, in that order."""
        counts = self.first[which + 1] - self.first[which]
        first = np.append(0, np.cumsum(counts))
        rows = np.repeat(self.first[which] - first[:-1], counts) + np.arange(first[-1])
        return Views(self.rows.take(rows), first, self.urls and self.urls.take(which))

    def between(self, start: int, stop: int) -> "Views":
        """Consecutive examples, not copied."""
        first = self.first[start : stop + 1]
        indptr = self.rows.indptr[first[0] : first[-1] + 1]
        cells = slice(indptr[0], indptr[-1])
        rows = Rows(indptr - indptr[0], self.rows.indices[cells], self.rows.values[cells])
        return Views(rows, first - first[0], self.urls and self.urls.take(slice(start, stop)))

    def highest(self, values: Array) -> Array:
        """For each example, the highest of its rows' values."""
        return values if self.single else np.maximum.reduceat(values, self.first[:-1])

    def best(self, values: Array) -> Array:
        """For each example, the first of its rows that has the highest value."""
        return np.lexsort((-values, self.owners))[self.first[:-1]]
