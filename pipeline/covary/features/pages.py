"""The features of a web page: what it shows, what it asks for, and where it points."""

import re
import string
from bisect import bisect_right
from collections import Counter, defaultdict
from collections.abc import Iterable
from itertools import accumulate
from operator import attrgetter, itemgetter

import pyarrow as pa
from selectolax.lexbor import LexborDocumentOptions, LexborHTMLParser

from covary.features.buffers import byte_table, frozen
from covary.features.documents import document_spans
from covary.features.markup import PREFIX, tame
from covary.features.tokens import GRAMS, LINES, WORDS, Field, Spans
from covary.features.unicode import fold_words
from covary.features.urls import registered_domains
from covary.jit import kernel
from covary.rows import Array

LONGEST_PAGE = 1 << 18  # bytes
_LONGEST_TEXT = 1 << 15  # characters
_LEAD = 256  # characters of the title and text that are also cut into n-grams
_SCRIPT_HEAD = 256  # characters of each inline script
_LONGEST_VALUE = 256  # characters of an attribute
_ORIGINS = 4096  # characters of all the distinct hosts, since Unicode ones are slow to respell

# Each field has the same norm, so that a page's few form fields count beside its many words.
FIELDS = tuple(
    Field(f"page.{name}", cut, 3.0, root=2)
    for name, cut in {
        "title": WORDS,
        "word": WORDS,
        "gram": GRAMS,
        "form": WORDS,
        "meta": LINES,
        "code": WORDS,
        "resource": WORDS,
        "link.domain": LINES,
        "script.domain": LINES,
        "frame.domain": LINES,
        "other.domain": LINES,
        "target": LINES,
        "count": LINES,
    }.items()
)

_GAP = byte_table(string.whitespace.encode())
_LINK = f"{PREFIX}a"
# Each element that points somewhere, and the attribute with which it does.
_POINTERS = {
    _LINK: "href",
    "script": "src",
    "iframe": "src",
    "frame": "src",
    "form": "action",
    "img": "src",
    "link": "href",
}
_INPUTS = ("input", "select", "textarea")
_WANTED = ",".join([*_POINTERS, *_INPUTS, "meta"])
_NOT_SHOWN = ["script", "style", "noscript", "template", "title", "iframe", "noframes", "noembed"]
_TARGET = re.compile(
    r"(?P<absolute>(?:https?:)?[/\\]{2}[^/\\?#]*)|(?P<root>/)|(?P<fragment>#.)|(?P<nowhere>#|$)"
    r"|(?P<script>javascript:)|(?P<data>data:)|(?P<scheme>[a-z]+:)|(?P<relative>)",
    re.IGNORECASE | re.ASCII,
)


def page_spans(pages: pa.StringArray) -> Spans:
    return document_spans(pages, LONGEST_PAGE, _split)


class _Elements:
    """What one pass over a page's forms, links and metadata finds."""

    def __init__(self, tree: LexborHTMLParser) -> None:
        self.targets: dict[str, list[str]] = defaultdict(list)
        self.counts: Counter[str] = Counter()
        self.form: list[str] = []
        self.meta: list[str] = []
        self.code: list[str] = []
        for node in tree.css(_WANTED):
            tag, attributes = node.tag or "", node.attributes
            if tag in _POINTERS and (tag != "script" or "src" in attributes):
                self.targets[tag].append(_value(attributes, _POINTERS[tag]))
            elif tag in _INPUTS:
                self.form += (_value(attributes, key) for key in ("type", "name", "placeholder"))
                self.counts["input"] += 1
                self.counts["password"] += _value(attributes, "type").lower() == "password"
            elif tag == "meta":
                self.meta += (_value(attributes, key) for key in ("name", "property", "http-equiv"))
            else:
                self.code.append(node.text(deep=False)[:_SCRIPT_HEAD])


def _split(page: bytes) -> list[bytes]:
    """The text of each of `FIELDS`."""
    tree = LexborHTMLParser(tame(page), options=LexborDocumentOptions.WO_EVENTS)
    found = _Elements(tree)
    heading = tree.css_first("title")
    title = heading.text()[:_LONGEST_VALUE] if heading else ""
    tree.strip_tags(_NOT_SHOWN)
    text = fold_words(tree.text(separator=" ", strip=True)[:_LONGEST_TEXT])
    title_words = fold_words(title).split()

    kinds: dict[str, int] = {}
    origins: dict[str, list[str]] = defaultdict(list)
    for tag, targets in found.targets.items():
        matches = list(map(_TARGET.match, targets))
        for kind, count in Counter(map(attrgetter("lastgroup"), matches)).items():
            kinds[f"{tag.removeprefix(PREFIX)} {kind}"] = count
        origins[tag] = list(filter(None, map(itemgetter("absolute"), matches)))  # type: ignore[arg-type]
    domain = _domains(set().union(*origins.values()))

    def domains(*tags: str) -> bytes:
        return _lines(sorted({domain.get(origin, "") for tag in tags for origin in origins[tag]}))

    def target_words(*tags: str) -> list[str]:
        return [target for tag in tags for target in found.targets[tag] if target[:5] != "data:"]

    counts = {
        "bytes": len(page),
        "words": _count_words(frozen(text)),
        "input": found.counts["input"],
        "password": found.counts["password"],
        **{tag.removeprefix(PREFIX): len(found.targets[tag]) for tag in _POINTERS},
    }
    return [
        b" ".join(title_words),
        text,
        b" ".join(title_words + text.split(None, _LEAD)[:_LEAD])[:_LEAD],
        fold_words(" ".join(found.form + target_words("form"))),
        _lines(found.meta),
        fold_words(" ".join(found.code)),
        fold_words(" ".join(target_words("script", "iframe", "frame", "img", "link"))),
        domains(_LINK),
        domains("script"),
        domains("iframe", "frame"),
        domains("form", "img", "link"),
        _lines([*kinds, *_rounded(kinds)]),
        _lines(_rounded(counts)),
    ]


def _value(attributes: dict[str, str | None], key: str) -> str:
    return (attributes.get(key) or "").strip()[:_LONGEST_VALUE]


def _domains(origins: set[str]) -> dict[str, str]:
    urls = sorted(sorted(origins), key=len)
    del urls[bisect_right(list(accumulate(map(len, urls))), _ORIGINS) :]
    if not urls:
        return {}
    return dict(zip(urls, registered_domains(pa.array(urls, pa.string())).to_pylist(), strict=True))


@kernel
def _count_words(text: Array) -> int:
    """`len(text.split())`."""
    count, after_gap = 0, True
    for byte in text:
        gap = _GAP[byte]
        count, after_gap = count + (after_gap & ~gap), gap
    return count


def _rounded(counts: dict[str, int]) -> list[str]:
    """Each name with its count, rounded down to a power of two."""
    return [f"{name} {1 << count.bit_length() >> 1}" for name, count in counts.items()]


def _lines(lines: Iterable[str]) -> bytes:
    return "\n".join(lines).encode().lower()
