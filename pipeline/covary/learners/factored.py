"""The factored form: Σ⁻¹ = D + RRᵀ + BBᵀ on hot and buffered features, diagonal on the others.

The table is that of the diagonal form, so it always has the whole diagonal. A feature that cools
falls back on it, and shards make their sites with it alone.
"""

from math import sqrt
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from covary.learners import sites
from covary.learners.base import LabelledBatch
from covary.learners.compaction import compact
from covary.learners.diagonal import Diagonal
from covary.learners.lazy import sweep
from covary.learners.member import SEEN, WEIGHT, Patch, Sent
from covary.learners.precision import Precision
from covary.learners.rules import Rule
from covary.learners.tables import column, lists, matrix
from covary.learners.workspace import COLUMNS, Workspace
from covary.numeric.slots import localise, slots_of
from covary.numeric.small import whitener
from covary.rows import Array, Rows
from covary.state import State

COMPACTIONS, FIT = 2, 3


class Refit(NamedTuple):
    patch: Patch
    precision: Precision | None = None  # None if it is as it was
    same_loadings: bool = False  # then they are left out, being most of a small round's bytes


class Factored(Diagonal):
    """`learn` works in a `Workspace`, where the mean is lazy. `merge` leaves it in the table."""

    scalar_names = (*Diagonal.scalar_names, "compactions", "compaction_fit")

    def __init__(self, rule: Rule, bits: int, rank: int, buffer: int, hot_features: int) -> None:
        super().__init__(rule, bits)
        self.buffer, self.hot_features = buffer, hot_features
        self.form: Precision | Workspace = Precision.empty(rank)
        self._viewed: tuple[Precision, Workspace] | None = None

    @property
    def precision(self) -> Precision:
        return self.form.precision() if isinstance(self.form, Workspace) else self.form

    def margins(self, rows: Rows) -> Array:
        if isinstance(self.form, Precision):
            return super().margins(rows)
        return self._observe(rows, np.empty(0))

    def variances(self, rows: Rows) -> Array:
        variances = np.empty(rows.size)
        self._observe(rows, variances)
        return variances

    def weights(self, features: Array) -> Array:
        return self.scratch(features)[:, WEIGHT]

    def scratch(self, features: Array) -> Array:
        entries = self.take(features)
        if isinstance(self.form, Workspace):
            lag = np.append(self.form.lag(), 0.0)
            entries[:, WEIGHT] -= lag[slots_of(features, self.precision.features)]
        return entries

    def learn(self, lesson: LabelledBatch) -> Array:
        scores, nothing = np.empty(lesson.rows.size), np.empty(0)
        done, stuck = 0, False
        while done < len(scores):
            if stuck or isinstance(self.form, Precision):
                self.form = self._workspace(cells=self._room(lesson.rows.indptr[done:]))
            space = self.form
            done = sweep(self.rule, self.table, self.scalars, space, *lesson, done, scores, nothing)
            stuck = space.used[COLUMNS] + 1 < len(space.indptr)
            if not stuck:
                self._compact()
        return scores

    def merge(self, sent: Sent, notes: Array) -> Refit:
        before, rows = self._settle(), sent.lesson.rows
        self.scalars[SEEN] += sent.unsent
        if not notes.any():
            self.scalars[SEEN] += rows.size
            return Refit(self.patch(before.features[:0]))
        if sites.must_relearn(notes):
            self.learn(sent.lesson)
            after = self._settle()
            return Refit(self.patch(localise(rows, before.features)[0]), after)

        patch, after = self.add_sites(before, rows, notes)
        self.form = after
        if after.buffer.size < self.buffer:
            return Refit(patch, after._replace(loadings=after.loadings[:0]), same_loadings=True)
        self._compact()
        return Refit(patch._replace(scalars=self.scalars.copy()), self.form)

    def apply(self, change: Refit) -> None:
        before, (patch, after, same_loadings) = self._settle(), change
        super().apply(patch)
        if after is not None:
            loadings = before.loadings if same_loadings else after.loadings
            self.form = after._replace(loadings=loadings).owned()

    def forget(self, rho: float) -> None:
        features, diagonal, loadings, buffer = self._settle()
        buffer = buffer._replace(values=sqrt(rho) * buffer.values)
        self.form = Precision(features, 1 + rho * (diagonal - 1), sqrt(rho) * loadings, buffer)
        super().forget(rho)

    def diagnostics(self) -> dict[str, float]:
        return dict(zip(self.scalar_names[2:], self.scalars[2:].tolist(), strict=True))

    def state(self) -> State:
        features, diagonal, loadings, (indptr, slots, values) = self.precision
        tables = {
            "slots": {"feature": features.copy(), "diagonal": diagonal.copy()},
            "factors": {"feature": features[: len(loadings)].copy(), "loadings": lists(loadings)},
            "buffer": {
                "slots": pa.LargeListArray.from_arrays(indptr.copy(), slots.copy()),
                "values": pa.LargeListArray.from_arrays(indptr.copy(), values.copy()),
            },
        }
        if isinstance(self.form, Workspace):
            m, a = self.form.factors()
            tables["lazy-mean"] = {"coefficient": a.copy(), "whitener": lists(m)}
        return super().state() | {name: pa.table(table) for name, table in tables.items()}

    def load(self, state: State) -> None:
        super().load(state)
        slots, values = (state["buffer"][name].combine_chunks() for name in ("slots", "values"))
        indptr = np.cumsum([0, *slots.value_lengths().to_pylist()])
        self.form = Precision(
            column(state["slots"], "feature"),
            column(state["slots"], "diagonal"),
            matrix(state["factors"], "loadings", self.precision.rank),
            Rows(indptr, slots.flatten().to_numpy(), values.flatten().to_numpy()),
        ).owned()
        if (lazy := state.get("lazy-mean")) is not None:
            factors = matrix(lazy, "whitener", len(lazy)), column(lazy, "coefficient")
            self.form = Workspace.around(self.form, *factors, self._free_columns(), 0)

    def _free_columns(self) -> int:
        return max(1, self.buffer - self.precision.buffer.size)  # a restart may shrink the buffer

    def _room(self, indptr: Array) -> int:
        """A guess at the values that will fill the buffer: at least the next row's."""
        rows = min(self.buffer, len(indptr) - 1)
        guess = 1.25 * self._free_columns() * int(indptr[rows] - indptr[0]) / rows
        most = max(len(self.precision.buffer.values), 1 << 18)  # one huge row is no guide
        return int(indptr[1] - indptr[0] + min(guess, most))

    def _workspace(self, cells: int) -> Workspace:
        if isinstance(self.form, Workspace):
            factors = self.form.factors()
        else:
            gram = self.form.gram()
            factors = whitener(gram), np.zeros(len(gram))
        return Workspace.around(self.precision, *factors, self._free_columns(), cells)

    def _view(self) -> Workspace:
        """A workspace to score in. It is kept, since making it costs far more than a row does."""
        if isinstance(self.form, Workspace):
            return self.form
        if self._viewed is None or self._viewed[0] is not self.form:
            self._viewed = self.form, self._workspace(cells=0)
        return self._viewed[1]

    def _observe(self, rows: Rows, variances: Array) -> Array:
        space = self._view()
        scores, zeros = np.empty(rows.size), np.zeros(rows.size)
        sweep(self.rule, self.table, self.scalars, space, rows, zeros, zeros, 0, scores, variances)
        return scores

    def _settle(self) -> Precision:
        """Fold a into w, as must be done before D or U changes."""
        precision = self.precision
        if isinstance(self.form, Workspace):
            entries = self.take(precision.features)
            entries[:, WEIGHT] -= self.form.lag()
            self.put(precision.features, entries)
            self.form = precision
        return precision

    def _compact(self) -> None:
        self.form, self.scalars[FIT] = compact(self._settle(), self.hot_features)
        self.scalars[COMPACTIONS] += 1
