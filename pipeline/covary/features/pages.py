"""The features of a web page."""

import pyarrow as pa
from selectolax.lexbor import LexborHTMLParser

from covary.features.documents import document_spans
from covary.features.tokens import WORDS, Field, Spans
from covary.features.unicode import fold_words

FIELDS = (Field("page.gram", 3), Field("page.word", WORDS))


def page_spans(pages: pa.StringArray) -> Spans:
    return document_spans(pages, 1 << 17, _split)


def _split(page: bytes) -> tuple[bytes, bytes]:
    tree = LexborHTMLParser(page)
    tree.strip_tags(["script", "style"])
    return page[:6000].lower(), fold_words(tree.text(separator=" "))
