"""Hands a file to the reader of its format."""

import importlib
from collections.abc import Iterator
from typing import Any

from covary.features.heap import keep_freed_pages
from covary.inputs.base import ParsedRows, Parser, Reading
from covary.inputs.json_text import read_document
from covary.inputs.options import Format
from covary.inputs.sniff import HEAD_BYTES
from covary.inputs.text import Decoder, LineCutter, LongLine
from covary.inputs.unpacking import ByteStream
from covary.limits import MAX_RECORD_BYTES

READ_BYTES = 1 << 20

# By name, since some import numba, which is slow to load.
LINE_PARSERS = {
    "csv": ("delimited", "DelimitedParser"),
    "jsonl": ("json_text", "JsonLinesParser"),
    "svmlight": ("svmlight", "SvmlightParser"),
    "urls": ("url_list", "UrlListParser"),
    "vw": ("vowpal", "VowpalParser"),
}
_FILE_READERS = {
    "html": ("pages", "read_html"),
    "parquet": ("parquet", "read_parquet"),
    "warc": ("pages", "read_warc"),
}


def _load(module: str, name: str) -> Any:
    return getattr(importlib.import_module(f"covary.inputs.{module}"), name)


def parse(reading: Reading, format: Format, stream: ByteStream) -> Iterator[ParsedRows]:
    if format in _FILE_READERS:
        yield from _load(*_FILE_READERS[format])(reading, stream)
    elif format == "json":
        decoder = Decoder(reading, stream.head(HEAD_BYTES))
        pieces = (decoder.feed(data, not data) for data in _reads(stream))
        yield from map(decoder.flag_undecodable, read_document(reading, pieces))
    else:
        lines = LineReader(reading, format, stream.head(HEAD_BYTES))
        for data in _reads(stream):
            yield from lines.feed(data, final=not data)


def _reads(stream: ByteStream) -> Iterator[bytes]:
    """Pieces of fixed sizes, whatever the timing of a pipe, and last an empty one."""
    keep_freed_pages()
    data = stream.read(READ_BYTES)
    while data:
        yield data
        data = stream.read(2 * READ_BYTES)  # once under way, fewer calls for each row
    yield b""


class LineReader:
    """Parses a format of lines from bytes that may be cut anywhere."""

    def __init__(self, reading: Reading, format: Format, head: bytes) -> None:
        self._reading = reading
        self._make = _load(*LINE_PARSERS[format])
        self._decoder = Decoder(reading, head)
        self._lines = LineCutter()
        self._parser: Parser | None = None

    def feed(self, data: bytes, final: bool = False) -> Iterator[ParsedRows]:
        return map(self._decoder.flag_undecodable, self._parse(data, final))

    def _parse(self, data: bytes, final: bool) -> Iterator[ParsedRows]:
        for block in self._lines.feed(self._decoder.feed(data, final), final):
            if isinstance(block, LongLine):
                yield from self._parser.finish() if self._parser else ()
                reason = f"limit: the line is over {MAX_RECORD_BYTES >> 20} MiB"
                yield ParsedRows.bad(block.number, reason, block.start)
            elif self._parser or not block.data.isspace():
                self._parser = self._parser or self._make(self._reading, block)
                yield from self._parser.parse(block)
        if final and self._parser:
            yield from self._parser.finish()
