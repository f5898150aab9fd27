"""Updates as Gaussian sites, which shards send and the compaction actor adds in any order.

The site (x, c, g) adds c xxᵀ to Σ⁻¹ and g x to Σ⁻¹μ.
"""

import numpy as np

from covary.jit import kernel
from covary.learners.rules import ELLIPSOID, Rule
from covary.rows import Array

C, G, LOOSE = 0, 1, 2
WIDTH = 3
"""The columns of a Gaussian member's notes: c, g, and whether the site is loose."""


@kernel
def note_site(note: Array, rule: Rule, score: float, v: float, pull: float, c: float) -> None:
    """Record the update μ += pull Σx, Σ⁻¹ += c xxᵀ, made when μ·x was `score`.

    A site is loose if its precision is too small for its step, as at the ceiling. Loose sites
    from N shards would mend the same mistake N times over, and diverge.
    """
    note[C] = c
    note[G] = c * score + pull * (1 + c * v)
    note[LOOSE] = rule.kind == ELLIPSOID or c >= rule.ceiling - 1 / v


@kernel
def noted(notes: Array) -> Array:
    """Which rows are not all zeros. numpy is slow along rows as short as these."""
    found = np.zeros(len(notes), np.bool_)
    for n in range(len(notes)):
        for j in range(notes.shape[1]):
            found[n] |= notes[n, j] != 0
    return found


def must_relearn(notes: Array) -> bool:
    """Whether the round's examples must be learned again in order, instead of adding sites."""
    return bool(notes[:, LOOSE].any())
