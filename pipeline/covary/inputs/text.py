"""Turns bytes in any usual encoding, with any line ending, into blocks of UTF-8 lines."""

import codecs
import encodings.utf_8
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from covary.errors import InputError
from covary.inputs.base import CHUNK_ROWS, Block, Reading
from covary.limits import MAX_RECORD_BYTES
from covary.messages import MAX_QUOTE

_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
    codecs.BOM_UTF8: "utf-8",
}
_REPLACEMENT = "\ufffd".encode()


class LongLine(NamedTuple):
    """A line past the limit, which was never held whole."""

    number: int
    start: bytes


def marked_encoding(head: bytes) -> str | None:
    """The encoding that a byte-order mark shows, or the zeros that UTF-16 gives Latin letters."""
    for mark, encoding in _MARKS.items():
        if head.startswith(mark):
            return encoding
    even, odd = head[0:512:2], head[1:512:2]
    for high, low, encoding in (odd, even, "utf-16-le"), (even, odd, "utf-16-be"):
        if high.count(0) > len(high) / 2 and low.count(0) < len(low) / 10:
            return encoding
    return None


def checked_encoding(name: str) -> str:
    try:
        b"a".decode(name, "replace")
    except (LookupError, ValueError):
        raise InputError(f"--encoding {name} is not one such as utf-8 or shift_jis") from None
    return codecs.lookup(name).name


def looks_like_utf8(data: bytes) -> bool:
    """Whether valid sequences beyond ASCII are at least as many as invalid ones."""
    text = data.decode(errors="replace")
    invalid = text.count("\ufffd") - data.count(_REPLACEMENT)
    return len(text) - len(text.encode("ascii", "ignore")) >= 2 * invalid


class Decoder:
    """Gives UTF-8 with line feeds, in whole characters, however the bytes are cut."""

    def __init__(self, reading: Reading, head: bytes) -> None:
        self._note = reading.note
        self._held = b""
        given = reading.options.encoding and checked_encoding(reading.options.encoding)
        encoding = marked_encoding(head) or given
        if encoding in ("utf-16", "utf-32") and not head.startswith(tuple(_MARKS)):
            encoding += "-le"
        self._settled = bool(encoding)
        self._codec = codecs.getincrementaldecoder(encoding or "utf-8")("replace")
        self._ascii_is_plain = encoding in (None, "utf-8")
        self.damaged = False

    def feed(self, data: bytes, final: bool = False) -> bytes:
        unfinished = self._codec.getstate()[0]
        if unfinished or not (self._ascii_is_plain and data.isascii()):
            data = self._transcode(data, unfinished, final)
        data, self._held = self._held + data, b""
        if b"\r" in data:
            if not final:  # a line feed may be on its way
                cut = max(len(data.rstrip(b"\r")), len(data) - 2)
                data, self._held = data[:cut], data[cut:]
            data = data.replace(b"\r\r\n", b"\n").replace(b"\r\n", b"\n").replace(b"\r", b"\n")
        return data

    def _transcode(self, data: bytes, unfinished: bytes, final: bool) -> bytes:
        if not self._settled:
            seen = unfinished + data
            whole = seen[: codecs.utf_8_decode(seen, "replace", final)[1]]
            self._settled = not whole.isascii()
            if not looks_like_utf8(whole):
                self._note("not UTF-8, so read as Windows-1252; --encoding names another")
                self._codec, data = codecs.getincrementaldecoder("cp1252")("replace"), seen
        text = self._codec.decode(data, final)
        if "\ufffd" in text:
            self.damaged |= text.count("\ufffd") > (unfinished + data).count(_REPLACEMENT)
        elif isinstance(self._codec, encodings.utf_8.IncrementalDecoder):
            whole = unfinished + data
            return whole[: len(whole) - len(self._codec.getstate()[0])]
        return text.encode(errors="replace")


class Lines:
    """Cuts decoded text into blocks, and drops lines past the limit as they go by."""

    def __init__(self, line_ends: Callable[[bytes], np.ndarray]) -> None:
        self._line_ends = line_ends
        self._number = 1
        self._partial = b""
        self._skipping = False

    def feed(self, data: bytes, damaged: bool, final: bool = False) -> Iterator[Block | LongLine]:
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
        ends = self._line_ends(data)
        too_long = np.diff(ends, prepend=-1) > MAX_RECORD_BYTES + 1
        at = start = 0
        while at < len(ends):
            ahead = too_long[at : at + CHUNK_ROWS]
            count = max(1, int(ahead.argmax())) if ahead.any() else len(ahead)
            end = ends[at + count - 1] + 1
            if ahead[0]:
                yield LongLine(self._number, data[start : start + MAX_QUOTE])
            else:
                yield Block(data[start:end], ends[at : at + count] - start, self._number, damaged)
            at, start = at + count, end
            self._number += count
        if len(self._partial) > MAX_RECORD_BYTES:
            yield LongLine(self._number, self._partial[:MAX_QUOTE])
            self._number += 1
            self._partial, self._skipping = b"", True
