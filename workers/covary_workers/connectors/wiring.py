"""Where a pipeline's records come from, and where its predictions go."""

import contextlib
import functools
from typing import NamedTuple

from covary.stream.source import Catalogue, Log, Outlet
from covary_workers.actors.shard import Connect
from covary_workers.connectors.files.sink import FileOutlet
from covary_workers.connectors.files.source import FileLog
from covary_workers.connectors.kafka.settings import KafkaSettings


class Topics(NamedTuple):
    """A feed with no end. Each shard reads some partitions, and publishes its own predictions."""

    catalogue: Catalogue
    connect: Connect
    features: str
    labels: str


class Files(NamedTuple):
    """A feed that ends. The coordinator reads it, and writes the predictions in order."""

    catalogue: FileLog
    outlet: FileOutlet


Feed = Topics | Files


def kafka_topics(settings: KafkaSettings) -> Topics:
    from covary_workers.connectors.kafka.source import KafkaCatalogue

    connect = functools.partial(_connect, settings)
    return Topics(KafkaCatalogue(settings), connect, settings.features_topic, settings.labels_topic)


def _connect(settings: KafkaSettings) -> tuple[Log, Outlet]:
    from covary_workers.connectors.kafka.log import KafkaLog
    from covary_workers.connectors.kafka.sink import KafkaOutlet

    with contextlib.ExitStack() as on_failure:
        log = on_failure.enter_context(contextlib.closing(KafkaLog(settings)))
        outlet = KafkaOutlet(settings)
        on_failure.pop_all()
    return log, outlet
