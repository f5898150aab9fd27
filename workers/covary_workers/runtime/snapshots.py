"""When snapshots are taken, and what follows when one commits or fails."""

import contextlib
import logging
import time
from collections.abc import Iterator

from covary.errors import StoreError
from covary.settings import seconds
from covary.settings.pipeline import PipelineSettings
from covary.settings.snapshots import SnapshotSettings
from covary.snapshots.manifest import Manifest
from covary.snapshots.pruning import Pruner
from covary.snapshots.store import Store
from covary_workers.runtime.round import Rounds
from covary_workers.telemetry.vitals import Health


class Snapshotter:
    def __init__(self, store: Store, settings: SnapshotSettings, health: Health) -> None:
        self._interval = seconds(settings.interval)
        self._pruner = Pruner(store, settings)
        self._health = health
        self._due = 0.0

    def soon(self) -> None:
        self._due = 0.0

    def start_again(self) -> None:
        """After a load. What the actors wrote since the last snapshot, they will write anew."""
        self._pruner.discard_unsaved()
        self._postpone()

    def _postpone(self) -> None:
        self._due = time.monotonic() + self._interval

    def now(self, rounds: Rounds, settings: PipelineSettings | None = None) -> Manifest:
        """A snapshot of the last round, or an error."""
        self.finish(rounds)
        self._begin(rounds, settings)
        self._commit(rounds, wait=True)
        return rounds.manifest

    def between_rounds(self, rounds: Rounds) -> None:
        """Begin a snapshot if one is due, and commit one that has been written."""
        due = not rounds.draft and time.monotonic() >= self._due
        if due:
            rounds.settle()  # whose failure is a round's, and cannot be borne
        with self._bearing_failure():
            if due:
                self._begin(rounds)
            self._commit(rounds, wait=False)

    def finish(self, rounds: Rounds) -> None:
        """Wait for a snapshot that is being written. If it fails, free the room that it took."""
        with self._bearing_failure():
            self._commit(rounds, wait=True)

    def _begin(self, rounds: Rounds, settings: PipelineSettings | None = None) -> None:
        try:
            if rounds.manifest.round != rounds.progress.round:
                rounds.begin_snapshot(settings)
        finally:
            self._postpone()

    def _commit(self, rounds: Rounds, *, wait: bool) -> None:
        if manifest := rounds.commit_snapshot(wait=wait):
            self._pruner.prune(manifest, protected=rounds.progress.rolled_back_to)
            self._health.snapshot_problem, self._health.failures = None, 0

    @contextlib.contextmanager
    def _bearing_failure(self) -> Iterator[None]:
        """While plans can be logged, a snapshot that fails only makes recovery longer."""
        try:
            yield
        except StoreError as error:
            if self._health.snapshot_problem is None:
                logging.getLogger("covary").warning("%s; the last snapshot stands", error)
            self._health.snapshot_problem = str(error)
            self._pruner.discard_unfinished()
