"""The operator's allow and block rules."""

import ipaddress
import math
import re
from collections.abc import Iterator
from functools import cached_property
from typing import Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from msgspec import Struct
from msgspec.structs import replace

from covary.commands import Override, OverrideKind, SetOverrides
from covary.errors import ConfigError
from covary.features.buffers import is_present, string_buffers, strings_at
from covary.features.url_parser import FRAGMENT, HOST, PORT, SCHEME
from covary.features.urls import parse
from covary.snapshots.formats import OverrideNote

MAX_OVERRIDES = 10_000
"""Of each kind. Longer lists belong on the labels topic."""
MAX_SEGMENTS = 16
"""In the path of a prefix."""

KINDS: tuple[OverrideKind, ...] = "url", "prefix", "domain", "range"
Rules = dict[str, Literal["allow", "block"]]

# In any other scheme, as in javascript://good.example/%0Aalert(1), a browser never visits the host.
_VISITED = "", "ftp://"
# The parser leaves these to be schemes like any other, but a browser reads them as it reads http.
_WEB_SOCKET = r"(?i)^[\x00-\x20]*w[\t\n\r]*s[\t\n\r]*s?[\t\n\r]*:"
_SEGMENT_END = re.compile(r"[/?]|$")


class OverrideTable(Struct, frozen=True, dict=True):
    url: Rules = {}
    domain: Rules = {}
    prefix: Rules = {}
    range: Rules = {}
    notes: dict[str, OverrideNote] = {}  # by "KIND VALUE"; a rule need not have one

    def __len__(self) -> int:
        return sum(len(getattr(self, kind)) for kind in KINDS)

    def after(self, command: Override | SetOverrides) -> "OverrideTable":
        if isinstance(command, SetOverrides):
            named = command.rules
            note = OverrideNote(command.time, command.author, command.note, command.expires)
        else:
            named, note = ((command.kind, command.value),), None
        rules, notes = {kind: dict(getattr(self, kind)) for kind in KINDS}, dict(self.notes)
        for kind, given in named:
            value, older = key_of(kind, given), key_of(kind, given, uts46=False)
            if not value:
                raise ConfigError(f"{given!r} names no {kind}")
            gone = [it for it in {value, older, given} if rules[kind].pop(it, None)]
            for it in gone:
                notes.pop(f"{kind} {it}", None)
            if command.action != "remove":
                rules[kind][value] = command.action
                notes |= {f"{kind} {value}": note} if note else {}
            elif not gone:
                raise ConfigError(f"there is no override for the {kind} {value!r}")
            if len(rules[kind]) > MAX_OVERRIDES:
                raise ConfigError(f"the limit is {MAX_OVERRIDES:,} {kind} overrides")
        return OverrideTable(**rules, notes=notes)

    @cached_property
    def next_expiry(self) -> float:
        return min((it.expires for it in self.notes.values() if it.expires), default=math.inf)

    def unexpired(self, time: float) -> "OverrideTable":
        gone = {name for name, it in self.notes.items() if it.expires and it.expires <= time}
        rules = {
            kind: {v: it for v, it in getattr(self, kind).items() if f"{kind} {v}" not in gone}
            for kind in KINDS
        }
        return replace(
            self, **rules, notes={n: it for n, it in self.notes.items() if n not in gone}
        )

    def match(self, urls: pa.Array) -> list[str | None] | None:
        """Each URL's most specific rule, as "block domain evil.example". None with no rules."""
        if not self:
            return None
        parts = _parts(urls, uts46=True)
        rules = self._rules(parts)
        # A rule that an older release stored may name a host that it did not fold.
        older = _parts(urls, uts46=False)
        differ = pc.indices_nonzero(pc.not_equal(parts["url"], older["url"]))
        for i, rule in zip(differ.to_pylist(), self._rules(older.take(differ)), strict=True):
            rules[i] = rule or rules[i]
        return rules

    def _rules(self, parts: pa.RecordBatch) -> list[str | None]:
        return list(map(self._rule, *parts.to_pydict().values()))

    def _rule(self, url: str | None, scheme: str, host: str) -> str | None:
        if url is None:
            return None
        if url in self.url:
            return f"{self.url[url]} url {url}"
        for kind, rules, value in self._covering(url, len(scheme) + len(host), host):
            if (action := rules.get(value)) and (action == "block" or scheme in _VISITED):
                return f"{action} {kind} {value}"
        return None

    def _covering(self, url: str, host_end: int, host: str) -> Iterator[tuple[str, Rules, str]]:
        """The rules that would cover a URL, the most specific first."""
        if self.prefix:
            found = _SEGMENT_END.finditer(url.partition("?")[0], host_end)
            ends = [it.start() for it, _ in zip(found, range(MAX_SEGMENTS + 1), strict=False)]
            yield from (("prefix", self.prefix, f"{url[:end]}/*") for end in reversed(ends))
        name = host[-256:]  # no domain is longer
        while name:
            yield "domain", self.domain, name
            name = name.partition(".")[2]
        if self.range and (address := address_of(host)):
            number, size = int(address), address.max_prefixlen
            for length, networks in self._networks[size].items():
                if value := networks.get(number >> size - length):
                    yield "range", self.range, value

    @cached_property
    def _networks(self) -> dict[int, dict[int, dict[int, str]]]:
        """The ranges by the size of an address, their length from the longest, and their bits."""
        found: dict[int, dict[int, dict[int, str]]] = {32: {}, 128: {}}
        for it in sorted(map(ipaddress.ip_network, self.range), key=lambda it: -it.prefixlen):
            bits = int(it.network_address) >> it.max_prefixlen - it.prefixlen
            found[it.max_prefixlen].setdefault(it.prefixlen, {})[bits] = str(it)
        return found


def key_of(kind: OverrideKind, value: str, uts46: bool = True) -> str:
    """The spelling under which a rule is kept.

    >>> key_of("prefix", "HTTPS://Docs.example/a/../forms/*"), key_of("domain", "*.A.example")
    ('docs.example/forms/*', 'a.example')
    """
    if kind == "range":
        try:
            return str(ipaddress.ip_network(value))
        except ValueError as error:
            raise ConfigError(f"not an address range: {error}") from None
    url, _, host = parts_of(value.removesuffix("*") if kind == "prefix" else value, uts46)
    if kind == "domain":
        return host.removeprefix("*").strip(".")
    return f"{url.removesuffix('/')}/*" if kind == "prefix" else url


def parts_of(url: str, uts46: bool = True) -> tuple[str, str, str]:
    """The normalised URL, its scheme unless that is http or the like, and its host."""
    return tuple(column[0].as_py() for column in _parts(pa.array([url], pa.string()), uts46))


def address_of(host: str) -> ipaddress.IPv4Address | ipaddress.IPv6Address | None:
    """An IPv4 address that is written as IPv6 is given as IPv4."""
    if not (host[-1:].isdigit() or host.startswith("[")):
        return None
    try:
        address = ipaddress.ip_address(host.removeprefix("[").removesuffix("]"))
    except ValueError:
        return None
    return getattr(address, "ipv4_mapped", None) or address


def _parts(urls: pa.Array, uts46: bool) -> pa.RecordBatch:
    text, marks, _ = parse(*string_buffers(urls), uts46)
    normalised = strings_at(text, marks[:, SCHEME], marks[:, FRAGMENT], is_present(urls))
    if np.any(marks[:, SCHEME] < marks[:, HOST]):
        as_http = pc.replace_substring_regex(urls, _WEB_SOCKET, "http:")
        text, marks, _ = parse(*string_buffers(as_http), uts46)
    scheme, host = (
        strings_at(text, marks[:, a], marks[:, b]) for a, b in [(SCHEME, HOST), (HOST, PORT)]
    )
    return pa.record_batch({"url": normalised, "scheme": scheme, "host": host})
