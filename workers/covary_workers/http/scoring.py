"""Scores for callers outside the stream, from the newest snapshot and on threads of their own."""

import asyncio
import logging
from concurrent.futures import ThreadPoolExecutor

import msgspec
import pyarrow as pa

from covary.codec import decode_examples, encode_predictions
from covary.errors import InputError, StateError, StoreError
from covary.limits import MAX_DEPTH, too_deep
from covary.model.scorer import SnapshotScorer
from covary.snapshots.formats import Manifest
from covary.snapshots.store import Store

MAX_EXAMPLES = 1000
MAX_EXPLAINED = 50

_STALE_SECONDS = 60  # behind the newest snapshot; past this a caller waits for the new model
_Fields = dict[str, msgspec.Raw]
_BODY = msgspec.json.Decoder(_Fields | list[_Fields])


class Scoring:
    """Holds no model until it is first asked. Use it from one event loop."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._scorer: SnapshotScorer | None = None
        self._loading: asyncio.Task[None] | None = None
        self._loaded_for = ""
        self._thread = ThreadPoolExecutor(1, "covary-score")  # a model has scratch space

    async def score(self, body: bytes, tokens: int, newest: Manifest) -> bytes:
        """A prediction for an example, or a list for a list, each with `tokens` top tokens."""
        scorer = await self._current(newest)
        return await asyncio.wrap_future(self._thread.submit(_score, scorer, body, tokens))

    async def _current(self, newest: Manifest) -> SnapshotScorer:
        while self._loaded_for < newest.folder:  # folders sort by round
            if not self._loading or self._loading.done():
                self._loading = asyncio.create_task(self._load(newest))
            if self._scorer and _will_do(self._scorer.manifest, newest):
                break
            await asyncio.shield(self._loading)
        if not self._scorer:
            self._loaded_for = ""
            raise StoreError("no snapshot can be read; the pipeline's log says why")
        return self._scorer

    async def _load(self, newest: Manifest) -> None:
        try:
            self._scorer = await asyncio.to_thread(SnapshotScorer.open, self._store)
        except StateError as error:
            logging.getLogger("covary").warning("/score cannot load the newest model: %s", error)
        self._loaded_for = newest.folder


def _will_do(held: Manifest, newest: Manifest) -> bool:
    """A model may be a little old, but not from before an operator's command."""
    same = held.progress.controls == newest.progress.controls
    return same and newest.time - held.time < _STALE_SECONDS


def _score(scorer: SnapshotScorer, body: bytes, tokens: int) -> bytes:
    examples, single = _examples(body, MAX_EXPLAINED if tokens else MAX_EXAMPLES)
    if not len(examples):
        return b"[]"
    predictions = scorer.predict(examples)
    if tokens:
        at = predictions.schema.get_field_index("tokens")
        field = predictions.schema.field(at)
        weighty = [
            sorted(scorer.explain(examples.slice(i, 1)), key=lambda token: -abs(token[1]))[:tokens]
            for i in range(len(examples))
        ]
        predictions = predictions.set_column(at, field, pa.array(weighty, field.type))
    lines = encode_predictions(predictions)
    return lines[0] if single else b"[" + b",".join(lines) + b"]"


def _examples(body: bytes, limit: int) -> tuple[pa.RecordBatch, bool]:
    """An example with no id gets its position."""
    if too_deep(body):
        raise InputError(f"the body is nested over {MAX_DEPTH} deep")
    try:
        given = _BODY.decode(body)
    except (msgspec.DecodeError, UnicodeError) as error:
        raise InputError(f"the body must be a JSON example or a list of them: {error}") from None
    each = given if isinstance(given, list) else [given]
    if len(each) > limit:
        raise InputError(f"{len(each):,} examples are more than the limit of {limit:,}")
    records = [msgspec.json.encode({"id": i} | fields) for i, fields in enumerate(each)]
    examples, _, problems = decode_examples(records)
    if problems:
        raise InputError("example {}: {}".format(*problems[0]))
    return examples, each is not given
