"""What makes a `Learner` of linear members: scaling, weights, forgetting and calibration."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from covary.errors import InputError
from covary.learners.base import LabelledBatch, Scores
from covary.learners.member import Member, Sent
from covary.learners.mixer import UNTOLD, Mixer
from covary.learners.scaling import Scaler, Sizes
from covary.learners.sites import noted
from covary.learners.tables import column, record
from covary.limits import MAX_WEIGHT
from covary.numeric.slots import localise
from covary.numeric.sparse import between, owned, owned_rows, pick
from covary.rows import Array, Rows
from covary.settings.learner import LearnerSettings
from covary.state import State, nest, unnest

_LONGEST_STRETCH = 2048  # rows that stay in the cache while each member passes over them
_STEPS_PER_HALF_LIFE = 16
_ABOVE_HALF = np.nextafter(0.5, 1)


class Proposal(NamedTuple):
    """A shard's update."""

    lesson: LabelledBatch  # the scaled examples that some member needs
    notes: dict[int, Array]  # of each member, on those examples
    sizes: Sizes
    parts: Array  # this and the rest cover every example, for the mixer
    y: Array
    weight: Array
    missed: Array  # by the scratch copy, which had learned the examples before

    @property
    def examples(self) -> int:
        return self.lesson.rows.size


class Change(NamedTuple):
    members: dict[int, Any]
    sizes: Sizes
    mixer: tuple[Array, ...]
    labels: int


class Ensemble(ABC):
    """Members whose margins a mixer turns into log odds. Each is keyed by its column of `parts`."""

    def __init__(self, settings: LearnerSettings, bits: int, width: int) -> None:
        self.settings, self.bits = settings, bits
        self.members: dict[int, Member] = {}
        self.scaler, self.mixer = Scaler(bits), Mixer(width)
        self.labels = 0

    # What a single learner and the blend do differently

    @abstractmethod
    def _gains(self) -> Array:
        """What multiplies each member's margin in the score."""

    @abstractmethod
    def _score(self, parts: Array, odds: Array) -> Array: ...

    @abstractmethod
    def _name(self, key: int) -> str:
        """The prefix of a member's tables."""

    @abstractmethod
    def _follow(self, kept: list[int]) -> None:
        """Keep these members, and make new ones for the mixer's other inputs in use."""

    def _mix(
        self,
        parts: Array,
        y: Array,
        weight: Array,
        lesson: LabelledBatch | None,
        missed: Array = UNTOLD,
    ) -> Array:
        """Teach the mixer, and return its log odds. Alone there is a `lesson`, else `missed`."""
        return self.mixer.learn(parts, y, weight)

    # Scoring

    def score(self, rows: Rows, *, variance: bool = False) -> Scores:
        rows = self.scaler.scale(self._checked(rows))
        parts = np.zeros((rows.size, len(self.mixer.inputs)))
        for key, member in self.members.items():
            parts[:, key] = member.margins(rows)
        scores = self._scores(parts, self.mixer.odds(parts))
        return scores._replace(variance=self._variances(rows)) if variance else scores

    def contributions(self, rows: Rows) -> Array:
        _, indices, values = self.scaler.scale(self._checked(rows))
        gains = self._gains()
        return values * sum(gains[key] * m.weights(indices) for key, m in self.members.items())

    def diagnostics(self) -> dict[str, float]:
        figures = {"labels": float(self.labels)}
        for member in self.members.values():
            figures = member.diagnostics() | figures
        return figures

    def _variances(self, rows: Rows) -> Array | None:
        gains = self._gains()
        each = {key: member.variances(rows) for key, member in self.members.items()}
        known = [gains[key] ** 2 * v for key, v in each.items() if v is not None]
        return np.sum(known, axis=0) if known else None

    def _scores(self, parts: Array, odds: Array) -> Scores:
        score = self._score(parts, odds)
        probability = 1 / (1 + np.exp(np.minimum(-odds, 700)))
        np.maximum(probability, _ABOVE_HALF, out=probability, where=score > 0)  # despite rounding
        return Scores(score, probability, parts)

    # Learning alone

    def learn(self, lesson: LabelledBatch) -> Scores:
        rows, y, weight = self._weighted(lesson)
        parts, odds = np.zeros((rows.size, len(self.mixer.inputs))), np.empty(rows.size)
        for start, stop in self._stretches(weight):
            span = slice(start, stop)
            scaled = self.scaler.scale(between(rows, start, stop), weight[span])
            stretch = LabelledBatch(scaled, y[span], weight[span])
            for key, member in self.members.items():
                parts[span, key] = member.learn(stretch)
            odds[span] = self._mix(parts[span], y[span], weight[span], stretch)
            self._age(int(np.count_nonzero(stretch.weight)))
        return self._scores(parts, odds)

    def _stretches(self, weight: Array) -> Iterator[tuple[int, int]]:
        """Cut a lesson wherever it is time to forget, so that batch sizes do not matter."""
        cuts = set(range(0, len(weight), _LONGEST_STRETCH)) | {len(weight)}
        if self.settings.half_life:
            period = self._period()
            due = np.flatnonzero(weight)[period - 1 - self.labels % period :: period]
            cuts.update((due + 1).tolist())
        return pairwise(sorted(cuts))

    def _period(self) -> int:
        return max(1, self.settings.half_life // _STEPS_PER_HALF_LIFE)

    def _age(self, labels: int) -> None:
        period = self._period()
        steps = (self.labels + labels) // period - self.labels // period
        self.labels += labels
        if steps and self.settings.half_life:
            for member in self.members.values():
                member.forget(0.5 ** (steps * period / self.settings.half_life))

    # Learning across shards

    def propose(self, lesson: LabelledBatch, parts: Array) -> Proposal:
        rows, y, weight = self._weighted(lesson)
        parts = np.reshape(parts, (rows.size, len(self.mixer.inputs)))
        if not weight.all():
            kept = np.flatnonzero(weight)
            rows, y, weight, parts = pick(rows, kept), y[kept], weight[kept], parts[kept]
        scaled = self.scaler.scale(rows)
        features, local = localise(scaled)
        margins, notes = np.zeros(parts.shape), {}
        for key, member in self.members.items():
            margins[:, key], notes[key] = member.propose(features, LabelledBatch(local, y, weight))
        sent = np.flatnonzero(noted(np.hstack(list(notes.values()))))
        return Proposal(
            LabelledBatch(pick(scaled, sent), y[sent], weight[sent]),
            {key: note.take(sent, axis=0) for key, note in notes.items()},
            self.scaler.propose(rows),
            parts,
            y,
            weight,
            (self.mixer.odds(margins) > 0) != (y > 0),
        )

    def merge(self, updates: Sequence[Any]) -> Change | None:
        proposals: list[Proposal] = [update for update in updates if len(update.y)]
        if not proposals:
            return None
        lessons, notes, sizes, *marks = zip(*proposals, strict=True)
        rows, *labels = zip(*lessons, strict=True)
        lesson = LabelledBatch(Rows.concat(rows), *map(np.concatenate, labels))
        parts, y, weight, missed = map(np.concatenate, marks)

        sent = Sent(lesson, unsent=len(y) - lesson.rows.size)
        changes = {
            key: member.merge(sent, np.concatenate([note[key] for note in notes]))
            for key, member in self.members.items()
        }
        merged = dict(self.members)
        self._mix(owned(parts), y, weight, None, missed)
        self._age(len(y))
        changes = {key: c for key, c in changes.items() if self.members.get(key) is merged[key]}
        return Change(changes, self.scaler.merge(list(sizes)), self.mixer.arrays(), len(y))

    def apply(self, change: Change | None) -> None:
        if change is None:
            return
        for key, patch in change.members.items():
            self.members[key].apply(patch)
        self.scaler.apply(change.sizes)
        self.mixer.apply(change.mixer)
        self._follow(kept=list(change.members))
        self._age(change.labels)

    # State

    def state(self) -> State:
        state = {"clock": record(["labels"], [self.labels])}
        for key, member in self.members.items():
            state |= nest(self._name(key), member.state())
        return state | self.scaler.state() | self.mixer.state()

    def load(self, state: State) -> None:
        self.labels = int(column(state["clock"], "labels")[0])
        self.scaler.load(state)
        self.mixer.load(state)
        self._follow(kept=[])
        for key, member in self.members.items():
            member.load(unnest(self._name(key), state))

    # Input

    def _checked(self, rows: Rows) -> Rows:
        rows = owned_rows(rows)
        if rows.indices.view(np.uint32).max(initial=0) >> self.bits:  # kernels check no bounds
            raise InputError(f"a feature's index does not fit the learner's {self.bits} bits")
        return rows

    def _weighted(self, lesson: LabelledBatch) -> LabelledBatch:
        """The lesson with its final weights. An empty row has none."""
        rows, y = self._checked(lesson.rows), owned(lesson.y)
        if not rows.size == len(y) == len(lesson.weight):
            raise InputError("a lesson needs one label and one weight for each row")
        factor = np.where(y > 0, self.settings.bad_weight, self.settings.good_weight)
        weight = np.minimum(np.minimum(lesson.weight, MAX_WEIGHT) * factor, MAX_WEIGHT)
        weight[rows.indptr[1:] == rows.indptr[:-1]] = 0.0
        return LabelledBatch(rows, y, weight)


class Single(Ensemble):
    """One member. The score is its margin, and the mixer only calibrates."""

    def __init__(self, settings: LearnerSettings, bits: int, member: Member) -> None:
        super().__init__(settings, bits, width=1)
        self.members[0] = member
        self.mixer.start(slice(1), weight=1.0)

    def _gains(self) -> Array:
        return np.ones(1)

    def _score(self, parts: Array, odds: Array) -> Array:
        return parts[:, 0].copy()

    def _name(self, key: int) -> str:
        return "model"

    def _follow(self, kept: list[int]) -> None:
        """The one member always stays."""
