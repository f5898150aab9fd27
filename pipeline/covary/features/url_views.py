"""The views of a URL that version 2 scores. The highest score counts, so padding cannot lower it.

The first view is the *plain* URL, which keeps only what is needed to reach the page: the host, the
port, and a path in lower case with no escapes, dot segments, `;` parameters or needless slashes.
Each other view adds one part to it. Views have the layout of `url_parser`.
"""

import numpy as np

from covary.features.buffers import frozen
from covary.features.packed import copy_bytes
from covary.features.url_parser import (
    END,
    FRAGMENT,
    HOST,
    LOWER,
    PATH,
    PORT,
    QUERY,
    SCHEME,
    USER,
    unescape,
)
from covary.jit import inner, kernel, u
from covary.rows import Array

_SLASH, _BACKSLASH, _DOT, _SEMICOLON, _PERCENT, _TWO, _FIVE = b"/\\.;%25"
# What a view adds is a set of bits: one for the mark of each part. PATH adds what the plain path
# leaves out.
_EVERYTHING = 1 << PATH | 1 << QUERY | 1 << FRAGMENT | 1 << USER


def url_views(text: Array, marks: Array) -> tuple[Array, Array, Array]:
    """The text and marks of the views of parsed URLs, and where each URL's views start."""
    first, additions = _list_views(text, marks)
    out, out_marks = _write_views(text, marks, first, additions)
    return frozen(out), out_marks, first


def whole_urls(text: Array, marks: Array) -> tuple[Array, Array]:
    """The text and marks of one view of each URL, which has all its parts."""
    first, additions = np.arange(len(marks) + 1), np.full(len(marks), _EVERYTHING)
    out, out_marks = _write_views(text, marks, first, additions)
    return frozen(out), out_marks


@kernel
def _list_views(text: Array, marks: Array) -> tuple[Array, Array]:
    first, additions = np.zeros(len(marks) + 1, np.int64), np.zeros(5 * len(marks), np.int64)
    count = 0
    for i in range(len(marks)):
        count += 1
        if _hides_text(text, marks[i, PATH], marks[i, QUERY]):
            additions[count] = 1 << PATH
            count += 1
        for part in range(QUERY, END):
            if marks[i, part + 1] > marks[i, part]:
                additions[count] = 1 << part
                count += 1
        first[i + 1] = count
    return first, additions[:count]


@inner
def _hides_text(text: Array, start: int, end: int) -> bool:
    """Whether a path has a parameter, or a ".." that an escaped slash hid from the parser."""
    dots = -1  # how many the segment has, while it has nothing else
    while start < end:
        byte, width = unescape(text, start, end)
        slash = (byte == _SLASH) | (byte == _BACKSLASH)
        if byte == _SEMICOLON or (slash and dots == 2):
            return True
        dots = 0 if slash else dots + 1 if byte == _DOT and dots >= 0 else -1
        start += width
    return dots == 2


@kernel
def _write_views(text: Array, marks: Array, first: Array, additions: Array) -> tuple[Array, Array]:
    room = 0
    for i in range(len(marks)):
        room += (first[i + 1] - first[i]) * (marks[i, END] - marks[i, SCHEME] + 1)
    out, out_marks = np.empty(room, np.uint8), np.empty((len(additions), END + 1), np.int64)
    at = 0
    for i in range(len(marks)):
        for view in range(first[i], first[i + 1]):
            at = _write_view(text, marks[i], additions[view], out, at, out_marks[view])
    return out[:at], out_marks


@inner
def _write_view(text: Array, m: Array, added: int, out: Array, at: int, marks: Array) -> int:
    for part in SCHEME, HOST, PORT:
        marks[part], at = at, copy_bytes(text, m[part], m[part + 1], out, at)
    marks[PATH], at = at, _write_path(text, m[PATH], m[QUERY], added >> PATH & 1 == 0, out, at)
    for part in range(QUERY, END):
        marks[part] = at
        if added >> part & 1:
            at = copy_bytes(text, m[part], m[part + 1], out, at)
    marks[END] = at
    return at


@inner
def _write_path(text: Array, start: int, end: int, plain: bool, out: Array, first: int) -> int:
    """Write each segment that is not empty or ".". The only escape left is that of "%"."""
    at = first
    while start < end:
        segment, skipping = at, False
        out[u(at)] = _SLASH
        at += 1
        while start < end:
            byte, width = unescape(text, start, end)
            start += width
            if (byte == _SLASH) | (byte == _BACKSLASH):
                break
            skipping |= plain & (byte == _SEMICOLON)
            if not skipping:
                out[u(at)] = LOWER[byte]
                at += 1
                if byte == _PERCENT:
                    out[u(at)], out[u(at + 1)] = _TWO, _FIVE
                    at += 2
        length = at - segment - 1
        dots = 1 <= length <= 2 and out[u(segment + 1)] == _DOT and out[u(at - 1)] == _DOT
        if length == 0 or (dots and (plain or length == 1)):
            at = segment
            while length == 2 and at > first:
                at -= 1
                if out[u(at)] == _SLASH:
                    break
    return at
