"""Which settings a stored state binds."""

from collections.abc import Mapping
from typing import Any

import msgspec

from covary.errors import ConfigError
from covary.settings.learner import FIXED
from covary.settings.novelty import MUST_MATCH
from covary.settings.pipeline import PipelineSettings

MODEL_KEYS = (
    "features.bits",
    *(f"learner.{name}" for name in FIXED),
    *(f"novelty.{name}" for name in MUST_MATCH),
)
STATE_KEYS = (*MODEL_KEYS, "join.key")


def bound(settings: Mapping[str, Any], keys: tuple[str, ...]) -> dict[str, Any]:
    return {key: settings[key.partition(".")[0]][key.partition(".")[2]] for key in keys}


def check_fit(
    stored: PipelineSettings, wanted: PipelineSettings, keys: tuple[str, ...], place: object
) -> None:
    before, now = (bound(msgspec.to_builtins(settings), keys) for settings in (stored, wanted))
    for key in keys:
        if before[key] != now[key] and not (key == "learner.name" and now[key] in stored.learners):
            raise ConfigError(
                f"{key} is {now[key]!r}, but the state in {place} was made with {before[key]!r}: "
                "put it back, or start another state"
            )
