"""A shard's sink, which its rounds and its scoring thread share."""

import contextlib
import copy
import threading
from collections.abc import Iterator, Sequence

import pyarrow as pa

from covary.messages import Reject
from covary.stream.sink import Sink


class Outbox:
    """After one call has failed, all do: whichever thread met the failure, no snapshot follows."""

    def __init__(self, sink: Sink) -> None:
        self._sink, self._lock = copy.copy(sink), threading.Lock()
        self._failure: Exception | None = None
        self._sink.restore({})

    def write(self, predictions: pa.RecordBatch, rejects: Sequence[Reject] = ()) -> None:
        """First waits until all that was written before is acknowledged."""
        with self._turn():
            self._sink.snapshot()
            if len(predictions) or rejects:
                self._sink.write(predictions, rejects)

    def flush(self) -> None:
        with self._turn():
            self._sink.snapshot()

    def close(self) -> None:
        self._sink.close()

    @contextlib.contextmanager
    def _turn(self) -> Iterator[None]:
        with self._lock:
            if self._failure:
                raise self._failure
            try:
                yield
            except Exception as error:
                self._failure = error
                raise
