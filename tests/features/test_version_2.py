import re
import unicodedata
from urllib.parse import unquote_to_bytes

import ada_url
import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from covary.features.buffers import string_buffers
from covary.features.featuriser import Featuriser
from covary.features.hashing import hash_strings
from covary.features.url_parser import END, PATH, QUERY, SCHEME
from covary.features.url_views import url_views
from covary.features.urls import normalise, parse
from covary.rows import Rows

V1, V2 = Featuriser(22, 1), Featuriser(22, 2)
PIECES = [*"/\\.;?#@%:aB1-é ", "..", "%2F", "%2e", "%25", "%3B", "a.example", "x.co.uk", "1.2.3.4"]
PIECES += [".php", ".ASPX/", "%00"]
ANY_URL = st.lists(st.sampled_from(PIECES), max_size=20).map("".join)


def batch(*urls, **columns):
    return pa.record_batch({"url": pa.array(urls, pa.string()), **columns})


def as_dict(rows: Rows, row):
    cells = slice(*rows.indptr[row : row + 2])
    return dict(zip(rows.indices[cells].tolist(), rows.values[cells].tolist(), strict=True))


def parsed(url):
    return parse(*string_buffers(pa.array([url])))[:2]


def test_each_view_adds_one_part_to_the_plain_url():
    text, marks, _ = url_views(*parsed("https://me@A.example:81//Log%69n;x/a%2F..%2Fb/?Q=1#f"))
    plain = "a.example:81/login/b"
    assert [text[m[SCHEME] : m[END]].tobytes().decode() for m in marks] == [
        plain,
        "a.example:81/login;x/a/../b",
        *(plain + part for part in ("?Q=1", "#f", "@me")),
    ]


@settings(derandomize=True, deadline=None, max_examples=300)
@given(ANY_URL)
def test_the_plain_path_is_that_of_a_slow_version(url):
    text, [marks] = parsed(url)
    kept = []
    for segment in re.split(
        rb"[/\\]", unquote_to_bytes(text[marks[PATH] : marks[QUERY]].tobytes())
    ):
        segment = segment.partition(b";")[0].lower().replace(b"%", b"%25")
        if segment == b"..":
            kept = kept[:-1]
        elif segment not in (b"", b"."):
            kept.append(b"/" + segment)
    path = re.sub(rb"(?s)(\.php|\.aspx)/.*", rb"\1", b"".join(kept))
    text, marks, _ = url_views(text, marks[None])
    assert text[marks[0, PATH] : marks[0, END]].tobytes() == path


@settings(derandomize=True, deadline=None, max_examples=100)
@given(ANY_URL)
def test_the_tokens_of_each_view_sum_to_its_row(url):
    examples = batch("b.example/?q", url, None, text=["one", "two words", "three"])
    views = V2.views(examples)
    tokens = V2.view_tokens(examples[1:2])
    assert len(tokens) == views.first[2] - views.first[1]
    for row, each in enumerate(tokens, views.first[1]):
        sums = {}
        for _, index, value in each:
            sums[index] = sums.get(index, 0) + value
        assert as_dict(views.rows, row) == pytest.approx(sums)


@pytest.mark.parametrize(
    "url",
    [
        "HTTPS://EVIL.example.:0443/PAY/Login.PHP",
        "evil.example//pay///login.php/",
        "evil.example/%70ay%2Flogin%2Ephp",
        "evil.example/news/today/../../pay/./login.php",
        "evil.example/news%2F..%2Fpay/login.php",
        "evil.example/news/..;/pay;a=news/login.php;news",
        "evil.example\\pay\\log\tin.php",
        "evil.example/pay/login.php/news/today.html",
        "ᵉvil。example/pay/login.php",
    ],
)
def test_spellings_that_leave_a_link_working_have_one_plain_view(url):
    views = V2.views(batch("evil.example/pay/login.php", url))
    assert as_dict(views.plain, 0) == as_dict(views.plain, 1)
    assert all(np.array_equal(*part) for part in views.urls)


def test_the_new_tokens_are_pinned():
    old, tokens = (it.tokens(batch("w3.ab-1.co.uk")) for it in (V1, V2))
    assert tokens[: len(old)] == old
    found = {}
    for name, index, value in tokens[len(old) :]:
        field, token = name.split("=")
        found.setdefault((field.removeprefix("url."), value), []).append(token)
        if field != "url.name.length":
            seed = int(hash_strings(pa.array([field]))[0])
            assert index == hash_strings(pa.array([token]), seed)[0] % 2**22
    assert found == {
        ("name.gram1", 0.4): [*"ab-1"],
        ("name.gram2", 0.4): [" a", "ab", "b-", "-1", "1 "],
        ("name.gram3", 0.4): [" ab", "ab-", "b-1", "-1 "],
        ("name.gram5", 0.4): [" ab-1", "ab-1 "],
        ("name.pattern4", 0.5): [" vc-", "vc-0", "c-0 "],
        ("name.pattern6", 0.5): [" vc-0 "],
        ("name.length", 1): ["4"],
        ("name.shape+suffix", 1): ["a-0 co.uk"],
        ("name.length+suffix", 1): ["4 co.uk"],
        ("subdomain.gram2", 0.3): [" w", "w3", "3 "],
        ("subdomain.gram3", 0.3): [" w3", "w3 "],
        ("subdomain.shape+suffix", 1): ["a0 co.uk"],
        ("subdomain.shape+length", 1): ["a0 2"],
    }


def test_hosts_fold_as_in_a_browser():
    changed = (chr(c) for c in range(128, 0x30000) if unicodedata.category(chr(c)) != "Cs")
    changed = [c for c in changed if unicodedata.normalize("NFKC", c).casefold() != c]
    hosts = [f"a{c}b.example" for c in [*changed, *"\u00ad\u200b\u2064\u3164\U000e0100"]]
    hosts = [host for host in hosts if ada_url.check_url(f"http://{host}/")]
    expected = [ada_url.URL(f"http://{host}/").hostname for host in hosts]
    plain = [(h, e) for h, e in zip(hosts, expected, strict=True) if re.fullmatch(r"[\w.-]+", e)]
    assert len(plain) > 4000
    assert normalise(pa.array([h for h, _ in plain])).to_pylist() == [e for _, e in plain]


def test_version_1_folds_hosts_as_it_did():
    older = "xn--" + "ᵉvil".encode("punycode").decode() + ".example"
    assert V1.tokens(batch("ᵉvil.example")) == V1.tokens(batch(older))
