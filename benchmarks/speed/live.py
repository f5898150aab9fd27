"""A pipeline with default settings and JSON records: idle, at half its highest rate, and hurt."""

import http.client
import json
import time

import confluent_kafka as ck
import msgspec
import numpy as np

from benchmarks.speed import inputs
from benchmarks.speed.bench import say
from benchmarks.speed.topics import Pipeline, filled, new_topics
from tests.pipeline.live import Running, environment_of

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
        say(f"=> idle: {(_cpu(pipeline) - before) / 20:.1%} of a core, Ray included (aim: 10%)")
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
    say(
        "=> POST /score: p50 {:.1f} ms, p99 {:.1f} ms (aim: 10)".format(
            *np.percentile(times, [50, 99])
        )
    )


_JSON = {"Content-Type": "application/json"}


def _at_half_load(bench, settings, pipeline, rate):
    """Times are those of the records, in and out, read when it is all over."""
    quick = environment_of(msgspec.structs.replace(settings, client="confluent-kafka"))
    path = inputs.csv_file(bench.inputs, 3 * bench.rows)
    feed = ["feed", path, "--rate", rate, "--label-delay", 1000]
    with Running(feed, bench.new_path(), quick):
        pipeline.joined(100_000)
        while pipeline.status()["runtime"]["lag"] > rate:
            time.sleep(0.5)
        start = time.time()
        time.sleep(SECONDS)
        deaths = []
        for _ in range(bench.runs):
            while pipeline.status()["snapshot"]["age"] < 8:  # with the most to play again
                time.sleep(0.2)
            next(p for p in pipeline.processes() if p.cmdline()[0].startswith("ray::Shard")).kill()
            deaths.append(time.time())
            time.sleep(5)
            while (run := pipeline.status()["runtime"])["problem"] or run["lag"] > rate:
                time.sleep(0.5)
    pipeline.finish()

    came = dict(_stamps(settings, settings.features_topic))
    answered = dict(sorted(_stamps(settings, settings.predictions_topic), reverse=True))
    at, done = np.array([(came[id], first) for id, first in answered.items()]).T
    waits = 1000 * (done - at)[(at > start) & (at < start + SECONDS - 1)]
    p50, p99 = np.percentile(waits, [50, 99])
    say(f"=> latency at {rate:,} a second: p50 {p50:.0f} ms, p99 {p99:.0f} ms (aim: 250)")
    gaps = ", ".join(f"{done[at > death + 1].min() - death:.1f}" for death in deaths)
    say(f"=> new examples are scored again {gaps} s after a shard's death (aim: 15)")


def _stamps(settings, topic):
    options = {"bootstrap.servers": settings.servers, "group.id": "none", "log_level": 0}
    consumer = ck.Consumer(options | {"enable.auto.commit": False})
    consumer.assign([ck.TopicPartition(topic, n, 0) for n in range(settings.partitions)])
    while records := consumer.consume(10_000, 3):
        yield from ((record.key(), record.timestamp()[1] / 1000) for record in records)
    consumer.close()
