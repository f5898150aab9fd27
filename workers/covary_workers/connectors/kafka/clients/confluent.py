"""The protocols of `base`, implemented with confluent-kafka."""

import base64
import contextlib
import logging
import math
import time
import uuid
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from functools import partial
from itertools import groupby
from operator import countOf, itemgetter
from typing import Any

import confluent_kafka as ck
from confluent_kafka import KafkaError, KafkaException, TopicPartition
from confluent_kafka.admin import AdminClient, NewTopic, OffsetSpec
from msgspec.structs import replace

from covary.partitions import Partition, Positions
from covary.settings import seconds
from covary_workers.connectors.kafka import security
from covary_workers.connectors.kafka.clients import base, library
from covary_workers.connectors.kafka.clients.base import Bounds, Fetched, Header, Topic
from covary_workers.connectors.kafka.settings import KafkaSettings
from covary_workers.connectors.kafka.tokens import tokens

_DENIALS = {
    KafkaError.TOPIC_AUTHORIZATION_FAILED,
    KafkaError.GROUP_AUTHORIZATION_FAILED,
    KafkaError.CLUSTER_AUTHORIZATION_FAILED,
    KafkaError.POLICY_VIOLATION,
}
_REFUSALS = {*_DENIALS, KafkaError._AUTHENTICATION, KafkaError.TOPIC_EXCEPTION}
_LOST = {KafkaError._AUTO_OFFSET_RESET, KafkaError._LOG_TRUNCATION}
_TRANSIENT = {
    KafkaError.UNKNOWN_TOPIC_OR_PART,
    KafkaError._UNKNOWN_PARTITION,
    KafkaError._UNKNOWN_TOPIC,
}

Message: Any = ck.Message  # untyped: its methods return None only for errors, which we filter out

_logger = logging.getLogger("confluent_kafka")
_logger.addHandler(logging.NullHandler())  # librdkafka would otherwise write to standard error


class _TokenCallback:
    """While the token server is down, librdkafka shows an expired token, and is refused."""

    def __init__(self, settings: KafkaSettings, failures: list[KafkaError]) -> None:
        self._tokens, self._extensions = tokens(settings), settings.oauth_extensions
        self._failures = failures
        self.expires = self._tokens.current().expires

    def __call__(self, _: object) -> tuple[str, float, str, dict[str, str]]:
        value, self.expires = self._tokens.current()
        self._failures.clear()
        return value, self.expires, "covary", self._extensions


class _ConfluentClient:
    def __init__(self, settings: KafkaSettings, kind: type, options: dict[str, object]) -> None:
        self._settings = settings
        self._timeout = seconds(settings.timeout)
        # Why connections failed. A callback bound to `self` would keep the client alive.
        self._failures: list[KafkaError] = []
        self._client: Any = None
        self._token: _TokenCallback | None = None
        users = {name.replace("_", "."): value for name, value in settings.client_options.items()}
        options = self._options() | options | users
        with self._covary_errors():
            try:
                self._client = kind(options)
            except KafkaException as error:
                if users and error.args[0].code() == KafkaError._INVALID_ARG:
                    raise base.bad_option(settings, error.args[0].str()) from None
                raise

    def _options(self) -> dict[str, object]:
        settings, failures, refused_at = self._settings, self._failures, -math.inf

        def note(error: KafkaError) -> None:
            nonlocal refused_at
            if error.code() in _REFUSALS:
                failures[:], refused_at = [error], time.monotonic()
            # A refusal says more than the disconnections around it.
            elif error.code() != KafkaError._ALL_BROKERS_DOWN and (
                time.monotonic() > refused_at + seconds(settings.timeout)
            ):
                failures[:] = [error]

        options: dict[str, object] = {
            "bootstrap.servers": settings.servers,
            "client.id": "covary",
            "reconnect.backoff.max.ms": base.RECONNECT_MS,
            "security.protocol": security.protocol(settings),
            "allow.auto.create.topics": False,
            "enable.metrics.push": False,
            "error_cb": note,
            "logger": _logger,
        }
        if settings.tls:
            security.tls_context(settings)  # for its clearer errors
            options["ssl.ca.location"] = settings.tls_ca_file
            options["ssl.certificate.location"] = settings.tls_cert_file
            options["ssl.key.location"] = settings.tls_key_file
            options["ssl.key.password"] = security.key_password() or None
        if settings.sasl != "none":
            options["sasl.mechanism"] = settings.sasl
        if settings.sasl == "OAUTHBEARER":
            options["oauth_cb"] = self._token = _TokenCallback(settings, failures)
        elif settings.sasl != "none":
            options["sasl.username"] = settings.username
            options["sasl.password"] = security.password()
        return {name: value for name, value in options.items() if value is not None}

    def _error(self, error: KafkaError) -> Exception:
        if self._token and self._token.expires < time.time():
            return base.unavailable(self._settings, "our token expired before it could be renewed")
        if self._failures and error.code() in (KafkaError._TIMED_OUT, KafkaError._TRANSPORT):
            error = self._failures[0]
        if error.code() in _REFUSALS:
            return base.refused(self._settings, error.str(), denied=error.code() in _DENIALS)
        return base.unavailable(self._settings, error.str())

    @contextlib.contextmanager
    def _covary_errors(self) -> Iterator[None]:
        try:
            yield
        except KafkaException as error:
            self._run_callbacks()
            raise self._error(error.args[0]) from None

    def _run_callbacks(self) -> None:
        if self._client is not None:
            with contextlib.suppress(KafkaException):  # a fatal error: the next call raises it too
                self._client.poll(0)


class Consumer(_ConfluentClient):
    def __init__(self, settings: KafkaSettings) -> None:
        self._throttled_until = until = [-math.inf]

        def throttled(event: Any) -> None:
            if event.throttle_time:
                until[0] = max(until[0], time.monotonic() + event.throttle_time)

        options = {
            "throttle_cb": throttled,
            "group.id": settings.group,  # required, but never joined
            "auto.offset.reset": "error",
            "enable.auto.commit": False,
            "isolation.level": "read_committed",
            "check.crcs": True,
            "fetch.wait.max.ms": base.FETCH_WAIT_MS,
            "fetch.queue.backoff.ms": 10,
            "max.partition.fetch.bytes": base.FETCH_BYTES,
            "fetch.max.bytes": 8 * base.FETCH_BYTES,
            "queued.max.messages.kbytes": 8 * base.FETCH_BYTES // 1024,
        }
        super().__init__(settings, ck.Consumer, options)
        self._assigned: set[Partition] = set()
        self._lost: list[Partition] = []

    def _run_callbacks(self) -> None:
        """Do nothing: a consumer's `poll` would also consume a record."""

    def start(self, positions: Positions) -> None:
        self.drop(positions.keys() & self._assigned)
        with self._covary_errors():
            places = [TopicPartition(*partition, at) for partition, at in positions.items()]
            self._client.incremental_assign(places)
        self._assigned.update(positions)

    def drop(self, partitions: Collection[Partition]) -> None:
        places = [TopicPartition(*partition) for partition in partitions]
        if places:
            with self._covary_errors():
                self._client.resume(places)  # a pause would outlast the assignment
                self._client.incremental_unassign(places)
        self._assigned.difference_update(partitions)
        self._lost = [partition for partition in self._lost if partition not in partitions]

    def pause(self, partition: Partition, paused: bool) -> None:
        with self._covary_errors():
            (self._client.pause if paused else self._client.resume)([TopicPartition(*partition)])

    def poll(self, wait: float, *, caught_up: bool = False) -> list[Fetched]:
        if self._lost:
            raise base.OffsetsLostError(self._lost)
        with self._covary_errors():
            first = self._client.poll(wait)  # `consume` would wait until it had its full number
            polled = [] if first is None else [first, *self._client.consume(base.POLL_RECORDS, 0)]
        if any(map(Message.error, polled)):
            polled = [message for message in polled if self._is_record(message)]
        if self._lost and not polled:
            raise base.OffsetsLostError(self._lost)
        # Records come in runs from one partition, and `map` keeps Python out of the loops.
        fetched, start = [], 0
        places = zip(map(Message.topic, polled), map(Message.partition, polled), strict=True)
        for place, same in groupby(places):
            run = polled[start : (start := start + countOf(same, place))]
            offsets, values = list(map(Message.offset, run)), list(map(Message.value, run))
            timestamps = list(map(itemgetter(1), map(Message.timestamp, run)))
            columns = offsets, timestamps, values, _headers(run)
            fetched.append(Fetched(Partition(*place), *columns, run[-1].leader_epoch()))
        return fetched

    def _is_record(self, message: Any) -> bool:
        error = message.error()
        if error and error.code() in _LOST:
            self._lost.append(Partition(message.topic(), message.partition()))
        elif error and error.code() not in _TRANSIENT:
            raise self._error(error)
        return not error

    def progress(self, partition: Partition) -> tuple[int, int | None]:
        with self._covary_errors():
            [place] = self._client.position([TopicPartition(*partition)])
            _, end = self._client.get_watermark_offsets(place, cached=True)
        return place.offset, None if end < 0 else end

    def throttled_until(self) -> float:
        return self._throttled_until[0]

    def bounds(self, partition: Partition) -> Bounds:
        with self._covary_errors():
            found = self._client.get_watermark_offsets(TopicPartition(*partition), self._timeout)
        if found is None:
            raise base.unavailable(self._settings, "it did not answer in time")
        return Bounds(*found)

    def close(self) -> None:
        self._client.close()


class Producer(_ConfluentClient):
    def __init__(self, settings: KafkaSettings) -> None:
        self._delivery_seconds = seconds(settings.delivery_timeout)
        undelivered: list[KafkaError] = []
        self._undelivered = undelivered

        def report(error: KafkaError | None, _: object) -> None:
            if error and not undelivered:
                undelivered.append(error)

        options = {
            "enable.idempotence": True,
            "acks": "all",
            "partitioner": "murmur2_random",  # as kafka-python and Java do
            "sticky.partitioning.linger.ms": 0,
            "compression.type": settings.compression,
            "batch.size": base.BATCH_BYTES,
            "linger.ms": base.LINGER_MS,
            "message.max.bytes": settings.max_record_bytes + base.RECORD_OVERHEAD,
            "queue.buffering.max.kbytes": base.SEND_BYTES // 1024,
            "delivery.timeout.ms": round(1000 * self._delivery_seconds),
            "delivery.report.only.error": True,
            "on_delivery": report,
        }
        super().__init__(settings, ck.Producer, options)

    def send(
        self,
        topic: str,
        keys: Iterable[bytes | None],
        values: Sequence[bytes],
        headers: list[Header],
    ) -> None:
        produce = (
            partial(self._client.produce, headers=headers) if headers else self._client.produce
        )
        self._check(0)
        with self._covary_errors():
            for value, key in zip(values, keys, strict=False):
                while True:
                    try:
                        produce(topic, value, key)
                        break
                    except BufferError:
                        self._check(0.01)

    def flush(self) -> None:
        deadline = time.monotonic() + self._delivery_seconds + self._timeout
        with self._covary_errors():
            while self._client.flush(0.1) and not self._undelivered:
                if time.monotonic() > deadline:
                    raise base.undelivered(self._settings, "it was not acknowledged in time")
        self._check(0)

    def _check(self, wait: float) -> None:
        with self._covary_errors():  # a fatal error is raised from here, and reaches no callback
            self._client.poll(wait)
        if self._undelivered:
            raise base.undelivered(self._settings, self._undelivered[0].str())

    def close(self) -> None:
        self._client.purge(blocking=False)
        self._run_callbacks()
        self._client = None


class Admin(_ConfluentClient):
    def __init__(self, settings: KafkaSettings) -> None:
        super().__init__(settings, AdminClient, {})

    def topics(self, names: Collection[str]) -> dict[str, Topic]:
        wanted = ck.TopicCollection(list(names))
        answers = self._client.describe_topics(wanted, request_timeout=self._timeout)
        found = self._results(answers, KafkaError.UNKNOWN_TOPIC_OR_PART)
        return {
            name: Topic(
                _identity(topic.topic_id),
                len(topic.partitions),
                tuple(it.id for it in topic.partitions if it.leader is None or it.leader.id < 0),
            )
            for name, topic in found.items()
        }

    def create(self, partitions: Mapping[str, int], max_bytes: int | None) -> None:
        config = {"max.message.bytes": str(max_bytes)} if max_bytes else {}
        topics = [NewTopic(name, count, config=config) for name, count in partitions.items()]
        answers = self._client.create_topics(topics, request_timeout=self._timeout)
        self._results(answers, KafkaError.TOPIC_ALREADY_EXISTS)

    def bounds(self, partitions: Collection[Partition]) -> dict[Partition, Bounds]:
        first = self._offsets(partitions, OffsetSpec.earliest())
        end = self._offsets(partitions, OffsetSpec.latest())
        return {p: Bounds(first[p].offset, end[p].offset, end[p].leader_epoch) for p in partitions}

    def epoch_ends(self, epochs: Mapping[Partition, int]) -> dict[Partition, int]:
        """librdkafka has no call for this. It is needed only after an election."""
        settings = replace(self._settings, client="kafka-python", client_options={})
        with contextlib.closing(library(settings).Admin(settings)) as admin:
            return admin.epoch_ends(epochs)

    def commit(self, positions: Positions) -> None:
        places = [TopicPartition(*partition, at) for partition, at in positions.items()]
        group = ck.ConsumerGroupTopicPartitions(self._settings.group, places)
        answers = self._client.alter_consumer_group_offsets([group], request_timeout=self._timeout)
        for place in self._results(answers)[self._settings.group].topic_partitions:
            if place.error:
                raise self._error(place.error)

    def close(self) -> None:
        self._client = None

    def _offsets(self, partitions: Collection[Partition], spec: object) -> dict[Partition, Any]:
        answers = self._client.list_offsets(
            {TopicPartition(*partition): spec for partition in partitions},
            isolation_level=ck.IsolationLevel.READ_UNCOMMITTED,
            request_timeout=self._timeout,
        )
        return {Partition(p.topic, p.partition): r for p, r in self._results(answers).items()}

    def _results(self, answers: dict[Any, Any], harmless: int | None = None) -> dict[Any, Any]:
        results = {}
        with self._covary_errors():
            for key, answer in answers.items():
                try:
                    results[key] = answer.result()
                except KafkaException as error:
                    if error.args[0].code() != harmless:
                        raise
        self._run_callbacks()
        return results


def _headers(messages: list[Any]) -> list[Sequence[Header] | None]:
    """Each message's headers, or None if one's name is not UTF-8, which brokers allow."""
    found: list[Sequence[Header] | None] = []
    rest = map(Message.headers, messages)  # ask once: a retry would give a corrupt list
    while len(found) < len(messages):
        try:
            found.extend(rest)
        except (UnicodeError, SystemError):
            found.append(None)
    return found


def _identity(topic_id: object) -> str:
    """The topic id as kafka-python writes it, so that a state can move between clients."""
    identity = uuid.UUID(bytes=base64.urlsafe_b64decode(f"{topic_id}=="))
    return str(identity) if identity.int else ""
