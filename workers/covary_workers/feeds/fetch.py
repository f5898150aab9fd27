"""Fetches the one address that the user named. Nothing that a list holds is ever requested."""

import email.utils
import os
import re
import ssl
import time
from collections.abc import Sequence
from typing import NamedTuple
from urllib.parse import unquote, urlsplit

import httpx

from covary.errors import ConfigError

MAX_BODY_BYTES = 2**29
_SILENCE_SECONDS = 30
_TOTAL_SECONDS = 900
_MAX_REDIRECTS = 10
_CONDITIONS = {"ETag": "If-None-Match", "Last-Modified": "If-Modified-Since"}


class FetchError(Exception):
    def __init__(self, cause: object, retry_after: float = 0.0) -> None:
        super().__init__(cause)
        self.retry_after = retry_after


class Reply(NamedTuple):
    body: bytes
    conditions: dict[str, str]  # headers that ask for the list only if it has changed since


class RemoteList:
    """A list on the web. Its address may hold a key, so show only `host` and `name`."""

    def __init__(self, text: str, headers: Sequence[str] = (), agent: str = "covary") -> None:
        text = _expanded(text)
        self._headers = dict(map(_header, headers))
        self._agent = _header(f"User-Agent: {agent}")[1]
        try:
            parts = urlsplit(text)
            if parts.scheme not in ("http", "https") or not parts.hostname or parts.port == 0:
                raise ValueError
            self._url = httpx.URL(text.strip(), userinfo=b"")
        except (ValueError, httpx.InvalidURL):
            raise ConfigError(
                "--poll needs an address that starts with http:// or https://"
            ) from None
        self.host = parts.hostname
        self.name = parts.path.rpartition("/")[2] or self.host
        login = unquote(parts.username or ""), unquote(parts.password or "")
        self._login = login if any(login) else None

    def fetch(self, conditions: dict[str, str]) -> Reply | None:
        """The list, or None if it has not changed."""
        headers = {"User-Agent": self._agent, "Accept-Encoding": "gzip"} | conditions
        trusted = ssl.create_default_context()  # the system's certificates, not httpx's own
        try:
            with httpx.Client(headers=headers, timeout=_SILENCE_SECONDS, verify=trusted) as client:
                return self._follow_redirects(client)
        except (httpx.HTTPError, httpx.InvalidURL, ValueError, ImportError) as error:
            raise FetchError(error) from None  # a bad proxy variable raises the last two

    def _follow_redirects(self, client: httpx.Client) -> Reply | None:
        """Left to itself, httpx reads a redirect's body with no limit, and may leave https."""
        url, login, headers = self._url, self._login, self._headers
        for _ in range(_MAX_REDIRECTS + 1):
            with client.stream("GET", url, auth=login, headers=headers) as response:
                if not response.next_request:
                    return _reply(response)
                if response.next_request.url.scheme not in ("https", url.scheme):
                    raise FetchError("it redirects to a less safe protocol")
                url, login = response.next_request.url, None
                if url.netloc != self._url.netloc:  # they may hold a key
                    headers = {}
        raise FetchError("it redirects too many times")


def _expanded(text: str) -> str:
    """With each ${NAME} taken from the environment, which keeps a key off the command line."""
    try:
        return re.sub(r"\$\{(\w+)\}", lambda name: os.environ[name[1]], text)
    except KeyError as error:
        raise ConfigError(f"the environment has no variable {error}") from None


def _header(text: str) -> tuple[str, str]:
    if not (match := re.fullmatch(r"([\w-]+):\s*([!-~][ -~]*)", _expanded(text).strip(), re.ASCII)):
        raise ConfigError("a header is written 'Name: value', in ASCII and on one line")
    return match[1], match[2]


def _reply(response: httpx.Response) -> Reply | None:
    headers = response.headers
    if response.status_code == httpx.codes.NOT_MODIFIED:
        return None
    if not response.is_success:
        raise FetchError(f"HTTP {response.status_code}", _delay(headers.get("Retry-After", "")))
    body, deadline = bytearray(), time.monotonic() + _TOTAL_SECONDS
    try:
        for more in response.iter_raw():  # still compressed: the readers unpack within limits
            body += more
            if max(len(body), int(headers.get("Content-Length", 0))) > MAX_BODY_BYTES:
                raise FetchError(f"the list is over {MAX_BODY_BYTES >> 20} MiB")
            if time.monotonic() > deadline:
                raise FetchError(f"the list takes over {_TOTAL_SECONDS} s to arrive")
    except httpx.RemoteProtocolError:
        raise FetchError("the reply was cut short") from None
    return Reply(bytes(body), {ask: headers[h] for h, ask in _CONDITIONS.items() if headers.get(h)})


def _delay(retry_after: str) -> float:
    """The header gives seconds, or a date."""
    if retry_after.strip().isdecimal():
        return float(retry_after)
    try:
        return email.utils.parsedate_to_datetime(retry_after).timestamp() - time.time()
    except (ValueError, OverflowError):
        return 0.0
