"""Everything in Covary that is a process: actors, the coordinator, Kafka and the commands.

The names in `__all__` are its public surface. Its modules are not.
"""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from covary_workers.connectors.kafka.publisher import Publisher
    from covary_workers.connectors.kafka.settings import KafkaSettings

__all__ = ["KafkaSettings", "Publisher"]


def __getattr__(name: str) -> Any:
    """Import on first use, so that commands start quickly."""
    if name not in __all__:
        raise AttributeError(f"module 'covary_workers' has no attribute {name!r}")
    return getattr(importlib.import_module("covary_workers.connectors.kafka.publisher"), name)
