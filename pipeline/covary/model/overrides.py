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
        plain = normalise(pa.array([command.value], pa.string()))
        value = plain[0].as_py()
        if command.kind == "domain":
            value = _hosts(plain)[0].as_py().removeprefix("*").strip(".")
        if not value:
            raise ConfigError(f"{command.value!r} names no {command.kind}")
        rules = dict(getattr(self, command.kind))
        if command.action != "remove":
            rules[value] = command.action
        elif rules.pop(value, None) is None:
            raise ConfigError(f"there is no override for the {command.kind} {value!r}")
        if len(rules) > MAX_OVERRIDES:
            raise ConfigError(f"the limit is {MAX_OVERRIDES:,} {command.kind} overrides")
        return replace(self, **{command.kind: rules})

    def match(self, urls: pa.Array) -> list[str | None] | None:
        """Each URL's most specific rule, as "block domain evil.example". None with no rules."""
        if not self.url and not self.domain:
            return None
        plain = normalise(urls)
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


def _hosts(plain: pa.Array) -> pa.Array:
    pattern = r"^(?:[a-z][a-z0-9+.-]*://)?(?:[^/?]*@)?(?P<host>\[[^\]/]*\]|[^/?:]*)"
    return pc.struct_field(pc.extract_regex(plain, pattern), "host")
