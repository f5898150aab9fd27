"""A pipeline with default settings and JSON records: idle, at half its highest rate, and hurt."""

import http.client
import json
import threading
import time

import confluent_kafka as ck
import msgspec
import numpy as np
import pyarrow.csv

from benchmarks.speed import inputs
from benchmarks.speed.bench import say
from benchmarks.speed.topics import Pipeline, filled, new_topics

SECONDS = 30


def live(bench):
    rows = max(bench.rows // 3, 150_000)
    with filled(bench, rows) as settings, Pipeline(bench, settings) as pipeline:
        first, last = (pipeline.joined(count) for count in (70_000, rows))
        highest = (last["examples"] - first["examples"]) / (last["time"] - first["time"])
        say(f"=> the highest rate: {highest:,.0f} examples a second, each with a label")
        _score(pipeline)
        time.sleep(12)  # for the last snapshot
        before = _cpu(pipeline)
        time.sleep(20)
        say(f"=> idle: {(_cpu(pipeline) - before) / 20:.1%} of a core, Ray included")
    with new_topics(bench) as settings, Pipeline(bench, settings) as pipeline:
        pipeline.joined(0)
        _at_half_load(bench, settings, pipeline, round(highest / 2))


def _cpu(pipeline):
    return sum(sum(process.cpu_times()[:2]) for process in pipeline.processes())


def _score(pipeline):
    connection, times = http.client.HTTPConnection(pipeline.url.removeprefix("http://")), []
    for url in next(inputs.urls(2000))["url"].to_pylist():
        start = time.perf_counter()
        connection.request("POST", "/score", json.dumps({"url": url}).encode(), _JSON)
        assert "probability" in json.load(connection.getresponse())
        times.append(1000 * (time.perf_counter() - start))
    say("=> POST /score: p50 {:.1f} ms, p99 {:.1f} ms".format(*np.percentile(times, [50, 99])))


_JSON = {"Content-Type": "application/json"}


class _Load(threading.Thread):
    """A steady feed that costs little CPU, since it shares the machine with the pipeline."""

    def __init__(self, bench, settings, rate):
        super().__init__(daemon=True)
        self.settings, self.rate, self.stopping = settings, rate, False
        table = pyarrow.csv.read_csv(inputs.csv_file(bench.inputs, 3 * bench.rows))
        self.urls, self.labels = table["url"].to_pylist(), table["label"].to_pylist()

    def run(self):
        client = ck.Producer({"bootstrap.servers": self.settings.servers, "linger.ms": 10})
        encode, start, sent = msgspec.json.encode, time.monotonic(), 0
        while not self.stopping:
            for i in range(sent, sent := int(self.rate * (time.monotonic() - start))):
                example = encode({"id": i, "url": self.urls[i]})
                client.produce(self.settings.features_topic, example, str(i))
                if (late := i - 1000) >= 0:
                    label = encode({"id": late, "label": self.labels[late]})
                    client.produce(self.settings.labels_topic, label, str(late))
            client.poll(0)
            time.sleep(0.01)
        client.flush()


def _at_half_load(bench, settings, pipeline, rate):
    """Times are those of the records, in and out, read when it is all over."""

    def caught_up():
        time.sleep(1)
        status = pipeline.status()
        return status["state"] == "running" and status["runtime"]["lag"] < rate / 2

    load = _Load(bench, settings, rate)
    load.start()
    pipeline.joined(100_000)
    pipeline.until(caught_up)
    start, deaths = time.time(), []
    time.sleep(SECONDS)
    for _ in range(bench.runs):
        pipeline.until(caught_up)
        while not 8.5 < pipeline.status()["snapshot"]["age"] < 10:  # with the most to play again
            time.sleep(0.5)
        next(p for p in pipeline.processes() if p.cmdline()[0].startswith("ray::Shard")).kill()
        deaths.append(time.time())
        say(f"killed a shard, {deaths[-1] - start:.0f} s in")
        time.sleep(5)
    pipeline.until(caught_up)
    load.stopping = True
    load.join()
    pipeline.finish()

    came = dict(_stamps(settings, settings.features_topic))
    answered = dict(sorted(_stamps(settings, settings.predictions_topic), reverse=True))
    at, done = np.array([(came[id], first) for id, first in answered.items()]).T
    waits = 1000 * (done - at)[(at > start) & (at < start + SECONDS - 1)]
    p50, p99 = np.percentile(waits, [50, 99])
    say(f"=> latency at {rate:,} a second: p50 {p50:.0f} ms, p99 {p99:.0f} ms")
    gaps = ", ".join(f"{done[at > death + 1].min() - death:.1f}" for death in deaths)
    say(f"=> new examples are scored again {gaps} s after a shard's death")


def _stamps(settings, topic):
    options = {"bootstrap.servers": settings.servers, "group.id": "none", "log_level": 0}
    consumer = ck.Consumer(options | {"enable.auto.commit": False})
    consumer.assign([ck.TopicPartition(topic, n, 0) for n in range(settings.partitions)])
    while records := consumer.consume(10_000, 3):
        yield from ((record.key(), record.timestamp()[1] / 1000) for record in records)
    consumer.close()
