"""Splits delimited text into cells, so that one stray quote costs one line and no more."""

import re
from collections.abc import Container, Iterator
from typing import NamedTuple

from covary.limits import MAX_RECORD_BYTES

MAX_COLUMNS = 100_000
NO_SEPARATOR = "\x1f"
"""Stands in for the separator of a table with one column."""


class Record(NamedTuple):
    line: int  # counted from 0 in the text
    start: int
    end: int  # the position of its last line feed
    cells: list[str]
    fault: str | None = None


class _UnfinishedError(Exception):
    """A quoted cell goes on beyond the text."""


class Splitter:
    """RFC 4180, with padding around quotes, and quotes inside a bare cell taken as they are.

    A record may span lines only if that gives it `width` cells, with no break in `one_line`.
    """

    def __init__(self, separator: str, width: int = 0, one_line: Container[int] = ()) -> None:
        self.separator = separator
        self._width = width
        self._one_line = one_line
        pad = "[ ]*" if separator == "\t" else r"[ \t]*"
        self._opening = re.compile(f'{pad}"')
        self._quoted = re.compile(rf'((?:[^"]++|"")*+)("{pad})?')

    def split(self, text: str, final: bool = True) -> Iterator[Record]:
        """The records of whole lines. Unless `final`, stops before one that is still open."""
        line = start = 0
        while start < len(text):
            end = text.index("\n", start)
            record = Record(line, start, end, [])
            if self.separator == " ":
                cells = text[start:end].split(None, MAX_COLUMNS)
                record.cells.extend(cell.strip('"') for cell in cells)
            elif text.find('"', start, end) < 0:
                record.cells.extend(text[start:end].split(self.separator, MAX_COLUMNS))
            else:
                try:
                    spanning = self._with_quotes(text, record, True, final)
                except _UnfinishedError:
                    return
                record = spanning or self._with_quotes(text, record, False, final) or record
            yield record
            line += 1 + text.count("\n", end, record.end)
            start = record.end + 1

    def _with_quotes(self, text: str, record: Record, spanning: bool, final: bool) -> Record | None:
        """None if the record turns out to be wrong after it has run past its first line."""
        cells: list[str] = []
        at, end = record.start, record.end
        while at <= end and len(cells) <= MAX_COLUMNS:
            stop = None
            if opening := self._opening.match(text, at, end):
                may_span = spanning and len(cells) not in self._one_line
                reach = min(len(text), record.start + MAX_RECORD_BYTES) if may_span else end
                quoted = self._quoted.match(text, opening.end(), max(reach, end))
                assert quoted
                if quoted[2] and text[quoted.end() : quoted.end() + 1] in (self.separator, "\n"):
                    stop = quoted.end()
                    cells.append(quoted[1].replace('""', '"'))
                    end = end if stop <= end else text.index("\n", stop)
                elif not quoted[2] and quoted.end() == len(text) and not final:
                    raise _UnfinishedError
                elif end > record.end:
                    return None
                elif self.separator != "\t" and (not quoted[2] or quoted.end() > end):
                    return record._replace(fault="syntax: a quote is opened and not closed")
            if stop is None:
                stop = text.find(self.separator, at, end)
                stop = end if stop < 0 else stop
                cells.append(text[at:stop])
            if end > record.end and cells[-1] and len(cells) > (self._width or 1000):
                return None
            at = stop + 1
        if end > record.end and len(cells) < self._width:
            return None
        return record._replace(end=end, cells=cells)
