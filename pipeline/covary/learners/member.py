"""A linear model as an ensemble sees it: rows are already scaled, and scores not calibrated."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from covary.jit import kernel, u
from covary.learners.base import LabelledBatch
from covary.learners.tables import columns, record
from covary.numeric.slots import localise
from covary.numeric.sparse import dot, look_ahead, read_only
from covary.rows import Array, Rows
from covary.state import State

WEIGHT, EXTRA = 0, 1
"""The columns of a table. They lie side by side, so that a feature costs one cache miss."""

SEEN, DECAY = 0, 1
"""The first of a table's scalars: the examples learned from, and the factor of lazy forgetting."""

_LOADED_AT_ONCE = 1 << 16


class Sent:
    """The examples of a round that reached the compaction actor."""

    def __init__(self, lesson: LabelledBatch, unsent: int) -> None:
        self.lesson, self.unsent = lesson, unsent

    @cached_property
    def features(self) -> Array:
        return localise(self.lesson.rows)[0]


class Member(ABC):
    """Examples of weight 0 are scored and not learned."""

    @abstractmethod
    def margins(self, rows: Rows) -> Array: ...

    @abstractmethod
    def weights(self, features: Array) -> Array: ...

    def variances(self, rows: Rows) -> Array | None:
        return None

    @abstractmethod
    def learn(self, lesson: LabelledBatch) -> Array:
        """Returns the margins before each step."""

    @abstractmethod
    def propose(self, features: Array, lesson: LabelledBatch) -> tuple[Array, Array]:
        """Learn on a scratch copy. Returns the margins before each step, and a row of notes for
        each example: all zeros if `merge` can do without the example.

        The lesson's indices are positions among `features`.
        """

    @abstractmethod
    def merge(self, sent: Sent, notes: Array) -> Any:
        """Learn from the examples that were sent, and return what `apply` needs."""

    @abstractmethod
    def apply(self, change: Any) -> None: ...

    @abstractmethod
    def forget(self, rho: float) -> None:
        """Keep the share ρ of the confidence that was gained. The weights stay."""

    def diagnostics(self) -> dict[str, float]:
        return {}

    @abstractmethod
    def state(self) -> State: ...

    @abstractmethod
    def load(self, state: State) -> None: ...


class Patch(NamedTuple):
    """New contents for some rows of a table."""

    features: Array
    entries: Array
    scalars: Array


class TableMember(Member):
    """A member with a weight and one more number for each feature. Zeros are the prior."""

    extra: str
    scalar_names: tuple[str, ...] = ("seen", "decay")

    def __init__(self, bits: int) -> None:
        self.table = np.zeros((1 << bits, 2))
        self.scalars = np.zeros(len(self.scalar_names))
        self.scalars[DECAY] = 1.0

    def margins(self, rows: Rows) -> Array:
        return dot(self.table, WEIGHT, rows)

    def weights(self, features: Array) -> Array:
        return self.table[features, WEIGHT]

    def take(self, features: Array) -> Array:
        """A copy of some rows of the table."""
        entries = np.empty((len(features), 2))
        _take(self.table, read_only(features, np.int32), entries)
        return entries

    def patch(self, features: Array) -> Patch:
        return Patch(features, self.take(features), self.scalars.copy())

    def put(self, features: Array, entries: Array) -> None:
        _put(self.table, read_only(features, np.int32), read_only(entries, np.float64))

    def apply(self, change: Any) -> None:
        self.put(change.features, change.entries)
        self.scalars[:] = change.scalars

    def forget(self, rho: float) -> None:
        self.scalars[DECAY] *= rho
        if self.scalars[DECAY] < 1e-100:  # once in 332 half-lives
            self.table[:, EXTRA] *= self.scalars[DECAY]
            self.scalars[DECAY] = 1.0

    def touched(self) -> tuple[Array, Array, Array]:
        """The features whose rows are not zeros, and the two columns of those rows."""
        size = len(self.table)  # room that stays unwritten takes no memory
        features, (weight, extra) = np.empty(size, np.int32), np.empty((2, size))
        count = _list_touched(self.table, features, weight, extra)
        return features[:count], weight[:count], extra[:count]

    def state(self) -> State:
        features, weight, extra = self.touched()
        return {
            "weights": pa.table({"feature": features, "weight": weight, self.extra: extra}),
            "scalars": record(self.scalar_names, self.scalars),
        }

    def load(self, state: State) -> None:
        for piece in state["weights"].to_batches(_LOADED_AT_ONCE):
            self.put(piece["feature"].to_numpy(), columns(piece, ["weight", self.extra]))
        self.scalars[:] = columns(state["scalars"], self.scalar_names)[0]


def interleave(team: Sequence[TableMember]) -> None:
    """Lay new members' tables side by side, so that one's cache miss serves the others too."""
    shared = np.zeros((len(team[0].table), len(team), 2))
    for k, member in enumerate(team):
        member.table = shared[:, k]


@kernel
def _list_touched(table: Array, features: Array, weight: Array, extra: Array) -> int:
    count = 0
    for i in range(len(table)):
        features[count], weight[count], extra[count] = i, table[i, WEIGHT], table[i, EXTRA]
        count += (table[i, WEIGHT] != 0) | (table[i, EXTRA] != 0)
    return count


@kernel
def _take(table: Array, features: Array, entries: Array) -> None:
    for p, i in enumerate(features):
        look_ahead(table, features, p)
        entries[p, WEIGHT], entries[p, EXTRA] = table[u(i), WEIGHT], table[u(i), EXTRA]


@kernel
def _put(table: Array, features: Array, entries: Array) -> None:
    for p, i in enumerate(features):
        look_ahead(table, features, p)
        table[u(i), WEIGHT], table[u(i), EXTRA] = entries[p, WEIGHT], entries[p, EXTRA]
