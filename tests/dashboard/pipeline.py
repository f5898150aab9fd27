"""A pipeline in this process, on a generated feed, whose server can be taken away."""

import contextlib
import threading
import time

import pytest

from covary_workers.connectors.generated import GeneratedFeed
from covary_workers.http import cards, server
from covary_workers.telemetry.reporter import Reporter
from tests.http.live import eventually
from tests.pipeline.local import MemoryTopics, local_coordinator

TOKEN = "open-sesame"
SETTINGS = {
    "novelty.enabled": True,
    "novelty.alarm_window": 200,
    "challengers": ["pa"],
    "rounds.size": 200,
}


class Pipeline:
    def __init__(self, folder, settings=SETTINGS, topics=None):
        self.folder, self.topics = folder, topics or MemoryTopics()
        self.topics.now = max(self.topics.now, round(1000 * time.time()))
        self.coordinator = local_coordinator(self.topics, folder / "state", settings)
        self.reporter = Reporter(publish=True)
        self.coordinator.watchers.append(self.reporter)

    @contextlib.contextmanager
    def running(self):
        thread = threading.Thread(target=self.coordinator.run, daemon=True)
        thread.start()
        try:
            eventually(lambda: self.reporter.latest)
            yield self
        finally:
            self.coordinator.stop()
            thread.join()

    @contextlib.contextmanager
    def serving(self, address="127.0.0.1:0", locked=False):
        """Gives the address. If `locked`, it behaves as it would off loopback."""
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(cards, "cache_folder", lambda: self.folder)
            patch.setenv("COVARY_TOKEN", TOKEN)
            if locked:
                patch.setattr(server, "is_loopback", lambda host: False)
            submit, store = self.coordinator.submit, self.coordinator.store
            with server.serving(address, lambda: self.reporter.latest, submit, store) as at:
                yield str(at)

    def status(self):
        return self.reporter.latest.status()

    def play(self, examples, label_source="analyst"):
        """Each is labelled at once. Returns when a snapshot holds them all."""
        wanted = self.status().ledger["labels"]["received"] + len(examples)
        for example in examples:
            self.topics.send("features", example | {"label": None})
            self.topics.send("labels", example | {"source": label_source})
        eventually(lambda: self.status().ledger["labels"]["received"] == wanted)
        self.coordinator.snapshotter.soon()
        eventually(lambda: self.status().snapshot.round == self.status().round)


def generated(count):
    columns = ["id", "source", "url", "label"]
    chunks = GeneratedFeed().chunks(count)
    return [row for chunk in chunks for row in chunk.batch.select(columns).to_pylist()]
