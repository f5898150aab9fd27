"""Bounds the work that a page can ask of the HTML parser.

HTML5 parsing is quadratic in the depth of nesting and in the attributes of one element. It also
copies every unclosed formatting element into each later paragraph: 6 KB can ask for 100 MB.
"""

import string

import numpy as np

from covary.features.buffers import byte_table, frozen
from covary.features.inner import inner
from covary.features.url_parser import LOWER
from covary.jit import kernel
from covary.rows import Array

MOST_TAGS = 4096  # every "<" counts, so comments do too
MOST_ATTRIBUTES = 512

PREFIX = "x-"
"""Put before the names of `_RENAMED`, which makes them custom elements with no special rules."""

# The formatting elements, and those whose repeats pile their attributes on one element.
_RENAMED = b"a b big code em font i nobr s small strike strong tt u html body"
_PACKED = np.array([int.from_bytes(name) for name in _RENAMED.split()])
_PREFIX = frozen(PREFIX.encode())

_SPACES = b" \t\n\f\r"
_LETTER = byte_table(string.ascii_letters.encode())
_ENDS_NAME = byte_table(_SPACES + b"/>")
_LESS, _SLASH = b"</"

# The states of the HTML tokeniser within a tag.
_TAG, _BETWEEN, _NAME, _AFTER_NAME, _VALUE, _BARE, _SINGLE, _DOUBLE, _OUTSIDE = range(9)


def _transitions() -> Array:
    table = np.empty((_OUTSIDE, 256), np.int64)
    gap = {_SPACES + b"/": _BETWEEN}
    name = {_SPACES: _AFTER_NAME, b"/": _BETWEEN, b"=": _VALUE}
    for state, otherwise, moves in (
        (_TAG, _TAG, gap),
        (_BETWEEN, _NAME, gap),
        (_NAME, _NAME, name),
        (_AFTER_NAME, _NAME, name),
        (_VALUE, _BARE, {_SPACES: _VALUE, b"'": _SINGLE, b'"': _DOUBLE}),
        (_BARE, _BARE, {_SPACES: _BETWEEN}),
        (_SINGLE, _SINGLE, {b"'": _BETWEEN, b">": _SINGLE}),
        (_DOUBLE, _DOUBLE, {b'"': _BETWEEN, b">": _DOUBLE}),
    ):
        table[state] = otherwise
        for members, to in ({b">": _OUTSIDE} | moves).items():
            table[state, list(members)] = to
    return table


_NEXT = _transitions()


def tame(page: bytes) -> bytes:
    """The page up to the first limit that it passes, with costly elements renamed.

    >>> tame(b"<p><B>bold</b>")
    b'<p><x-B>bold</x-b>'
    """
    text = frozen(page)
    return _rename(text[: _until_crowded(text)]).tobytes()


@kernel
def _rename(page: Array) -> Array:
    out = np.empty(len(page) + len(_PREFIX) * MOST_TAGS, np.uint8)
    at = tags = 0
    for i in range(len(page)):
        tags += page[i] == _LESS
        if tags > MOST_TAGS:
            break
        if _starts_tag(page, i) and _is_renamed(page, i):
            for byte in _PREFIX:
                out[at] = byte
                at += 1
        out[at] = page[i]
        at += 1
    return out[:at]


@kernel
def _until_crowded(page: Array) -> int:
    """Where a tag first has too many attributes.

    Only the parser knows whether "<a" starts a tag or lies in a comment, script or value. So each
    is followed as if it did, and of those that reach one state, the highest count is kept.
    """
    states, counts = np.empty(_OUTSIDE + 1, np.int64), np.empty(_OUTSIDE + 1, np.int64)
    live = 0
    for i in range(len(page)):
        if _starts_tag(page, i):
            states[live], counts[live] = _TAG, 0
            live += 1
        kept = 0
        for t in range(live):
            state = _NEXT[states[t], page[i]]
            count = counts[t] + (state == _NAME and states[t] != _NAME)
            if count > MOST_ATTRIBUTES:
                return i
            if state != _OUTSIDE:
                same = 0
                while same < kept and states[same] != state:
                    same += 1
                states[same], counts[same] = state, max(count, counts[same] if same < kept else 0)
                kept = max(kept, same + 1)
        live = kept
    return len(page)


@inner
def _starts_tag(page: Array, i: int) -> bool:
    """Whether a tag's name may start here."""
    opening = i - 2 if i > 1 and page[i - 1] == _SLASH else i - 1
    return opening >= 0 and page[opening] == _LESS and _LETTER[page[i]]


@inner
def _is_renamed(page: Array, start: int) -> bool:
    name = 0
    for i in range(start, min(start + 7, len(page))):
        if _ENDS_NAME[page[i]]:
            for packed in _PACKED:
                if name == packed:
                    return True
            break
        name = name << 8 | int(np.int64(LOWER[page[i]]))
    return False
