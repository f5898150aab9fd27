"""Where a pipeline's records come from, and where its predictions go."""

import contextlib
import functools
from typing import NamedTuple

from covary.stream.log import Catalogue, Log, Outlet
from covary_workers.file_log import FileLog
from covary_workers.file_outlet import FileOutlet
from covary_workers.hosts import Connect
from covary_workers.kafka.settings import KafkaSettings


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
    from covary_workers.kafka.catalogue import KafkaCatalogue

    connect = functools.partial(_connect, settings)
    return Topics(KafkaCatalogue(settings), connect, settings.features_topic, settings.labels_topic)


def _connect(settings: KafkaSettings) -> tuple[Log, Outlet]:
    from covary_workers.kafka.log import KafkaLog
    from covary_workers.kafka.outlet import KafkaOutlet

    with contextlib.ExitStack() as on_failure:
        log = on_failure.enter_context(contextlib.closing(KafkaLog(settings)))
        outlet = KafkaOutlet(settings)
        on_failure.pop_all()
    return log, outlet
