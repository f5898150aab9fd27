"""Turns the columns of a table into examples, whatever format held them."""

import re

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from covary.codec.checks import Columns, Problems, floats
from covary.codec.links import whole_urls
from covary.codec.paths import Values, first_given
from covary.codec.presets import with_base
from covary.inputs.base import ParsedRows, Reading, flag_rows
from covary.inputs.columns import INDICATOR_NAMES, choose_columns, plain_name, usual_kind
from covary.inputs.dates import DateReader, are_serials
from covary.inputs.labels import MISSING, LabelReader, label_terms
from covary.inputs.mappings import FileMapper, choose_mapping
from covary.inputs.numbers import NumberReader
from covary.inputs.url_list import is_url
from covary.settings.input import InputSettings

SAMPLE_ROWS = 200
"""How many rows decide what the columns are."""

_EMPTY = pa.array([""])
_ABSENT = pa.array({form for word in MISSING for form in (word, word.upper(), word.title())})
_ABSENT_NUMBER = _ABSENT.filter(pc.not_equal(pc.utf8_lower(_ABSENT), "nan"))
_MAIL = re.compile(r"[^/@]+@[^/]+")
_NULL = pa.scalar(None, pa.string())


class Table:
    def __init__(
        self,
        reading: Reading,
        names: list[str] | None,
        samples: list[list[str]],
        *,
        separator: str = "",
        vectors: bool = False,
        own: InputSettings | None = None,
    ) -> None:
        """`own` is the mapping of a format that has one."""
        self._names = [
            names[at] if names and names[at] else str(at + 1) for at in range(len(samples))
        ]
        self._at = {name: at for at, name in reversed(list(enumerate(self._names)))}
        mapping = choose_mapping(reading, self._has, bool(own) or "url" in self._at)
        if own and not mapping.url and "url" not in reading.options.columns:
            mapping = with_base(mapping, own)
        self.roles, self.features = choose_columns(reading, names, samples, vectors, mapping)
        self._mapper = FileMapper(reading, mapping, self._has) if mapping.given else None
        mapped = (
            [at for path in self._mapper.paths for at in self._find(path)] if self._mapper else []
        )
        self.used = [*self.roles.values(), *self.features, *mapped]
        self._mapped_kinds = {at: usual_kind(samples[at]) for at in mapped}
        self._kinds = {at: usual_kind(samples[at]) for at in self.features}
        self.numeric = [at for at in self.features if self._kinds[at] == "number"]
        self._labels = LabelReader(reading)
        self._numbers = NumberReader(reading.options.decimal, separator)
        serials = "time" in self.roles and are_serials(samples[self.roles["time"]])
        self._dates = DateReader(reading.options.date_order, serials)

    def convert(self, columns: dict[int, pa.Array], rows: ParsedRows) -> ParsedRows:
        """Columns hold trimmed text; features and weights may be numbers, and times timestamps."""
        size = len(rows.lines)
        rows.columns = self._by_role(columns, size, rows.problems) | rows.columns
        if not self._mapper:
            return rows
        fields = {
            path: first_given(
                (self._values(columns[at], at, path, rows.problems) for at in self._find(path)),
                size,
            )
            for path in self._mapper.paths
        }
        return self._mapper.apply(rows, fields)

    def _find(self, path: str) -> list[int]:
        return [self._at[name] for name in map(str.strip, path.split("|")) if name in self._at]

    def _has(self, path: str) -> bool:
        return bool(self._find(path))

    def _values(self, cells: pa.Array, at: int, path: str, problems: Problems) -> Values:
        """As a JSON record would have them: a feature's cells are numbers if the first ones are."""
        cells = _nulled(cells.cast(pa.string()), _ABSENT)
        if self._mapper and path in self._mapper.features:
            if self._mapped_kinds[at] == "empty":
                self._mapped_kinds[at] = usual_kind(cells.drop_null()[:SAMPLE_ROWS].to_pylist())
            if self._mapped_kinds[at] == "number":
                cells = self._numbers.read([path], cells, problems)
        return cells.to_pylist()

    def _by_role(self, columns: dict[int, pa.Array], size: int, problems: Problems) -> Columns:
        found = {
            role: _nulled(columns[at], _EMPTY if role in ("id", "html", "text") else _ABSENT)
            for role, at in self.roles.items()
            if role != "label"
        }
        if (clock := found.pop("clock", None)) is not None:
            day = found["time"].cast(pa.string())
            found["time"] = pc.coalesce(pc.binary_join_element_wise(day, clock, " "), day)
        if (paths := found.pop("path", None)) is not None:
            found["url"] = whole_urls(found["url"], paths, None)
        if "url" in found and found["url"].type == pa.string():
            found["url"] = self._checked_urls(found["url"], problems)
        found |= label_terms(found, problems)
        if "time" in found:
            found["time"] = self._dates.read(found["time"], problems)
        if "weight" in found:
            found["weight"] = self._numbers.read(["weight"], found["weight"], problems)
        if "label" in self.roles:
            found["label"] = self._labels.read(columns[self.roles["label"]], problems)
        if self.features:
            found["features"] = self._feature_maps(columns, size, problems)
        return found

    def _checked_urls(self, urls: pa.Array, problems: Problems) -> pa.Array:
        if plain_name(self._names[self.roles["url"]]) in INDICATOR_NAMES:
            # Such a column mixes kinds, and a mail address would be read as its provider's site.
            others = [bool(it and (_MAIL.fullmatch(it) or not is_url(it))) for it in urls.tolist()]
            reason = "content: {} is not a URL or a domain"
            flag_rows(problems, pa.array(others, pa.bool_()), reason, urls)
        wild = pc.starts_with(urls, "*.")
        return pc.if_else(wild, pc.utf8_slice_codeunits(urls, 2), urls) if wild.true_count else urls

    def _feature_maps(
        self, columns: dict[int, pa.Array], size: int, problems: Problems
    ) -> pa.Array:
        """A number is the value of `name`; any other cell is the feature `name=cell`."""
        numeric: dict[pa.DataType, list[int]] = {}
        values = np.full((len(self.features), size), np.nan)  # NaN where a cell is empty
        key_at = np.repeat(np.arange(len(self.features)), size).reshape(values.shape)
        names = [self._names[at][:256] for at in self.features]
        keys, count = [pa.array(names, pa.string())], len(names)
        for place, at in enumerate(self.features):
            if self._kinds[at] == "empty":
                seen = _nulled(columns[at], _ABSENT).drop_null()[:SAMPLE_ROWS]
                self._kinds[at] = usual_kind(seen.cast(pa.string()).to_pylist())
            if self._kinds[at] == "number":
                numeric.setdefault(columns[at].type, []).append(place)
            else:
                cells = _nulled(columns[at], _ABSENT).cast(pa.string())
                values[place, cells.is_valid().to_numpy(zero_copy_only=False)] = 1
                key_at[place] = count + np.arange(size)
                keys.append(pc.binary_join_element_wise(names[place], cells, "="))
                count += size
        for places in numeric.values():  # end to end, as a call for each of many columns is slow
            cells = pa.concat_arrays([columns[self.features[place]] for place in places])
            some = [names[place] for place in places]
            numbers = self._numbers.read(some, _nulled(cells, _ABSENT_NUMBER), problems)
            values[places] = floats(numbers).reshape(len(places), size)
        empty = np.isnan(values.T)
        present = ~empty & (values.T != 0)
        offsets = np.concatenate([[0], present.sum(axis=1).cumsum()]).astype(np.int32)
        found = pa.concat_arrays(keys).take(key_at.T[present]), values.T[present]
        return pa.MapArray.from_arrays(offsets, *found, mask=pa.array(empty.all(axis=1)))


def _nulled(cells: pa.Array, absent: pa.Array) -> pa.Array:
    if cells.type != pa.string():
        return cells
    short = pc.binary_length(cells).to_numpy(zero_copy_only=False) <= 4  # saves hashing long cells
    return pc.if_else(pc.is_in(cells, absent), _NULL, cells) if short.any() else cells
