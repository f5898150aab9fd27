"""JSON records to a batch.

Each record is parsed alone, so none can run into its neighbour, but from a loop in C. Python
touches a single record only if it is unusual.
"""

from codecs import BOM_UTF8
from collections.abc import Sequence
from operator import attrgetter
from typing import Any

import msgspec
import numpy as np
import pyarrow as pa

from covary.batches import EXAMPLES, LABELS
from covary.codec.checks import (
    BAD_INDEX,
    Columns,
    Decoded,
    Problems,
    parse_times,
    times_of,
    usable_rows,
)
from covary.limits import MAX_DEPTH, MAX_RECORD_BYTES, too_deep


class _Message(msgspec.Struct, gc=False):
    """Looser than `messages.Label`: 1.0 and true are labels, and ranges are checked by column."""

    id: str | int | None = None
    url: str | None = None
    label: float | bool | None = None
    time: str | float | None = None
    source: str | None = None
    weight: float | None = None


class _Label(_Message, gc=False):
    scope: str | None = None
    retract: bool | None = None


class _Example(_Message, gc=False):
    html: str | None = None
    text: str | None = None
    features: dict[str, float] | None = None
    indices: list[int] | None = None
    values: list[float] | None = None


_LABEL, _EXAMPLE = msgspec.json.Decoder(_Label), msgspec.json.Decoder(_Example)


def decode_examples(records: Sequence[bytes | None]) -> Decoded:
    """
    >>> batch, kept, problems = decode_examples([b'{"id": 6}', b'{"id": 7, "url": "a.example"}'])
    >>> batch["id"].to_pylist(), kept.tolist(), problems
    (['7'], [1], [(0, 'content: an example needs a url, html, text, features or indices')])
    """
    return _decode(records, _EXAMPLE, EXAMPLES)


def decode_labels(records: Sequence[bytes | None]) -> Decoded:
    return _decode(records, _LABEL, LABELS)


def _decode(
    records: Sequence[bytes | None], decoder: msgspec.json.Decoder, schema: pa.Schema
) -> Decoded:
    problems = Problems()
    messages = _parse(_within_limits(records, problems), decoder, problems)
    columns: Columns = {}
    for field in schema:
        values = list(map(attrgetter(field.name), messages))
        if values and (values[0] is not None or values.count(None) < len(values)):
            columns[field.name] = _column(field, values, problems)
    return usable_rows(schema, len(messages), columns, problems)


def _within_limits(records: Sequence[bytes | None], problems: Problems) -> list[bytes]:
    """The records, with an empty object in place of any that must not reach the parser."""
    safe = [record or b"" for record in records]
    sizes = np.fromiter(map(len, safe), np.int64, len(safe))
    problems.flag(sizes == 0, "syntax: the record is empty")
    problems.flag(sizes > MAX_RECORD_BYTES, f"limit: over {MAX_RECORD_BYTES >> 20} MiB")
    for position in np.flatnonzero(sizes > 2 * MAX_DEPTH).tolist():
        if position not in problems and too_deep(safe[position]):
            problems[position] = f"limit: nested over {MAX_DEPTH} deep"
    for position in problems:
        safe[position] = b"{}"
    return safe


def _parse(records: list[bytes], decoder: msgspec.json.Decoder, problems: Problems) -> list[Any]:
    """One message for each record; a blank one where it does not parse."""
    messages: list[Any] = []
    remaining = iter(records)
    while len(messages) < len(records):
        try:
            messages.extend(map(decoder.decode, remaining))  # keeps those before a failure
        except (msgspec.DecodeError, UnicodeError):
            position = len(messages)
            try:
                messages.append(decoder.decode(records[position].removeprefix(BOM_UTF8)))
            except (msgspec.DecodeError, UnicodeError) as error:
                kind = "shape" if isinstance(error, msgspec.ValidationError) else "syntax"
                problems[position] = f"{kind}: {error!s:.200}"
                messages.append(decoder.type())
    return messages


def _column(field: pa.Field, values: list[Any], problems: Problems) -> pa.Array:
    match field.name:
        case "id":
            return _ids(values, problems)
        case "time":
            return _times(values, problems)
        case "indices":
            return _indices(values, problems)
        case "label":
            return pa.array(values, pa.float64())
    return pa.array(values, field.type)


def _ids(values: list[Any], problems: Problems) -> pa.Array:
    if int in set(map(type, values)):
        for position, value in enumerate(values):
            if isinstance(value, int):
                if value.bit_length() > 128:
                    problems.setdefault(position, "id: an integer id is over 128 bits")
                    value = 0
                values[position] = str(value)
    return pa.array(values, pa.string())


def _times(values: list[Any], problems: Problems) -> pa.Array:
    kinds = set(map(type, values))
    if {str, float} <= kinds:
        return parse_times(values, problems)
    return times_of(pa.array(values, pa.string() if str in kinds else pa.float64()), problems)


def _indices(values: list[Any], problems: Problems) -> pa.Array:
    kind = EXAMPLES.field("indices").type
    try:
        return pa.array(values, kind)
    except (OverflowError, pa.ArrowInvalid):
        for position, indices in enumerate(values):
            if indices and not 0 <= min(indices) <= max(indices) < 2**64:
                problems.setdefault(position, BAD_INDEX)
                values[position] = None
        return pa.array(values, kind)
