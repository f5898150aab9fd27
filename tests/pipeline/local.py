"""The real coordinator and hosts in one process, on topics held in memory."""

import json
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from covary.batches import EXAMPLES, LABELS, batch_of, placed
from covary.codec import decode_examples, decode_labels, encode_predictions
from covary.errors import CovaryError
from covary.messages import Reject, quote
from covary.snapshots.store import Store
from covary.stream.source import SKIPPED, Cursor, Offer, Partition, Records
from covary_workers.actors.pool import CrashError
from covary_workers.actors.shard import Host
from covary_workers.config import load_config
from covary_workers.connectors.wiring import Topics
from covary_workers.runtime.coordinator import Coordinator
from covary_workers.runtime.startup import prepare_state

SMALL = {"features.bits": 16, "learner.name": "cw-diag", "novelty.enabled": False}


class Future(NamedTuple):
    value: Any = None
    error: Exception | None = None


class LocalMember:
    def __init__(self, crew):
        self.crew, self.host = crew, Host()

    def call(self, method, *arguments, returns=1):
        try:
            given = [self.crew.get([a])[0] if isinstance(a, Future) else a for a in arguments]
            value = self.crew.carry(self, method, given)
            futures = [Future(v) for v in ([value] if returns == 1 else value)]
        except Exception as error:
            futures = [Future(error=error)] * returns
        return futures[0] if returns == 1 else futures


class LocalCrew:
    """Unless `forgiving`, an exception in a member fails the test, with no recovery."""

    patient = True  # it waits for a snapshot's model, so that no test depends on a thread's pace

    def __init__(self, forgiving=False):
        self.members, self.epoch, self.forgiving = [], 0, forgiving

    def carry(self, member, method, arguments):
        if member.host is None:
            raise CrashError("the member is dead")
        if method == "written" and self.patient:
            arguments = [True]
        return member.host.call(self.epoch, method, *arguments)

    def muster(self, shards):
        self.epoch += 1
        known = self.members + [None] * shards + [None]
        self.members = [m if m and m.host else LocalMember(self) for m in known[: shards + 1]]
        return self.members[1:], self.members[0]

    def get(self, futures):
        for future in futures:
            if future.error is None:
                continue
            if self.forgiving and not isinstance(future.error, CovaryError):
                raise CrashError(str(future.error)) from future.error
            raise future.error
        return [future.value for future in futures]


class MemoryTopics:
    """A broker's topics, and their `Catalogue`."""

    def __init__(self, partitions=2):
        self.records = {
            Partition(topic, n): [] for topic in ("features", "labels") for n in range(partitions)
        }
        self.partitions = partitions
        self.predictions, self.rejects = [], []
        self.committed = {}
        self.now = 1_700_000_000_000

    def send(self, topic, *messages, at=None, partition=None):
        """Without `at`, each record is a millisecond after the last."""
        for message in messages:
            self.now += at is None
            number = self.now % self.partitions if partition is None else partition
            value = json.dumps(message).encode() if isinstance(message, dict) else message
            self.records[Partition(topic, number)].append((self.now if at is None else at, value))

    def feed(self):
        return Topics(self, self.connect, "features", "labels")

    def connect(self):
        return MemoryLog(self), MemoryOutlet(self)

    def open(self, cursor):
        return Cursor(dict.fromkeys(self.records, 0) | cursor.positions, cursor.identities)

    refresh = open

    def lag(self, cursor):
        return sum(len(held) - cursor.positions.get(p, 0) for p, held in self.records.items())

    def commit(self, cursor):
        self.committed = cursor.positions

    def close(self):
        pass


class MemoryLog:
    def __init__(self, topics):
        self.topics = topics

    def offer(self, positions, limit, wait):
        offers = []
        for partition, start in positions.items():
            held = self.topics.records[partition]
            times = np.array([at for at, _ in held[start : start + limit]], np.int64)
            offsets, behind = start + np.arange(len(times)), start + limit < len(held)
            offers.append(Offer(partition, offsets, times, behind, partition.topic == "labels"))
        return offers

    def read(self, spans, skip):
        batches = {
            "features": [placed(batch_of(EXAMPLES, 0), [], [], [])],
            "labels": [placed(batch_of(LABELS, 0), [], [], [])],
        }
        rejects = []
        for partition, start, end in spans:
            held = self.topics.records[partition]
            offsets = [at for at in range(start, end) if (partition, at) not in skip]
            decode = decode_labels if partition.topic == "labels" else decode_examples
            batch, kept, problems = decode([held[at][1] for at in offsets])
            bad = [(offsets[i], reason) for i, reason in problems]
            bad += [(at, SKIPPED) for p, at in skip if p == partition and at < end]
            rejects += [Reject(*partition, at, why, quote(held[at][1])) for at, why in bad]
            offsets = [offsets[i] for i in kept]
            place = [partition.number] * len(batch), offsets, [held[at][0] for at in offsets]
            batches[partition.topic].append(placed(batch, *place))
        return Records(*map(pa.concat_batches, batches.values()), rejects)

    def close(self):
        pass


class MemoryOutlet:
    """What is published arrives with the next `publish` or `flush`, and so can be lost."""

    def __init__(self, topics):
        self.topics, self.in_flight = topics, ([], [])

    def publish(self, predictions, rejects):
        self.flush()
        self.in_flight = [json.loads(p) for p in encode_predictions(predictions)], list(rejects)

    def flush(self):
        self.topics.predictions += self.in_flight[0]
        self.topics.rejects += self.in_flight[1]
        self.in_flight = [], []

    def close(self):
        pass


def local_coordinator(feed, state, settings=None, *, crew=None, store=None, init_model=None):
    """`settings` are dotted config keys, on top of `SMALL`. `feed` may be `MemoryTopics`."""
    config = load_config(None, SMALL | (settings or {}))
    feed = feed.feed() if isinstance(feed, MemoryTopics) else feed
    store = store or Store(str(state), durable=False)
    prepare_state(store, feed, config.pipeline, init_model and Store(str(init_model)))
    return Coordinator(crew or LocalCrew(), feed, store, config.pipeline, config.snapshots)


def drain(coordinator, *requests):
    """Carry out the requests, then run until nothing is left to read. Returns the progress."""
    futures = [coordinator.submit(request) for request in requests]

    def stop_when_idle(_):
        health, progress = coordinator.health, coordinator.rounds.progress
        idle = health.state == "running" and not health.lag and not progress.owes_work
        if (
            idle
            and isinstance(coordinator.feed, Topics)
            and all(future.done() for future in futures)
        ):
            coordinator.stop()

    coordinator.watchers.append(stop_when_idle)
    coordinator.run()
    for future in futures:
        future.result()
    return coordinator.rounds.progress
