"""Spans for content that Python takes apart one example at a time: pages and text."""

from collections.abc import Callable, Sequence

import numpy as np
import pyarrow as pa

from covary.features.buffers import frozen, string_buffers
from covary.features.tokens import Spans


def document_spans(
    documents: pa.StringArray, longest: int, split: Callable[[bytes], Sequence[bytes]]
) -> Spans:
    """`split` gets the first `longest` bytes of a document, and gives the text of each field."""
    source, starts, ends = string_buffers(documents)
    pieces, table, at = [], [], 0
    counts = np.zeros(len(documents) + 1, np.int64)
    for row in np.flatnonzero(ends > starts):
        document = source[starts[row] : min(ends[row], starts[row] + longest)].tobytes()
        for field, piece in enumerate(split(document)):
            pieces.append(piece)
            table.append((field, at, at + len(piece)))
            at += len(piece)
            counts[row + 1] += 1
    spans = np.array(table, np.int64).reshape(-1, 3)
    return Spans(frozen(b"".join(pieces)), np.cumsum(counts), spans)
