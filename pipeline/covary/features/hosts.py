"""Normalises the rare hosts that the compiled parser leaves: Unicode names and IPv6 addresses."""

import contextlib
import ipaddress
import re
from urllib.parse import quote, unquote

from covary.features.unicode import fold_name

# DNS holds nothing longer, and punycode takes quadratic time.
_LONGEST_NAME, _LONGEST_LABEL = 253, 63
_IPV6 = re.compile(r"\[[0-9a-f:.]+\]")


def respell(host: str, uts46: bool = True) -> str:
    """A percent-escaped host as punycode or compressed IPv6. Any other host is returned as given.

    >>> respell("b%C3%9Ccher.example"), respell("[0:0::1]")
    ('xn--bcher-kva.example', '[::1]')
    """
    with contextlib.suppress(ValueError):
        if _IPV6.fullmatch(host):
            address = ipaddress.IPv6Address(host[1:-1])
            return str(address.ipv4_mapped or f"[{address.compressed}]")
        if unquote(host).isascii():
            return host
        name = fold_name(unquote(host, errors="strict"), _LONGEST_NAME, uts46)
        # A name may fold to a delimiter, such as a full-width slash, which must not become one.
        return quote(".".join(map(_punycode, name.split("."))), safe="")
    return host


def _punycode(label: str) -> str:
    if len(label) > _LONGEST_LABEL:
        raise ValueError("the label is too long")
    return label if label.isascii() else "xn--" + label.encode("punycode").decode()
