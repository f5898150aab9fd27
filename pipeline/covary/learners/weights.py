"""The table in which a member keeps two numbers for each of the 2^bits features."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from covary.jit import kernel, u
from covary.learners.tables import columns, record
from covary.numeric.sparse import look_ahead, read_only
from covary.rows import Array
from covary.state import State

_LOADED_AT_ONCE = 1 << 16


class Patch(NamedTuple):
    """New contents for some rows of a table."""

    features: Array
    entries: Array
    scalars: Array


class WeightTable:
    """Its owner names the two columns, which start at 0, and the scalars with their first values.

    A feature's two numbers lie side by side, so that reading both costs one cache miss.
    """

    def __init__(self, bits: int, names: tuple[str, str], **scalars: float) -> None:
        self.names, self.entries = names, np.zeros((1 << bits, 2))
        self.scalar_names, self.scalars = list(scalars), np.array([*scalars.values()], np.float64)

    def take(self, features: Array) -> Array:
        """A copy of some rows."""
        taken = np.empty((len(features), 2))
        _take(self.entries, read_only(features, np.int32), taken)
        return taken

    def put(self, features: Array, entries: Array) -> None:
        _put(self.entries, read_only(features, np.int32), read_only(entries, np.float64))

    def patch(self, features: Array) -> Patch:
        return Patch(features, self.take(features), self.scalars.copy())

    def apply(self, patch: Patch) -> None:
        self.put(patch.features, patch.entries)
        self.scalars[:] = patch.scalars

    def shrink(self, column: int, factor: int, rho: float) -> None:
        """Multiply a column by ρ without visiting it: readers multiply by the scalar `factor`."""
        self.scalars[factor] *= rho
        if self.scalars[factor] < 1e-100:  # once in 332 half-lives
            self.entries[:, column] *= self.scalars[factor]
            self.scalars[factor] = 1.0

    def touched(self) -> tuple[Array, Array]:
        """The features whose rows are not zeros, and the two columns of those rows."""
        size = len(self.entries)  # room that stays unwritten takes no memory
        features, values = np.empty(size, np.int32), np.empty((2, size))
        count = _list_touched(self.entries, features, values)
        return features[:count], values[:, :count]

    def state(self) -> State:
        features, values = self.touched()
        weights = pa.table([features, *values], names=["feature", *self.names])
        return {"weights": weights, "scalars": record(self.scalar_names, self.scalars)}

    def load(self, state: State) -> None:
        for piece in state["weights"].to_batches(_LOADED_AT_ONCE):
            self.put(piece["feature"].to_numpy(), columns(piece, self.names))
        self.scalars[:] = columns(state["scalars"], self.scalar_names)[0]


def interleave(tables: Sequence[WeightTable]) -> None:
    """Lay new tables side by side, so that one member's cache miss serves the others too."""
    shared = np.zeros((len(tables[0].entries), len(tables), 2))
    for k, table in enumerate(tables):
        table.entries = shared[:, k]


@kernel
def _list_touched(table: Array, features: Array, values: Array) -> int:
    count = 0
    for i in range(len(table)):
        features[count], values[0, count], values[1, count] = i, table[i, 0], table[i, 1]
        count += (table[i, 0] != 0) | (table[i, 1] != 0)
    return count


@kernel
def _take(table: Array, features: Array, entries: Array) -> None:
    for p, i in enumerate(features):
        look_ahead(table, features, p)
        entries[p, 0], entries[p, 1] = table[u(i), 0], table[u(i), 1]


@kernel
def _put(table: Array, features: Array, entries: Array) -> None:
    for p, i in enumerate(features):
        look_ahead(table, features, p)
        table[u(i), 0], table[u(i), 1] = entries[p, 0], entries[p, 1]
