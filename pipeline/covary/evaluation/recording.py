"""Lets several learners go through an input that is read only once, as a pipe must be."""

from collections.abc import Iterator
from typing import IO

import pyarrow as pa

from covary.inputs.base import Chunk
from covary.inputs.unpacking import scratch_space


class Recording:
    """Each iteration gives all the batches, with no rejects. Repeats come from `scratch`."""

    def __init__(self, chunks: Iterator[Chunk], scratch: IO[bytes]) -> None:
        self._chunks, self._scratch = chunks, scratch
        self._stored: list[tuple[int, int, pa.Schema]] = []  # start, size and layout

    def __iter__(self) -> Iterator[Chunk]:
        for start, size, schema in self._stored:
            self._scratch.seek(start)
            yield Chunk(
                pa.ipc.read_record_batch(pa.py_buffer(self._scratch.read(size)), schema), []
            )
        for batch, _ in self._chunks:
            with scratch_space():
                start, size = self._scratch.seek(0, 2), self._scratch.write(batch.serialize())
                self._scratch.flush()
            self._stored.append((start, size, batch.schema))
            yield Chunk(batch, [])
