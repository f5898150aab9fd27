"""The `[input]` and `[label_input]` tables: where other people's records keep each field."""

from typing import Annotated, Literal

from msgspec import Meta

from covary.settings import Settings

Path = Annotated[str, Meta(min_length=1, max_length=256)]
"""Keys with dots between them. Of several paths with `|` between them, the first that is there."""

MAX_KEPT = 16
LOGIN_VARIABLE = "COVARY_REGISTRY_LOGIN"

_SCHEMES = ("http://", "https://")

Preset = Literal["zeek", "suricata", "ecs", "ocsf", "certstream"]
# With no comma, so that `--set input.url=host,path` is a list.
_One = Annotated[str, Meta(pattern="^[^,]{1,256}$")]
_Parts = _One | Annotated[tuple[Path, ...], Meta(min_length=1, max_length=3)]
_Value = str | int | bool
_Values = Annotated[tuple[_Value, ...], Meta(max_length=100)]


class MappingSettings(Settings, frozen=True):
    url: Annotated[
        _Parts | None,
        Meta(description="The field with the URL or a list of links; or [host, path, query]"),
    ] = None
    id: Annotated[
        _Parts | None, Meta(description="The field with the id, or those that make it")
    ] = None
    time: Annotated[Path | None, Meta(description="The field with the event's time")] = None
    source: Annotated[Path | None, Meta(description="The field that names the source")] = None
    label: Annotated[
        Path | Literal[0, 1] | None,
        Meta(description="The field with the label; or 1 if all records are bad, 0 if good"),
    ] = None
    bad: Annotated[_Values, Meta(description="That field's bad values, if not 1 and true")] = ()
    good: Annotated[_Values, Meta(description="Its good values, if not 0, -1 and false")] = ()
    only: Annotated[
        dict[Path, _Value | _Values],
        Meta(description='Take only records with these values; "*" is any, and "" is none'),
    ] = {}  # noqa: RUF012 (msgspec makes a new one each time)

    @property
    def given(self) -> bool:
        return self != type(self)()


class InputSettings(MappingSettings, frozen=True):
    preset: Annotated[
        Preset | None, Meta(description="A ready mapping, which the other keys add to or overrule")
    ] = None
    keep: Annotated[
        Annotated[tuple[Path, ...], Meta(max_length=MAX_KEPT)] | None,
        Meta(description="Fields to copy to the prediction's context. Unset: the preset's"),
    ] = None
    features: Annotated[
        tuple[Path, ...],
        Meta(max_length=256, description="Fields to learn from. A string is a category"),
    ] = ()
    registry: Annotated[
        str | None,
        Meta(description="A schema registry's address, for Avro and JSON Schema on either topic"),
    ] = None

    def __post_init__(self) -> None:
        address = self.registry
        if address is not None and ("@" in address or not address.startswith(_SCHEMES)):
            raise ValueError(
                f"registry must start with http:// or https://; a login goes in {LOGIN_VARIABLE}"
            )


class LabelInputSettings(MappingSettings, frozen=True):
    def __post_init__(self) -> None:
        if self.url and self.label is None:
            raise ValueError("label must name a field, or be 1 if every record is bad")
