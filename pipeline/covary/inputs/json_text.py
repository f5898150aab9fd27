"""JSON Lines, and JSON documents of any size: an array, arrays inside an object, or objects.

A streaming JSON parser stops at the first bad record. Here records are cut out and parsed one by
one, so that a bad one is rejected alone, with its line.
"""

import io
import re
from collections.abc import Iterable, Iterator

import numpy as np

from covary.codec.checks import Problems
from covary.errors import InputError
from covary.inputs.base import CHUNK_ROWS, ParsedRows, Parser, Reading, TextBlock
from covary.inputs.objects import ObjectReader
from covary.limits import MAX_DEPTH, MAX_RECORD_BYTES

_STRING = rb'"(?:[^"\\\n]++|\\.)*+"'
_INNER = rb'(?:[^"\[\]{}]++|%s)*+' % _STRING
_SKIP = re.compile(_INNER)
_TOKEN = re.compile(rb'%s|(?:#|//|```)[^\n]*+|[^\s,:"\[\]{}]++|[^\s,:]' % _STRING)
_COMMENTS = (b"#", b"//", b"```")
_RECORD_KEYS = {b"id", b"label", b"html", b"features", b"indices"}
_RECORD_KEYS |= {b"uid", b"event_type", b"@timestamp", b"class_uid", b"message_id"}  # of logs
_CONTENT_KEYS = {b"url", b"text", b"domain", b"link"}


class JsonLinesParser(Parser):
    def __init__(self, reading: Reading) -> None:
        self._objects = ObjectReader(reading)

    def parse(self, block: TextBlock) -> Iterator[ParsedRows]:
        if block.data.isspace():
            return
        lines = (line.strip(b" \t,\x1e\n") for line in io.BytesIO(block.data))
        records = {
            number: line
            for number, line in enumerate(lines, block.first)
            if line and not line.startswith(_COMMENTS)
        }
        rows = ParsedRows.of_block(block, {}, list(records), Problems())
        yield self._objects.convert(list(records.values()), rows)


def wraps_records(head: bytes) -> bool:
    """Whether the first object is an envelope such as {"data": [...]}, rather than a record."""
    keys, listed, depth, previous = set(), set(), 0, b""
    for _, match in zip(range(10_000), _TOKEN.finditer(head), strict=False):
        token = match[0]
        if depth == 2 and previous == b"[":
            listed.add(token[:1])
        elif depth == 1 and head[match.end() : match.end() + 8].lstrip().startswith(b":"):
            keys.add(token.strip(b'"').lower())
        depth += (token in b"[{") - (token in b"]}")
        previous = token
        if depth <= 0:
            if b"{" in head[match.end() :]:
                return False
            break
    if keys & _RECORD_KEYS and not (b"objects" in keys and b'"bundle' in head):  # STIX has an id
        return False
    return b"{" in listed or (b'"' in listed and not keys & _CONTENT_KEYS)


def read_document(reading: Reading, pieces: Iterable[bytes]) -> Iterator[ParsedRows]:
    """Read a JSON document from pieces of UTF-8, which may be cut anywhere."""
    objects, cutter = ObjectReader(reading), _RecordCutter()
    for data in pieces:
        found = cutter.feed(data)
        for at in range(0, len(found), CHUNK_ROWS):
            lines, records = zip(*found[at : at + CHUNK_ROWS], strict=True)
            yield objects.convert(
                list(records), ParsedRows({}, np.array(lines), records.__getitem__)
            )
        if cutter.fault:
            raise InputError(f"line {cutter.line}: {cutter.fault}")
    if cutter.open or cutter.text.strip():
        yield ParsedRows.bad(cutter.line, "syntax: the JSON is cut short", cutter.text)


class _RecordCutter:
    """Cuts out the text of each record by following brackets. Checking it is left to msgspec."""

    def __init__(self) -> None:
        self.text = b""  # from the start of the record that is not yet whole
        self.line = 1
        self.open = b""  # the brackets around the records
        self.fault: str | None = None
        self._record_level: bytes | None = None  # the value of `open` where records lie
        self._inside = (0, 0)  # how far an unfinished record has been scanned, and how deep

    def feed(self, data: bytes) -> list[tuple[int, bytes]]:
        text, at, counted, found = self.text + data, 0, 0, []
        while not self.fault and (match := _TOKEN.search(text, at)):
            token, at = match[0], match.start()
            if self._record_level is None and token in b"[{":
                self._record_level = (
                    b"[" if token == b"[" else b"{[" if wraps_records(text[at:]) else b""
                )
            bare_object = self._record_level == b"[" and not self.open and token == b"{"
            is_record = self.open == self._record_level or bare_object
            end = self._end_of(text, at) if is_record and token in b"[{" else match.end()
            if token == b'"' and text.find(b"\n", at) >= 0:
                self.fault = "a JSON string is not closed"
            unfinished = end == len(text) and token[-1:] not in b'"[]{}'
            if end is None or token == b'"' or unfinished:
                break
            if token in b"]}":
                self.open = self.open[:-1]
            elif is_record and not token.startswith(_COMMENTS):
                self.line, counted = self.line + text.count(b"\n", counted, at), at
                found.append((self.line, text[at:end]))
            elif token in b"[{":
                self.open += token
                if len(self.open) > MAX_DEPTH:
                    self.fault = f"JSON is nested over {MAX_DEPTH} deep"
            at = end
        else:
            at = at if self.fault else len(text)
        self.text, self.line = text[at:], self.line + text.count(b"\n", counted, at)
        if len(self.text) > MAX_RECORD_BYTES:
            self.fault = f"a JSON record is over {MAX_RECORD_BYTES >> 20} MiB, or is not closed"
        return found

    def _end_of(self, text: bytes, start: int) -> int | None:
        scanned, depth = self._inside
        at = start + scanned
        while (at := _SKIP.match(text, at).end()) < len(text):  # type: ignore[union-attr]
            if text[at] == ord('"'):
                if text.find(b"\n", at) >= 0:
                    self.fault = "a JSON string in this record is not closed"
                break
            depth += 1 if text[at] in b"[{" else -1
            at += 1
            if depth == 0:
                self._inside = 0, 0
                return at
            if depth > 100 * MAX_DEPTH:  # short of this, the record alone is rejected
                self.fault = f"JSON is nested over {MAX_DEPTH} deep"
                break
        self._inside = at - start, depth
        return None
