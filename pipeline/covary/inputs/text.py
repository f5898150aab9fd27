"""Turns bytes in any usual encoding, with any line ending, into blocks of UTF-8 lines."""

import codecs
import re
from collections.abc import Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from covary.codec.checks import cells
from covary.inputs.base import ParsedRows, Reading, TextBlock, line_ends, positions
from covary.inputs.encoding import UNDECODABLE, encoding_of, is_garbled_utf8, known_encoding
from covary.limits import MAX_RECORD_BYTES
from covary.messages import MAX_QUOTE

_SAMPLE_BYTES = 1024
_SAMPLE = re.compile(rb"[\x80-\xff][^\r\n]{0,%d}(.)?" % _SAMPLE_BYTES, re.DOTALL)
"""From the first byte that is not ASCII to the end of its line, which the group holds."""
_REPLACEMENT = "\ufffd".encode()
_TOO_LONG = f"limit: the line is over {MAX_RECORD_BYTES >> 20} MiB"


class Decoder:
    """Gives UTF-8 with line feeds, in whole characters, however the bytes are cut.

    A file has one encoding. Unless it is marked or named, the first line beyond ASCII shows it.
    """

    def __init__(self, reading: Reading, head: bytes) -> None:
        self._note = reading.note
        self._encoding = known_encoding(head, reading.options.encoding)
        self._codec: codecs.IncrementalDecoder | None = None
        self._guessed_cp1252 = self._has_bad_bytes = False
        self._undecoded = self._returns = b""

    def feed(self, data: bytes, final: bool = False) -> bytes:
        data, self._returns = self._returns + self._to_utf8(data, final), b""
        if b"\r" in data:
            if not final:  # a line feed may be on its way
                cut = max(len(data.rstrip(b"\r")), len(data) - 2)
                data, self._returns = data[:cut], data[cut:]
            data = data.replace(b"\r\r\n", b"\n").replace(b"\r\n", b"\n").replace(b"\r", b"\n")
        return data

    def _to_utf8(self, data: bytes, final: bool) -> bytes:
        data, self._undecoded = self._undecoded + data, b""
        if not self._encoding:
            if data.isascii() or not (sample := _SAMPLE.search(data)):
                return data
            if not sample[1] and not final:  # wait for the rest of the line
                self._undecoded = sample[0]
                return data[: sample.start()]
            self._guessed_cp1252 = encoding_of(sample[0] + b"\n", limit=_SAMPLE_BYTES) == "cp1252"
            self._encoding = "cp1252" if self._guessed_cp1252 else "utf-8"
            if self._guessed_cp1252:
                self._note("not UTF-8, so read as Windows-1252; --encoding names another")
        self._codec = self._codec or codecs.getincrementaldecoder(self._encoding)("replace")
        unfinished = self._codec.getstate()[0]
        text = self._codec.decode(data, final)
        if "\ufffd" in text:  # which a file may also hold as an ordinary character
            self._has_bad_bytes |= text.count("\ufffd") > (unfinished + data).count(_REPLACEMENT)
        return text.encode(errors="replace")

    def flag_undecodable(self, rows: ParsedRows) -> ParsedRows:
        """Mark as bad the rows whose text is not in the file's encoding."""
        if self._has_bad_bytes or self._guessed_cp1252:
            reason = UNDECODABLE.format(self._encoding)
            for name, column in rows.columns.items():
                if name == "features":
                    rows.problems.flag_cells(column, self._garbled(cells(column).field(0)), reason)
                elif pa.types.is_string(column.type):
                    rows.problems.flag(self._garbled(column), reason)
        return rows

    def _garbled(self, texts: pa.Array) -> np.ndarray:
        garbled = np.zeros(len(texts), bool)
        for at in positions(pc.invert(pc.string_is_ascii(texts))):
            text = texts[at].as_py()
            garbled[at] = "\ufffd" in text or (self._guessed_cp1252 and is_garbled_utf8(text))
        return garbled


class LineCutter:
    """Cuts decoded text into blocks, and rejects a line past the limit without holding it."""

    def __init__(self, rows: int) -> None:
        self._rows, self._number = rows, 1
        self._partial = b""
        self._skipping = False

    def feed(self, data: bytes, final: bool = False) -> Iterator[TextBlock | ParsedRows]:
        if self._skipping:
            _, found, data = data.partition(b"\n")
            self._skipping = not found
        if final and (self._partial + data).removesuffix(b"\x1a"):
            self._partial, data = b"", (self._partial + data).removesuffix(b"\x1a") + b"\n"
        if cut := data.rfind(b"\n") + 1:
            data, self._partial = self._partial + memoryview(data)[:cut], data[cut:]
        else:
            data, self._partial = b"", self._partial + data
        if codecs.BOM_UTF8[:1] in data:  # joined files have a mark at each seam
            data = data.removeprefix(codecs.BOM_UTF8).replace(b"\n" + codecs.BOM_UTF8, b"\n")
        ends = line_ends(data)
        too_long = np.diff(ends, prepend=-1) > MAX_RECORD_BYTES + 1
        at = start = 0
        while at < len(ends):
            ahead = too_long[at : at + self._rows]
            count = max(1, int(ahead.argmax())) if ahead.any() else len(ahead)
            end = ends[at + count - 1] + 1
            if ahead[0]:
                yield ParsedRows.bad(self._number, _TOO_LONG, data[start : start + MAX_QUOTE])
            else:
                yield TextBlock(data[start:end], ends[at : at + count] - start, self._number)
            at, start = at + count, end
            self._number += count
        if len(self._partial) > MAX_RECORD_BYTES:
            yield ParsedRows.bad(self._number, _TOO_LONG, self._partial[:MAX_QUOTE])
            self._number += 1
            self._partial, self._skipping = b"", True
