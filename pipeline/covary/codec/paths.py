"""Reaches into JSON records by dotted paths, a column at a time."""

from collections.abc import Iterable, Sequence
from itertools import accumulate
from typing import Any

import msgspec

from covary.codec.checks import Problems
from covary.codec.decode import parse, within_limits

Values = list[Any]
"""One for each record; None where it has none."""


class PathReader:
    """Parses only the keys that some paths start with, which is far faster than parsing all.

    >>> records = [b'{"a.b": 1}', b'{"a": {"b": 2}}', b'{"a": [{"b": 3}, {"b": 4}]}', b'{"c": 5}']
    >>> PathReader(["a.b|c"]).read(records, Problems())["a.b|c"]
    [1, 2, [3, 4], 5]
    """

    def __init__(self, paths: Iterable[str], wrappers: Sequence[str] = ()) -> None:
        self._paths = {path: [each.strip() for each in path.split("|")] for path in paths}
        starts = (key for some in self._paths.values() for each in some for key, _ in _cuts(each))
        self._keys, self._wrappers = list(dict.fromkeys([*wrappers, *starts])), wrappers
        self._decoder = msgspec.json.Decoder(struct_of(self._keys))

    def read(self, records: Sequence[bytes | None], problems: Problems) -> dict[str, Values]:
        parsed = parse(within_limits(records, problems), self._decoder, problems)
        size = len(parsed)
        values = zip(*map(msgspec.structs.astuple, parsed), strict=True)
        columns = zip(self._keys, values, strict=bool(parsed))
        top = {key: list(column) for key, column in columns if not is_blank(column)}
        for wrapper in self._wrappers:
            if inner := top.get(wrapper):
                for key in self._keys:
                    top[key] = first_given([top.get(key), _children(inner, key)], size)
        return {
            path: first_given(
                (_below(top[key], rest) for it in some for key, rest in _cuts(it) if key in top),
                size,
            )
            for path, some in self._paths.items()
        }


def struct_of(keys: Sequence[str]) -> type[msgspec.Struct]:
    """A struct with these JSON keys, each of any type and left out if it is None."""
    names = {f"field{number}": key for number, key in enumerate(keys)}
    fields = [(name, Any, None) for name in names]
    return msgspec.defstruct("Record", fields, rename=names, omit_defaults=True, gc=False)


def is_blank(values: Sequence[Any]) -> bool:
    return not values or (values[0] is None and values.count(None) == len(values))


def _cuts(path: str) -> list[tuple[str, str]]:
    """Each first key that a path may have, with the rest: a key may itself hold dots."""
    keys = accumulate(path.split("."), "{}.{}".format)
    return [(key, path[len(key) + 1 :]) for key in keys]


def _below(values: Values, path: str) -> Values:
    if not path or is_blank(values):
        return values
    found = (_below(_children(values, key), rest) for key, rest in _cuts(path))
    return first_given(found, len(values))


def _children(values: Values, key: str) -> Values:
    return [v.get(key) if type(v) is dict else (v and _of_items(v, key)) or None for v in values]


def _of_items(value: Any, key: str) -> Values:
    found: Values = []
    for item in value if type(value) is list else ():
        if type(item) is dict and (child := item.get(key)) is not None:
            found += child if type(child) is list else [child]
    return found


def first_given(columns: Iterable[Values | None], size: int) -> Values:
    found: Values = []
    for column in columns:
        if column and not is_blank(column):
            if found:
                column = [
                    b if a is None or a == "" else a for a, b in zip(found, column, strict=True)
                ]
            found = column
            if all(found):
                break
    return found or [None] * size
