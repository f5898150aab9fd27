"""Plans rounds, and answers every failure in one way: load a snapshot, and play them again."""

import logging
import queue
import time
from collections import Counter
from collections.abc import Callable
from concurrent.futures import Future

from msgspec.structs import replace

from covary.commands import Command, Reconfigure, Request, Rescale, Rollback
from covary.errors import (
    CovaryError,
    DamageError,
    LimitError,
    StateError,
    StoreError,
    UnavailableError,
)
from covary.settings.pipeline import PipelineSettings
from covary.settings.snapshots import SnapshotSettings
from covary.snapshots.manifest import Manifest, open_snapshot
from covary.snapshots.plans import (
    AFRESH,
    drop_plans,
    log_command,
    log_plan,
    logged_plans,
    lost_commands,
)
from covary.snapshots.store import Store
from covary.stream.plan import Plan
from covary.stream.source import Span
from covary_workers.actors.pool import CrashError, Crew, NoRoomError
from covary_workers.connectors.wiring import Feed, Files
from covary_workers.runtime.commands import accept, can_repeat, other_settings, plan_again
from covary_workers.runtime.isolation import find_culprit
from covary_workers.runtime.round import Rounds
from covary_workers.runtime.snapshots import Snapshotter
from covary_workers.runtime.startup import resettle
from covary_workers.telemetry.vitals import Health

log = logging.getLogger("covary")

CRASHES_TO_ISOLATE = 3
MAX_FAILURES = 8  # with no snapshot between them, and no record to blame
MAX_SKIPS = 16  # in one round; more point to a fault that is not the records'
RETRY_SECONDS = 2.0

_FORGIVEN = 600  # seconds of calm after which failures are no longer in a row
_LINGER = 0.04  # seconds between rounds that drain the feed: a tiny one is nearly all overhead
_LONGEST_WAIT = 0.25  # on an idle feed, and so the delay of the record that ends the idleness


class Coordinator:
    """Other threads may call `stop` and `submit`. Watchers are called in the coordinator's own."""

    def __init__(
        self,
        crew: Crew,
        feed: Feed,
        store: Store,
        settings: PipelineSettings,
        snapshots: SnapshotSettings,
    ) -> None:
        self._crew, self.feed, self.store = crew, feed, store
        self._wanted = settings  # an old snapshot may have others
        self._started = False  # the state has taken them up once
        self._requests: queue.SimpleQueue[tuple[Request, Future[int]]] = queue.SimpleQueue()
        self.stopping = False  # not an Event, whose lock a signal handler may find held
        self._crashes: Counter[int] = Counter()  # by the round that was being played
        self._failed_at = 0.0
        self.rounds: Rounds  # replaced at each recovery
        self.health = Health()
        self.snapshotter = Snapshotter(store, snapshots, self.health)
        self.watchers: list[Callable[[Coordinator], None]] = []

    def stop(self) -> None:
        """Finish the round, take a snapshot, and return from `run`."""
        self.stopping = True

    def submit(self, request: Request) -> Future[int]:
        """Resolves to the request's round once it is in the plan log, or fails if it is refused."""
        future: Future[int] = Future()
        self._requests.put((request, future))
        return future

    def run(self) -> None:
        try:
            while not self._run_to_the_end():
                pass
        finally:
            self._show("stopped")  # which also answers those who wait for a command

    def _run_to_the_end(self) -> bool:
        """False after a failure from which it can recover."""
        try:
            self._recover()
            self._stream()
            self.snapshotter.now(self.rounds)
        except (CrashError, DamageError, StoreError, UnavailableError) as error:
            self._weather(error)
        except LimitError as error:
            self._give_up(error)
        else:
            return True
        return False

    def _stream(self) -> None:
        wait = 0.0
        self._show("running")
        while not self.stopping:
            started, rounds = time.monotonic(), self.rounds
            progress = rounds.progress
            if not self._requests.empty():
                self._serve(*self._requests.get())
                continue
            progress.move_to(self.feed.catalogue.refresh(progress.cursor))
            offers = rounds.offers(0 if progress.owes_work else wait)
            spans, timestamps = progress.choose(offers, rounds.settings)
            ends = {span.partition: span.end for span in spans}
            more = any(len(o.offsets) and o.offsets[-1] >= ends.get(o.partition, 0) for o in offers)
            if spans or progress.owes_work:
                self._play(self._logged_in_the_end(self._plan(spans, timestamps)), overlap=more)
            else:
                rounds.settle()
            self.snapshotter.between_rounds(rounds)
            self._show("running")

            wait = 0.0 if spans else min(_LONGEST_WAIT, wait + _LINGER / 2)
            if more or progress.owes_work or any(offer.behind for offer in offers):
                continue
            if not isinstance(self.feed, Files):
                time.sleep(max(0, started + _LINGER - time.monotonic()))
            elif self.feed.catalogue.ended:
                return

    def _plan(self, spans: tuple[Span, ...], timestamps: tuple[int, ...]) -> Plan:
        now = time.time()
        if not isinstance(self.feed, Files):  # or a producer's broken clock would stop ours
            timestamps = tuple(min(at, round(1000 * (now + 60))) for at in timestamps)
        return Plan(self.rounds.progress.round + 1, now, spans, timestamps)

    def _logged(self, plan: Plan) -> Plan:
        log_plan(self.store, plan.round, plan)
        return plan

    def _logged_in_the_end(self, plan: Plan) -> Plan:
        """Nothing has changed yet, so a full disk needs patience and no recovery."""
        while True:
            try:
                self._logged(plan)
            except StoreError as error:
                self.snapshotter.finish(self.rounds)
                self._weather(error)
            else:
                self._note_running()
                return plan

    def _play(self, plan: Plan, *, overlap: bool = False, publish: bool = True) -> None:
        """With `overlap`, a crash may be laid to the next round, until recovery repeats it."""
        rounds = self.rounds
        try:
            rounds.play(plan, publish=publish)
            if not overlap:
                rounds.settle()
        except CrashError:
            self._crashes[plan.round] += 1
            raise
        self._crashes.pop(plan.round, None)
        if plan.command:
            log_command(self.store, plan.round, plan.command)
        settings = rounds.settings
        match plan.command:
            case None:
                return
            case Rollback(snapshot) as rollback:
                rounds.roll_back(rollback, open_snapshot(self.store, lambda m: m, snapshot))
            case Rescale(shards):
                settings = replace(settings, shards=shards)
            case Reconfigure() as command:
                settings = command.settings
            case _:
                self.snapshotter.soon()  # so that whoever reads the state sees the command
                return
        # These change what actors hold, which only ever happens by loading a snapshot.
        self._load(self.snapshotter.now(rounds, settings))

    def _serve(self, request: Request, future: Future[int]) -> None:
        if not future.set_running_or_notify_cancel():
            return
        try:
            plan = accept(request, self.rounds, self.store)
        except CovaryError as error:
            future.set_exception(error)
            return
        future.set_result(plan.round)
        if isinstance(request, Rescale):
            self._wanted = replace(self._wanted, shards=request.shards)
        self._play(plan)

    def _recover(self) -> None:
        """After a first failure it hurries: rounds overlap, and what was delivered is not sent."""
        delivered = self.rounds.delivered if hasattr(self, "rounds") else 0
        open_snapshot(self.store, self._load)
        self.snapshotter.start_again()
        for plan in logged_plans(self.store, self.rounds.progress.round + 1, Plan):
            if self.stopping:
                return
            if not can_repeat(plan, self.rounds, self.store):
                if not isinstance(self.feed, Files):
                    log.warning("round %d needs what is gone. %s", plan.round, AFRESH)
                drop_plans(self.store, first=plan.round)
                break
            if self._crashes[plan.round] >= CRASHES_TO_ISOLATE:
                plan = self._isolate(plan)
            careful = bool(self.health.failures > 1 or plan.skip or plan.command)
            self._play(plan, overlap=not careful, publish=careful or plan.round > delivered)
            self._show("recovering")
        self.rounds.settle()
        self._restore_wishes()
        self._note_running()
        self._crashes.clear()

    def _restore_wishes(self) -> None:
        """Repeat the commands that were lost with their rounds. The run's settings come last."""
        with lost_commands(self.store, self.rounds.progress.round, Command) as lost:
            for command in lost:
                if again := plan_again(command, self._wanted, self.rounds, self.store):
                    self._play(self._logged(again))
        if wanted := other_settings(self._wanted, self.rounds.manifest):
            self._play(accept(Reconfigure(wanted), self.rounds, self.store))
        self._started = True

    def _load(self, manifest: Manifest) -> None:
        self.rounds = Rounds(self._crew, self.feed, self.store, manifest, self.health)

    def _isolate(self, plan: Plan) -> Plan:
        manifest = self.snapshotter.now(self.rounds)

        def crashes(trial: Plan) -> bool:
            self._load(manifest)
            try:
                self.rounds.play(trial, publish=False)
                self.rounds.settle()
            except CrashError:
                return True
            return False

        log.warning("round %d keeps crashing: looking for the record that does it", plan.round)
        if len(plan.skip) < MAX_SKIPS and (culprit := find_culprit(plan, crashes)):
            (topic, partition), offset = culprit
            log.warning("skipped %s, partition %d, offset %d", topic, partition, offset)
            plan = self._logged(replace(plan, skip=(*plan.skip, culprit)))
            self._crashes[plan.round], self.health.failures = CRASHES_TO_ISOLATE - 1, 0
        self._load(manifest)
        return plan

    def _weather(self, error: Exception) -> None:
        """Wait a failure out, or raise it if waiting will not help."""
        lasting = isinstance(error, StoreError | UnavailableError)
        if not lasting:
            recent = time.monotonic() < self._failed_at + _FORGIVEN
            self.health.failures = 1 + recent * self.health.failures
            self._failed_at = time.monotonic()
        if isinstance(error, NoRoomError) and not self._started:
            return self._give_up(error)
        if self.health.state == "starting" and not isinstance(error, CrashError):
            raise error
        if lasting and isinstance(self.feed, Files):
            raise error
        if self.stopping:
            raise StateError(f"stopped with no last snapshot ({error}); a restart loses nothing")
        if self.health.failures >= MAX_FAILURES:
            return self._give_up(StateError(f"giving up after {MAX_FAILURES} failures: {error}"))
        if _cause(str(error)) != _cause(self.health.problem or ""):
            log.warning("%s; %s", error, "waiting" if lasting else "recovering")
            log.debug("the failure in full", exc_info=error)
        self.health.problem = str(error)
        self.health.recoveries += not lasting or self.health.state != "waiting"
        self._show("waiting" if lasting else "recovering")
        if lasting or self.health.failures > CRASHES_TO_ISOLATE:
            time.sleep(RETRY_SECONDS)

    def _give_up(self, error: CovaryError) -> None:
        """Raises, unless it was the stored settings that failed and this run has others to try."""
        if self._started or not open_snapshot(self.store, self._resettle):
            raise error
        log.warning("with the stored settings: %s", error)
        log.warning("planning afresh under the new ones; a repeated prediction may differ")
        self.health.failures = 0
        self._crashes.clear()

    def _resettle(self, manifest: Manifest) -> bool:
        if wanted := other_settings(self._wanted, manifest):
            resettle(self.store, manifest, wanted)
        return bool(wanted)

    def _note_running(self) -> None:
        if self.health.problem:
            log.info("running again, from round %d", self.rounds.progress.round)
        self.health.problem = None

    def _show(self, state: str) -> None:
        self.health.state = state
        if hasattr(self, "rounds"):
            self.health.lag = self.feed.catalogue.lag(self.rounds.progress.cursor)
            for watcher in self.watchers:
                watcher(self)


def _cause(problem: str) -> str:
    """Without the file, whose name differs at each try."""
    return problem.rpartition(": ")[2]
