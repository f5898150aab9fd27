"""The default learner: a team of unlike members, and a fresh team after drift.

Forgetting cannot follow an abrupt change on sparse data, where most weights are seldom touched.
So when the error rate jumps, a fresh team takes the second seat and earns its weight in the mixer.
After a trial the team with less weight leaves. The teams never swap seats, because examples that
wait for their labels hold margins by seat.

Only mistakes that learning has not mended count as drift. Across shards those are the mistakes of
the scratch copies. Scores given on arrival would not do: they miss a new campaign for a whole
round, or until its labels come, and so would a fresh team's.
"""

from collections.abc import Callable, Sequence

import numpy as np

from covary.learners.base import LabelledBatch
from covary.learners.ensemble import Ensemble
from covary.learners.member import Member
from covary.learners.mixer import COUNT, UNTOLD, WEIGHT
from covary.numeric.sparse import between
from covary.rows import Array
from covary.settings.learner import LearnerSettings

TRIAL = 50_000
"""How many of a fresh team's own margins the mixer sees before one team leaves."""


class Blend(Ensemble):
    def __init__(
        self,
        settings: LearnerSettings,
        bits: int,
        names: Sequence[str],
        new_team: Callable[[], Sequence[Member]],
    ) -> None:
        super().__init__(settings, bits, width=2 * len(names))
        self.names, self.new_team = names, new_team
        self.seats = slice(0, len(names)), slice(len(names), 2 * len(names))
        self.mixer.start(self.seats[0], weight=1.0)
        self._follow(kept=[])

    def diagnostics(self) -> dict[str, float]:
        weights = self.mixer.inputs[:, WEIGHT].reshape(2, -1)
        shares = weights / weights.sum()
        figures = {
            f"share_{name.replace('-', '_')}": float(share)
            for name, share in zip(self.names, shares.sum(axis=0), strict=True)
        }
        figures["share_fresh"] = float(shares[self._junior()].sum())
        return super().diagnostics() | figures

    def _gains(self) -> Array:
        return self.mixer.gains()

    def _score(self, parts: Array, odds: Array) -> Array:
        return odds

    def _name(self, key: int) -> str:
        seat, member = divmod(key, len(self.names))
        return f"{'ab'[seat]}.{self.names[member]}"

    def _junior(self) -> int:
        """The seat that is empty or on trial."""
        first, second = (self.mixer.inputs[seat, COUNT].max() for seat in self.seats)
        return int(second <= first)

    def _mix(
        self,
        parts: Array,
        y: Array,
        weight: Array,
        lesson: LabelledBatch | None,
        missed: Array = UNTOLD,
    ) -> Array:
        odds, done = np.empty(len(y)), 0
        while done < len(y):
            junior, senior = self.seats[self._junior()], self.seats[1 - self._junior()]
            span = slice(done, done + TRIAL - self._tried(junior))
            mixed = self.mixer.learn(
                parts[span], y[span], weight[span], watching=True, missed=missed[span]
            )
            odds[done : done + len(mixed)] = mixed
            done += len(mixed)

            if self.mixer.drifted:
                self.mixer.start(junior)
                self._follow(kept=self._keys(senior))
                parts[done:, junior] = 0.0
                if lesson is not None:
                    rest = LabelledBatch(
                        between(lesson.rows, done, len(y)), y[done:], weight[done:]
                    )
                    for key in self._keys(junior):
                        parts[done:, key] = self.members[key].learn(rest)
            elif self._tried(junior) >= TRIAL:
                weights = self.mixer.inputs[:, WEIGHT]
                loser, winner = sorted((junior, senior), key=lambda seat: weights[seat].sum())
                weights[winner] += weights[loser]
                self.mixer.start(loser, weight=0.0)
                self._follow(kept=self._keys(winner))
                parts[done:, loser] = 0.0
        return odds

    def _tried(self, seat: slice) -> int:
        return int(self.mixer.inputs[seat, COUNT].max())

    def _keys(self, seat: slice) -> list[int]:
        return list(range(seat.start, seat.stop))

    def _follow(self, kept: list[int]) -> None:
        before, self.members = self.members, {}
        for keys in map(self._keys, self.seats):
            if self.mixer.inputs[keys[0], WEIGHT]:
                team = [before[key] for key in keys] if keys[0] in kept else self.new_team()
                self.members.update(zip(keys, team, strict=True))
