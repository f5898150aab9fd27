"""The cost of Kafka to Kafka without a model: log, codec and sink against a bare client loop.

    python -m benchmarks.wire HOST:PORT [--records N]

It makes topics with unique names on that broker, and deletes them.
"""

import argparse
import contextlib
import time
import uuid

import numpy as np
from kafka import KafkaAdminClient, KafkaConsumer, KafkaProducer, TopicPartition

from covary.batches import PREDICTIONS, batch_of
from covary.partitions import Cursor, Span
from covary_workers.connectors.kafka.clients import base
from covary_workers.connectors.kafka.log import KafkaLog
from covary_workers.connectors.kafka.publisher import Publisher
from covary_workers.connectors.kafka.settings import BATCH_ROWS, KafkaSettings
from covary_workers.connectors.kafka.sink import KafkaSink
from covary_workers.connectors.kafka.source import KafkaSource


def through_covary(settings, positions, count):
    log, sink = KafkaLog(settings), KafkaSink(settings)
    while count:
        offers = [offer for offer in log.offer(positions, 2048, 0.1) if len(offer.offsets)]
        spans = [Span(o.partition, int(o.offsets[0]), int(o.offsets[-1]) + 1) for o in offers]
        rows = log.read(spans, ()).examples
        scores, ones = np.linspace(0.1, 0.9, len(rows)), np.ones(len(rows), np.int8)
        numbers = dict.fromkeys(("score", "probability", "threshold"), scores)
        echoed = {name: rows[name] for name in ("id", "url", "partition", "offset", "row")}
        columns = numbers | echoed | {"label": ones, "model_version": ones}
        sink.write(batch_of(PREDICTIONS, len(rows), **columns), [])
        positions = positions | {span.partition: span.end for span in spans}
        count -= len(rows)
    sink.snapshot()
    log.close()
    sink.close()


def bare_python(settings, positions, count):
    common = {"bootstrap_servers": settings.servers, "metrics_enabled": False}
    consumer = KafkaConsumer(**common, auto_offset_reset="earliest", max_poll_records=4096)
    producer = KafkaProducer(**common, batch_size=base.BATCH_BYTES, linger_ms=base.LINGER_MS)
    consumer.assign([TopicPartition(*partition) for partition in positions])
    while count:
        for records in consumer.poll(100).values():
            for record in records:
                producer.send(settings.predictions_topic, record.value, record.key)
            count -= len(records)
    producer.close()
    consumer.close()


def bare_confluent(settings, positions, count):
    import confluent_kafka as ck

    common = {"bootstrap.servers": settings.servers, "log_level": 0}
    consumer = ck.Consumer(common | {"group.id": settings.group, "fetch.queue.backoff.ms": 10})
    producer = ck.Producer(common | {"acks": "all", "queue.buffering.max.messages": 0})
    consumer.assign([ck.TopicPartition(*partition, 0) for partition in positions])
    while count:
        for message in consumer.consume(min(count, 4096), 0.1):
            producer.produce(settings.predictions_topic, message.value(), message.key())
            count -= 1
        producer.poll(0)
    producer.flush()
    consumer.close()


@contextlib.contextmanager
def filled(servers, client, count, batch):
    prefix = f"bench-{uuid.uuid4().hex[:8]}"
    names = {
        f"{t}_topic": f"{prefix}.{t}" for t in ("features", "labels", "predictions", "rejects")
    }
    settings = KafkaSettings(servers=servers, client=client, batch_predictions=bool(batch), **names)
    with contextlib.closing(KafkaSource(settings)) as source:
        positions = source.open(Cursor({}, {})).positions
    try:
        with Publisher(settings, batch=batch) as publisher:
            url = "https://login.host{0}.example/account/verify/{0}/index.php?session={0:x}".format
            publisher.examples({"id": f"generated:{n}", "url": url(n)} for n in range(count))
        yield settings, positions, count
    finally:
        with KafkaAdminClient(bootstrap_servers=servers) as admin:
            admin.delete_topics(settings.topics)


def cost(loop, work):
    """Microseconds of the clock and of CPU for each record."""
    before = np.array([time.perf_counter(), time.process_time()])
    loop(*work)
    return 1e6 * ([time.perf_counter(), time.process_time()] - before) / work[2]


def idle_share(settings, positions, count):
    quiet = {p: 0 for p in positions if p.topic == settings.labels_topic}
    with contextlib.closing(KafkaLog(settings)) as log:
        log.offer(quiet, 2048, 0.5)
        before = time.process_time()
        for _ in range(10):
            log.offer(quiet, 2048, 0.25)
        return (time.process_time() - before) / 2.5


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("servers")
    parser.add_argument("--records", type=int, default=1_000_000)
    parser.add_argument("--runs", type=int, default=3)
    given = parser.parse_args()
    for client, bare in (("kafka-python", bare_python), ("confluent-kafka", bare_confluent)):
        with (
            filled(given.servers, client, given.records, None) as single,
            filled(given.servers, client, given.records, BATCH_ROWS) as batched,
        ):
            cases = {
                "bare loop": (bare, single),
                "JSON": (through_covary, single),
                "Arrow": (through_covary, batched),
            }
            runs = [{name: cost(*case) for name, case in cases.items()} for _ in range(given.runs)]
            print(f"{client}: an idle log uses {idle_share(*single):.1%} of a core")
        costs = {name: np.median([run[name] for run in runs], axis=0) for name in cases}
        for name, (wall, cpu) in costs.items():
            by_wall, by_cpu = costs["bare loop"] / costs[name]
            print(f"  {name:9} {wall:7.2f} µs {by_wall:6.2f}×   CPU {cpu:7.2f} µs {by_cpu:6.2f}×")


if __name__ == "__main__":
    main()
