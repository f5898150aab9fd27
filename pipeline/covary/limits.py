"""The limits on one record, the same on a topic and in a file. Each is well above real use."""

from itertools import accumulate

MAX_RECORD_BYTES = 16 * 2**20
MAX_ID_BYTES = 4096
MAX_DEPTH = 64
"""Levels of arrays and objects in JSON, counting those in fields that are ignored."""
MAX_FEATURES = 1_000_000
"""Named features, and likewise indices, in one example."""
MAX_VALUE = 1e100
"""The size of a feature's value. Sums of squares must stay finite."""
MAX_WEIGHT = 1e6
MAX_LINKS = 1000
"""Distinct links in a record that a mapping reads."""
MAX_REPEATED_BYTES = 256 << 10
"""Of a record's id, source, context and features, times its links."""
MAX_CONTEXT_BYTES = 4096
MAX_BATCH_ROWS = 65_536
"""Rows in a record that holds an Arrow batch."""

_NOT_STRUCTURE = bytes(set(range(256)) - set(b'"[]{}'))
_STEP = dict(zip(b"[{]}", (1, 1, -1, -1), strict=True))


def too_deep(json: bytes) -> bool:
    """Whether JSON nests past the limit. A parser's own limit would vary with the call stack.

    >>> too_deep(b"[" * 65), too_deep(b'["' + b"[" * 65 + b'"]')
    (True, False)
    """
    if json.count(b"[") + json.count(b"{") <= MAX_DEPTH:
        return False
    marks = json.replace(b"\\\\", b"").replace(b'\\"', b"").translate(None, _NOT_STRUCTURE)
    brackets = b"".join(marks.replace(b'""', b"").split(b'"')[::2])
    return any(map(MAX_DEPTH.__lt__, accumulate(map(_STEP.__getitem__, brackets))))
