"""Records go to the shard that owns their join key, however their producers partitioned them."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from covary.features.hashing import hash_strings
from covary.features.urls import normalise, registered_domains
from covary.rows import Array
from covary.settings.pipeline import KEY_GROUPS
from covary.stream.source import Records

_ODD = np.uint64(0x9E3779B97F4A7C15)


class Parcel(NamedTuple):
    """One reader's records for one shard. Both batches have gained the column `key`.

    Examples have also gained `identity`, which a repeat shares, and `unit`, what is learned once.
    """

    examples: pa.RecordBatch
    labels: pa.RecordBatch


def group_of(keys: Array) -> Array:
    return (keys >> np.uint64(57)).astype(np.uint8)


def groups_of(shard: int, shards: int) -> range:
    """
    >>> [groups_of(shard, 3) for shard in range(3)]
    [range(0, 43), range(43, 86), range(86, 128)]
    """
    return range(-(-shard * KEY_GROUPS // shards), -(-(shard + 1) * KEY_GROUPS // shards))


def route(records: Records, key: str, shards: int) -> list[Parcel]:
    """A parcel for each shard. Every label must name what `key` asks for: see `keyless`."""
    examples, labels = records.examples, records.labels
    identity = unit = join_key = hash_strings(examples["id"])
    if key != "id":
        # An example with no URL can still carry its own label.
        has_url = _known(examples["url"])
        unit = np.where(has_url, _hash_of(examples, "url"), identity)
        join_key = unit if key == "url" else np.where(has_url, _hash_of(examples, key), identity)
        identity = identity + join_key * _ODD
    examples = _with(examples, key=join_key, identity=identity, unit=unit)
    labels = _with(labels, key=_hash_of(labels, key))
    return list(map(Parcel, _split(examples, shards), _split(labels, shards)))


def keyless(labels: pa.RecordBatch, key: str) -> Array:
    """Which labels lack the field that they would be joined by."""
    return ~_known(labels["id" if key == "id" else "url"])


def gather(batches: Sequence[pa.RecordBatch]) -> pa.RecordBatch:
    """Several readers' records as one batch, in an order that does not depend on who read what."""
    filled = [batch for batch in batches if len(batch)] or batches[:1]
    batch = filled[0] if len(filled) == 1 else pa.concat_batches(filled)
    order = stream_order(batch)
    return batch if (np.diff(order) > 0).all() else batch.take(order)


def stream_order(batch: pa.RecordBatch) -> Array:
    """By time across partitions, but by offset within each."""
    partition, offset, time = (batch[c].to_numpy() for c in ("partition", "offset", "timestamp"))
    if not len(batch) or (partition == partition[0]).all():
        return np.argsort(offset, kind="stable")
    order = np.lexsort((offset, partition))
    runs = np.split(time[order], np.flatnonzero(np.diff(partition[order])) + 1)
    return order[_merged(runs)]


def with_own_labels(labels: pa.RecordBatch, examples: pa.RecordBatch) -> pa.RecordBatch:
    """The labels and those that examples carry, in order of arrival."""
    if examples["label"].null_count == len(examples):
        return labels
    own = examples.select(labels.schema.names).filter(examples["label"].is_valid())
    order = _merged([batch["timestamp"].to_numpy() for batch in (own, labels)])
    return pa.concat_batches([own, labels]).take(order)


def _merged(runs: Sequence[Array]) -> Array:
    """Positions in the runs, laid end to end: by time, but in each run's own order."""
    return np.argsort(np.concatenate([np.maximum.accumulate(run) for run in runs]), kind="stable")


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


def _split(batch: pa.RecordBatch, shards: int) -> list[pa.RecordBatch]:
    owner = group_of(batch["key"].to_numpy()).astype(np.int64) * shards // KEY_GROUPS
    # Taking copies. A slice would carry the whole of its buffers to another process.
    return [batch.take(np.flatnonzero(owner == shard)) for shard in range(shards)]
