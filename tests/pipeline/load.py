"""A steady feed of generated URLs, each with a label, for a pipeline that is being killed."""

import json
import threading
import time

from covary_workers.connectors.generated import GeneratedFeed
from tests.kafka.helpers import producer
from tests.pipeline.live import count, newest


def generated(size):
    return [row for chunk in GeneratedFeed().chunks(size) for row in chunk.batch.to_pylist()]


class Load(threading.Thread):
    """Examples at a steady rate, each label 200 examples later. It waits out a broker's death."""

    def __init__(self, settings):
        super().__init__(daemon=True)
        self.settings, self.rows, self.sent, self.stopping = settings, generated(100_000), 0, False
        self.client = producer(settings, **{"enable.idempotence": True})
        self.start()

    def send(self, topic, row, field):
        self.client.produce(topic, json.dumps({"id": row["id"], field: row[field]}))

    def run(self):
        while not self.stopping and self.sent < len(self.rows):
            self.send(self.settings.features_topic, self.rows[self.sent], "url")
            if self.sent >= 200:
                self.send(self.settings.labels_topic, self.rows[self.sent - 200], "label")
            self.sent += 1
            time.sleep(0.003)

    def finish(self):
        self.stopping = True
        self.join()
        for row in self.rows[self.sent - 200 : self.sent]:
            self.send(self.settings.labels_topic, row, "label")
        assert self.client.flush(120) == 0
        return self.sent


def goes_on(run, state):
    """Returns once it has stored examples that came after this call."""
    called = time.time()
    run.until(lambda: (manifest := newest(state)) and manifest.time > called + 0.5)
    before = count(state, "examples", "accepted")
    run.until(lambda: count(state, "examples", "accepted") > max(before, 300))
