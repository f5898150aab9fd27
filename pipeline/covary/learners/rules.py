"""The update rules of the Gaussian learners.

Weights are N(μ, Σ). For an example (x, y) of weight h, let m = y μ·x and v = xᵀΣx. A rule maps
these to (α, c), and a covariance form then applies

    μ += α y Σx        Σ⁻¹ += c xxᵀ

A weight multiplies the loss. Hard constraints have no loss: they take a share h of the step if
h < 1, and ask for √h times the margin if h > 1.

These kernels take their caller's fast-math flags. Flags of their own would change the last bits of
scores, and so of the predictions that are repeated after an upgrade.
"""

from math import exp, sqrt
from statistics import NormalDist
from typing import NamedTuple

from covary.jit import kernel
from covary.settings.learner import RULES, LearnerSettings

CW, SCW, AROW, SOP, ELLIPSOID, BAYES_LOGISTIC = range(len(RULES))


class Rule(NamedTuple):
    kind: int
    phi: float  # Φ⁻¹(η)
    aggressiveness: float  # C, or 1/r
    ceiling: float  # on the precision 1/v along any example


def make_rule(name: str, settings: LearnerSettings) -> Rule:
    kind, phi = RULES.index(name), NormalDist().inv_cdf(settings.confidence)
    return Rule(kind, phi, float(settings.aggressiveness), float(settings.max_precision))


@kernel
def confidence_weighted(m: float, v: float, phi: float, limit: float) -> tuple[float, float]:
    """The least change after which m ≥ φ√v (Crammer, Dredze and Pereira, 2008).

    With a limit on α it is SCW-I (Wang, Zhao and Hoi, 2012).
    """
    if m >= phi * sqrt(v):
        return 0.0, 0.0
    psi, xi = 1 + phi * phi / 2, 1 + phi * phi
    alpha = (-m * psi + sqrt((m * phi * phi) ** 2 / 4 + v * phi * phi * xi)) / (v * xi)
    alpha = min(max(alpha, 0.0), limit)
    root_u = 2 * v / (alpha * v * phi + sqrt((alpha * v * phi) ** 2 + 4 * v))  # does not cancel
    return alpha, alpha * phi / root_u


@kernel
def least_squares(m: float, v: float, c: float) -> tuple[float, float]:
    """Observe m = 1 with precision c. AROW does so when m < 1, and the SOP on a mistake."""
    return c * (1 - m) / (1 + c * v), c


@kernel
def sigmoid(score: float) -> float:
    return 1 / (1 + exp(-score))


@kernel
def bayes_logistic(m: float, v: float, h: float) -> tuple[float, float]:
    """Laplace's approximation to the logistic likelihood: α = hp, where p = σ(−m − αv)."""
    # The new margin t solves t = m + hv σ(−t), whose one inflection is at 0. Newton's method
    # converges from any point between that and the root.
    t = min(max(0.0, m), m + h * v)
    p = sigmoid(-t)
    for _ in range(50):
        move = (m + h * v * p - t) / (1 + h * v * p * (1 - p))
        t += move
        if abs(move) < 1e-4:
            p -= move * p * (1 - p)
            break
        p = sigmoid(-t)
    return h * p, h * p * (1 - p)


@kernel
def step(rule: Rule, m: float, v: float, h: float, seen: float) -> tuple[float, float]:
    """(α, c) for an example, after `seen` others. α is 0 if the rule does not act."""
    alpha = c = 0.0
    if not (h > 0 and v > 1e-30):
        return alpha, c
    share, margin = min(h, 1.0), sqrt(max(h, 1.0))
    if rule.kind == CW:
        alpha, c = confidence_weighted(m, v, rule.phi * margin, 1e100)
        alpha, c = share * alpha, share * c
    elif rule.kind == SCW:
        alpha, c = confidence_weighted(m, v, rule.phi * margin, h * rule.aggressiveness)
    elif rule.kind == AROW and m < 1:
        alpha, c = least_squares(m, v, h * rule.aggressiveness)
    elif rule.kind == SOP and m <= 0:
        alpha, c = least_squares(m, v, h)
    elif rule.kind == ELLIPSOID and m <= 0:  # Yang, Jin and Ye, 2009
        q = 0.1 * exp(-seen / 10_000)
        alpha, c = share * (margin - m) / v, share * q / ((1 - q) * v)
    elif rule.kind == BAYES_LOGISTIC:
        alpha, c = bayes_logistic(m, v, h)
    return alpha, min(c, max(0.0, rule.ceiling - 1 / v))
