"""Writes rows to a topic, as JSON or as Arrow batches."""

import hashlib
import secrets
from collections.abc import Callable, Sequence
from functools import cached_property
from itertools import repeat

import msgspec
import pyarrow as pa

from covary import codec
from covary.batches import LABELS
from covary.codec import ipc
from covary_workers.connectors.kafka.clients import library
from covary_workers.connectors.kafka.clients.base import Producer, Topic
from covary_workers.connectors.kafka.settings import KafkaSettings
from covary_workers.connectors.kafka.topics import ensure_inputs


class Writer:
    """Connects when first used. A send skips oversized rows, and returns their indices."""

    def __init__(self, settings: KafkaSettings) -> None:
        self._settings = settings
        self._denied: set[str] = set()

    def ensure_inputs(self, needed: str | None = None) -> dict[str, Topic]:
        """If one of the two topics is denied to us, that is an error only once it is written."""
        found = ensure_inputs(self._settings, needed)
        self._denied = {self._settings.features_topic, self._settings.labels_topic} - found.keys()
        return found

    @cached_property
    def _producer(self) -> Producer:
        return library(self._settings).Producer(self._settings)

    def send(self, topic: str, values: Sequence[bytes]) -> None:
        if values:
            self._producer.send(topic, repeat(None), values, [])

    def send_json(
        self, topic: str, rows: pa.RecordBatch, encode: Callable[[pa.RecordBatch], list[bytes]]
    ) -> list[int]:
        """One record for each row, keyed by its id."""
        if not len(rows):
            return []
        values, limit = encode(rows), self._settings.max_record_bytes
        keys = _keys(rows)
        oversized = [position for position, value in enumerate(values) if len(value) > limit]
        for position in reversed(oversized):
            del keys[position], values[position]
        self._producer.send(topic, keys, values, [])
        return oversized

    def send_arrow(self, topic: str, rows: pa.RecordBatch) -> list[int]:
        """Send the rows as Arrow batches, in as few records as will hold them."""
        limit, position, oversized = self._settings.max_record_bytes, 0, []
        for count, value in ipc.encode_batch(rows, limit):
            if len(value) > limit:
                oversized.append(position)
            else:
                key = secrets.token_hex(16).encode()  # so that compaction keeps every batch
                self._producer.send(topic, [key], [value], [ipc.HEADER])
            position += count
        return oversized

    def send_input(self, rows: pa.RecordBatch, batch: int | None) -> list[int]:
        """Send examples or labels to their topic: `batch` rows to a record, or JSON if None."""
        topic, encode = self._settings.features_topic, codec.encode_examples
        if rows.schema == LABELS:
            topic, encode = self._settings.labels_topic, codec.encode_labels
        if len(rows) and topic in self._denied:
            self.ensure_inputs(topic)
        if batch is None:
            return self.send_json(topic, rows, encode)
        return [
            start + position
            for start in range(0, len(rows), batch)
            for position in self.send_arrow(topic, rows.slice(start, batch))
        ]

    def flush(self) -> None:
        if "_producer" in self.__dict__:
            self._producer.flush()

    def close(self) -> None:
        if producer := self.__dict__.pop("_producer", None):
            producer.close()


def _keys(rows: pa.RecordBatch) -> list[bytes | None]:
    """A label with no id gets a key that only its own correction or retraction shares."""
    keys = rows["id"].cast(pa.binary()).to_pylist()
    if rows["id"].null_count and rows.schema == LABELS:
        for position, subject in enumerate(rows.select(["url", "scope", "source"]).to_pylist()):
            if keys[position] is None:
                digest = hashlib.sha256(msgspec.json.encode(subject))
                keys[position] = digest.hexdigest()[:32].encode()
    return keys
