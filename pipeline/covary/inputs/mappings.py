"""Chooses the mapping for a file, and applies it as on a topic."""

import dataclasses
from collections.abc import Callable

import pyarrow as pa
from msgspec.structs import asdict, replace

from covary.codec.mapping import MAPPED_ROLES, Mapper, name_of, parts_of, with_ids
from covary.codec.paths import Values
from covary.codec.presets import PRESETS, with_base, with_preset
from covary.inputs.base import WARNING, ParsedRows, Reading, shown
from covary.inputs.dates import DateReader
from covary.inputs.labels import LabelReader
from covary.settings.input import InputSettings

_MISP_TABLE = InputSettings(
    url="value", only={"to_ids": (1, True, "True", "TRUE"), "type": ("url", "domain", "hostname")}
)

Has = Callable[[str], bool]
"""Whether a file's first records have a path."""


def choose_mapping(reading: Reading, has: Has, own_url: bool, mixed: bool = False) -> InputSettings:
    """The user's, if it fits the file; or else a well-known log's, unless rows have an `own_url`.

    In a `mixed` log, the first records may all be of kinds that have no URL.
    """
    options = reading.options
    given = InputSettings(**asdict(options.label_input if reading.wants_labels else options.input))

    def fits(mapping: InputSettings) -> bool:
        marked = mapping.preset and all(map(has, PRESETS[mapping.preset].marks))
        return bool(marked and mixed) or any(map(has, parts_of(with_preset(mapping).url)[:2]))

    if given.url or given.preset:
        if "url" not in options.columns:
            if fits(given):
                return with_preset(given)
            reading.note(f"{WARNING}has no field where the mapping has the URL, so it is not used")
        given = InputSettings(keep=given.keep, features=given.features)
    if not own_url and "url" not in options.columns:
        if all(map(has, ("to_ids", "type", "value"))):
            return with_base(given, _MISP_TABLE)
        for name, known in PRESETS.items():
            if all(map(has, known.marks)) and fits(replace(given, preset=name)):
                return with_preset(replace(given, preset=name))
    return given


class FileMapper:
    """Flags overrule the mapping. It tells the user what it takes from where."""

    def __init__(self, reading: Reading, mapping: InputSettings, has: Has) -> None:
        for role, name in reading.options.columns.items():
            if role in MAPPED_ROLES and (name == "none" or has(name)):
                mapping = replace(mapping, **{role: None if name == "none" else name})
        labels = None if mapping.bad or mapping.good else LabelReader(reading).read
        mapper = Mapper(mapping, labels, DateReader(reading.options.date_order).read)
        given = reading.options.input.given or reading.options.label_input.given
        self._mapper, self._numbers_links = mapper, not reading.wants_labels
        self.paths, self.read, self.features = mapper.paths, mapper.read, mapping.features
        if replace(mapping, url=None, **dict.fromkeys(MAPPED_ROLES)).given or given:
            _describe(reading, mapping, has)  # or else the columns' chooser has said it all

    def apply(self, rows: ParsedRows, fields: dict[str, Values]) -> ParsedRows:
        """`rows` has one for each record, with whatever columns have been read already."""
        mapped = self._mapper.map(fields, rows.columns, rows.problems, len(rows.lines))
        columns, owners = mapped.columns, mapped.owners
        if self._numbers_links:  # rows with no id are numbered later
            columns = with_ids(mapped, lambda: pa.nulls(len(owners), pa.string()))
        return dataclasses.replace(
            rows,
            columns=columns,
            lines=rows.lines[owners],
            record=lambda at: rows.record(owners[at]),
            problems=mapped.problems,
            left_out=mapped.left_out,
        )


def _describe(reading: Reading, mapping: InputSettings, has: Has) -> None:
    def listing(paths: tuple[str, ...]) -> list[str]:
        found = ([shown(it) for it in path.split("|") if has(it)] for path in paths)
        return [" or ".join(some) for some in found if some]

    said = [f"{PRESETS[mapping.preset].title} records"] if mapping.preset else []
    settings = {role: getattr(mapping, role) for role in ("url", *MAPPED_ROLES, "features")}
    for role, setting in (settings | {"context": mapping.keep}).items():
        if not isinstance(setting, int) and (found := listing(parts_of(setting))):
            said.append(f"{role} from {' and '.join(found)}")
    if said:
        reading.note("; ".join(said))
    given = reading.options.input
    wanted = () if reading.wants_labels else (*given.features, *(given.keep or ()))
    for path in wanted:
        if not has(path):
            reading.note(f"{WARNING}has no field {shown(name_of(path))}, which [input] names")
