"""Parses HOST:PORT, and opens the server's listening socket."""

import ipaddress
import re
import socket
from typing import NamedTuple

from covary.errors import ConfigError

LOOPBACK = "127.0.0.1"
DEFAULT_PORT = 8642

_FORM = re.compile(r"(?:http://)?(?:(?:\[([0-9a-fA-F:.]+)\]|([\w.-]*)):)?([0-9]{1,5})/?", re.ASCII)


class Address(NamedTuple):
    host: str
    port: int

    @staticmethod
    def parse(text: str) -> "Address":
        """
        >>> [str(Address.parse(text)) for text in ("9000", "[::1]:0", "http://localhost:80/")]
        ['127.0.0.1:9000', '[::1]:0', 'localhost:80']
        """
        match = _FORM.fullmatch(text)
        if not match or int(match[3]) > 65535:
            raise ConfigError(f"http must be HOST:PORT, such as 127.0.0.1:8642, not {text!r}")
        return Address(match[1] or match[2] or LOOPBACK, int(match[3]))

    def __str__(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"

    @property
    def local(self) -> "Address":
        """The address at which this machine can call a server bound to this one."""
        return self._replace(host={"0.0.0.0": LOOPBACK, "::": "::1"}.get(self.host, self.host))


def is_loopback(host: str) -> bool:
    """Judged without DNS, since a name's owner could make it resolve to anything."""
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host.lower() == "localhost"


def listen(setting: str) -> socket.socket:
    """`auto` is the default port on loopback, or any other if that one is taken."""
    if setting != "auto":
        return _bind(Address.parse(setting))
    try:
        return _bind(Address(LOOPBACK, DEFAULT_PORT))
    except ConfigError:
        return _bind(Address(LOOPBACK, 0))


def _bind(address: Address) -> socket.socket:
    family = socket.AF_INET6 if ":" in address.host else socket.AF_INET
    try:
        listener = socket.create_server(address, family=family)
    except (OSError, TypeError) as error:  # TypeError: a name that IDNA cannot encode
        cause = str(getattr(error, "strerror", error)).partition(" (while")[0]
        raise ConfigError(
            f"cannot listen on {address}: {cause}; give --http another address, or off"
        ) from None
    # Connections inherit TCP_NODELAY. Without it, Nagle's algorithm delays each reply by 40 ms.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener
