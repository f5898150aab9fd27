"""The operator's allow and block rules."""

from typing import Literal

import pyarrow as pa
import pyarrow.compute as pc
from msgspec import Struct
from msgspec.structs import replace

from covary.commands import Override
from covary.errors import ConfigError
from covary.features.urls import normalise

MAX_OVERRIDES = 10_000
"""Longer lists belong on the labels topic."""

Rules = dict[str, Literal["allow", "block"]]


class Overrides(Struct, frozen=True):
    url: Rules = {}
    domain: Rules = {}

    def after(self, command: Override) -> "Overrides":
        value, older = _key(command, uts46=True), _key(command, uts46=False)
        if not value:
            raise ConfigError(f"{command.value!r} names no {command.kind}")
        rules = dict(getattr(self, command.kind))
        had_older = older != value and rules.pop(older, None)
        if command.action != "remove":
            rules[value] = command.action
        elif not (rules.pop(value, None) or had_older):
            raise ConfigError(f"there is no override for the {command.kind} {value!r}")
        if len(rules) > MAX_OVERRIDES:
            raise ConfigError(f"the limit is {MAX_OVERRIDES:,} {command.kind} overrides")
        return replace(self, **{command.kind: rules})

    def match(self, urls: pa.Array) -> list[str | None] | None:
        """Each URL's most specific rule, as "block domain evil.example". None with no rules."""
        if not self.url and not self.domain:
            return None
        plain = normalise(urls)
        rules = self._rules(plain)
        # A rule that an older release stored may name a host that it did not fold.
        older = normalise(urls, uts46=False)
        differ = pc.indices_nonzero(pc.not_equal(plain, older))
        for i, rule in zip(differ.to_pylist(), self._rules(older.take(differ)), strict=True):
            rules[i] = rule or rules[i]
        return rules

    def _rules(self, plain: pa.Array) -> list[str | None]:
        return list(map(self._rule, plain.to_pylist(), _hosts(plain).to_pylist()))

    def _rule(self, url: str | None, host: str | None) -> str | None:
        if url in self.url:
            return f"{self.url[url]} url {url}"
        host = (host or "")[-256:]  # no domain is longer
        while host:
            if host in self.domain:
                return f"{self.domain[host]} domain {host}"
            host = host.partition(".")[2]
        return None


def _key(command: Override, uts46: bool) -> str:
    plain = normalise(pa.array([command.value], pa.string()), uts46)
    if command.kind == "domain":
        return _hosts(plain)[0].as_py().removeprefix("*").strip(".")
    return plain[0].as_py()


def _hosts(plain: pa.Array) -> pa.Array:
    pattern = r"^(?:[a-z][a-z0-9+.-]*://)?(?:[^/?]*@)?(?P<host>\[[^\]/]*\]|[^/?:]*)"
    return pc.struct_field(pc.extract_regex(plain, pattern), "host")
