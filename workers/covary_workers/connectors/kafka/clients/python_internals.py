"""Our every use of kafka-python's private parts, which is why its minor version is pinned."""

import contextlib
from typing import Any

from kafka import errors
from kafka.consumer.fetcher import Fetcher
from kafka.net.transport import KafkaSSLTransport, KafkaTCPTransport


def _keep_last_words(transport: Any) -> None:
    """It drops a reply that it reads together with the connection's end, as a refusal often is."""
    receive = transport._sock_recv

    def receive_first(self: object) -> tuple[bytes, Exception | None]:
        data, error = receive(self)
        return data, None if data else error  # the next read finds the end again

    transport._sock_recv = receive_first


def _contains_abort_marker(_: object, batch: Any) -> bool:
    """The original raises on the empty control batch that compaction leaves."""
    marker = next(batch, None) if batch.is_control_batch else None
    return bool(marker and marker.abort)


_keep_last_words(KafkaTCPTransport)
_keep_last_words(KafkaSSLTransport)
Fetcher.PartitionRecords._contains_abort_marker = _contains_abort_marker


def forget_coordinators(network: Any) -> None:
    """It would go on asking the broker that a group has moved away from."""
    network.cluster._coordinators.clear()


def throttle_seconds(network: Any) -> float:
    """The longest that a broker has told this client to wait."""
    brokers = network.cluster.brokers()
    return max((network.throttle_delay(it.node_id) for it in brokers), default=0) / 1000


def abandon(producer: Any) -> None:
    """`close` flushes first, and if that times out it raises and leaves its thread running."""
    producer._sender.force_close()
    producer._sender.join(1)
    with contextlib.suppress(errors.KafkaError):
        producer.close(0)
    producer._closed = True  # or its finaliser would flush again, and print the failure
