"""Watches a coordinator from its own thread: publishes views, and raises the run's own alarms."""

import logging
import time
from collections import deque
from collections.abc import Callable, Sequence
from typing import NamedTuple

import msgspec
import pyarrow as pa

from covary.join.ledger import ACCEPTED, RECEIVED
from covary.monitor.shapes import Alarm, AlarmName, Event
from covary.settings import seconds
from covary_workers.runtime.coordinator import Coordinator
from covary_workers.telemetry.replies import Pulse, Runtime, ShardStatus
from covary_workers.telemetry.reports import Books, View, stored_rows

log = logging.getLogger("covary")

_INTERVAL = 0.25  # seconds between views
_RATE_SAMPLES = 20  # so that rates are over about five seconds
_PULSE_SECONDS = 2.0
_PULSES = 1800
_EVENTS = 100
_LAG_SECONDS = 120
_LAG_FLOOR = 1000  # records


class _Sample(NamedTuple):
    time: float
    examples: int
    labels: int
    merge_seconds: float
    shard_seconds: list[float]


class Watch:
    """`view` is replaced, never changed. Files are not `endless`: they have no lag or latency."""

    def __init__(
        self,
        *,
        endless: bool,
        publish: bool,
        note: str | None = None,
        clock: Callable[[], float] = time.time,
    ) -> None:
        self.view: View | None = None
        self._endless, self._publish, self._clock = endless, publish, clock
        self._note = note
        self._started = self._labelled_at = clock()
        self._labels = -1
        self._shown: tuple[object, ...] = ()
        self._samples: deque[_Sample] = deque(maxlen=_RATE_SAMPLES)
        self._pulse: deque[Pulse] = deque(maxlen=_PULSES)
        self._events: deque[Event] = deque(maxlen=_EVENTS)
        self._alarms: dict[AlarmName, Alarm] = {}  # the run's own
        self._logged: set[AlarmName] = set()

    def __call__(self, coordinator: Coordinator) -> None:
        rounds, now = coordinator.rounds, self._clock()
        if not self._shown:
            self._events.extend(stored_rows(rounds.watched, "events", Event))
            self._pulse.extend(stored_rows(rounds.watched, "pulse", Pulse))
        shown = coordinator.health.state, rounds.manifest.folder, rounds.progress.controls
        if shown != self._shown or abs(now - self._samples[-1].time) >= _INTERVAL:
            self._shown = shown
            self._look(coordinator, now)
        self._log(self._alarms | rounds.monitor.notes.alarms)

    def _look(self, coordinator: Coordinator, now: float) -> None:
        rounds, runtime = coordinator.rounds, self._runtime(coordinator, now)
        beat = not self._pulse or abs(now - self._pulse[-1].time) >= _PULSE_SECONDS
        if beat:
            rates = runtime.examples_per_second, runtime.labels_per_second
            latency = runtime.latency.p99 if runtime.latency else None
            self._pulse.append(Pulse(now, runtime.lag, *rates, latency))
        self._sound(coordinator, now)
        if beat:
            kept = {"events": list(self._events), "pulse": list(self._pulse)}
            rounds.watched = {
                name: pa.Table.from_pylist(msgspec.to_builtins(rows))
                for name, rows in kept.items()
                if rows
            }
        if not self._publish:
            return
        books = self.view.books if self.view else None
        if not books or books.progress is not rounds.settled:
            books = Books(rounds.settings, rounds.settled, rounds.monitor.state())
        live = tuple(self._alarms.values()), tuple(self._events), tuple(self._pulse)
        self.view = View(coordinator.health.state, now, books, rounds.manifest, runtime, *live)

    def _runtime(self, coordinator: Coordinator, now: float) -> Runtime:
        health, rounds = coordinator.health, coordinator.rounds
        ledger, count = rounds.progress.ledger, rounds.settings.shard_count
        cpu = health.shard_seconds or [0.0] * count
        if self._samples and len(cpu) != len(self._samples[-1].shard_seconds):
            self._samples.clear()
        last = _Sample(now, ledger[ACCEPTED], ledger[RECEIVED], health.merge_seconds, cpu)
        self._samples.append(last)
        first = self._samples[0]

        def rate(before: float, after: float) -> float:
            return max(after - before, 0) / max(now - first.time, _INTERVAL)

        shards = [ShardStatus(None, 0.0, 0.0)] * count
        if len(health.held) == count:
            busy = map(rate, first.shard_seconds, cpu)
            shards = list(map(ShardStatus, health.held, busy, cpu))
        return Runtime(
            note=self._note,
            started=self._started,
            problem=health.problem,
            recoveries=health.recoveries,
            lag=health.lag,
            examples_per_second=rate(first.examples, last.examples),
            labels_per_second=rate(first.labels, last.labels),
            latency=health.latency.quantiles() if self._endless else None,
            round_seconds=health.round_seconds,
            shards=shards,
            compaction_busy=rate(first.merge_seconds, last.merge_seconds),
            compaction_cpu_seconds=health.merge_seconds,
            updates=health.updates,
        )

    def _sound(self, coordinator: Coordinator, now: float) -> None:
        health, rounds = coordinator.health, coordinator.rounds
        ledger, silence = rounds.progress.ledger, rounds.settings.join.silence
        if ledger[RECEIVED] > self._labels:
            self._labels, self._labelled_at = ledger[RECEIVED], now

        reasons: dict[AlarmName, str] = {}
        if health.state == "waiting":
            reasons["unavailable"] = health.problem or ""
        elif health.lag is None:
            reasons["unavailable"] = "the broker does not answer"
        if health.snapshot_problem:
            reasons["snapshots_failing"] = health.snapshot_problem
        # Stream time stands still when nothing at all arrives, so the monitor cannot see this.
        if self._endless and now - self._labelled_at > seconds(silence):
            reasons["labels_silent"] = f"no label has come for {silence}"
        if lag_grows(self._pulse, firing="lag_growing" in self._alarms):
            reasons["lag_growing"] = "records are coming faster than they are scored"

        place = now, rounds.progress.round, ledger[ACCEPTED]
        for name in [name for name in self._alarms if name not in reasons]:
            del self._alarms[name]
            self._events.append(Event(*place, "cleared", name, ""))
        for name, detail in reasons.items():
            if name not in self._alarms:
                self._alarms[name] = Alarm(name, now, detail)
                self._events.append(Event(*place, "raised", name, detail))

    def _log(self, alarms: dict[AlarmName, Alarm]) -> None:
        if alarms.keys() == self._logged:
            return
        for name in sorted(alarms.keys() - self._logged):
            log.warning("alarm %s: %s", name, alarms[name].detail)
        for name in sorted(self._logged - alarms.keys()):
            log.info("alarm %s has cleared", name)
        self._logged = set(alarms)


def lag_grows(pulse: Sequence[Pulse], firing: bool) -> bool:
    """Whether the lowest lag of each quarter of the last two minutes is above the one before.

    Lowest, so that bursts which are worked off do not count. Once firing, it need only not fall.
    """
    floors: dict[int, int] = {}
    for beat in reversed(pulse):
        quarter = int(4 * (pulse[-1].time - beat.time) / _LAG_SECONDS)
        if quarter > 3:
            break
        if beat.lag is not None:
            floors[quarter] = min(beat.lag, floors.get(quarter, beat.lag))
    if not all(quarter in floors for quarter in range(4)) or floors[0] < _LAG_FLOOR:
        return False
    if firing:
        return floors[0] >= floors[1]
    return floors[0] > floors[1] > floors[2] > floors[3] and floors[0] - floors[3] >= _LAG_FLOOR
