"""The capped simplex, on which Kuzmin and Warmuth's algorithms keep their eigenvalues.

Of n directions, k are kept and d = n − k dropped. Weights w sum to 1, none is above 1/d, and
direction i is dropped with probability d·wᵢ.
"""

import math
from collections.abc import Iterator

import numpy as np

from covary.rows import Array

STEEPEST = 1e8
"""The largest exponent used. A larger one changes no weight, but swamps the others in rounding."""


def cap(log_weights: Array, k: int) -> Array:
    """log(d·w), for the capped weights nearest in relative entropy to the given ones.

    >>> np.exp(cap(np.log([8.0, 1.0, 1.0]), 1)).round(6)
    array([1. , 0.5, 0.5])
    """
    ascending = np.sort(log_weights)
    totals = np.logaddexp.accumulate(ascending)[k:]
    # If only the m smallest stay below the cap, they share m − k.
    shared = np.log(np.arange(1, len(totals) + 1))
    last = np.flatnonzero(shared <= totals - ascending[k:])[-1]
    return np.minimum(log_weights - totals[last] + shared[last], 0.0)


def corners(weights: Array, d: int) -> Iterator[tuple[float, Array]]:
    """Capped weights as a mixture of at most n corners: each one's share, and its d directions."""
    left = weights.copy()
    for _ in range(len(left)):
        order = np.argsort(-left, kind="stable")
        share = min(d * left[order[d - 1]], left.sum() - d * left[order[d]])
        if share <= 1e-14:
            return
        yield share, order[:d]
        left[order[:d]] -= share / d


def inclusion(eigenvalues: Array, eta: float, k: int, dimension: float) -> tuple[Array, float]:
    """The chance that the projection keeps each seen direction (pᵢ), and each unseen one (p₀).

    pᵢ = max(0, 1 − γ exp(−ηλᵢ)), with the γ that makes all `dimension` of them sum to k.
    """
    seen = len(eigenvalues)
    if dimension <= k:
        return np.ones(seen), 1.0
    exponents = -min(eta, STEEPEST / eigenvalues.max(initial=1e-290)) * eigenvalues
    kept = -np.expm1(exponents)  # at γ = 1
    if seen > k and (kept.sum() >= k or seen >= dimension):
        return -np.expm1(cap(exponents, k)), 0.0
    unseen = (k - kept.sum()) / (dimension - kept.sum())  # 1 − γ
    return kept + unseen * (1 - kept), float(unseen)


def divergence(k: int, dimension: float) -> float:
    """h = d ln(n/d), the relative entropy from uniform weights to any corner."""
    if math.isinf(dimension) or dimension <= k:
        return k
    return -(dimension - k) * math.log1p(-k / dimension)


def tuned_rate(loss: float, k: int, dimension: float) -> float:
    """The η for which regret is at most √(2Lh) + h, if the best subspace loses L and ‖x‖ ≤ 1."""
    return math.log1p(math.sqrt(2 * divergence(k, dimension) / max(loss, 1e-12)))


def gentle_rate(eigenvalues: Array, k: int) -> float:
    """The least η that uses all k places: Σ (1 − exp(−ηλᵢ)) = k.

    A direction's chance of being kept then grows in step with its variance until it is near 1.
    """
    if len(eigenvalues) <= k:
        return math.inf
    # The sum is concave in η, so Newton's method climbs to the root from below.
    eta = 0.0
    for _ in range(100):
        dropped = np.exp(-eta * eigenvalues)
        short = dropped.sum() - (len(eigenvalues) - k)
        if short < 1e-9:
            break
        eta += short / (dropped @ eigenvalues)
    return eta
