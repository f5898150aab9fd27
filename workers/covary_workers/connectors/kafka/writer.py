"""Writes rows to a topic, as JSON or as Arrow batches."""

from collections.abc import Callable, Sequence
from functools import cached_property
from itertools import repeat

import pyarrow as pa

from covary import codec
from covary.batches import LABELS
from covary.codec import ipc
from covary_workers.connectors.kafka.clients import library
from covary_workers.connectors.kafka.clients.base import Producer
from covary_workers.connectors.kafka.settings import KafkaSettings


class Writer:
    """Connects when first used. A send skips oversized rows, and returns their indices."""

    def __init__(self, settings: KafkaSettings) -> None:
        self._settings = settings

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
        keys = rows["id"].cast(pa.binary()).to_pylist()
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
                self._producer.send(topic, [None], [value], [ipc.HEADER])
            position += count
        return oversized

    def send_input(self, rows: pa.RecordBatch, batch: int | None) -> list[int]:
        """Send examples or labels to their topic: `batch` rows to a record, or JSON if None."""
        topic, encode = self._settings.features_topic, codec.encode_examples
        if rows.schema == LABELS:
            topic, encode = self._settings.labels_topic, codec.encode_labels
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
