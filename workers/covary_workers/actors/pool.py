"""The processes that do a round's work, as the coordinator sees them."""

from collections.abc import Sequence
from typing import Any, Protocol

from covary.errors import UnavailableError


class CrashError(RuntimeError):
    """A member died or raised, or the call that it waited for did."""


class NoRoomError(UnavailableError):
    """Some members could not be started."""


class Member(Protocol):
    def call(self, method: str, *arguments: Any, returns: int = 1) -> Any:
        """Start a call on the member's `Host`. Returns a future, or a list of `returns` futures.

        Calls to one member run in order. A future among the arguments is replaced by its value.
        """


class Crew(Protocol):
    def muster(self, shards: int) -> tuple[list[Member], Member]:
        """The shards and the compaction actor for a new epoch, with the dead ones replaced."""

    def get(self, futures: Sequence[Any]) -> list[Any]:
        """Raises the `CovaryError` that a call raised, and `CrashError` for any other failure."""
