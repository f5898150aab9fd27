"""Reads a text file that is still being written."""

from covary.errors import InputError
from covary.inputs.base import Chunk, NoExamplesError, Reading, log
from covary.inputs.formats import LINE_PARSERS, READ_BYTES, LineReader
from covary.inputs.options import ReadOptions
from covary.inputs.sniff import HEAD_BYTES, sniff
from covary.inputs.sources import naming
from covary.inputs.text import marked_encoding
from covary.inputs.vetting import Vetter
from covary.limits import MAX_RECORD_BYTES


class GrowingFile:
    """Takes a file's bytes from its start, cut anywhere, and gives the rows that are whole.

    The layout is settled by what has come when the first usable row has.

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
        self._settled: tuple[LineReader, Vetter] | None = None

    def feed(self, data: bytes) -> list[Chunk]:
        pieces = (data[at : at + READ_BYTES] for at in range(0, len(data), READ_BYTES))
        return [chunk for piece in pieces for chunk in self._read(piece, final=False)]

    def finish(self) -> list[Chunk]:
        """The file will grow no more, so a last line without a line feed is whole."""
        return self._read(b"", final=True)

    def _read(self, data: bytes, final: bool) -> list[Chunk]:
        with naming(self._reading.name):
            chunks = (
                _chunks(*self._settled, data, final) if self._settled else self._settle(data, final)
            )
        while self._settled and self._notes:
            log.info("%s: %s", self._reading.name, self._notes.pop(0))
        return chunks

    def _settle(self, data: bytes, final: bool) -> list[Chunk]:
        """Try the head afresh: a banner or a header alone does not show what the file is."""
        head = self._head = self._head + data
        self._notes.clear()
        whole = head if final else head[: max(head.rfind(b"\n"), head.rfind(b"\r")) + 1]
        if marked_encoding(head) in ("utf-16", "utf-16-le") and len(whole) % 2:
            whole += b"\0"
        try:
            format = sniff(self._reading, whole[:HEAD_BYTES])
            if format not in LINE_PARSERS:
                raise InputError(f"is {format}; only a format of lines can be followed")
            lines, vetter = LineReader(self._reading, format, head), Vetter(self._reading)
            chunks = _chunks(lines, vetter, head, final)
            vetter.finish()
        except NoExamplesError:
            if len(head) > MAX_RECORD_BYTES or whole.count(b"\n") > 100:
                raise
            return []
        self._settled, self._head = (lines, vetter), b""
        return chunks


def _chunks(lines: LineReader, vetter: Vetter, data: bytes, final: bool) -> list[Chunk]:
    return [chunk for parsed in lines.feed(data, final) for chunk in vetter.vet(parsed)]
