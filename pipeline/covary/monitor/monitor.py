"""Follows the results of rounds. Its state is part of every snapshot."""

from covary.kpca.shift import ShiftAlarm
from covary.state import State, nest, unnest
from covary.stream.progress import Progress
from covary.stream.result import Result
from covary.stream.settings import PipelineSettings


class Monitor:
    def __init__(self, settings: PipelineSettings, state: State) -> None:
        self.shift = ShiftAlarm(settings.novelty)
        if stored := unnest("shift", state):
            self.shift.load(stored)

    def add(self, result: Result, progress: Progress) -> None:
        arrivals = result.arrivals
        self.shift.add(
            arrivals["novelty"].to_numpy(zero_copy_only=False),
            lambda i: {name: arrivals[name][i].as_py() for name in ("id", "url")},
        )

    def state(self) -> State:
        return nest("shift", self.shift.state())
