"""A steady feed, and the times at which its records and their predictions reached the broker."""

import threading
import time

import confluent_kafka as ck
import msgspec
import numpy as np
import pyarrow.csv

from benchmarks.speed import inputs


class Load(threading.Thread):
    """Labels come 1,000 examples late. It costs little CPU, since it shares the machine."""

    def __init__(self, bench, settings, rate, first=0):
        super().__init__(daemon=True)
        self.settings, self.rate, self.first, self.stopping = settings, rate, first, False
        self.sent = 0  # examples, once it has stopped
        table = pyarrow.csv.read_csv(inputs.csv_file(bench.inputs, bench.rows))
        self.urls, self.labels = table["url"].to_pylist(), table["label"].to_pylist()

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *_):
        self.stopping = True
        self.join()

    def run(self):
        options = {"linger.ms": 0, "max.in.flight": 2}  # a busy broker gets larger batches
        client = ck.Producer(options | {"bootstrap.servers": self.settings.servers})
        encode, start, sent, count = (
            msgspec.json.encode,
            time.monotonic(),
            self.first,
            len(self.urls),
        )
        while not self.stopping:
            for i in range(sent, sent := self.first + int(self.rate * (time.monotonic() - start))):
                example = encode({"id": f"s{i}", "url": self.urls[i % count]})
                client.produce(self.settings.features_topic, example, f"s{i}")
                if (late := i - 1000) >= 0:
                    label = encode({"id": f"s{late}", "label": self.labels[late % count]})
                    client.produce(self.settings.labels_topic, label, f"s{late}")
            client.poll(0)
            time.sleep(max(0.004, 1 / self.rate) if self.rate < 1000 else 0.01)
        client.flush()
        self.sent = sent - self.first


def answers(settings):
    """When each example of a `Load` came, and when it was first answered, in epoch seconds."""
    came = dict(_stamps(settings, settings.features_topic))
    answered = dict(sorted(_stamps(settings, settings.predictions_topic), reverse=True))
    return np.array([(at, answered.get(id, np.inf)) for id, at in came.items()]).T


def _stamps(settings, topic):
    options = {"bootstrap.servers": settings.servers, "group.id": "none", "log_level": 0}
    consumer = ck.Consumer(options | {"enable.auto.commit": False})
    consumer.assign([ck.TopicPartition(topic, n, 0) for n in range(settings.partitions)])
    while records := consumer.consume(10_000, 1):
        steady = (record for record in records if (record.key() or b"").startswith(b"s"))
        yield from ((record.key(), record.timestamp()[1] / 1000) for record in steady)
    consumer.close()
