"""A pipeline with default settings and JSON records: idle, at half its highest rate, and hurt."""

import http.client
import json
import time

import numpy as np

from benchmarks.speed import inputs
from benchmarks.speed.bench import say
from benchmarks.speed.load import Load, answers
from benchmarks.speed.topics import Pipeline, filled, new_topics


def live(bench):
    rows = max(bench.rows // 3, 150_000)
    with filled(bench, rows) as settings, Pipeline(bench, settings) as pipeline:
        first, last = (pipeline.joined(count) for count in (70_000, rows))
        highest = (last["examples"] - first["examples"]) / (last["time"] - first["time"])
        say(f"=> the highest rate: {highest:,.0f} examples a second, each with a label")
        _score(pipeline)
        time.sleep(12)  # for the last snapshot
        before = pipeline.cpu_seconds()
        time.sleep(20)
        say(f"=> idle: {(pipeline.cpu_seconds() - before) / 20:.1%} of a core, Ray included")
    with new_topics(bench) as settings, Pipeline(bench, settings) as pipeline:
        pipeline.joined(0)
        _at_half_load(bench, settings, pipeline, round(highest / 2))


def _score(pipeline):
    connection, times = http.client.HTTPConnection(pipeline.url.removeprefix("http://")), []
    for url in next(inputs.urls(2000))["url"].to_pylist():
        start = time.perf_counter()
        connection.request("POST", "/score", json.dumps({"url": url}).encode(), _JSON)
        assert "probability" in json.load(connection.getresponse())
        times.append(1000 * (time.perf_counter() - start))
    say("=> POST /score: p50 {:.1f} ms, p99 {:.1f} ms".format(*np.percentile(times, [50, 99])))


_JSON = {"Content-Type": "application/json"}


def _at_half_load(bench, settings, pipeline, rate):
    """Times are those of the records, in and out, read when it is all over."""

    def caught_up():
        time.sleep(1)
        status = pipeline.status()
        return status["state"] == "running" and status["runtime"]["lag"] < rate / 2

    load = Load(bench, settings, rate)
    load.start()
    pipeline.joined(100_000)
    pipeline.until(caught_up)
    start, deaths = time.time(), []
    for _ in range(bench.runs):
        pipeline.until(caught_up)
        while not 8.5 < pipeline.status()["snapshot"]["age"] < 10:  # with the most to play again
            time.sleep(0.5)
        pipeline.actor("Shard").kill()
        deaths.append(time.time())
        say(f"killed a shard, {deaths[-1] - start:.0f} s in")
        time.sleep(5)
    pipeline.until(caught_up)
    load.stopping = True
    load.join()
    pipeline.finish()

    at, done = answers(settings)
    # Other shards may go on scoring, so the first prediction after a death shows nothing.
    waits = (done[(at > death) & (at < death + 1)].max() - death for death in deaths)
    each = ", ".join(f"{wait:.1f}" for wait in waits)
    say(f"=> the second of examples after a shard's death is all scored in {each} s")
