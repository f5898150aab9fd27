"""The protocols of `base`, implemented with kafka-python."""

import contextlib
import logging
import math
import time
from collections import deque
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from itertools import islice
from typing import Any

import kafka
from kafka import OffsetAndMetadata, TopicPartition, errors
from kafka.admin import OffsetSpec
from kafka.net.compat import KafkaNetClient
from kafka.net.sasl.oauth import AbstractTokenProvider

from covary.errors import CovaryError, UnavailableError
from covary.partitions import Partition, Positions
from covary.settings import seconds
from covary_workers.connectors.kafka import security
from covary_workers.connectors.kafka.clients import base, python_internals
from covary_workers.connectors.kafka.clients.base import Bounds, Fetched, Header, Topic
from covary_workers.connectors.kafka.settings import KafkaSettings
from covary_workers.connectors.kafka.tokens import tokens

_DENIALS = errors.AuthorizationError, errors.PolicyViolationError
_REFUSALS = (
    *_DENIALS,
    errors.SaslAuthenticationFailedError,
    errors.UnsupportedSaslMechanismError,
    errors.InvalidTopicError,
)
_TIMEOUTS = errors.KafkaTimeoutError, errors.RequestTimedOutError
_FUTURE_BYTES = 1024  # what the producer holds for each record, beside the record
_HURRY_SECONDS = 0.05  # of the client's own flush, which cuts the linger short
_SEND_RECORDS = 1024  # between checks on what is unacknowledged


class _LastFailure(logging.Handler):
    """Why a connection failed, which kafka-python logs but does not raise."""

    cause: object = None

    def emit(self, record: logging.LogRecord) -> None:
        if str(record.msg).startswith("Bootstrap connection to") and isinstance(record.args, tuple):
            cause = record.args[1]
            # The last attempt only times out, so prefer an earlier attempt's cause.
            if self.cause is None or not isinstance(cause, _TIMEOUTS):
                self.cause = self.cause if isinstance(self.cause, _REFUSALS) else cause


def _above_debug(record: logging.LogRecord) -> bool:
    return record.levelno > logging.DEBUG


class _TokenProvider(AbstractTokenProvider):
    def __init__(self, settings: KafkaSettings) -> None:
        self._tokens, self._extensions = tokens(settings), settings.oauth_extensions
        self._tokens.current()  # here its failure is raised, and later only logged

    def token(self) -> str:
        try:
            return self._tokens.current().value
        except CovaryError as error:  # as one that the client will try again
            raise errors.KafkaConnectionError(str(error)) from None

    def extensions(self) -> dict[str, str]:
        return self._extensions


def _users_options(settings: KafkaSettings, kind: Any) -> dict[str, object]:
    """Those that this kind of client has. It checks no types, and would take "false" as true."""
    known: dict[str, object] = {}
    for each in kafka.KafkaAdminClient, kafka.KafkaConsumer, kafka.KafkaProducer:
        known |= each.DEFAULT_CONFIG
    options = {name.replace(".", "_"): value for name, value in settings.client_options.items()}
    for name, value in options.items():
        if name not in known:
            raise base.bad_option(settings, f"it has no {name}")
        usual = int if isinstance(known[name], float) else type(known[name])
        if known[name] is not None and type(value) is not usual:
            raise base.bad_option(settings, f"{name} must be of type {usual.__name__}")
    return {name: value for name, value in options.items() if name in kind.DEFAULT_CONFIG}


class _PythonClient:
    def __init__(self, settings: KafkaSettings, kind: type, **options: object) -> None:
        self._settings = settings
        self._timeout_ms = round(1000 * seconds(settings.timeout))
        options = self._options() | options | _users_options(settings, kind)
        servers = [server.strip() for server in settings.servers.split(",")]
        # kafka-python may spend its whole timeout on one silent server, so then try each alone.
        attempts = [servers, *([server] for server in servers)] if servers[1:] else [servers]
        for attempt in attempts[:-1]:
            with contextlib.suppress(UnavailableError):
                self._connect(kind, options | {"bootstrap_servers": attempt})
                return
        self._connect(kind, options | {"bootstrap_servers": attempts[-1]})

    def _connect(self, kind: type, options: dict[str, object]) -> None:
        networks: list[KafkaNetClient] = []

        def network(**config: object) -> KafkaNetClient:
            networks.append(KafkaNetClient(**config))
            return networks[0]

        logger, failure = logging.getLogger("kafka.net.manager"), _LastFailure()
        logger.addHandler(failure)
        try:
            self._client: Any = kind(**options, kafka_client=network)
            self._network = networks[0]
        except (errors.KafkaError, OSError, ValueError) as error:
            for started in networks:  # else each failed attempt leaks a thread and its sockets
                started.close()
            if isinstance(error, errors.KafkaConfigurationError | ValueError):
                raise base.bad_option(self._settings, error) from None
            raise self._error(failure.cause or error) from None
        finally:
            logger.removeHandler(failure)

    def _options(self) -> dict[str, object]:
        settings = self._settings
        options: dict[str, object] = {
            "client_id": "covary",
            "bootstrap_timeout_ms": self._timeout_ms,
            "request_timeout_ms": self._timeout_ms,
            "reconnect_backoff_max_ms": base.RECONNECT_MS,
            "security_protocol": security.protocol(settings),
        }
        if settings.tls:
            options["ssl_context"] = security.tls_context(settings)
        if settings.sasl != "none":
            for name in ("kafka.net.connection", "kafka.protocol.parser"):
                logging.getLogger(name).addFilter(_above_debug)  # debug logs show the password
            options["sasl_mechanism"] = settings.sasl
        if settings.sasl == "OAUTHBEARER":
            options["sasl_oauth_token_provider"] = _TokenProvider(settings)
        elif settings.sasl != "none":
            options["sasl_plain_username"] = settings.username
            options["sasl_plain_password"] = security.password()
        return options

    def _error(self, cause: object) -> Exception:
        if isinstance(cause, _REFUSALS):
            return base.refused(self._settings, cause, denied=isinstance(cause, _DENIALS))
        if isinstance(cause, errors.UnknownBrokerIdError):
            cause = "a partition has no leader"
        return base.unavailable(self._settings, cause)

    @contextlib.contextmanager
    def _covary_errors(self) -> Iterator[None]:
        try:
            yield
        except errors.OffsetOutOfRangeError as error:
            raise base.OffsetsLostError(error.args[0]) from None
        except errors.LogTruncationError as error:
            raise base.OffsetsLostError(error.divergent_offsets) from None
        except (errors.KafkaError, OSError) as error:
            raise self._error(error) from None


class Consumer(_PythonClient):
    def __init__(self, settings: KafkaSettings) -> None:
        super().__init__(
            settings,
            kafka.KafkaConsumer,
            auto_offset_reset="none",
            enable_auto_commit=False,
            isolation_level="read_committed",
            allow_auto_create_topics=False,
            fetch_max_wait_ms=base.FETCH_WAIT_MS,
            max_partition_fetch_bytes=base.FETCH_BYTES,
            fetch_max_bytes=8 * base.FETCH_BYTES,
            # A large fetch may take a while to arrive, and is retried for ever if it cannot.
            request_timeout_ms=30_000,
            metrics_enabled=False,
        )
        self._throttled_until = -math.inf

    def start(self, positions: Positions) -> None:
        places = {TopicPartition(*partition): offset for partition, offset in positions.items()}
        self._client.assign(list(self._client.assignment() | places.keys()))
        for place, offset in places.items():
            self._client.seek(place, offset)
            self._client.resume(place)

    def drop(self, partitions: Collection[Partition]) -> None:
        self._client.assign(list(self._client.assignment() - set(partitions)))

    def pause(self, partition: Partition, paused: bool) -> None:
        (self._client.pause if paused else self._client.resume)(TopicPartition(*partition))

    def poll(self, wait: float, *, caught_up: bool = False) -> list[Fetched]:
        with self._covary_errors():
            polled = caught_up and python_internals.buffered(self._client, base.POLL_RECORDS)
            polled = polled or self._client.poll(1000 * wait, base.POLL_RECORDS)
        if not polled and (delay := python_internals.throttle_seconds(self._network)):
            self._throttled_until = time.monotonic() + delay
        return [
            Fetched(
                Partition(*place),
                [record.offset for record in records],
                [record.timestamp for record in records],
                [record.value for record in records],
                [record.headers for record in records],
                records[-1].leader_epoch if records[-1].leader_epoch >= 0 else None,
            )
            for place, records in polled.items()
        ]

    def progress(self, partition: Partition) -> tuple[int, int | None]:
        place = TopicPartition(*partition)
        with self._covary_errors():
            return self._client.position(place, 0) or 0, self._client.highwater(place)

    def throttled_until(self) -> float:
        return self._throttled_until

    def bounds(self, partition: Partition) -> Bounds:
        place = TopicPartition(*partition)
        with self._covary_errors():
            first = self._client.beginning_offsets([place], self._timeout_ms)
            return Bounds(first[place], self._client.end_offsets([place], self._timeout_ms)[place])

    def close(self) -> None:
        self._client.close(autocommit=False, timeout_ms=0)


class Producer(_PythonClient):
    """kafka-python's producer has no backpressure, and its `flush` does not report failures."""

    def __init__(self, settings: KafkaSettings) -> None:
        self._delivery_seconds = seconds(settings.delivery_timeout)
        super().__init__(
            settings,
            kafka.KafkaProducer,
            allow_auto_create_topics=False,
            compression_type=None if settings.compression == "none" else settings.compression,
            batch_size=base.BATCH_BYTES,
            linger_ms=base.LINGER_MS,
            max_request_size=settings.max_record_bytes + base.RECORD_OVERHEAD,
            max_block_ms=1000 * seconds(settings.timeout),
            request_timeout_ms=round(500 * self._delivery_seconds),
            delivery_timeout_ms=round(1000 * self._delivery_seconds),
            metrics_enabled=False,
        )
        self._unacknowledged: deque[tuple[list[Any], int]] = deque()
        self._pending_bytes = 0

    def send(
        self,
        topic: str,
        keys: Iterable[bytes | None],
        values: Sequence[bytes],
        headers: list[Header],
    ) -> None:
        send, keys = self._client.send, iter(keys)
        for start in range(0, len(values), _SEND_RECORDS):
            self._await_acks(base.SEND_BYTES)
            some = values[start : start + _SEND_RECORDS]
            own = list(islice(keys, len(some)))
            with self._covary_errors():
                if None in own:
                    futures = [send(topic, *it, headers) for it in zip(some, own, strict=True)]
                else:
                    futures = python_internals.send_keyed(self._client, topic, own, some, headers)
            size = sum(map(len, some)) + _FUTURE_BYTES * len(some)
            self._unacknowledged.append((futures, size))
            self._pending_bytes += size

    def flush(self) -> None:
        if self._unacknowledged:
            with self._covary_errors(), contextlib.suppress(errors.KafkaTimeoutError):
                self._client.flush(_HURRY_SECONDS)
        self._await_acks(0)

    def _await_acks(self, room: int) -> None:
        """Wait until at most `room` bytes are unacknowledged. Raises if any send has failed."""
        while self._unacknowledged:
            futures, size = self._unacknowledged[0]
            while futures:
                if not futures[-1].succeeded():
                    if not futures[-1].is_done and self._pending_bytes <= room:
                        return
                    try:
                        futures[-1].get(self._delivery_seconds)
                    except (errors.KafkaError, OSError) as error:
                        raise base.undelivered(self._settings, error) from None
                futures.pop()
            self._unacknowledged.popleft()
            self._pending_bytes -= size

    def close(self) -> None:
        python_internals.abandon(self._client)


class Admin(_PythonClient):
    def __init__(self, settings: KafkaSettings) -> None:
        super().__init__(settings, kafka.KafkaAdminClient)

    def topics(self, names: Collection[str]) -> dict[str, Topic]:
        with self._covary_errors():
            found = self._client.describe_topics(list(names))
            for topic in found:
                _check(topic, errors.UnknownTopicOrPartitionError)
        return {
            topic["name"]: Topic(
                str(topic.get("topic_id") or ""),
                len(topic["partitions"]),
                tuple(it["partition_index"] for it in topic["partitions"] if it["leader_id"] < 0),
            )
            for topic in found
            if topic["partitions"]
        }

    def create(self, partitions: Mapping[str, int], max_bytes: int | None) -> None:
        configs = {"max.message.bytes": str(max_bytes)} if max_bytes else {}
        topics = {name: {"num_partitions": n, "configs": configs} for name, n in partitions.items()}
        with self._covary_errors():
            for topic in self._client.create_topics(topics, raise_errors=False)["topics"]:
                _check(topic, errors.TopicAlreadyExistsError)

    def bounds(self, partitions: Collection[Partition]) -> dict[Partition, Bounds]:
        places = {partition: TopicPartition(*partition) for partition in partitions}
        with self._covary_errors():
            first, end = (
                self._client.list_partition_offsets(
                    dict.fromkeys(places.values(), spec), "read_uncommitted"
                )
                for spec in (OffsetSpec.EARLIEST, OffsetSpec.LATEST)
            )
        return {
            partition: Bounds(first[place].offset, end[place].offset, end[place].leader_epoch)
            for partition, place in places.items()
        }

    def epoch_ends(self, epochs: Mapping[Partition, int]) -> dict[Partition, int]:
        with self._covary_errors():
            return python_internals.epoch_ends(self._client, epochs)

    def commit(self, positions: Positions) -> None:
        offsets = {TopicPartition(*p): OffsetAndMetadata(at, "", -1) for p, at in positions.items()}
        python_internals.forget_coordinators(self._network)
        with self._covary_errors():
            for error in self._client.alter_group_offsets(self._settings.group, offsets).values():
                if error is not errors.NoError:
                    raise error()

    def close(self) -> None:
        self._client.close()


def _check(topic: dict[str, Any], harmless: type) -> None:
    error = errors.for_code(topic["error_code"])
    if error not in (errors.NoError, harmless):
        raise error(topic.get("error_message") or f"topic {topic['name']}")
