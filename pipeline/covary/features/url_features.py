"""The features of a URL: its words, its runs of characters and its shape."""

import numpy as np
import pyarrow as pa

from covary.features.buffers import frozen, string_buffers
from covary.features.suffixes import find_domain, suffix_table
from covary.features.tokens import NUMBER, WHOLE, WORDS, Field, Spans
from covary.features.url_parser import (
    DIGIT_VALUE,
    END,
    FRAGMENT,
    HOST,
    LOWER,
    NAME,
    PATH,
    PORT,
    QUERY,
    SCHEME,
    USER,
    unescape,
)
from covary.features.urls import parse
from covary.jit import kernel
from covary.rows import Array

FIELDS = (
    Field("url.host.word", WORDS),
    Field("url.host.gram", 4),
    Field("url.path.word", WORDS),
    Field("url.path.gram", 4),
    Field("url.domain", WHOLE),
    Field("url.suffix", WHOLE),
    Field("url.address", NUMBER),
    Field("url.port", NUMBER),
    Field("url.host.length", NUMBER),
    Field("url.path.length", NUMBER),
)


def url_spans(urls: pa.StringArray) -> Spans:
    text, indptr, table = _spans(suffix_table(), *parse(*string_buffers(urls)))
    return Spans(frozen(text), indptr, table)


@kernel
def _spans(suffixes: Array, text: Array, marks: Array, kinds: Array) -> tuple[Array, Array, Array]:
    out = np.empty(len(text), np.uint8)
    table = np.empty((10 * len(marks), 3), np.int64)
    indptr = np.zeros(len(marks) + 1, np.int64)
    n = 0
    for i in range(len(marks)):
        m = marks[i]
        if m[END] > m[SCHEME]:
            for j in range(m[SCHEME], m[END]):
                out[j] = LOWER[text[j]]
            d, s = find_domain(suffixes, text, m[HOST], m[PORT])
            a, p = np.int64(kinds[i]), np.int64(m[PATH] > m[PORT])
            hl, pl = (m[PORT] - m[HOST]) // 4, min((m[END] - m[PATH]) // 8, 20)
            f = 0
            for x, y in (
                (m[HOST], m[PORT]),
                (m[HOST], m[PORT]),
                (m[PATH], m[END]),
                (m[PATH], m[END]),
                (d, m[PORT]),
                (s, m[PORT]),
                (a, a),
                (p, p),
                (hl, hl),
                (pl, pl),
            ):
                table[n, 0], table[n, 1], table[n, 2] = f, x, y
                n += 1
                f += 1
        indptr[i + 1] = n
    return out, indptr, table
