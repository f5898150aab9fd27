"""What Covary asks of a Kafka client.

Any method may raise `UnavailableError`, or `ConfigError` if the broker refuses us. None blocks
much longer than the settings' timeouts, and `close` is quick even when the broker is dead.
"""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from typing import NamedTuple, Protocol

from covary.errors import ConfigError, UnavailableError
from covary.partitions import Partition, Positions
from covary_workers.connectors.kafka.settings import KafkaSettings

Header = tuple[str, bytes]

FETCH_WAIT_MS = 250
"""Shorter costs CPU on an idle feed. Longer lets idle partitions hold up the fetch of busy ones."""
FETCH_BYTES = 2**21
"""The most that one fetch brings from a partition, unless its next record is larger."""
POLL_RECORDS = 4096
SEND_BYTES = 2**25
"""The most that a producer holds unacknowledged."""
BATCH_BYTES = 2**18
LINGER_MS = 5
RECONNECT_MS = 1000
RECORD_OVERHEAD = 2**13
"""Room in a request for a record's key, headers and framing."""


class Fetched(NamedTuple):
    """Consecutive committed records of one partition, by column."""

    partition: Partition
    offsets: list[int]
    timestamps: list[int]
    values: list[bytes | None]
    headers: list[Sequence[Header] | None]
    leader_epoch: int | None  # of the last record


class Bounds(NamedTuple):
    first: int
    end: int
    leader_epoch: int | None = None  # the current one; only an `Admin` gives it


class Topic(NamedTuple):
    identity: str  # empty if the broker is too old to give one
    partitions: int
    leaderless: tuple[int, ...] = ()


class DeniedError(ConfigError):
    """The broker knows us, but does not allow this."""


class OffsetsLostError(Exception):
    """The broker does not hold the next offset of these partitions. Each needs a new `start`."""

    def __init__(self, partitions: Iterable[tuple[str, int]]) -> None:
        self.partitions = [Partition(*partition) for partition in partitions]


class Consumer(Protocol):
    def start(self, positions: Positions) -> None:
        """Read these partitions from here on, whether or not they were being read or paused."""

    def drop(self, partitions: Collection[Partition]) -> None: ...

    def pause(self, partition: Partition, paused: bool) -> None: ...

    def poll(self, wait: float, *, caught_up: bool = False) -> list[Fetched]:
        """Return as soon as there are records. Raises `OffsetsLostError`, and never resets.

        A caller that has `caught_up` wants the newest records, rather than the most in a second.
        """

    def progress(self, partition: Partition) -> tuple[int, int | None]:
        """The next offset, past any transaction markers, and the end offset at the last fetch."""

    def throttled_until(self) -> float:
        """When a quota last stopped, or will stop, holding back fetches: a `time.monotonic`."""

    def bounds(self, partition: Partition) -> Bounds:
        """The readable offsets: `end` stops at the first open transaction."""

    def close(self) -> None: ...


class Producer(Protocol):
    def send(
        self,
        topic: str,
        keys: Iterable[bytes | None],
        values: Sequence[bytes],
        headers: list[Header],
    ) -> None:
        """Start to send, waiting while too much is unacknowledged. Raises if a send failed."""

    def flush(self) -> None: ...

    def close(self) -> None:
        """Abandon whatever is unacknowledged."""


class Admin(Protocol):
    def topics(self, names: Collection[str]) -> dict[str, Topic]:
        """Describe the named topics, leaving out any that do not exist."""

    def create(self, partitions: Mapping[str, int], max_bytes: int | None) -> None:
        """Create topics. A topic that already exists is not an error."""

    def bounds(self, partitions: Collection[Partition]) -> dict[Partition, Bounds]:
        """`end` includes records in open transactions, so that they show as lag."""

    def epoch_ends(self, epochs: Mapping[Partition, int]) -> dict[Partition, int]:
        """The offset at which each of these leader epochs ends, where the broker knows."""

    def commit(self, positions: Positions) -> None: ...

    def close(self) -> None: ...


class Library(Protocol):
    Consumer: Callable[[KafkaSettings], Consumer]
    Producer: Callable[[KafkaSettings], Producer]
    Admin: Callable[[KafkaSettings], Admin]


def unavailable(settings: KafkaSettings, cause: object) -> UnavailableError:
    return UnavailableError(f"Kafka at {settings.servers} is unavailable: {cause!s:.400}")


def undelivered(settings: KafkaSettings, cause: object) -> UnavailableError:
    return UnavailableError(f"Kafka at {settings.servers} did not take a record: {cause!s:.400}")


def refused(settings: KafkaSettings, cause: object, *, denied: bool) -> ConfigError:
    kind = DeniedError if denied else ConfigError
    return kind(f"Kafka at {settings.servers} refuses us: {cause!s:.400}")


def bad_option(settings: KafkaSettings, cause: object) -> ConfigError:
    return ConfigError(f"{settings.client} does not take kafka.client_options: {cause!s:.400}")
