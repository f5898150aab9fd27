"""Hands a file to the reader of its format."""

import importlib
from collections.abc import Iterator
from typing import Any

from covary.features.heap import keep_freed_pages
from covary.inputs.base import Block, Parsed, Parser, Reading
from covary.inputs.json_text import read_document
from covary.inputs.options import Format
from covary.inputs.sources import Stream
from covary.inputs.text import Decoder, Lines, LongLine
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


def parse(reading: Reading, format: Format, stream: Stream) -> Iterator[Parsed]:
    if format in _FILE_READERS:
        yield from _load(*_FILE_READERS[format])(reading, stream)
    elif format == "json":
        decoder = Decoder(reading, stream.head(512))
        pieces = ((decoder.feed(data, not data), decoder.damaged) for data in _reads(stream))
        yield from read_document(reading, pieces)
    else:
        lines = LineReader(reading, format, stream.head(512))
        for data in _reads(stream):
            yield from lines.feed(data, final=not data)


def _reads(stream: Stream) -> Iterator[bytes]:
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
        self._lines = Lines(self._make.line_ends)
        self._parser: Parser | None = None

    def feed(self, data: bytes, final: bool = False) -> Iterator[Parsed]:
        text = self._decoder.feed(data, final)
        for block in self._lines.feed(text, self._decoder.damaged, final):
            if isinstance(block, LongLine):
                yield from self._parser.finish() if self._parser else ()
                reason = f"limit: the line is over {MAX_RECORD_BYTES >> 20} MiB"
                yield Parsed.bad(block.number, reason, block.start)
            elif parser := self._parser_for(block):
                yield from parser.parse(block)
        if final and self._parser:
            yield from self._parser.finish()

    def _parser_for(self, block: Block) -> Parser | None:
        if self._parser is None and not block.data.isspace():
            self._parser = self._make(self._reading, block)
        return self._parser
