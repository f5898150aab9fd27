"""Which encoding some bytes are in."""

import codecs

from covary.errors import InputError

UNDECODABLE = "syntax: some bytes do not fit {}; --encoding names the file's encoding"

_MARKED = ("utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "utf-32-le", "utf-32-be")


def encoding_of(data: bytes, legacy: str = "cp1252", limit: int = 1 << 24) -> str:
    """Whether the first `limit` bytes are ASCII, a form of Unicode, or in the `legacy` encoding.

    >>> [encoding_of("café\\n".encode(name)) for name in ("utf-8", "utf-16", "cp1252")]
    ['utf-8', 'utf-16', 'cp1252']
    """
    if legacy == "cp1252" and data[:limit].isascii() and b"\0" not in data[:limit]:
        return "ascii"  # this spares most commands the 0.1 s that chardet takes to load
    import chardet

    found = chardet.detect(
        data,
        max_bytes=limit,
        include_encodings=(*_MARKED, "ascii", "utf-8", legacy),
        no_match_encoding=legacy,
        compat_names=False,
    )
    return found["encoding"] or "utf-8"  # None stands for binary data


def is_garbled_utf8(text: str) -> bool:
    """Whether text that was read as Windows-1252 is really UTF-8.

    >>> is_garbled_utf8("cafÃ©"), is_garbled_utf8("café"), is_garbled_utf8("cafe")
    (True, False, False)
    """
    return not text.isascii() and "\ufffd" not in text.encode("cp1252", "ignore").decode(
        errors="replace"
    )


def known_encoding(head: bytes, given: str | None) -> str | None:
    """The encoding that a file's first bytes show, as a byte-order mark does, or else `given`."""
    if (found := encoding_of(head, limit=512)) in _MARKED:
        return found
    if not given:
        return None
    try:
        b"a".decode(given, "replace")  # also refuses codecs that are not for text, such as zlib
    except (LookupError, ValueError):
        raise InputError(f"--encoding {given} is not one such as utf-8 or shift_jis") from None
    name = codecs.lookup(given).name
    return f"{name}-le" if name in ("utf-16", "utf-32") else name  # there is no byte-order mark
