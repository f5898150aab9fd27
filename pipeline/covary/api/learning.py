"""What the Python classifiers share."""

from collections.abc import Iterable, Mapping
from typing import Any

import msgspec
import numpy as np

from covary.errors import ConfigError, InputError
from covary.learners.catalogue import make_learner
from covary.settings.learner import LearnerSettings


def learner_settings(name: str, settings: Mapping[str, Any]) -> LearnerSettings:
    given = {key: v.item() if isinstance(v, np.generic) else v for key, v in settings.items()}
    try:
        return msgspec.convert(given | {"name": name}, LearnerSettings)
    except msgspec.ValidationError as error:
        raise ConfigError(str(error).replace("`$.", "`")) from None


def is_missing(value: Any) -> bool:
    """None, or what a data frame has in its place: NaN, NA or NaT."""
    if isinstance(value, float | np.floating):
        return bool(np.isnan(value))
    return value is None or type(value).__name__ in ("NAType", "NaTType")


def named_features(items: Iterable[tuple[Any, Any]]) -> list[tuple[str, float]]:
    """A string is a category, and a missing value gives no feature."""
    return [_feature(name, value) for name, value in items if not is_missing(value)]


def _feature(name: Any, value: Any) -> tuple[str, float]:
    if isinstance(value, str):
        return f"{name}={value}", 1.0
    try:
        return str(name), float(value)
    except (TypeError, OverflowError):
        raise InputError(f"feature {name!r} is neither a string nor a finite number") from None


class PortableLearner:
    """A learner that is pickled and copied by its state, which holds only the touched features."""

    def __init__(self, settings: LearnerSettings, bits: int) -> None:
        self.settings, self.bits = settings, bits
        self.learner = make_learner(settings, bits)

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.settings, self.bits), self.learner.state()

    def __setstate__(self, state: Any) -> None:
        self.learner.load(state)
