"""The diagonal form: Σ⁻¹ᵢᵢ += c xᵢ².

The table holds each feature's evidence, and its precision is 1 + decay × evidence.
"""

from typing import Any

import numpy as np

from covary.jit import kernel
from covary.learners import sites
from covary.learners.base import Lesson
from covary.learners.member import DECAY, EXTRA, SEEN, WEIGHT, TableMember
from covary.learners.precision import Precision
from covary.learners.rules import Rule, step
from covary.learners.sites import note_site
from covary.learners.sparse import cells_of, dot, localise, look_ahead, row_sums, u
from covary.rows import Array, Rows


class Diagonal(TableMember):
    extra = "evidence"

    def __init__(self, rule: Rule, bits: int) -> None:
        super().__init__(bits)
        self.rule = rule

    def variances(self, rows: Rows) -> Array:
        return row_sums(rows, rows.values**2 / self.precisions(rows.indices))

    def precisions(self, features: Array) -> Array:
        return 1 + self.scalars[DECAY] * self.table[features, EXTRA]

    def learn(self, lesson: Lesson) -> Array:
        notes = np.zeros((lesson.rows.size, sites.WIDTH))
        return _learn(self.rule, self.table, self.scalars, *lesson, notes)

    def propose(self, features: Array, lesson: Lesson) -> Array:
        table = self.take(features)
        table[:, WEIGHT] = self.weights(features)
        notes = np.zeros((lesson.rows.size, sites.WIDTH))
        _learn(self.rule, table, self.scalars.copy(), *lesson, notes)
        return notes

    def merge(self, lesson: Lesson, notes: Array, unsent: int) -> Any:
        self.scalars[SEEN] += unsent
        if sites.must_relearn(notes):
            self.learn(lesson)
            return self.patch(localise(lesson.rows)[0])
        return self.patch(self.add_sites(Precision.empty(0), lesson.rows, notes).features)

    def add_sites(self, before: Precision, rows: Rows, notes: Array) -> Precision:
        """Solve (Λ₀ + Σ c xxᵀ) Δ = Σ (g − c μ₀·x) x, add Δ to μ, and return the new precision.

        Λ₀ is `before` on its features, and the table's diagonal on the others.
        """
        self.scalars[SEEN] += rows.size
        acted = np.flatnonzero(notes.any(axis=1))
        rows, c, g = rows.take(acted), notes[acted, sites.C], notes[acted, sites.G]
        features, local = localise(rows, before.features)
        entries = self.take(features)
        diagonal = 1 + self.scalars[DECAY] * entries[:, EXTRA]
        diagonal[: len(before.features)] = before.diagonal

        lengths = np.diff(local.indptr)
        columns = local._replace(values=local.values * np.repeat(np.sqrt(c), lengths))
        after = Precision(
            features, diagonal, before.loadings, Rows.concat([before.buffer, columns])
        )
        pulls = np.repeat(g - c * dot(entries, WEIGHT, local), lengths) * local.values
        if len(acted):
            entries[:, WEIGHT] += after.solve(np.bincount(local.indices, pulls, len(features)))
            gained = np.bincount(local.indices, columns.values**2, len(features))
            entries[:, EXTRA] += gained / self.scalars[DECAY]
            self.put(features, entries)
        return after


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
