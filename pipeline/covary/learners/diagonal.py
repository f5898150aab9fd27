"""The diagonal form: Σ⁻¹ᵢᵢ += c xᵢ².

The table holds each feature's evidence, and its precision is 1 + decay × evidence.
"""

from math import sqrt
from typing import Any

import numpy as np

from covary.jit import kernel, u
from covary.learners import sites
from covary.learners.base import LabelledBatch
from covary.learners.member import DECAY, EXTRA, SEEN, WEIGHT, Patch, Sent, TableMember
from covary.learners.precision import Precision
from covary.learners.rules import Rule, step
from covary.learners.sites import note_site
from covary.numeric.slots import localise
from covary.numeric.sparse import cells_of, look_ahead, pick, row_sums
from covary.rows import Array, Rows


class Diagonal(TableMember):
    extra = "evidence"

    def __init__(self, rule: Rule, bits: int) -> None:
        super().__init__(bits)
        self.rule = rule

    def variances(self, rows: Rows) -> Array:
        return row_sums(rows.indptr, rows.values**2 / self.precisions(rows.indices))

    def precisions(self, features: Array) -> Array:
        return 1 + self.scalars[DECAY] * self.table[features, EXTRA]

    def learn(self, lesson: LabelledBatch) -> Array:
        notes = np.zeros((lesson.rows.size, sites.WIDTH))
        return _learn(self.rule, self.table, self.scalars, *lesson, notes)

    def propose(self, features: Array, lesson: LabelledBatch) -> tuple[Array, Array]:
        notes = np.zeros((lesson.rows.size, sites.WIDTH))
        return _learn(self.rule, self.scratch(features), self.scalars.copy(), *lesson, notes), notes

    def scratch(self, features: Array) -> Array:
        """These features' means and evidence."""
        return self.take(features)

    def merge(self, sent: Sent, notes: Array) -> Any:
        self.scalars[SEEN] += sent.unsent
        if sites.must_relearn(notes):
            self.learn(sent.lesson)
            return self.patch(sent.features)
        return self.add_sites(Precision.empty(0), sent.lesson.rows, notes)[0]

    def add_sites(self, before: Precision, rows: Rows, notes: Array) -> tuple[Patch, Precision]:
        """Solve (Λ₀ + Σ c xxᵀ) Δ = Σ (g − c μ₀·x) x, add Δ to μ, and give the new precision.

        Λ₀ is `before` on its features, and the table's diagonal on the others.
        """
        self.scalars[SEEN] += rows.size
        acted = np.flatnonzero(sites.noted(notes))
        features, columns = localise(pick(rows, acted), before.features)
        entries, decay = self.take(features), self.scalars[DECAY]
        diagonal = 1 + decay * entries[:, EXTRA]
        diagonal[: len(before.features)] = before.diagonal

        pulls = _absorb(entries, decay, columns, notes[acted])
        buffer = Rows.concat([before.buffer, columns]) if before.buffer.size else columns
        after = Precision(features, diagonal, before.loadings, buffer)
        entries[:, WEIGHT] += after.solve(pulls)
        self.put(features, entries)
        return Patch(features, entries, self.scalars.copy()), after


@kernel
def _absorb(entries: Array, decay: float, rows: Rows, notes: Array) -> Array:
    """Add the sites' evidence, turn each row x into √c x, and return Σ (g − c μ₀·x) x."""
    indptr, slots, values = rows
    pulls = np.zeros(len(entries))
    for n in range(len(notes)):
        c, score = notes[n, sites.C], 0.0
        for p in cells_of(indptr, n):
            score += entries[u(slots[p]), WEIGHT] * values[p]
        pull, gain, root = notes[n, sites.G] - c * score, c / decay, sqrt(c)
        for p in cells_of(indptr, n):
            i, x = u(slots[p]), values[p]
            pulls[i] += pull * x
            entries[i, EXTRA] += gain * x * x
            values[p] = root * x
    return pulls


@kernel
def _learn(
    rule: Rule, table: Array, scalars: Array, rows: Rows, y: Array, h: Array, notes: Array
) -> Array:
    indptr, indices, values = rows
    decay = scalars[DECAY]
    scores = np.empty(len(y))
    for n in range(len(y)):
        score = v = 0.0
        for p in cells_of(indptr, n):
            look_ahead(table, indices, p)
            i, x = u(indices[p]), values[p]
            score += table[i, WEIGHT] * x
            v += x * x / (1 + decay * table[i, EXTRA])
        scores[n] = score
        alpha, c = step(rule, y[n] * score, v, h[n], scalars[SEEN])
        scalars[SEEN] += h[n] > 0
        if alpha > 0:
            pull, gain = alpha * y[n], c / decay
            note_site(notes[n], rule, score, v, pull, c)
            for p in cells_of(indptr, n):
                i, x = u(indices[p]), values[p]
                table[i, WEIGHT] += pull * x / (1 + decay * table[i, EXTRA])
                table[i, EXTRA] += gain * x * x
    return scores
