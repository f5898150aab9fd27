"""kafka-python and confluent-kafka, each behind the protocols in `base`."""

import importlib
from typing import cast

from covary.errors import ConfigError
from covary_workers.connectors.kafka.clients.base import Library
from covary_workers.connectors.kafka.settings import KafkaSettings


def library(settings: KafkaSettings) -> Library:
    module = "python" if settings.client == "kafka-python" else "confluent"
    try:
        return cast(Library, importlib.import_module(f"{__name__}.{module}"))
    except ModuleNotFoundError as error:
        if error.name != "confluent_kafka":
            raise
        raise ConfigError(
            "kafka.client is confluent-kafka, which needs Covary's confluent extra"
        ) from None
