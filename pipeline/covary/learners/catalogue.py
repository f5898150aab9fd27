"""Learners by name."""

from functools import partial

from covary.learners.adaptive import Adaptive
from covary.learners.base import Learner
from covary.learners.blend import Blend
from covary.learners.diagonal import Diagonal
from covary.learners.ensemble import Single
from covary.learners.factored import Factored
from covary.learners.first_order import Additive
from covary.learners.full import Full
from covary.learners.member import Member, TableMember, interleave
from covary.learners.rules import make_rule
from covary.settings.learner import LearnerSettings, parse_name

_TEAM = ("scw-fact", "adagrad", "zscore")


def make_learner(settings: LearnerSettings, bits: int) -> Learner:
    """A new learner for rows whose indices are below 2^bits."""
    if settings.name == "blend":
        return Blend(settings, bits, _TEAM, partial(_make_team, settings, bits))
    return Single(settings, bits, make_member(settings.name, settings, bits))


def _make_team(settings: LearnerSettings, bits: int) -> list[Member]:
    team = [make_member(name, settings, bits) for name in _TEAM]
    interleave([member for member in team if isinstance(member, TableMember)])
    return team


def make_member(name: str, settings: LearnerSettings, bits: int) -> Member:
    kind, form, rank = parse_name(name)
    if kind in ("adagrad", "zscore"):
        return Adaptive(kind, settings.learning_rate, bits)
    if form is None:
        return Additive(kind, settings, bits)
    rule = make_rule(kind, settings)
    if form == "diag":
        return Diagonal(rule, bits)
    if form == "full":
        return Full(rule, settings.max_features)
    return Factored(rule, bits, rank, settings.buffer, settings.hot_features)
