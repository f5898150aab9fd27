"""The overrides in force, as `covary override list` gives them."""

from typing import Literal

from msgspec import UNSET, Struct, UnsetType

from covary.model import overrides as model


class Overrides(Struct, frozen=True):
    """Each rule's action. The last two kinds are left out if there is no such rule."""

    url: dict[str, Literal["allow", "block"]]
    domain: dict[str, Literal["allow", "block"]]
    prefix: dict[str, Literal["allow", "block"]] | UnsetType = UNSET
    range: dict[str, Literal["allow", "block"]] | UnsetType = UNSET


def actions_of(it: model.Overrides) -> Overrides:
    return Overrides(it.url, it.domain, it.prefix or UNSET, it.range or UNSET)
