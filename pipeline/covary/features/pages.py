"""The features of a web page: what it shows, what it asks for, and where it points."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable
from itertools import accumulate

import pyarrow as pa
from selectolax.lexbor import LexborDocumentOptions, LexborHTMLParser

from covary.features.documents import document_spans
from covary.features.markup import PREFIX, tame
from covary.features.tokens import LINES, WORDS, Field, Spans
from covary.features.unicode import fold_words
from covary.features.urls import registered_domains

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
        "gram": 4,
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
            if tag in _INPUTS:
                self.form += (_value(attributes, key) for key in ("type", "name", "placeholder"))
                self.counts["input"] += 1
                self.counts["password"] += _value(attributes, "type").lower() == "password"
            elif tag == "meta":
                self.meta += (_value(attributes, key) for key in ("name", "property", "http-equiv"))
            elif tag == "script" and "src" not in attributes:
                self.code.append(node.text(deep=False)[:_SCRIPT_HEAD])
            else:
                self.targets[tag].append(_value(attributes, _POINTERS[tag]))


def _split(page: bytes) -> list[bytes]:
    """The text of each of `FIELDS`."""
    tree = LexborHTMLParser(tame(page), options=LexborDocumentOptions.WO_EVENTS)
    found = _Elements(tree)
    heading = tree.css_first("title")
    title = heading.text()[:_LONGEST_VALUE] if heading else ""
    tree.strip_tags(_NOT_SHOWN)
    words = fold_words(tree.text(separator=" ", strip=True)[:_LONGEST_TEXT]).split()
    title_words = fold_words(title).split()

    kinds: Counter[str] = Counter()
    origins: dict[str, set[str]] = defaultdict(set)
    for tag, targets in found.targets.items():
        for match in filter(None, map(_TARGET.match, targets)):
            kinds[f"{tag.removeprefix(PREFIX)} {match.lastgroup}"] += 1
            if match.lastgroup == "absolute":
                origins[tag].add(match[0])
    domain = _domains(set().union(*origins.values()))

    def domains(*tags: str) -> bytes:
        return _lines(sorted({domain.get(origin, "") for tag in tags for origin in origins[tag]}))

    def target_words(*tags: str) -> list[str]:
        return [target for tag in tags for target in found.targets[tag] if target[:5] != "data:"]

    counts = {
        "bytes": len(page),
        "words": len(words),
        "input": found.counts["input"],
        "password": found.counts["password"],
        **{tag.removeprefix(PREFIX): len(found.targets[tag]) for tag in _POINTERS},
    }
    return [
        b" ".join(title_words),
        b" ".join(words),
        b" ".join(title_words + words[:_LEAD])[:_LEAD],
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
    urls = sorted(origins, key=lambda origin: (len(origin), origin))
    del urls[sum(total <= _ORIGINS for total in accumulate(map(len, urls))) :]
    return dict(zip(urls, registered_domains(pa.array(urls, pa.string())).to_pylist(), strict=True))


def _rounded(counts: dict[str, int]) -> list[str]:
    """Each name with its count, rounded down to a power of two."""
    return [f"{name} {1 << count.bit_length() >> 1}" for name, count in counts.items()]


def _lines(lines: Iterable[str]) -> bytes:
    return "\n".join(lines).encode().lower()
