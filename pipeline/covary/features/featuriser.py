"""Turns examples into hashed sparse rows."""

import numpy as np
import pyarrow as pa

from covary.errors import ConfigError
from covary.features import pages, text, url_features, vectors
from covary.features.heap import keep_freed_pages
from covary.features.sums import sum_cells
from covary.features.tokens import Token, Tokeniser
from covary.rows import Rows

_MOST_BITS = 31  # indices are int32
_STRINGS = {
    "url": (url_features.url_spans, Tokeniser(url_features.FIELDS)),
    "html": (pages.page_spans, Tokeniser(pages.FIELDS)),
    "text": (text.text_spans, Tokeniser(text.FIELDS)),
}
_CONTENT = {*_STRINGS, "features", "indices", "values"}


class Featuriser:
    """Hashes all the content of an example into one row of 2^bits columns.

    It has no state: a row depends on its example and on `bits`, and on nothing else.

    >>> Featuriser().transform(pa.record_batch({"indices": [[3, 9, 3]], "values": [[1.0, 0, 2]]}))
    Rows(indptr=array([0, 1]), indices=array([3], dtype=int32), values=array([3.]))
    """

    def __init__(self, bits: int = 22) -> None:
        if not isinstance(bits, int | np.integer) or not 1 <= bits <= _MOST_BITS:
            raise ConfigError(f"bits must be a whole number from 1 to {_MOST_BITS}, not {bits!r}")
        self.bits = int(bits)

    def transform(self, examples: pa.RecordBatch) -> Rows:
        """One row for each example, not scaled. Columns that no example uses may be missing."""
        keep_freed_pages()
        used = _used(examples)
        parts = [
            tokeniser.cells(spans(examples[name]), self.bits)
            for name, (spans, tokeniser) in _STRINGS.items()
            if name in used
        ]
        if "features" in used:
            parts.append(vectors.named_cells(examples["features"], self.bits))
        if "indices" in used or "values" in used:
            parts.append(vectors.indexed_cells(examples["indices"], examples["values"], self.bits))
        if not parts:
            return Rows(np.zeros(len(examples) + 1, np.int64), np.empty(0, np.int32), np.empty(0))
        return sum_cells(parts)

    def tokens(self, example: pa.RecordBatch) -> list[Token]:
        """The readable tokens of a batch of one example. Summed by index, they are its row."""
        if len(example) != 1:
            raise ValueError(f"tokens takes one example, not {len(example)}")
        used, tokens = _used(example), []
        for name, (spans, tokeniser) in _STRINGS.items():
            if name in used:
                tokens += tokeniser.tokens(spans(example[name]), self.bits)
        if "features" in used:
            tokens += vectors.named_tokens(example["features"], self.bits)
        if "indices" in used:
            tokens += vectors.indexed_tokens(example["indices"], example["values"], self.bits)
        return tokens


def _used(examples: pa.RecordBatch) -> set[str]:
    names, size = examples.schema.names, len(examples)
    return {
        name
        for at, name in enumerate(names)
        if name in _CONTENT and examples.column(at).null_count < size
    }
