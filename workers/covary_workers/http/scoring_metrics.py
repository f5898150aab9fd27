"""What `covary serve` tells Prometheus."""

import time
from collections.abc import Iterator
from typing import get_args

from prometheus_client import (
    CollectorRegistry,
    Counter,
    Histogram,
    Metric,
    disable_created_metrics,
    generate_latest,
)
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily

from covary_workers.http.follower import Follower, ProblemKind
from covary_workers.http.scoring import Scoring

_PREFIX = "covary_serve_"  # so that no alert takes a server for a pipeline
_BUCKETS = (0.0005, 0.001, 0.002, 0.005, 0.01, 0.025, 0.1, 0.5, 2.5)


class ScoringMetrics:
    def __init__(self, follower: Follower, scoring: Scoring) -> None:
        self._follower, self._scoring = follower, scoring
        disable_created_metrics()
        self._registry = registry = CollectorRegistry()
        self._requests = Counter(
            f"{_PREFIX}requests", "Requests to /score", ["status"], registry=registry
        )
        self._seconds = Histogram(
            f"{_PREFIX}request_seconds", "Time to answer one", buckets=_BUCKETS, registry=registry
        )
        for status in 200, 422, 500, 503:  # or `rate` would miss the first of each
            self._requests.labels(status)
        registry.register(self)

    def note(self, status: int, seconds: float) -> None:
        self._requests.labels(status).inc()
        self._seconds.observe(seconds)

    def page(self) -> bytes:
        return generate_latest(self._registry)

    def collect(self) -> Iterator[Metric]:
        follower, scorer, problem = self._follower, self._follower.scorer, self._follower.problem
        problems = GaugeMetricFamily(
            f"{_PREFIX}problem", "1 for why the newest snapshot is not in use", labels=["problem"]
        )
        for kind in get_args(ProblemKind):
            problems.add_metric([kind], bool(problem and problem.kind == kind))
        yield problems
        yield _one("ready", "1 once a model is loaded", scorer is not None)
        yield _one("examples_total", "Examples scored", self._scoring.examples)
        yield _one("flagged_total", "Examples predicted bad", self._scoring.flagged)
        yield _one("loads_total", "Snapshots loaded", follower.loads)
        if scorer:
            manifest = scorer.manifest
            yield _one("load_seconds", "Duration of the last load", follower.load_seconds)
            yield _one("snapshot_round", "Round of the snapshot in use", manifest.round)
            yield _one("snapshot_age_seconds", "Its age", time.time() - manifest.time)
            yield _one("model_version", "Version of its model", manifest.model_version)
            yield _one("threshold", "Its threshold", scorer.threshold)


def _one(name: str, meaning: str, value: float) -> Metric:
    kind = CounterMetricFamily if name.endswith("_total") else GaugeMetricFamily
    return kind(_PREFIX + name, meaning, float(value))
