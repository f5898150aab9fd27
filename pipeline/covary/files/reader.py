"""Reads users' files as batches of examples or labels."""

import csv
import gzip
import itertools
import json
import random
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import pyarrow as pa

from covary.batches import EXAMPLES, LABELS
from covary.errors import InputError
from covary.files.options import ReadOptions
from covary.messages import Reject


class Chunk(NamedTuple):
    batch: pa.RecordBatch
    rejects: list[Reject]


def read_examples(inputs: Sequence[str], options: ReadOptions) -> Iterator[Chunk]:
    return _chunks(inputs, options, EXAMPLES)


def read_labels(inputs: Sequence[str], options: ReadOptions) -> Iterator[Chunk]:
    return _chunks(inputs, options, LABELS)


def _chunks(inputs: Sequence[str], options: ReadOptions, schema: pa.Schema) -> Iterator[Chunk]:
    rows = _rows(inputs)
    if options.shuffle is not None:
        held = list(rows)
        random.Random(options.shuffle).shuffle(held)
        rows = iter(held)
    while some := list(itertools.islice(rows, 2048)):
        yield Chunk(pa.RecordBatch.from_pylist(some, schema), [])


def _rows(inputs: Sequence[str]) -> Iterator[dict[str, Any]]:
    for given in inputs:
        name, label = (given[:-2], given[-1]) if given[-2:] in ("=0", "=1") else (given, None)
        if not Path(name).exists():
            raise InputError(f"{name}: no such file")
        for path in sorted(Path(name).iterdir()) if Path(name).is_dir() else [Path(name)]:
            with (gzip.open if path.suffix == ".gz" else open)(path, "rt") as lines:
                for number, row in enumerate(_parse(path.suffixes, lines), 1):
                    row["id"] = str(row.get("id") or f"{path.name}:{number}")
                    word = row.get("label", label)
                    row["label"] = None if word in (None, "") else int(float(word) > 0)
                    row["time"] = None
                    yield row


def _parse(suffixes: list[str], lines: Any) -> Iterator[dict[str, Any]]:
    if ".csv" in suffixes:
        yield from csv.DictReader(lines)
    elif ".jsonl" in suffixes:
        yield from map(json.loads, lines)
    elif ".svm" in suffixes:
        for line in lines:
            label, *pairs = (word.split(":") for word in line.split())
            indices, values = [int(p[0]) for p in pairs], [float(p[1]) for p in pairs]
            yield {"label": label[0], "indices": indices, "values": values}
    else:
        yield from ({"url": line.strip()} for line in lines)
