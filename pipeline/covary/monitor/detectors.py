"""Alarms that watch the labels. Each takes a round's totals, so their order does not matter."""

import math

from msgspec import Struct

_ARMED_AFTER = 1_000  # labels
_MEMORY = 20_000  # the most labels that the usual rate is an average of
_RELUCTANCE = 50  # how much longer that memory is while the alarm fires
_LOWEST_RATE = 0.002
_ODDS = 2.0
_LIMIT = 14.0
_CEILING = 1.5 * _LIMIT  # so that the time to clear does not grow with the time spent firing

_SHORTEST_RUN = 500
_MISSED = 20  # labels of the other class that the run should have held


class ErrorAlarm(Struct):
    """Page's CUSUM for a Bernoulli rate: have the odds of a mistake doubled?

    `evidence` is the log likelihood ratio of doubled odds to usual ones, over the stretch of latest
    labels that makes it largest. The alarm is raised when that passes a limit, and cleared when it
    is back at 0. The usual rate is a fading mean, which all but stands still during an alarm: so
    the alarm lasts as long as the fault, yet a level that has come to stay is accepted in the end.
    """

    firing: bool = False
    evidence: float = 0.0
    usual: float = 0.0
    seen: int = 0

    def add(self, labels: int, mistakes: int) -> None:
        if not labels:
            return
        if self.seen >= _ARMED_AFTER:
            doubt = math.sqrt(self.usual * (1 - self.usual) / self._memory)
            rate = max(self.usual + doubt, _LOWEST_RATE)
            step = mistakes * math.log(_ODDS) - labels * math.log1p((_ODDS - 1) * rate)
            self.evidence = min(max(self.evidence + step, 0.0), _CEILING)
            self.firing = self.evidence > (0 if self.firing else _LIMIT)
        self.seen += labels
        memory = _MEMORY * _RELUCTANCE if self.firing else self._memory
        self.usual += min(labels / memory, 1) * (mistakes / labels - self.usual)

    @property
    def _memory(self) -> float:
        """Short at first, since a new model's early mistakes say little about its later ones."""
        return min(self.seen / 4, _MEMORY)


class OneClassAlarm(Struct):
    """Fires on a run of one class that is too long for the mix which came before it."""

    label: int = 0  # of the run
    run: int = 0
    good: int = 0
    bad: int = 0

    def add(self, good: int, bad: int) -> None:
        self.good, self.bad = self.good + good, self.bad + bad
        if good and bad:
            self.run = 0
        elif good or bad:
            label = int(bad > 0)
            self.run = good + bad + (self.run if label == self.label else 0)
            self.label = label

    @property
    def firing(self) -> bool:
        others, before = self.good if self.label else self.bad, self.good + self.bad - self.run
        return self.run >= _SHORTEST_RUN and (not others or self.run * others >= _MISSED * before)
