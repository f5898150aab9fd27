"""The hash, the URL features and the taming of pages, written the obvious way."""

import re
from urllib.parse import unquote_to_bytes

MASK = 2**64 - 1


def mix(h):
    h = (h ^ h >> 30) * 0xBF58476D1CE4E5B9 & MASK
    h = (h ^ h >> 27) * 0x94D049BB133111EB & MASK
    return h ^ h >> 31


def hash_number(number, seed=0):
    return mix(mix(seed + 0x9E3779B97F4A7C15 & MASK) ^ number)


def hash_bytes(data, seed=0):
    h = hash_number(len(data), seed)
    for i in range(0, len(data), 8):
        h = mix(h ^ int.from_bytes(data[i : i + 8], "little"))
    return h


def words(text):
    return re.findall(rb"[0-9a-z\x80-\xff]+", text.lower())


def grams(text):
    return [text[i : i + 4] for i in range(len(text) - 3)]


def shape(text):
    for pattern, name in (rb"[a-z\x80-\xff]", b"a"), (rb"[A-Z]", b"A"), (rb"[0-9]", b"0"):
        text = re.sub(pattern, name, text)
    return re.sub(rb"(?s)(.)\1+", rb"\1", text)


def rounded(count):
    return max(n for n in [0, *(m << e for m in (1, 3) for e in range(12))] if n <= count)


def url_row(subdomain, name, suffix, path, query, bits):
    """The row of a URL with a named host, given as its normalised parts."""
    host = subdomain + name + b"." + suffix
    path, query = unquote_to_bytes(path), unquote_to_bytes(query)
    rest, depth = path + query, path.count(b"/")
    front = subdomain if subdomain in (b"", b"www.") else b"*."
    rest_grams, shapes = set(grams(rest.lower() + b" ")), set(grams(shape(rest + b" ")))
    fields = {
        "bias": ([1], 1),
        "domain": ([name + b"." + suffix], 1.5),
        "suffix": ([suffix], 1.5),
        "subdomain": ([subdomain], 1),
        "host.word": (words(host), 1),
        "host.gram": (grams(b" " + host + b" "), 0.7),
        "host.shape": ([shape(host)], 1),
        "host.length": ([rounded(len(host))], 1),
        "host.dots": ([rounded(host.count(b"."))], 1),
        "host.digits": ([rounded(len(re.findall(rb"\d", host)))], 1),
        "path.word": (words(rest), 1.5),
        "path.gram": (rest_grams, 2 / max(len(rest_grams), 1) ** 0.25),
        "path.shape": (shapes, 1.5 / max(len(shapes), 1) ** 0.25),
        "path.length": ([rounded(len(path))], 1),
        "path.depth": ([rounded(depth)], 1),
        "path.longest": ([rounded(max(map(len, words(rest)), default=0))], 1),
        "query.length": ([rounded(len(query))], 1),
        "outline": ([front + b"*" + b"/*" * min(depth, 3)], 1.5),
    }
    row = {}
    for field, (tokens, value) in fields.items():
        seed = hash_bytes(f"url.{field}".encode())
        for token in set(tokens):
            index = (hash_number if isinstance(token, int) else hash_bytes)(token, seed) % 2**bits
            row[index] = row.get(index, 0) + value
    return row


_TAG = re.compile(rb"</?(?=[A-Za-z])")
_TAG_NAME = re.compile(rb"[^ \t\n\f\r/>]*")
_ATTRIBUTE = re.compile(
    rb"[ \t\n\f\r/]*+([^>][^ \t\n\f\r/>=]*)"
    rb"""(?:[ \t\n\f\r]*=[ \t\n\f\r]*(?:"[^"]*"?|'[^']*'?|[^ \t\n\f\r>]*))?"""
)
_COSTLY = b"a|b|big|code|em|font|i|nobr|s|small|strike|strong|tt|u|html|body"


def tame(page, most_tags, most_attributes):
    end = len(page)
    for tag in _TAG.finditer(page):
        at, starts = _TAG_NAME.match(page, tag.end()).end(), []
        while attribute := _ATTRIBUTE.match(page, at):
            at = attribute.end()
            starts.append(attribute.start(1))
        end = min([end, *starts[most_attributes:]])
    page = b"<".join(page[:end].split(b"<")[: most_tags + 1])
    return re.sub(rb"(?i)(</?)(?=(?:%s)[ \t\n\f\r/>])" % _COSTLY, rb"\1x-", page)
