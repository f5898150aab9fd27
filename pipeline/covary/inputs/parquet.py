"""Parquet: a table like any other, or one in the layout of the messages."""

import functools
from collections.abc import Iterator
from typing import IO

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from covary.batches import EXAMPLES
from covary.codec.checks import BAD_INDEX, Columns, Problems, cells, floats
from covary.errors import InputError
from covary.inputs.base import CHUNK_BYTES, CHUNK_ROWS, ParsedRows, Reading, shown
from covary.inputs.columns import CONTENT
from covary.inputs.encoding import encoding_of
from covary.inputs.objects import VECTORS, ObjectReader
from covary.inputs.table import SAMPLE_ROWS, Table
from covary.inputs.unpacking import ByteStream, ExpansionLimit
from covary.inputs.url_list import is_url

_STEP = 64
"""Rows decoded at once. It is small, since a dictionary can give every row one huge cell."""


def read_parquet(reading: Reading, stream: ByteStream) -> Iterator[ParsedRows]:
    with stream.random_access() as file:
        try:
            yield from _read(reading, file)
        except (pa.ArrowException, OSError, UnicodeError) as error:
            raise InputError(f"cannot be read as Parquet: {error!s:.200}") from error


def _read(reading: Reading, file: IO[bytes]) -> Iterator[ParsedRows]:
    table, objects, first = None, None, 1
    for batch in _batches(file):
        lines = np.arange(first, first + len(batch))
        first += len(batch)
        if objects or (table is None and _has_links(batch)):
            objects = objects or ObjectReader(reading)
            records = [msgspec.json.encode(row, enc_hook=str) for row in batch.to_pylist()]
            yield objects.convert(records, ParsedRows({}, lines, records.__getitem__))
            continue
        while any(map(pa.types.is_struct, batch.schema.types)):
            batch = batch.flatten()
        columns = [column.combine_chunks() for column in batch.columns]
        named = list(zip(batch.schema.names, columns, strict=True))
        vectors = {n: c for n, c in named if n in VECTORS and pa.types.is_nested(c.type)}
        named = [(name, column) for name, column in named if not pa.types.is_nested(column.type)]
        if table is None:
            samples = [_as_text(column[:SAMPLE_ROWS]).fill_null("") for _, column in named]
            names, texts = [name for name, _ in named], [cells.to_pylist() for cells in samples]
            table = Table(reading, names, texts, vectors=bool(vectors))
        problems = Problems()
        typed = {table.roles.get("time"): pa.types.is_timestamp}
        typed |= dict.fromkeys(table.features, pa.types.is_floating)
        used = {at: named[at][1] for at in table.used}
        used = {
            at: c if at in typed and typed[at](c.type) else _as_text(c) for at, c in used.items()
        }
        rows = ParsedRows(
            _vectors(vectors, problems), lines, functools.partial(_row, used), problems
        )
        yield table.convert(used, rows)


def _has_links(batch: pa.Table) -> bool:
    """Whether it has lists of links, for which a table has no place, and no other content."""
    while any(map(pa.types.is_struct, batch.schema.types)):
        batch = batch.flatten()

    lists = (pc.list_flatten(it) for it in batch.columns if pa.types.is_list(it.type))
    cells = (cell for it in lists for cell in it[:5].to_pylist())
    has_content = {*CONTENT, *VECTORS} & {name.lower() for name in batch.schema.names}
    return not has_content and any(isinstance(cell, str) and is_url(cell) for cell in cells)


def _batches(file: IO[bytes]) -> Iterator[pa.Table]:
    size = file.seek(0, 2)
    parquet = pq.ParquetFile(
        file, buffer_size=1 << 20, pre_buffer=False, page_checksum_verification=True
    )
    groups = map(parquet.metadata.row_group, range(parquet.num_row_groups))
    ExpansionLimit(lambda: size).add(sum(group.total_byte_size for group in groups))
    held, held_bytes = [], 0
    for batch in parquet.iter_batches(_STEP, use_threads=False):
        batch.validate(full=True)
        held.append(batch)
        held_bytes += batch.get_total_buffer_size()
        if len(held) * _STEP >= CHUNK_ROWS or held_bytes >= CHUNK_BYTES:
            yield pa.Table.from_batches(held)
            held, held_bytes = [], 0
    if held:
        yield pa.Table.from_batches(held)


def _as_text(column: pa.Array) -> pa.Array:
    if pa.types.is_timestamp(column.type):  # casting a named zone needs a database of zones
        column = column.cast(pa.timestamp(column.type.unit))
    try:
        return pc.utf8_trim_whitespace(column.cast(pa.string()))
    except (pa.ArrowInvalid, pa.ArrowNotImplementedError):  # bytes that are not UTF-8, a UUID
        return pa.array(map(_cell_text, column.to_pylist()), pa.string())


def _cell_text(value: object) -> str | None:
    if isinstance(value, bytes):  # without a line feed, a last accent looks like cut-off UTF-8
        return value.decode(encoding_of(value + b"\n"), "replace")
    return None if value is None else str(value)


def _vectors(columns: Columns, problems: Problems) -> Columns:
    found = {}
    for name, column in columns.items():
        kind = EXAMPLES.field(name).type
        try:
            if name == "indices":
                column = column.cast(pa.list_(column.type.value_type))
                indices = floats(cells(column).cast(pa.float64(), safe=False))
                problems.flag_cells(column, ~(indices >= 0) | (indices % 1 != 0), BAD_INDEX)
            found[name] = column.cast(kind, safe=False)
        except (pa.ArrowException, AttributeError):
            raise InputError(f"the column {shown(name)} is {column.type}, not {kind}") from None
    return found


def _row(columns: dict[int, pa.Array], at: int) -> str:
    return ",".join(_as_text(column[at : at + 1])[0].as_py() or "" for column in columns.values())
