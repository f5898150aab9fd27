"""Folds text by the Unicode 3.2 tables, which every Python carries unchanged, and hosts by UTS 46.

In text, later characters pass as they are, so that a Python upgrade does not change a stored
model's features. UTS 46 grows with Unicode, but seldom changes a name that browsers accepted.
"""

import re
import stringprep
import unicodedata
from collections.abc import Callable
from unicodedata import ucd_3_2_0 as ucd

_NOT_ASCII = re.compile(r"[^\x00-\x7f]+")
# Thai and Lao, Myanmar, Khmer, kana and Han, emoji, and more Han.
_UNSPACED = re.compile(
    "[\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u2e80-\u9fff\U0001f000-\U0001faff\U00020000-\U0003ffff]"
)
_INVISIBLE = re.compile("[\u2061-\u2064\U000e0100-\U000e01ef]")  # besides those of stringprep
_JOINERS = "\u200c\u200d"
_LARGEST_TABLE = 1 << 16


class _Translation(dict[int, str]):
    """A table for `str.translate` that fills as characters are met."""

    def __init__(self, translate: Callable[[str], str]) -> None:
        self._translate = translate

    def __missing__(self, code: int) -> str:
        if len(self) >= _LARGEST_TABLE:
            self.clear()
        self[code] = folded = self._translate(chr(code))
        return folded


def fold_words(text: str) -> bytes:
    """UTF-8 in lower case and compatibility form, with non-ASCII punctuation turned to spaces.

    In scripts that use no spaces, each character is set apart as a word.

    >>> fold_words("ＰＡＹ—now 支付").decode().split()
    ['pay', 'now', '支', '付']
    """
    if not text.isascii():
        text = _NOT_ASCII.sub(lambda run: run[0].translate(_FOR_WORDS), text)
    return text.encode().lower()


def fold_name(name: str, longest: int, uts46: bool) -> str:
    """A host name as browsers map it before punycode. Raises ValueError past `longest`.

    Without `uts46` only the characters of Unicode 3.2 are mapped, as older states need.

    >>> fold_name("ᵉvil.example", 253, True), fold_name("ᵉvil.example", 253, False)
    ('evil.example', 'ᵉvil.example')
    """
    name = name.translate(_BY_UTS_46 if uts46 else _FOR_NAMES)
    compose = unicodedata.normalize if uts46 else ucd.normalize
    if len(name) > 4 * longest or len(name := compose("NFC", name)) > longest:
        raise ValueError("the name is too long")
    return name


def _fold(character: str) -> str:
    if stringprep.in_table_b1(character) or _INVISIBLE.match(character):
        return ""
    if ucd.category(character) == "Cn":
        return character
    return "".join(part.lower() for part in ucd.normalize("NFKD", character))


def _for_words(character: str) -> str:
    return "".join(map(_as_word, _fold(character).replace("ς", "σ").replace("ß", "ss")))


def _as_word(character: str) -> str:
    category = ucd.category(character)
    if category[0] in "PZC" and category != "Cn":
        return " "
    return f" {character} " if category[0] == "S" or _UNSPACED.match(character) else character


def _for_names(character: str) -> str:
    return character if character in _JOINERS else _fold(character).replace("。", ".")


def _by_uts_46(character: str) -> str:
    import idna  # its tables are slow to load, and most streams never need them

    try:
        return idna.uts46_remap(character, std3_rules=False)
    except idna.IDNAError:  # a browser refuses the host
        return _for_names(character)


_BY_UTS_46 = _Translation(_by_uts_46)
_FOR_WORDS = _Translation(_for_words)
_FOR_NAMES = _Translation(_for_names)
