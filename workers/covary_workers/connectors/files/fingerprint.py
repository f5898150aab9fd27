"""What a state remembers of each stream of files, to know it again and to keep its ids apart."""

from collections.abc import Collection

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from covary.features.hashing import hash_strings
from covary.rows import Array

_MOST_NAMES = 1000


class Fingerprint(msgspec.Struct, dict=True):
    """Its fields are stored, as JSON."""

    terms: str
    digest: int = 0
    number: int = 1  # among the state's streams
    names: set[str] = set()  # of its files, as they begin default ids such as "a.csv:7"

    def __post_init__(self) -> None:
        self._taken: set[str] = set()  # the names of earlier streams' files

    def add(self, batch: pa.RecordBatch) -> None:
        """Note examples or labels that have been read."""
        self.digest = (self.digest + digest(batch)) % 2**64
        if "html" in batch.schema.names and len(self.names) < _MOST_NAMES:
            stems = _stems(batch)
            names = pc.unique(stems.filter(pc.ends_with(stems, ":"))).to_pylist()
            self.names.update(name for name in names if "." in name or name == "stdin:")

    def follows(self, stored: str | None, others: Collection[str]) -> bool:
        """Take a place among the state's streams. False if what was read is not what it stored."""
        streams = [msgspec.json.decode(it, type=Fingerprint) for it in others]
        before = msgspec.json.decode(stored, type=Fingerprint) if stored else None
        self.number = before.number if before else 1 + len(streams)
        self._taken = {name for it in streams if it.number < self.number for name in it.names}
        return not before or (before.digest, before.terms) == (self.digest, self.terms)

    def identity(self) -> str:
        return msgspec.json.encode(self, order="deterministic").decode()

    def kept_apart(self, batch: pa.RecordBatch) -> pa.RecordBatch:
        """Today's feed.csv is not yesterday's, so its seventh row becomes feed.csv:7@2."""
        if not (clashing := self._taken & self.names):
            return batch
        clash = pc.is_in(_stems(batch), pa.array(sorted(clashing)))
        renamed = pc.binary_join_element_wise(batch["id"], str(self.number), "@")
        return batch.set_column(0, "id", pc.if_else(clash, renamed, batch["id"]))


def sizes(examples: pa.RecordBatch) -> Array:
    texts = (pc.binary_length(examples[name]).fill_null(0) for name in ("url", "html", "text"))
    cells = (np.diff(examples[name].offsets.to_numpy()) for name in ("features", "indices"))
    return np.array([*(t.to_numpy() for t in texts), *(16 * n for n in cells)], np.int64).sum(0)


def digest(batch: pa.RecordBatch) -> int:
    """A sum over examples or labels, so that it does not depend on how they were batched."""
    if not len(batch):
        return 0
    names = batch.schema.names
    texts = [name for name in ("id", "url", "html", "text") if name in names]
    rows = sum(hash_strings(batch[name].fill_null(""), seed) for seed, name in enumerate(texts))
    rest = batch["label"].fill_null(2).to_numpy() + (4 * sizes(batch) if "html" in names else 0)
    return int((rows * (2 * rest.astype(np.uint64) + 1)).sum())


def _stems(batch: pa.RecordBatch) -> pa.Array:
    return pc.ascii_rtrim(batch["id"], "0123456789")
