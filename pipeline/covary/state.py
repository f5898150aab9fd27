"""State as named Arrow tables: what each stateful part hands to a snapshot."""

import hashlib

import pyarrow as pa

State = dict[str, pa.Table]
"""Tables by name. A name is a file name: lower-case words, digits, `-` and `.`.

The tables share no memory that their owner changes, since they are written while it goes on.
"""


def nest(prefix: str, state: State) -> State:
    return {f"{prefix}.{name}": table for name, table in state.items()}


def unnest(prefix: str, state: State) -> State:
    head = f"{prefix}."
    return {name.removeprefix(head): t for name, t in state.items() if name.startswith(head)}


def state_hash(state: State) -> str:
    """A digest of the values alone, whatever their layout in memory. Columns hold no nulls."""
    digest = hashlib.sha256()
    for name, table in sorted(state.items()):
        for title, column in zip(table.column_names, table.columns, strict=True):
            digest.update(f"{name}/{title}/{len(column)}".encode())
            array = column.combine_chunks()
            while pa.types.is_nested(array.type):
                digest.update(array.value_lengths().to_numpy().astype("<i8").tobytes())
                array = array.flatten()
            values = array.to_numpy(zero_copy_only=False)
            digest.update(repr(values.tolist()).encode() if values.dtype == object else values.data)
    return digest.hexdigest()
