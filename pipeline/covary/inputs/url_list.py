"""Lists with one URL or domain a line, including hosts files."""

import re
from collections.abc import Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from covary.codec.checks import Problems
from covary.inputs.base import ParsedRows, Parser, Reading, TextBlock, positions, shown

COMMENTS = ("#", "!", ";", "// ", "```")

_HOST = r"(?:[^\s/@,;|\"]{1,200}@)?(?:[^\x00-,./:-@\[-^`{-\x7f]{1,200}(?:\.|\[\.\])){1,100}"
_URL = re.compile(
    r"[a-z][a-z0-9+.-]{1,20}(?::|\[:\])//\S|(?:data|javascript|mailto|blob):\S|"
    r"(?://|\*?\.)?(?:(?![0-9]{1,3}(?:\.000)+$)[0-9]{1,3}(?:(?:\.|\[\.\])[0-9]{1,3}){3}|"
    rf"{_HOST}(?:[^\W\d_]{{2,63}}|xn--[\w-]+))\.?(?::[0-9]+)?(?:[/?#\\]|$)",
    re.IGNORECASE,
)
_PLAIN = r"^(?:https?://[!-~]|(?:[a-z0-9][a-z0-9-]*\.)+[a-z]{2,}(?:/|$))[!-~]*$"
"""A subset of `_URL` that needs no tidying, for Arrow to pass at once."""
HOSTS_LINE = re.compile(r"(?:0\.0\.0\.0|127\.0\.0\.1|255\.255\.255\.255|[a-f0-9]*::[0-9]?\S*)\s+")
_LOCAL = re.compile(r"local|(localhost|broadcasthost|ip6-\w+)(\.localdomain)?|0\.0\.0\.0")
_HEADING = re.compile(r"(full|phish\w*)?[ _]?(url|uri|link|domain|host|hostname|website)s?", re.I)


def is_url(text: str) -> bool:
    """
    >>> [is_url(text) for text in ("a.example/x y", "10.0.0.1:80", "ftp://a", "1.5", "a b.c")]
    [True, True, True, False, False]
    """
    return bool(_URL.match(text[:2000]))


def entries(line: str) -> list[str]:
    """What a line lists, without comments and decoration.

    >>> entries("0.0.0.0 a.example b.example # ads"), entries("||c.example^"), entries("URL")
    (['a.example', 'b.example'], ['c.example'], [])
    """
    line = line.strip()
    if not line or line.startswith(COMMENTS):
        return []
    if len(line) > 1 and line[0] == line[-1] == '"' and '"' not in line[1:-1].replace('""', ""):
        line = line[1:-1].replace('""', '"').strip()
    if comment := re.search(r"\s#(\s|$)" if "/" in line else r"\s#", line):
        line = line[: comment.start()].rstrip()
    if hosts := HOSTS_LINE.match(line):
        return [host for host in line[hosts.end() :].split()[:100] if not _LOCAL.fullmatch(host)]
    if rule := re.fullmatch(r"\|\|([^^]+)\^(\$.*)?", line):
        return [rule[1]]
    return [] if not line or _HEADING.fullmatch(line) or line.startswith("[Adblock") else [line]


class UrlListParser(Parser):
    def __init__(self, reading: Reading) -> None:
        reading.note("a list of URLs")

    def parse(self, block: TextBlock) -> Iterator[ParsedRows]:
        if block.data.isspace():
            return
        urls = pc.ascii_trim_whitespace(block.strings())
        lines = np.arange(len(urls))
        problems = Problems()
        if odd := positions(pc.invert(pc.match_substring_regex(urls, _PLAIN))):
            listed = [[line] for line in urls.to_pylist()]
            for at in odd:
                listed[at] = entries(listed[at][0])
            lines = np.repeat(lines, list(map(len, listed)))
            found = [url for some in listed for url in some]
            for at in np.flatnonzero(np.isin(lines, odd)).tolist():
                if not is_url(found[at]) or "\t" in found[at]:
                    problems[at] = f"syntax: {shown(found[at])} is not a URL or a domain"
            urls = pa.array(found, pa.string())
        yield ParsedRows.of_block(block, {"url": urls}, lines + block.first, problems)
