"""Reads a text file that is still being written."""

from covary.errors import InputError
from covary.inputs.base import Chunk, NoExamplesError, Reading, say
from covary.inputs.formats import LINE_FORMATS, READ_BYTES, LineReader
from covary.inputs.options import ReadOptions
from covary.inputs.sniff import HEAD_BYTES, sniff
from covary.inputs.unpacking import naming
from covary.inputs.validation import Validator
from covary.limits import MAX_RECORD_BYTES


class GrowingFile:
    """Takes a file's bytes from its start, cut anywhere, and gives the rows that are whole.

    The format and the columns are chosen as soon as the first usable row has come.

    >>> file = GrowingFile("log.csv", ReadOptions())
    >>> file.feed(b"url,label\\nhttp://a.exam")
    []
    >>> file.feed(b"ple/,1\\nhttp://b.")[0].batch.select(["id", "url"]).to_pylist()
    [{'id': 'log.csv:1', 'url': 'http://a.example/'}]
    """

    def __init__(
        self, name: str, options: ReadOptions, *, labels: bool = False, label: int | None = None
    ) -> None:
        self._notes: list[str] = []
        self._reading = Reading(name, options, self._notes.append, label, labels)
        self._head = b""
        self._lines: LineReader | None = None
        self._validator = Validator(self._reading)

    def feed(self, data: bytes) -> list[Chunk]:
        pieces = (data[at : at + READ_BYTES] for at in range(0, len(data), READ_BYTES))
        return [chunk for piece in pieces for chunk in self._read(piece, final=False)]

    def finish(self) -> list[Chunk]:
        """The file will grow no more, so a last line without a line feed is whole."""
        return self._read(b"", final=True)

    def _read(self, data: bytes, final: bool) -> list[Chunk]:
        with naming(self._reading.name):
            chunks = (
                self._parse(self._lines, data, final) if self._lines else self._start(data, final)
            )
        while self._lines and self._notes:
            say(self._reading.name, self._notes.pop(0))
        return chunks

    def _start(self, data: bytes, final: bool) -> list[Chunk]:
        """Read from the first byte again: a banner or header alone does not show the format."""
        head = self._head = self._head + data
        self._notes.clear()
        self._validator = Validator(self._reading)
        try:
            format = sniff(self._reading, head[:HEAD_BYTES], not final and len(head) < HEAD_BYTES)
            if format not in LINE_FORMATS:
                raise InputError(f"is {format}; only a format of lines can be followed")
            lines = LineReader(self._reading, format, head)
            chunks = self._parse(lines, head, final)
            if self._validator.usable or self._validator.left_out < 50:  # else the format is plain
                self._validator.finish()
        except NoExamplesError:
            if len(head) > MAX_RECORD_BYTES or head.count(b"\n") > 100:
                raise
            return []
        self._lines, self._head = lines, b""
        return chunks

    def _parse(self, lines: LineReader, data: bytes, final: bool) -> list[Chunk]:
        return [
            chunk for rows in lines.feed(data, final) for chunk in self._validator.validate(rows)
        ]
