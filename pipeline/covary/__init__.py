"""Online learning for URL and page feeds whose labels arrive late.

The names in `__all__` are the library's public surface. Its modules are not.
"""

import importlib
from typing import TYPE_CHECKING, Any

from covary.errors import ConfigError, CovaryError, InputError, StateError, UnavailableError

if TYPE_CHECKING:
    from covary.api.classifier import Classifier
    from covary.api.model import Model
    from covary.api.pca import BudgetedKernelPCA, OnlineKernelPCA, OnlinePCA
    from covary.api.transformer import HashingFeaturiser

__all__ = [
    "BudgetedKernelPCA",
    "Classifier",
    "ConfigError",
    "CovaryError",
    "HashingFeaturiser",
    "InputError",
    "Model",
    "OnlineKernelPCA",
    "OnlinePCA",
    "StateError",
    "UnavailableError",
]

_MODULES = {"Classifier": "classifier", "HashingFeaturiser": "transformer", "Model": "model"}


def __getattr__(name: str) -> Any:
    """Import on first use, so that commands start quickly and scikit-learn stays optional."""
    if name not in __all__:
        raise AttributeError(f"module 'covary' has no attribute {name!r}")
    try:
        return getattr(importlib.import_module(f"covary.api.{_MODULES.get(name, 'pca')}"), name)
    except ModuleNotFoundError as error:
        if error.name != "sklearn":
            raise
        raise ImportError(f"covary.{name} needs scikit-learn: install the sklearn extra") from error


def __dir__() -> list[str]:
    return __all__
