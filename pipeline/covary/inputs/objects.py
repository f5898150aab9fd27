"""Turns JSON records into examples, by rewriting each as a message for the topics' own decoder."""

import functools
import re
from collections import Counter
from typing import Any

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from msgspec.structs import replace

from covary.codec import decode_examples
from covary.codec.checks import Columns, Problems
from covary.codec.context import contexts_of
from covary.codec.mapping import MAPPED_ROLES
from covary.codec.paths import PathReader, is_blank
from covary.codec.presets import PRESETS
from covary.inputs.base import NoExamplesError, ParsedRows, Reading, shown
from covary.inputs.columns import CONTENT, choose_columns
from covary.inputs.dates import DateReader
from covary.inputs.indicators import indicators, kind_of_feed
from covary.inputs.labels import LabelReader, label_terms
from covary.inputs.mappings import FileMapper, choose_mapping
from covary.inputs.options import ROLES
from covary.inputs.table import SAMPLE_ROWS
from covary.inputs.url_list import is_url
from covary.limits import MAX_DEPTH, too_deep
from covary.settings.input import InputSettings

VECTORS = ("features", "indices", "values")

_LABEL_TERMS = ("scope", "retract")
_CONTEXT = PathReader(["context"])
_WRAPPERS = [key for known in PRESETS.values() for key in known.wrappers]
_DOCUMENTS = ("html", "text")
_FLAT = msgspec.json.Decoder(dict[str, str | int | float | bool | None])
_HEARTBEAT = re.compile(rb'[^\[]{0,80}"message_type":\s*"heartbeat"')  # certstream's
_NO_ID = "\0"  # stands in for a missing id, which the decoder would reject
_MOST_KEYS = 2000  # only the commonest keys can get a role; the rest can only be features


class ObjectReader:
    def __init__(self, reading: Reading) -> None:
        self._reading = reading
        self._labels = LabelReader(reading)
        self._dates = DateReader(reading.options.date_order)
        self._keys: dict[str, str] = {}  # from a message's field to the record's
        self._not_features: set[str] | None = None  # None unless other keys are features
        self._messages = False  # whether the records can be decoded as they are
        self._are_messages = False
        self._mapping = InputSettings()
        self._mapper: FileMapper | None = None
        self._feed: str | None = None  # the kind of threat feed
        self._started = self._rows_read = False

    def convert(self, records: list[bytes], rows: ParsedRows) -> ParsedRows:
        """Fill in `rows`, which has a line for each record, or make others."""
        if not self._started:
            if records and all(map(_HEARTBEAT.match, records)):  # they show nothing of the rest
                return ParsedRows({}, rows.lines[:0], rows.record, left_out=len(records))
            self._start(records)
        if self._feed:
            return _indicator_rows(records, rows)
        if not self._mapping.url:
            rows.columns = self._columns(records, rows.problems)
        if not self._mapper:
            return rows
        return self._mapper.apply(rows, self._mapper.read(records, rows.problems))

    def _start(self, records: list[bytes]) -> None:
        """Choose how to read the file, from the first records that can be parsed."""
        reading = self._reading
        if not (sample := [found for it in records if (found := _parse(it, 0, Problems()))]):
            return
        self._started = True
        own_url = any(isinstance(found.get("url"), str) for found in sample)
        if not (own_url or "url" in reading.options.columns):
            feeds = (kind_of_feed(_decoded(it, 0, Problems())) for it in records[:SAMPLE_ROWS])
            self._feed = next(filter(None, feeds), None)
        if self._feed:
            return reading.note(self._feed)

        @functools.cache
        def has(path: str) -> bool:
            return not is_blank(PathReader([path], _WRAPPERS).read(records, Problems())[path])

        labelled = any("label" in found for found in sample)
        mapping = choose_mapping(reading, has, own_url, mixed=not labelled)
        flag = reading.options.columns.get("url")
        if flag and not any(flag in found for found in sample) and has(flag):  # inside a list
            mapping = replace(mapping, url=flag)
        if not mapping.url:
            mapping = self._choose_fields(sample, mapping)
        elif labelled and mapping.label is None:
            mapping = replace(mapping, label="label")
        for role, name in reading.options.columns.items() if mapping.url else ():
            if name != "none" and not (has(name) or self._keys or reading.shares_flags):
                raise NoExamplesError(f"has no field {shown(name)} for --{role}-column")
        if mapping.given:
            self._mapping, self._mapper = mapping, FileMapper(reading, mapping, has)

    def _columns(self, records: list[bytes], problems: Problems) -> Columns:
        if self._messages and self._rows_read:  # the first ones show how labels are written
            batch, _, faults = decode_examples(records)
            if not faults:
                return _filled(batch)
        self._rows_read = True
        objects = [_parse(record, at, problems) for at, record in enumerate(records)]
        if not any(objects):
            problems.flag(np.ones(len(objects)), "content: the record is empty")
            return {}
        messages = [self._message(found) for found in objects]
        labels = pa.array([_text(message.pop("label", None)) for message in messages], pa.string())
        dates = [
            m.pop("time") or None if isinstance(m.get("time"), str) else None for m in messages
        ]
        fields = set[str]().union(*messages)
        terms = {
            name: pa.array([_text(m.pop(name, None)) or None for m in messages], pa.string())
            for name in fields.intersection(_LABEL_TERMS)
        }
        documents = {name: _taken_out(messages, name) for name in _DOCUMENTS if name in fields}

        batch, kept, faults = decode_examples(list(map(msgspec.json.encode, messages)))
        if faults:
            places = np.full(len(records), -1)
            places[kept] = np.arange(len(kept))
            batch = batch.take(pa.array(places, mask=places < 0))
            problems |= dict(faults) | problems
        columns = _filled(batch) | label_terms(terms, problems)
        columns |= {name: column for name, column in documents.items() if name in columns}
        columns["id"] = pc.if_else(pc.equal(batch["id"], _NO_ID), None, batch["id"])
        if any(dates):
            written = self._dates.read(pa.array(dates, pa.string()), problems)
            columns["time"] = pc.coalesce(batch["time"], written)
        if any(self._keys.get("label") in found for found in objects):
            columns["label"] = self._labels.read(labels, problems)
        if self._are_messages and any(k.startswith("context.") for it in objects for k in it):
            columns["context"] = contexts_of(_CONTEXT.read(records, Problems())["context"])
        return columns

    def _choose_fields(
        self, objects: list[dict[str, Any]], mapping: InputSettings
    ) -> InputSettings:
        """Returns the mapping, with the fields added if the URLs are in lists or in two parts."""
        options = self._reading.options
        counts = Counter(key for found in objects for key in found)
        vectors = any(key in counts for key in VECTORS[:2])
        are_messages = "id" in counts and (vectors or any(key in counts for key in CONTENT))
        names = [key for key, _ in counts.most_common(_MOST_KEYS) if key not in VECTORS]
        sample = objects[:SAMPLE_ROWS]
        cells = [[_cell(found[name]) for found in sample if name in found] for name in names]
        roles, features = choose_columns(
            self._reading, names, cells, vectors or are_messages, mapping
        )
        if features and len(objects) == 1 and "label" not in roles:
            raise NoExamplesError("holds one JSON object, with no URL, HTML, text or features")
        roles.pop("clock", None)
        self._keys = {role: names[at] for role, at in roles.items()}
        self._are_messages = are_messages
        url = tuple(self._keys[role] for role in ("url", "path") if role in roles)
        if url[1:] or (url and any(isinstance(found.get(url[0]), list) for found in objects)):
            lists = (it for found in objects if isinstance(it := found.get(url[0]), list))
            if any(isinstance(item, dict) for items in lists for item in items[:1]):
                url = ("|".join(f"{url[0]}.{key}" for key in ("url", "href", "link")),)
            chosen = {role: self._keys[role] for role in MAPPED_ROLES if role in roles}
            return replace(mapping, url=url, **chosen)
        if features:
            unused = set(names) - {names[at] for at in features}
            self._not_features = unused | set(options.ignore_columns)
        else:  # a field of a message counts wherever in the file it first appears
            taken = {*options.columns, *options.ignore_columns, *self._keys.values()}
            own = {field: field for field in (*ROLES, *VECTORS) if field not in taken}
            if self._reading.wants_labels:
                own |= {name: name for name in _LABEL_TERMS if name not in counts}
            self._keys = own | self._keys
        plain = self._keys == {field: field for field in (*ROLES, *VECTORS)}
        self._messages = are_messages and plain and not options.bad_labels + options.good_labels
        return mapping

    def _message(self, found: dict[str, Any]) -> dict[str, Any]:
        message = {field: found[key] for field, key in self._keys.items() if key in found}
        id, weight = message.get("id"), message.get("weight")
        if id in (None, ""):
            message["id"] = _NO_ID
        elif isinstance(id, float) and id.is_integer() and abs(id) < 2**53:
            message["id"] = int(id)
        if isinstance(weight, str):
            message["weight"] = _number(weight) if weight else None
        if self._reading.wants_labels:
            message = {k: v for k, v in message.items() if k not in VECTORS} | {"text": ""}
        elif self._not_features is not None:
            skip = self._not_features
            pairs = (_feature(key, value) for key, value in found.items() if key not in skip)
            message["features"] = {name: value for name, value in pairs if value}
        return message


def _indicator_rows(records: list[bytes], rows: ParsedRows) -> ParsedRows:
    found: list[tuple[int, str | None, str | None]] = []
    problems, left_out = Problems(), 0
    for at, record in enumerate(records):
        for some in indicators(_decoded(record, at, rows.problems)):
            found += [(at, *indicator) for indicator in some]
            left_out += not some
        if at in rows.problems:
            problems[len(found)] = rows.problems[at]
            found.append((at, None, None))
    owners, urls, scopes = map(list, zip(*found, strict=True)) if found else ([], [], [])
    columns = {"url": pa.array(urls, pa.string()), "scope": pa.array(scopes, pa.string())}
    return ParsedRows(
        columns, rows.lines[owners], lambda at: rows.record(owners[at]), problems, left_out
    )


def _parse(record: bytes, at: int, problems: Problems) -> dict[str, Any]:
    try:
        return _FLAT.decode(record)  # a flat record needs no check of its depth
    except (msgspec.DecodeError, UnicodeError):
        found = _decoded(record, at, problems)
    if not (fields := _fields(found)) and not isinstance(found, dict):
        problems.setdefault(at, "shape: a record must be an object or a URL")
    return fields


def _decoded(record: bytes, at: int, problems: Problems) -> Any:
    if too_deep(record):
        problems[at] = f"limit: nested over {MAX_DEPTH} deep"
        return None
    try:
        return msgspec.json.decode(record)
    except (msgspec.DecodeError, UnicodeError) as error:
        problems[at] = f"syntax: {error!s:.200}"
        return None


def _fields(found: Any) -> dict[str, Any]:
    """A record's fields, with nested ones named `outer.inner`. A bare string is a URL."""
    if isinstance(found, dict):
        return _flattened(found) if dict in map(type, found.values()) else found
    return {"url": found} if isinstance(found, str) and is_url(found) else {}


def _taken_out(messages: list[dict[str, Any]], name: str) -> pa.Array:
    """Take a field's strings, leaving "" behind, so that long pages are not encoded again."""
    strings = [value if isinstance(value := m.get(name), str) else None for m in messages]
    for message, string in zip(messages, strings, strict=True):
        if string:
            message[name] = ""
    return pa.array(strings, pa.string())


def _flattened(found: dict[str, Any], prefix: str = "") -> dict[str, Any]:
    flat: dict[str, Any] = {}
    for key, value in found.items():
        if isinstance(value, dict) and (prefix or key not in VECTORS):
            flat |= _flattened(value, f"{prefix}{key}."[:256])
        else:
            flat[prefix + key] = value
    return flat


def _cell(value: Any) -> str:
    """A list of links is judged by its first."""
    is_list = isinstance(value, list) and all(isinstance(item, str) for item in value[:1])
    if is_list and (not value or is_url(value[0])):
        return value[0] if value else ""
    return _text(value) or ""


def _text(value: Any) -> str | None:
    if value is None or isinstance(value, str):
        return value and value.strip()
    return msgspec.json.encode(value)[:100].decode(errors="ignore")


def _number(text: str) -> float | str:
    try:
        return float(text)
    except ValueError:
        return text


def _feature(key: str, value: Any) -> tuple[str, Any]:
    if isinstance(value, str):
        value = _number(value.strip())
    if isinstance(value, str):
        return f"{key}={value}", int(bool(value))
    return key, int(value) if isinstance(value, bool) else value


def _filled(batch: pa.RecordBatch) -> Columns:
    return {name: batch[name] for name in batch.schema.names if batch[name].null_count < len(batch)}
