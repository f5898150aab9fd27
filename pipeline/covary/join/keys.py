"""The hashes by which examples and labels find each other, and the shard that owns each.

A label has a scope: it covers a domain, a host, a URL or one event. `join.key` names the scope by
which examples are sharded. A label of that scope is *direct*: its examples are on its own shard. A
label of any other scope is *indirect*, and reaches them through the `VerdictTable`.

The top 7 bits of a key say which shard owns it. The other 57 are its *name*.
"""

from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from covary.features.buffers import string_buffers
from covary.features.hashing import hash_bytes, hash_strings
from covary.features.suffixes import find_domain, suffix_table
from covary.features.url_parser import FRAGMENT, NAME, PATH, PORT, QUERY, SCHEME
from covary.features.url_parser import HOST as HOST_MARK
from covary.features.urls import parse
from covary.jit import kernel, u
from covary.rows import Array
from covary.settings.pipeline import KEY_GROUPS, JoinSettings

DOMAIN, HOST, URL, EVENT = range(4)
"""The scopes, from the widest to the narrowest."""

DIRECT = {"domain": DOMAIN, "url": URL, "id": EVENT}
NAME_BITS = u(2**57 - 1)

_COLUMNS = ("domain_name", "host_name", "url_name", "event_name")
_ODD = u(0x9E3779B97F4A7C15)
_SALTS = np.arange(1, 5, dtype=np.uint64) * _ODD  # one text has another name in each scope
_BARE_HOST = r"^\s*[^\s/\\?#:@]+\s*$"
_SLASH = ord("/")


def indirect_scopes(key: str) -> dict[str, int]:
    """The columns by which examples are also indexed, each with its scope."""
    others = {column: scope for scope, column in enumerate(_COLUMNS) if scope != DIRECT[key]}
    return {} if key == "id" else others


def hashes_of(batch: pa.RecordBatch | pa.Table, join: JoinSettings) -> Array:
    """Each row's hash in each scope. A row with no URL has that of its id in all of them."""
    hashes = np.empty((len(batch), 4), np.uint64)
    hashes[:] = hash_strings(batch["id"])[:, None]
    if batch["url"].null_count < len(batch):
        source, starts, ends = string_buffers(batch["url"])
        (text, marks, kinds), present = parse(source, starts, ends, join.uts46), starts < ends
        _hash_urls(
            suffix_table(), text, text.copy(), marks, kinds, present, join.loose_match, hashes
        )
    return hashes


def names_of(hashes: Array, key: str) -> Array:
    """What the `VerdictTable` is searched by, in each scope."""
    return (hashes ^ np.where(np.arange(4) == DIRECT[key], u(0), _SALTS)) & NAME_BITS


def event_marks(id_hashes: Array) -> Array:
    """Short hashes of ids. None is 0, which marks a label that has no id."""
    return id_hashes.astype(np.uint32) | np.uint32(1)


def keyed_examples(examples: pa.RecordBatch, join: JoinSettings) -> pa.RecordBatch:
    """Adds `key`, which labels name; `identity`, which repeats share; `unit`, learned only once."""
    if join.key == "id":
        ids = hash_strings(examples["id"])
        return _with(examples, key=ids, identity=ids, unit=ids)
    hashes = hashes_of(examples, join)
    key, names = hashes[:, DIRECT[join.key]], names_of(hashes, join.key)
    others = {column: names[:, scope] for column, scope in indirect_scopes(join.key).items()}
    identity = hashes[:, EVENT] + key * _ODD
    return _with(examples, key=key, identity=identity, unit=hashes[:, URL], **others)


def keyed_labels(labels: pa.RecordBatch, join: JoinSettings) -> pa.RecordBatch:
    """Adds `key`, and `covers`, the label's scope. Under a join by id, each has an id."""
    if join.key == "id" or not len(labels):
        covers = np.full(len(labels), EVENT, np.int8)
        return _with(labels, key=hash_strings(labels["id"]), covers=covers)
    hashes, stated = hashes_of(labels, join), labels["scope"]
    whole_site = _true(pc.equal(stated, "domain"))
    if join.loose_match and join.key == "url":
        # A good label must say so itself: it would let every page of a shared host pass.
        bare = _true(pc.match_substring_regex(labels["url"], _BARE_HOST))
        whole_site |= bare & _true(stated.is_null()) & ~_true(pc.equal(labels["label"], 0))
    covers = np.full(len(labels), DIRECT[join.key], np.int8)
    covers[_true(pc.equal(stated, "url"))] = URL
    covers[whole_site] = np.where(hashes[:, HOST] == hashes[:, DOMAIN], DOMAIN, HOST)[whole_site]
    covers[~_has_text(labels["url"])] = EVENT
    return _with(labels, key=label_keys(hashes, covers, join.key), covers=covers)


def label_keys(hashes: Array, covers: Array, key: str) -> Array:
    """An indirect label lives on the shard that would get its URL or host as an example."""
    rows = np.arange(len(covers))
    home = hashes[rows, np.minimum(covers, DIRECT[key]) if key == "url" else DIRECT[key]]
    return home & ~NAME_BITS | names_of(hashes, key)[rows, covers]


def group_of(keys: Array) -> Array:
    return (keys >> u(57)).astype(np.uint8)


def shard_of(keys: Array, shards: int) -> Array:
    return group_of(keys).astype(np.int64) * shards // KEY_GROUPS


def groups_of(shard: int, shards: int) -> range:
    """
    >>> [groups_of(shard, 3) for shard in range(3)]
    [range(0, 43), range(43, 86), range(86, 128)]
    """
    return range(-(-shard * KEY_GROUPS // shards), -(-(shard + 1) * KEY_GROUPS // shards))


def _has_text(column: pa.Array) -> Array:
    _, starts, ends = string_buffers(column)
    return starts < ends


def _true(column: pa.Array) -> Array:
    return pc.fill_null(column, False).to_numpy(zero_copy_only=False)


def _with(batch: pa.RecordBatch, **columns: Any) -> pa.RecordBatch:
    for name, values in columns.items():
        batch = batch.append_column(name, pa.array(values))
    return batch


@kernel
def _hash_urls(
    suffixes: Array,
    text: Array,
    scratch: Array,
    marks: Array,
    kinds: Array,
    present: Array,
    loose: bool,
    hashes: Array,
) -> None:
    """`scratch` is a copy of `text`. The hashes are those of the normalised parts."""
    for i in range(len(marks)):
        if not present[i]:
            continue
        start, end = marks[i, SCHEME], marks[i, FRAGMENT]
        host, port, query = marks[i, HOST_MARK], marks[i, PORT], marks[i, QUERY]
        domain = host
        if host == port:  # then the whole URL stands for its host
            host, domain, port = start, start, end
        elif kinds[i] == NAME:
            domain, _ = find_domain(suffixes, text, host, port)
        hashes[i, DOMAIN] = hash_bytes(text, domain, port, u(0))
        hashes[i, HOST] = hash_bytes(text, host, port, u(0))

        if loose and query > marks[i, PATH] and text[query - 1] == _SLASH:
            for at in range(query - 1, start, -1):  # close the gap that the slash leaves
                scratch[at] = text[at - 1]
            start += 1
        hashes[i, URL] = hash_bytes(scratch, start, end, u(0))
