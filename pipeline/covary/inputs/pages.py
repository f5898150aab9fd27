"""Web pages: one to a file, or many in a WARC."""

import contextlib
import re
import zlib
from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa

from covary.batches import TIME
from covary.errors import InputError
from covary.inputs.base import Parsed, Reading
from covary.inputs.sources import Stream
from covary.inputs.text import checked_encoding, looks_like_utf8, marked_encoding
from covary.limits import MAX_RECORD_BYTES
from covary.times import parse_time

_TOO_LARGE = f"limit: the page is over {MAX_RECORD_BYTES >> 20} MiB"
_CHARSET = re.compile(r"""(?:charset|encoding)\s*=\s*["']?([\w-]{1,30})""", re.I | re.ASCII)
_SAVED_FROM = re.compile(r"<!-- saved from url=\(\d+\)(http\S+) -->")
_BROWSERS_READ = {"iso8859-1": "cp1252", "ascii": "cp1252", "shift_jis": "cp932", "gb2312": "gbk"}
_NOT_FOR_PAGES = re.compile(r"utf-(7|16|32)|punycode|idna|.*escape|undefined")


def decode_page(data: bytes, given: str | None, content_type: str = "") -> str:
    """Valid UTF-8 outweighs what a page declares, since saving a page often converts it."""
    encoding = marked_encoding(data) or (given and checked_encoding(given))
    if not encoding and not data.isascii() and not looks_like_utf8(data):
        encoding = "cp1252"
        if match := _CHARSET.search(f"{content_type} {data[:4096].decode('latin-1')}"):
            with contextlib.suppress(InputError):
                if not _NOT_FOR_PAGES.match(name := checked_encoding(match[1])):
                    encoding = _BROWSERS_READ.get(name, name)
    return data.decode(encoding or "utf-8", "replace").removeprefix("\ufeff")


def _page(number: int, data: bytes, html: str, **fields: object) -> Parsed:
    columns = {
        name: pa.array([value], TIME if name == "time" else pa.string())
        for name, value in (fields | {"html": html}).items()
    }
    return Parsed(columns, np.array([number]), lambda _: data)


def read_html(reading: Reading, stream: Stream) -> Iterator[Parsed]:
    reading.note("an HTML page")
    data = stream.read(MAX_RECORD_BYTES + 1)
    if len(data) > MAX_RECORD_BYTES:
        yield Parsed.bad(1, _TOO_LARGE, data)
        return
    html = decode_page(data, reading.options.encoding).replace("\r\n", "\n")
    saved = _SAVED_FROM.search(html[:4096])
    yield _page(1, data, html, id=reading.name, url=saved and saved[1])


class _BoundedHeaders:
    """warcio would hold a header of any length, so it gets only so much between records."""

    def __init__(self, stream: Stream) -> None:
        self.stream = stream
        self.allowance = MAX_RECORD_BYTES

    def read(self, size: int) -> bytes:
        self.allowance -= size
        if self.allowance < 0:
            raise InputError("is not a valid WARC: a record's headers do not end")
        return self.stream.read(size)


def read_warc(reading: Reading, stream: Stream) -> Iterator[Parsed]:
    """The HTML responses and resources. A reject's line is the record's number."""
    from warcio.archiveiterator import WARCIterator
    from warcio.exceptions import ArchiveLoadFailed

    reading.note("the HTML pages of a WARC")
    bounded = _BoundedHeaders(stream)
    number = 0
    try:
        for number, record in enumerate(WARCIterator(bounded), 1):
            bounded.allowance = (record.length or 0) + (1 << 20)
            if record.rec_type in ("response", "resource") and (
                page := _of(reading, record, number)
            ):
                yield page
    except InputError:
        raise
    except (ArchiveLoadFailed, EOFError, ValueError, AttributeError, zlib.error) as error:
        cause = " ".join(str(error).split())[:100]
        raise InputError(f"is not a valid WARC after record {number}: {cause}") from error


def _of(reading: Reading, record: Any, number: int) -> Parsed | None:
    header = record.rec_headers.get_header
    http = record.http_headers
    kind = (http.get_header("Content-Type") if http else record.content_type) or ""
    if (kind and "html" not in kind.lower()) or (http and http.get_statuscode()[:1] == "3"):
        return None
    url = header("WARC-Target-URI") or ""
    packing = ((http and http.get_header("Content-Encoding")) or "").lower()
    if packing in ("br", "zstd", "compress"):
        return Parsed.bad(number, f"syntax: the page is compressed with {packing}", url)
    if (record.length or 0) > MAX_RECORD_BYTES:
        return Parsed.bad(number, _TOO_LARGE, url)
    data = record.content_stream().read(MAX_RECORD_BYTES + 1)
    if len(data) > MAX_RECORD_BYTES:
        return Parsed.bad(number, _TOO_LARGE, url)
    record.raw_stream.read()
    if getattr(record.raw_stream, "limit", 0) > 0:
        return Parsed.bad(number, "syntax: the record is cut short", url)
    if not kind and not data.lstrip().startswith(b"<"):
        return None
    try:
        time = parse_time(date) if (date := header("WARC-Date")) else None
    except ValueError as error:
        return Parsed.bad(number, f"time: {error}", url)
    html = decode_page(data, reading.options.encoding, kind)
    return _page(number, data, html, url=url, time=time)
