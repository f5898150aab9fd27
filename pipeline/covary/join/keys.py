"""The hashes by which examples and labels find each other, and the shard that owns each."""

from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from covary.features.hashing import hash_strings
from covary.features.urls import normalise, registered_domains
from covary.rows import Array
from covary.settings.pipeline import KEY_GROUPS

_ODD = np.uint64(0x9E3779B97F4A7C15)


def keyed_examples(examples: pa.RecordBatch, key: str) -> pa.RecordBatch:
    """Adds `key`, which labels name; `identity`, which repeats share; `unit`, learned only once."""
    identity = unit = join_key = hash_strings(examples["id"])
    if key != "id":
        # An example with no URL can still carry its own label.
        has_url = _known(examples["url"])
        unit = np.where(has_url, _hash_of(examples, "url"), identity)
        join_key = unit if key == "url" else np.where(has_url, _hash_of(examples, key), identity)
        identity = identity + join_key * _ODD
    return _with(examples, key=join_key, identity=identity, unit=unit)


def keyed_labels(labels: pa.RecordBatch, key: str) -> pa.RecordBatch:
    """Adds `key`. No label may be `keyless`."""
    return _with(labels, key=_hash_of(labels, key))


def keyless(labels: pa.RecordBatch, key: str) -> Array:
    """Which labels lack the field that they would be joined by."""
    return ~_known(labels["id" if key == "id" else "url"])


def group_of(keys: Array) -> Array:
    return (keys >> np.uint64(57)).astype(np.uint8)


def shard_of(keys: Array, shards: int) -> Array:
    return group_of(keys).astype(np.int64) * shards // KEY_GROUPS


def groups_of(shard: int, shards: int) -> range:
    """
    >>> [groups_of(shard, 3) for shard in range(3)]
    [range(0, 43), range(43, 86), range(86, 128)]
    """
    return range(-(-shard * KEY_GROUPS // shards), -(-(shard + 1) * KEY_GROUPS // shards))


def _known(column: pa.Array) -> Array:
    return pc.fill_null(pc.binary_length(column), 0).to_numpy() > 0


def _hash_of(batch: pa.RecordBatch, key: str) -> Array:
    if key == "id":
        return hash_strings(batch["id"])
    urls = pc.fill_null(batch["url"], "")
    return hash_strings(normalise(urls) if key == "url" else registered_domains(urls))


def _with(batch: pa.RecordBatch, **columns: Any) -> pa.RecordBatch:
    for name, values in columns.items():
        batch = batch.append_column(name, pa.array(values))
    return batch
