"""Lists with one URL or domain a line, and blocklists in the syntaxes of `blocklists`."""

import itertools
import re
from collections.abc import Iterable, Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from covary.codec.checks import Problems
from covary.inputs.base import ParsedRows, Parser, Reading, TextBlock, positions, shown
from covary.inputs.blocklists import ADBLOCK, HOSTS, WILDCARDS, Syntax, sites, syntax_of

COMMENTS = ("#", "!", ";", "// ", "```")

_HOST = r"(?:[^\s/@,;|\"]{1,200}@)?(?:[^\x00-,./:-@\[-^`{-\x7f]{1,200}\.){1,100}"
_DEFANGED_DOT = re.compile(r"\[(\.|dot)\]|\((\.|dot)\)|\{(\.|dot)\}", re.IGNORECASE)
_URL = re.compile(
    r"[a-z\[][a-z0-9+.\[\]-]{1,20}(?:://|\[:\]//|\[://\])\S|(?:data|javascript|mailto|blob):\S|"
    r"(?://|\*?\.)?(?:(?![0-9]{1,3}(?:\.000)+$)[0-9]{1,3}(?:\.[0-9]{1,3}){3}|"
    rf"{_HOST}(?:[^\W\d_]{{2,63}}|xn--[\w-]+))\.?(?::[0-9]+)?(?:[/?#\\]|$)",
    re.IGNORECASE,
)
_PLAIN = r"^(?:https?://[!-~]|(?:[a-z0-9][a-z0-9-]*\.)+[a-z]{2,}(?:/|$))[!-~]*$"
"""A subset of `_URL` that needs no tidying, for Arrow to pass at once."""
_LONGEST_RULE = 32_768
_HEADING = re.compile(r"(full|phish\w*)?[ _]?(url|uri|link|domain|host|hostname|website)s?", re.I)


def is_url(text: str) -> bool:
    """
    >>> [is_url(text) for text in ("a.example/x y", "10.0.0.1:80", "ftp://a", "1.5", "a b.c")]
    [True, True, True, False, False]
    """
    return bool(_URL.match(_DEFANGED_DOT.sub(".", text[:2000])))


def tidied(line: str) -> str:
    """Without a spreadsheet's quotes. A comment is empty."""
    line = line.strip()
    if len(line) > 1 and line[0] == line[-1] == '"' and '"' not in line[1:-1].replace('""', ""):
        line = line[1:-1].replace('""', '"').strip()
    return "" if line.startswith(COMMENTS) else line


def entry(line: str) -> str:
    """What a tidied line of a plain list holds, if anything.

    >>> entry("a.example # ads"), entry("URL")
    ('a.example', '')
    """
    if comment := re.search(r"\s#(\s|$)" if "/" in line else r"\s#", line):
        line = line[: comment.start()].rstrip()
    return "" if _HEADING.fullmatch(line) else line


class UrlListParser(Parser):
    """A plain list may have Adblock rules, lines of a hosts file and wildcards among its URLs."""

    def __init__(self, reading: Reading) -> None:
        self._note = reading.note
        self._started = False
        self._syntax: Syntax | None = None
        self._blocked = {it: it.reader() for it in (HOSTS, ADBLOCK, WILDCARDS)}
        self._last: list[str] = []

    def parse(self, block: TextBlock) -> Iterator[ParsedRows]:
        urls = pc.ascii_trim_whitespace(block.strings())
        if not (self._started or self._start(urls)):
            return
        plain = pc.match_substring_regex(urls, _PLAIN)
        odd = range(len(urls)) if self._syntax else positions(pc.invert(plain))
        rows = ParsedRows.of_block(
            block, {"url": urls}, np.arange(len(urls)) + block.first, Problems()
        )
        yield self._read_odd(block, urls.to_pylist(), odd) if odd else rows

    def _start(self, lines: pa.Array) -> bool:
        first = list(itertools.islice(filter(None, map(tidied, lines.to_pylist())), 200))
        if first:
            self._started, self._syntax = True, syntax_of(first)
            if self._syntax:
                self._blocked[self._syntax] = self._syntax.reader()
            self._note(self._syntax.title if self._syntax else "a list of URLs")
        return self._started

    def _read_odd(self, block: TextBlock, lines: list[str], odd: Iterable[int]) -> ParsedRows:
        listed, is_site = [[line] for line in lines], np.zeros(len(lines), bool)
        faults, left_out = {}, 0
        for at in odd:
            line = tidied(lines[at])
            if line and (syntax := self._syntax_of(line)):
                found = sites(self._blocked[syntax](line)) if len(line) < _LONGEST_RULE else []
                left_out += not found
                # A site often has a second rule, for its subdomains or for IPv6.
                listed[at], is_site[at] = [it for it in found if it not in self._last], True
                self._last = found
            else:
                listed[at] = [line] if (line := entry(line)) else []
                if line and (not is_url(line) or "\t" in line):
                    faults[at] = f"syntax: {shown(line)} is not a URL or a domain"
        owners = np.repeat(np.arange(len(lines)), list(map(len, listed)))
        problems = Problems({int(np.searchsorted(owners, at)): why for at, why in faults.items()})
        columns = {
            "url": pa.array([url for some in listed for url in some], pa.string()),
            "scope": pc.if_else(is_site[owners], "domain", None),
        }
        rows = ParsedRows.of_block(block, columns, owners + block.first, problems)
        rows.left_out = left_out
        return rows

    def _syntax_of(self, line: str) -> Syntax | None:
        """In a hosts file, any other line is read as in a plain list."""
        if self._syntax not in (None, HOSTS, ADBLOCK):
            return self._syntax
        if self._syntax is HOSTS and line.split(None, 1)[0] == "0":
            return HOSTS
        found = next((it for it in (HOSTS, ADBLOCK) if it.line.match(line[:2000])), None)
        if found or self._syntax is ADBLOCK:  # where ".ads.js" is a part of a URL, and no site
            return found or ADBLOCK
        return WILDCARDS if WILDCARDS.line.match(line[:2000]) else None
