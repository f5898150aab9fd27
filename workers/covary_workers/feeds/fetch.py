"""Fetches the one address that the user named. Nothing that a list holds is ever requested."""

import base64
import email.utils
import http.client
import time
import urllib.error
import urllib.parse
import urllib.request
from typing import Any, NamedTuple

from covary.errors import ConfigError

MAX_BODY_BYTES = 2**29
_SILENCE_SECONDS = 30
_TOTAL_SECONDS = 900
_CONDITIONS = {"ETag": "If-None-Match", "Last-Modified": "If-Modified-Since"}


class FetchError(Exception):
    def __init__(self, cause: object, retry_after: float = 0.0) -> None:
        super().__init__(cause)
        self.retry_after = retry_after


class Reply(NamedTuple):
    body: bytes
    conditions: dict[str, str]  # headers that ask for the list only if it has changed since


class RemoteList:
    """Its address may hold a key, so only `host` and `name` are fit to show."""

    def __init__(self, text: str) -> None:
        try:
            parts = urllib.parse.urlsplit(text)
            if parts.scheme not in ("http", "https") or not parts.hostname or parts.port == 0:
                raise ValueError
        except ValueError:
            raise ConfigError(
                "--poll needs an address that starts with http:// or https://"
            ) from None
        self.host = parts.hostname
        self.name = parts.path.rpartition("/")[2] or self.host
        login, _, server = parts.netloc.rpartition("@")
        self._login = base64.b64encode(urllib.parse.unquote_to_bytes(login)).decode()
        path, query = (urllib.parse.quote(part, "%/:=&?+@,;$!*'()[]") for part in parts[2:4])
        self._url = urllib.parse.urlunsplit((parts.scheme, server, path, query, ""))

    def fetch(self, conditions: dict[str, str]) -> Reply | None:
        """The list, or None if it has not changed."""
        headers = {"User-Agent": "covary", "Accept-Encoding": "gzip"} | conditions
        request = urllib.request.Request(self._url, headers=headers)
        if self._login:
            request.add_unredirected_header("Authorization", f"Basic {self._login}")
        try:
            with urllib.request.build_opener(_Redirects).open(
                request, None, _SILENCE_SECONDS
            ) as reply:
                said = reply.headers
                return Reply(
                    _body(reply), {ask: said[h] for h, ask in _CONDITIONS.items() if said[h]}
                )
        except urllib.error.HTTPError as error:
            with error:
                if error.code == http.HTTPStatus.NOT_MODIFIED:
                    return None
                raise FetchError(
                    f"HTTP {error.code}", _delay(error.headers["Retry-After"])
                ) from None
        except (OSError, ValueError, http.client.HTTPException) as error:
            raise FetchError(getattr(error, "reason", error)) from None


class _Redirects(urllib.request.HTTPRedirectHandler):
    def redirect_request(self, request: Any, *reply: Any) -> Any:
        if urllib.parse.urlsplit(reply[-1]).scheme not in ("https", request.type):
            reply[0].close()
            raise FetchError("it redirects to a less safe protocol")
        return super().redirect_request(request, *reply)


def _body(reply: http.client.HTTPResponse) -> bytes:
    body, deadline = bytearray(), time.monotonic() + _TOTAL_SECONDS
    while more := reply.read1(2**20):
        body += more
        if len(body) + (reply.length or 0) > MAX_BODY_BYTES:
            raise FetchError(f"the list is over {MAX_BODY_BYTES >> 20} MiB")
        if time.monotonic() > deadline:
            raise FetchError(f"the list takes over {_TOTAL_SECONDS} s to arrive")
    if reply.length:  # its last line would pass for another URL
        raise FetchError("the reply was cut short")
    return bytes(body)


def _delay(retry_after: str | None) -> float:
    """The header gives seconds, or a date."""
    if retry_after and retry_after.strip().isdecimal():
        return float(retry_after)
    try:
        return email.utils.parsedate_to_datetime(retry_after or "").timestamp() - time.time()
    except (ValueError, OverflowError):
        return 0.0
