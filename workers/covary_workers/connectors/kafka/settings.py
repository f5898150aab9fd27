"""The `[kafka]` table of the config. Secrets are not settings: they come from the environment."""

import re
from typing import Annotated, Literal

from msgspec import Meta

from covary.errors import ConfigError
from covary.settings import Duration, Settings, seconds

PASSWORD_VARIABLE = "COVARY_KAFKA_PASSWORD"
KEY_PASSWORD_VARIABLE = "COVARY_KAFKA_KEY_PASSWORD"

BATCH_ROWS = 1024
"""Default rows in an Arrow batch. A round cannot split one, and a new model needs small rounds."""

_SERVER = re.compile(r"\s*(?:[\w.-]+|\[[0-9A-Fa-f:.]+\]):([0-9]{1,5})\s*")

_TopicName = Annotated[str, Meta(pattern=r"^[A-Za-z0-9._-]{1,249}$")]


class KafkaSettings(Settings, frozen=True, kw_only=True):
    """Where the brokers are, which topics to use, and how to connect."""

    servers: Annotated[str, Meta(description="HOST:PORT of a broker, or several with commas")] = (
        "127.0.0.1:9092"
    )
    features_topic: Annotated[_TopicName, Meta(description="Examples to score")] = "covary.features"
    labels_topic: Annotated[_TopicName, Meta(description="Their labels")] = "covary.labels"
    predictions_topic: Annotated[_TopicName, Meta(description="Scores, keyed by id")] = (
        "covary.predictions"
    )
    rejects_topic: Annotated[_TopicName, Meta(description="Unusable records")] = "covary.rejects"
    group: Annotated[
        str, Meta(min_length=1, description="The consumer group in which lag tools see progress")
    ] = "covary"
    partitions: Annotated[
        int, Meta(ge=1, le=4096, description="Partitions of a topic that has to be created")
    ] = 4
    start: Annotated[
        Literal["earliest", "latest"], Meta(description="Where a new state starts to read")
    ] = "earliest"
    skip_gaps: Annotated[
        bool, Meta(description="Go on past lost offsets or a recreated topic, rather than stop")
    ] = False
    batch_predictions: Annotated[
        bool, Meta(description="Publish predictions as Arrow batches, rather than as JSON")
    ] = False
    compression: Annotated[
        Literal["none", "gzip", "snappy", "lz4", "zstd"],
        Meta(description="How to compress what is published; any of them can be read"),
    ] = "none"
    max_record_bytes: Annotated[
        int,
        Meta(ge=1_000_000, le=2**24, description="The largest record to publish"),
    ] = 1_000_000
    client: Annotated[
        Literal["kafka-python", "confluent-kafka"],
        Meta(description="The client library; the faster confluent-kafka is an optional extra"),
    ] = "kafka-python"
    timeout: Annotated[Duration, Meta(description="How long a broker may take to answer")] = "5s"
    delivery_timeout: Annotated[
        Duration, Meta(description="How long a published record may go unacknowledged")
    ] = "30s"
    tls: Annotated[bool, Meta(description="Encrypt connections, and verify the brokers")] = False
    tls_ca_file: Annotated[
        str | None, Meta(description="PEM certificates to trust, in place of the system's")
    ] = None
    tls_cert_file: Annotated[
        str | None, Meta(description="The PEM certificate to show to brokers that ask for one")
    ] = None
    tls_key_file: Annotated[
        str | None, Meta(description=f"Its PEM key; a passphrase goes in {KEY_PASSWORD_VARIABLE}")
    ] = None
    sasl: Annotated[
        Literal["none", "PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512"],
        Meta(description="The SASL mechanism with which to log in"),
    ] = "none"
    username: Annotated[
        str | None, Meta(description=f"The SASL user; the password goes in {PASSWORD_VARIABLE}")
    ] = None

    def __post_init__(self) -> None:
        for server in self.servers.split(","):
            match = _SERVER.fullmatch(server)
            if not match or not 0 < int(match[1]) < 2**16:  # not quoted: it may hold a password
                raise ConfigError("kafka.servers must be HOST:PORT, or several with commas")
        if len(set(self.topics)) < len(self.topics):
            raise ConfigError("kafka's four topics must all have different names")
        if (self.tls_ca_file or self.tls_cert_file) and not self.tls:
            raise ConfigError("kafka.tls_ca_file and kafka.tls_cert_file need kafka.tls = true")
        if bool(self.tls_cert_file) != bool(self.tls_key_file):
            raise ConfigError("kafka.tls_cert_file and kafka.tls_key_file go together")
        if (self.sasl != "none") != bool(self.username):
            raise ConfigError("kafka.sasl and kafka.username go together")
        for name in ("timeout", "delivery_timeout"):
            if not 1 <= seconds(getattr(self, name)) <= 300:
                raise ConfigError(f"kafka.{name} must be from 1s to 5m")

    @property
    def topics(self) -> tuple[str, ...]:
        return self.features_topic, self.labels_topic, self.predictions_topic, self.rejects_topic
