"""How this run is going. Unlike the metrics, none of it is stored or repeatable."""

from dataclasses import dataclass

from covary.stream.result import Cost, Result


@dataclass
class Health:
    state: str = "starting"  # then running, recovering, waiting or stopped
    problem: str | None = None  # what it is recovering from, or waiting for
    snapshot_problem: str | None = None
    recoveries: int = 0
    lag: int | None = 0  # unread records, or None while the broker does not answer
    result: Result | None = None  # of the last round
    cost: Cost | None = None

    def note(self, result: Result, cost: Cost) -> None:
        self.result, self.cost = result, cost
