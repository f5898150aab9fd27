"""Turns JSON records into examples, by rewriting each as a message for the topics' own decoder."""

from collections import Counter
from typing import Any

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from covary.codec import decode_examples
from covary.codec.checks import Columns, Problems
from covary.inputs.base import NoExamplesError, Reading
from covary.inputs.columns import CONTENT, choose_columns
from covary.inputs.dates import DateReader
from covary.inputs.labels import LabelReader, label_terms
from covary.inputs.options import ROLES
from covary.inputs.table import SAMPLE_ROWS
from covary.inputs.url_list import is_url
from covary.limits import MAX_DEPTH, too_deep

VECTORS = ("features", "indices", "values")

_LABEL_TERMS = ("scope", "retract")
_DOCUMENTS = ("html", "text")
_FLAT = msgspec.json.Decoder(dict[str, str | int | float | bool | None])
_NO_ID = "\0"  # stands in for a missing id, which the decoder would reject
_MOST_KEYS = 2000  # only the commonest keys can get a role; the rest can only be features


class ObjectReader:
    def __init__(self, reading: Reading) -> None:
        self._reading = reading
        self._labels = LabelReader(reading.options)
        self._dates = DateReader(reading.options.date_order)
        self._keys: dict[str, str] = {}  # from a message's field to the record's
        self._not_features: set[str] | None = None  # None unless other keys are features
        self._messages = False  # whether the records can be decoded as they are

    def convert(self, records: list[bytes], problems: Problems) -> Columns:
        if self._messages:
            batch, _, faults = decode_examples(records)
            if not faults:
                return _filled(batch)
        objects = [_parse(record, at, problems) for at, record in enumerate(records)]
        if not any(objects):
            problems.flag(np.ones(len(objects)), "content: the record is empty")
            return {}
        if not self._keys:
            self._choose_fields([found for found in objects if found])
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
        return columns

    def _choose_fields(self, objects: list[dict[str, Any]]) -> None:
        options = self._reading.options
        counts = Counter(key for found in objects for key in found)
        vectors = any(key in counts for key in VECTORS[:2])
        are_messages = "id" in counts and (vectors or any(key in counts for key in CONTENT))
        names = [key for key, _ in counts.most_common(_MOST_KEYS) if key not in VECTORS]
        sample = objects[:SAMPLE_ROWS]
        cells = [[_text(found[name]) or "" for found in sample if name in found] for name in names]
        roles, features = choose_columns(self._reading, names, cells, vectors or are_messages)
        if features and len(objects) == 1 and "label" not in roles:
            raise NoExamplesError("holds one JSON object, with no URL, HTML, text or features")
        roles.pop("clock", None)
        self._keys = {role: names[at] for role, at in roles.items()}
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


def _parse(record: bytes, at: int, problems: Problems) -> dict[str, Any]:
    """A record's fields, with nested ones named `outer.inner`. A bare string is a URL."""
    try:
        return _FLAT.decode(record)  # a flat record needs no check of its depth
    except (msgspec.DecodeError, UnicodeError):
        pass
    if too_deep(record):
        problems[at] = f"limit: nested over {MAX_DEPTH} deep"
        return {}
    try:
        found = msgspec.json.decode(record)
    except (msgspec.DecodeError, UnicodeError) as error:
        problems[at] = f"syntax: {error!s:.200}"
        return {}
    if isinstance(found, dict):
        return _flattened(found) if dict in map(type, found.values()) else found
    if isinstance(found, str) and is_url(found):
        return {"url": found}
    problems[at] = "shape: a record must be an object or a URL"
    return {}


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
        if isinstance(value, dict) and (prefix or key not in (*ROLES, *VECTORS)):
            flat |= _flattened(value, f"{prefix}{key}."[:256])
        else:
            flat[prefix + key] = value
    return flat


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
