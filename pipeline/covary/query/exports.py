"""Flagged URLs as files for other programs. No text from a feed can change a file's structure."""

import csv
import io
import re
from collections.abc import Iterator
from datetime import UTC, datetime
from typing import Literal, NamedTuple
from urllib.parse import quote

import msgspec
import pyarrow as pa
import pyarrow.compute as pc

from covary.query.flagged import Flagged, as_structs
from covary.query.hosts import Hosts, hosts_of
from covary.query.shapes import FlaggedUrl

Format = Literal["jsonl", "csv", "urls", "domains", "hosts", "rpz"]

_HEADS = "url,count,first,last,probability,source,verdict,verdict_source,override,withdrawn,context"
_FORMULA = re.compile(r"\s*[-=+@\uff0b\uff0d\uff1d\uff20]")  # the last four are their wide forms
_PIECE = 4096  # URLs that are Python objects at once


class Export(NamedTuple):
    lines: Iterator[str]  # without their ends
    notes: list[str]  # what was left out or added


def export(flagged: Flagged, search: str, format: Format) -> Export:
    urls = flagged.matching(search)
    if format == "jsonl":
        return Export((msgspec.json.encode(it).decode() for it in _each(urls)), [])
    if format == "csv":
        return Export(_csv(urls), [])

    # The rest are lists to block by.
    standing, notes = urls.filter(pc.invert(urls["withdrawn"])), []
    if withdrawn := len(urls) - len(standing):
        notes.append(f"left out {withdrawn:,} URLs that a label or an override now passes")
    if missed := flagged.missed(search):
        standing = pa.concat_tables([standing.select(["url"]), missed.select(["url"])])
        notes.append(f"added {len(missed):,} URLs that passed, but that a person has labelled bad")
    if format == "urls":
        return Export((_one_word(url) for url in standing["url"].to_pylist()), notes)
    hosts = hosts_of(flagged, standing)
    notes += hosts.notes()
    serial = int(flagged.window.as_of.time)
    return Export(_names(hosts, format, notes, serial), notes)


def _each(urls: pa.Table) -> Iterator[FlaggedUrl]:
    for start in range(0, len(urls), _PIECE):
        yield from as_structs(urls[start : start + _PIECE])


def _one_word(url: str) -> str:
    r"""
    >>> _one_word(" http://a.example/é b\n#c")
    'http://a.example/%C3%A9%20b%0A#c'
    """
    return quote(url.strip(), safe="!#$%&'()*+,/:;=?@[\\]^`{|}")


def _csv(urls: pa.Table) -> Iterator[str]:
    yield _HEADS
    for it in _each(urls):
        verdict = it.verdict and ("good", "bad")[it.verdict.label]
        context = it.context and msgspec.json.encode(it.context).decode()
        texts = it.source, verdict, it.verdict and it.verdict.source, it.override
        cells = [_cell(it.url), it.count, _iso(it.first), _iso(it.last), it.probability]
        cells += [*map(_cell, texts), int(it.withdrawn), _cell(context)]
        csv.writer(line := io.StringIO(), quoting=csv.QUOTE_NONNUMERIC).writerow(cells)
        yield line.getvalue().removesuffix("\r\n")


def _cell(text: object) -> str:
    r"""On one line, and no formula.

    >>> _cell("=1+1"), _cell(" @a\n"), _cell("a=b")
    ("'=1+1", "' @a\\n", 'a=b')
    """
    plain = "".join(c if c.isprintable() else ascii(c)[1:-1] for c in str(text or ""))
    return f"'{plain}" if _FORMULA.match(plain) else plain


def _iso(time: float | None) -> str:
    return "" if time is None else f"{datetime.fromtimestamp(time, UTC):%Y-%m-%dT%H:%M:%SZ}"


def _names(hosts: Hosts, format: Format, notes: list[str], serial: int) -> Iterator[str]:
    if format == "domains":
        yield from hosts.names
    elif format == "hosts":
        yield from (f"# {note}" for note in notes)
        yield from (f"0.0.0.0 {name}" for name in hosts.names)
    else:
        yield from (f"; {note}" for note in notes)
        yield "$TTL 300"
        yield f"@ SOA localhost. hostmaster.localhost. {serial} 3600 600 604800 300"
        yield "@ NS localhost."
        yield from (f"{name} CNAME ." for name in hosts.names)
