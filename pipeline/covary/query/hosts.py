"""Which hosts of flagged URLs can be blocked whole."""

import re
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from covary.features import url_parser
from covary.features.buffers import string_buffers, strings_at
from covary.features.urls import parse
from covary.join.keys import HOST, URL
from covary.query.flagged import Flagged, ruled_bad, url_hashes
from covary.query.window import Members, published_labels
from covary.rows import Array

LONGEST_NAME = 200
"""A zone's own name is appended to each, and the two must fit in 253 characters."""

# The last label rules out addresses, and also names such as x.rpz-ip, which in a zone would be
# another kind of rule.
_NAME = re.compile(r"(?:[a-z0-9_-]{1,63}\.)+(?!rpz-)[a-z][a-z0-9-]{0,62}")


class Hosts(NamedTuple):
    names: list[str]
    shared: list[str]  # left out
    unnamed: int  # URLs left out, since their host is an address or no valid name

    def notes(self) -> list[str]:
        """What was left out, in plain ASCII."""
        notes = []
        if self.shared:
            some = ", ".join(self.shared[:5]) + (", ..." if self.shared[5:] else "")
            notes.append(
                f"left out {len(self.shared):,} shared hosts, on which other URLs passed: {some}"
            )
        if self.unnamed:
            notes.append(f"left out {self.unnamed:,} URLs whose host is not a usable DNS name")
        return notes


def hosts_of(flagged: Flagged, urls: pa.Table) -> Hosts:
    text, marks, _ = parse(*string_buffers(urls["url"]))
    names = strings_at(text, marks[:, url_parser.HOST], marks[:, url_parser.PORT]).to_pylist()
    usable = [len(name) <= LONGEST_NAME and bool(_NAME.fullmatch(name)) for name in names]
    hashes = url_hashes(flagged.window, urls)[:, HOST]
    shared = np.isin(hashes, _with_good_traffic(flagged, Members(hashes))).tolist()
    found = sorted({(name, it) for name, it, ok in zip(names, shared, usable, strict=True) if ok})
    return Hosts(
        [name for name, it in found if not it],
        [name for name, it in found if it],
        usable.count(False),
    )


def _with_good_traffic(flagged: Flagged, hosts: Members) -> Array:
    """Those of the hosts that have a held URL which is good as far as Covary knows.

    A URL is not good if a label or an override says that it is bad, or if it was ever flagged and
    neither passes it.
    """
    window = flagged.window

    def on_those_hosts(rows: pa.Table) -> Array:
        return hosts.hold(url_hashes(window, rows)[:, HOST])

    columns = ["url", "identity", "flagged", "verdict"]
    examples = pa.concat_tables(window.scan("examples", ["url"], on_those_hosts, columns))
    hashes = url_hashes(window, examples)
    ruled = ruled_bad(window.verdicts(examples), window.overrides(examples["url"]))
    bad, good = (np.array(ruled.fill_null(not it)) == it for it in (True, False))
    suspect = Members(hashes[bad | published_labels(examples), URL])
    return hashes[good | ~suspect.hold(hashes[:, URL]), HOST]
