"""The coordinator's state: how far the stream has got, and so what each round must do."""

import copy
from collections.abc import Sequence
from typing import NamedTuple

import msgspec
import numpy as np
import pyarrow as pa
from msgspec import Struct, field

from covary.commands import Rollback
from covary.join.ledger import (
    ACCEPTED,
    EXCLUDED,
    LEARNED,
    RECEIVED,
    REPEATED,
    balances,
    new_ledger,
)
from covary.model.controls import Controls
from covary.rows import Array
from covary.settings import seconds
from covary.settings.pipeline import JoinSettings, PipelineSettings
from covary.snapshots.manifest import Manifest
from covary.stream.plan import Cut, Plan, cut
from covary.stream.source import Cursor, Offer, Partition, Span
from covary.stream.watermark import Clock, Gone, Horizon, Mark

_STRIDE = 8  # old rounds that one new round takes on, to assume good or to learn again
_SMALLEST = 16


class Orders(NamedTuple):
    """A plan, as shards need it. Pairs are the rounds after the first, through the second."""

    round: int
    spans: tuple[Span, ...]
    skip: tuple[tuple[Partition, int], ...]
    expire_through: int
    gone: Gone  # by age, or else for lack of room
    assume: tuple[int, int]
    recall: tuple[int, int]
    threshold: float
    controls: Controls | None  # if they have changed
    publish: bool = True


class Backlog(Struct):
    """Old rounds that are owed some work, a few with each new round."""

    done: int = 0
    due: int = 0
    later: tuple[tuple[int, int], ...] = ()  # more such pairs, each to be taken up in turn

    @property
    def spans(self) -> list[tuple[int, int]]:
        return [(done, due) for done, due in [(self.done, self.due), *self.later] if done < due]

    @property
    def owed(self) -> int:
        return sum(due - done for done, due in self.spans)

    def take(self) -> tuple[int, int]:
        while self.done >= self.due and self.later:
            (self.done, self.due), self.later = self.later[0], self.later[1:]
        after, self.done = self.done, max(self.done, min(self.due, self.done + _STRIDE))
        return after, self.done


class Progress(Struct):
    controls: Controls
    threshold: float  # in force
    round: int = 0
    positions: list[tuple[Partition, int]] = field(default_factory=list)
    identities: dict[str, str] = field(default_factory=dict)
    written: dict[str, int] = field(default_factory=dict)  # how far each output file has got

    clock: Clock = field(default_factory=Clock)
    window: Horizon = field(default_factory=Horizon)
    patience: Horizon = field(default_factory=Horizon)
    # These two count records. They are apart so that a flood of one kind cannot evict the other.
    room: Horizon = field(default_factory=Horizon)
    label_room: Horizon = field(default_factory=Horizon)
    last_label: int | None = None  # stream time; at first, that of the stream's start
    labels_since: int = 0  # when the label feed last came back from silence
    assumptions: Backlog = field(default_factory=Backlog)
    relearning: Backlog = field(default_factory=Backlog)
    rolled_back_to: int | None = None

    ledger: list[int] = field(default_factory=lambda: new_ledger().tolist())
    mistakes: int = 0  # against real labels, not assumed ones
    rejected: int = 0

    @staticmethod
    def new(settings: PipelineSettings) -> "Progress":
        return Progress(Controls.of(settings), settings.predictions.threshold)

    @staticmethod
    def stored(manifest: Manifest) -> "Progress":
        return msgspec.convert(manifest.progress, Progress)

    def copy(self) -> "Progress":
        """Its counts and times stay as they are when later rounds are played."""
        return Progress(*map(copy.copy, msgspec.structs.astuple(self)))

    @property
    def cursor(self) -> Cursor:
        return Cursor(dict(self.positions), dict(self.identities))

    def move_to(self, cursor: Cursor) -> None:
        self.positions, self.identities = sorted(cursor.positions.items()), cursor.identities

    @property
    def gone(self) -> Gone:
        return Gone(*(max(self.window.passed, room.passed) for room, _ in self._rooms()))

    def _rooms(self) -> list[tuple[Horizon, int]]:
        """That of examples and that of labels, each with how many records it has ever taken."""
        distinct = self.ledger[ACCEPTED] - self.ledger[REPEATED]
        return [(self.room, distinct), (self.label_room, self.ledger[RECEIVED])]

    @property
    def owes_work(self) -> bool:
        return bool(self.assumptions.owed or self.relearning.owed)

    def labels_silent(self, join: JoinSettings) -> bool:
        return self.last_label is not None and self.clock.now - self.last_label > _ms(join.silence)

    def choose(self, offers: Sequence[Offer], settings: PipelineSettings) -> Cut:
        """Rounds grow with what has been learned, and more slowly while no labels come."""
        grown = max(_SMALLEST, self.ledger[LEARNED] // 16, self.ledger[ACCEPTED] // 64)
        size = settings.rounds.size or min(grown, settings.rounds.max_size)
        join = settings.join
        reach = min(_ms(join.window), _ms(join.assume_good_after or join.window)) // 2
        return cut(offers, size, self.clock.latest, reach)

    def begin(self, plan: Plan, settings: PipelineSettings) -> Orders:
        join = settings.join
        self.round = plan.round
        moved = {span.partition: span.end for span in plan.spans}
        self.positions = sorted((dict(self.positions) | moved).items())
        if plan.command:
            self.controls = self.controls.after(plan.command, self.round, settings)
            if self.controls.budget is None:
                self.threshold = self.controls.threshold

        for mark in self.clock.begin(plan.timestamps):
            self.window.add(mark, _ms(join.window))
            self.patience.add(mark, _ms(join.assume_good_after or join.window))
        expire = self.window.pass_before(self.clock.floor - _ms(join.window))
        for room, taken in self._rooms():
            room.pass_before(taken - join.max_examples)
        self.patience.pass_before(self.clock.floor - _ms(join.window))
        self.assumptions.done = max(self.assumptions.done, self.gone.examples)
        if join.assume_good_after and self.last_label is not None:
            # Patience runs only until the label feed falls silent, which may be within a round.
            heard_until = min(self.clock.floor, self.last_label + _ms(join.silence))
            overdue = heard_until - _ms(join.assume_good_after)
            if overdue >= self.labels_since:  # after a long silence, the feed may catch up
                self.assumptions.due = self.patience.pass_before(overdue)

        return Orders(
            plan.round,
            plan.spans,
            plan.skip,
            expire,
            self.gone,
            self.assumptions.take(),
            self.relearning.take(),
            self.threshold,
            self.controls if plan.command else None,
        )

    def roll_back(self, command: Rollback, then: "Progress") -> None:
        """A snapshot that was itself still learning again passes that debt on."""
        spans = then.relearning.spans + ([(then.round, self.round)] if command.relearn else [])
        held = tuple((max(done, self.gone.examples), due) for done, due in spans)
        self.rolled_back_to, self.relearning = command.snapshot, Backlog(later=held)

    def end(
        self,
        plan: Plan,
        join: JoinSettings,
        entries: Array,
        outcomes: pa.RecordBatch,
        rejected: int,
    ) -> None:
        for room, taken in self._rooms():
            room.add(Mark(plan.round, taken), join.max_examples)
        ledger = np.array(self.ledger) + entries
        if not balances(ledger):
            raise AssertionError(f"the ledger does not balance after round {plan.round}: {ledger}")
        self.ledger = ledger.tolist()
        self.rejected += rejected
        wrong = outcomes["label"].to_numpy() != outcomes["flagged"].to_numpy()
        real = outcomes["label_source"].is_valid().to_numpy(zero_copy_only=False)
        self.mistakes += int(outcomes["count"].to_numpy()[wrong & real].sum())

        self.clock.end(plan.round, plan.timestamps)
        heard = entries[RECEIVED] > entries[EXCLUDED]  # or all else would be assumed good
        if self.clock.started and (heard or self.last_label is None):
            gap = self.clock.now - (self.last_label or self.clock.now)
            if self.labels_silent(join) and gap > _ms(join.assume_good_after or join.window):
                self.labels_since = self.clock.now
            self.last_label = self.clock.now


def _ms(duration: str) -> int:
    return round(1000 * seconds(duration))
