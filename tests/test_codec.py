import json
import random

import jsonschema
import msgspec
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from covary import codec, limits
from covary.batches import EXAMPLES, LABELS, PREDICTIONS, batch_of
from covary.codec.ipc import WHOLE, count_rows, decode_batch, encode_batch
from covary.messages import Prediction, Reject
from covary.times import parse_time

NEW_YEAR = 1_704_067_200_000


def example(**fields):
    return json.dumps({"id": "x", "url": "a.example"} | fields).encode()


UNUSABLE = [
    (None, "syntax"),
    (b"", "syntax"),
    (b"\xff\xfe\x00", "syntax"),
    (b'{"id": "x", "url": "\xff"}', "syntax"),
    (b'{"id": "x", "features": {"\xff": 1}}', "syntax"),
    (b'{"id": "x", "url": "a', "syntax"),
    (example() + example(), "syntax"),
    (example() + b"\n" + example(), "syntax"),
    (example() + b"," + example(), "syntax"),
    (example(url="\ud800"), "syntax"),
    (example(url="a\udc00b"), "syntax"),
    (example(features={"a": float("nan")}), "syntax"),
    (b"null", "shape"),
    (b"[1]", "shape"),
    (example(url=5), "shape"),
    (example(id=1.5), "shape"),
    (example(id=True), "shape"),
    (example(features={"a": 10**400}), "shape"),
    (b'{"id": ' + b"9" * 9000 + b', "url": "a"}', "shape"),
    (example(indices=[1]), "shape"),
    (example(values=[]), "shape"),
    (example(indices=[1, 2], values=[1]), "shape"),
    (example(id=None), "id"),
    (example(id=""), "id"),
    (example(id=10**50), "id"),
    (example(url=None), "content"),
    (example(url=""), "content"),
    (example(indices=[-1], values=[1]), "value"),
    (example(indices=[2**64], values=[1]), "value"),
    (example(indices=[1], values=[1e200]), "value"),
    (example(features={"a": 1, "b": -1e200}), "value"),
    (example(weight=-1), "value"),
    (example(label=2), "label"),
    (example(label=0.5), "label"),
    (example(time="yesterday"), "time"),
    (example(time="9999-01-01T00:00:00Z"), "time"),
    (example(time=-5), "time"),
    (example(time=1e308), "time"),
    (example(id="é" * 3000), "limit"),
    (b'{"id": "x", "url": "a", "more": ' + b"[" * 100_000 + b"]" * 100_000 + b"}", "limit"),
    (example(text="a" * limits.MAX_RECORD_BYTES), "limit"),
    (example(indices=[1] * 1_000_001, values=[1] * 1_000_001), "limit"),
]


@pytest.mark.parametrize(("record", "kind"), UNUSABLE, ids=range(len(UNUSABLE)))
def test_an_unusable_record_is_a_problem_that_spares_its_neighbours(record, kind):
    records = [example(id="a", features={"f": 1}), record, example(id="b", time=NEW_YEAR)]
    batch, kept, [(position, reason)] = codec.decode_examples(records)
    assert (batch["id"].to_pylist(), kept.tolist(), position) == (["a", "b"], [0, 2], 1)
    assert reason.startswith(f"{kind}: ") and kind in codec.KINDS
    assert codec.decode_examples([record]).problems == [(0, reason)]


def test_ordinary_variations_are_read():
    records = [example(id=7, label=label) for label in (1, 1.0, True, 0, -1, False, None)]
    records.append(b"\xef\xbb\xbf" + example(html='\\"{[' * 100, more={"a": [1]}) + b"\r\n")
    records.append(example(url=None, indices=[], values=[], time=""))
    batch, _, problems = codec.decode_examples(records)
    assert not problems and batch.schema == EXAMPLES
    assert batch["label"].to_pylist() == [1, 1, 1, 0, 0, 0, None, None, None]
    assert batch["id"][0].as_py() == "7"
    assert len(codec.decode_examples([]).batch) == 0


def test_a_label_needs_a_class_and_an_id_or_url():
    records = [b'{"id": 1, "label": -1}', b'{"url": "a", "label": 1}', b'{"id": 1}', b'{"label":1}']
    batch, _, problems = codec.decode_labels(records)
    assert batch.schema == LABELS and batch["label"].to_pylist() == [0, 1]
    assert [reason.split(":")[0] for _, reason in problems] == ["label", "id"]


@pytest.mark.parametrize(
    "time",
    [
        *("2024-01-01", "20240101", "2024-01-01 00:00:00", "2024-01-01 00:00:00 UTC"),
        *("2024-01-01T00:00:00Z", "2023-12-31T19:00:00-05:00", "2024-01-01T00:00:00.000999999Z"),
        *("1704067200", 1704067200, 1704067200.0001, NEW_YEAR),
    ],
)
def test_times(time):
    assert parse_time(time) == NEW_YEAR
    assert codec.decode_examples([example(time=time)]).batch["time"][0].value == NEW_YEAR


numbers = st.floats() | st.integers(-(2**65), 2**65) | st.sampled_from([0, 1, NEW_YEAR])
times = st.datetimes().map(lambda moment: moment.isoformat() + "Z") | numbers | st.text(max_size=4)
messages = st.fixed_dictionaries(
    {"id": st.text(max_size=3) | st.integers()},
    optional={
        "url": st.text(max_size=3),
        "time": times,
        "label": numbers | st.booleans(),
        "weight": numbers,
        "features": st.dictionaries(st.text(max_size=2), numbers, max_size=2),
        "indices": st.lists(st.integers(-1, 2**64), max_size=1),
        "values": st.lists(numbers, max_size=1),
    },
)


@given(st.lists(messages.map(lambda m: json.dumps(m).encode()) | st.binary(max_size=8), max_size=8))
def test_a_batch_decodes_as_its_records_do_alone_and_survives_both_encodings(records):
    batch, _, problems = codec.decode_examples(records)
    alone = [codec.decode_examples([record]) for record in records]
    assert batch.to_pylist() == [row for one in alone for row in one.batch.to_pylist()]
    assert problems == [(i, one.problems[0][1]) for i, one in enumerate(alone) if one.problems]
    assert codec.decode_examples(codec.encode_examples(batch)).batch == batch
    parts = [decode_batch(record, EXAMPLES).batch for _, record in encode_batch(batch, 1500)]
    assert [row for part in parts for row in part.to_pylist()] == batch.to_pylist()


@given(times)
def test_a_column_of_times_reads_as_parse_time_does(time):
    batch = codec.decode_examples([example(time=time)]).batch
    try:
        expected = [None if time == "" else parse_time(time)]
    except ValueError:
        expected = []
    assert batch["time"].cast(pa.int64()).to_pylist() == expected


def test_repeated_feature_names_are_summed():
    batch = batch_of(EXAMPLES, 1, id=["a"], features=[[("f", 1.0), ("g", 1.0), ("f", 2.0)]])
    assert json.loads(codec.encode_examples(batch)[0])["features"] == {"f": 3, "g": 1}


def predictions(**columns):
    required = {"id": ["a"], "score": [1.5], "probability": [0.8], "label": [1]}
    return batch_of(PREDICTIONS, 1, threshold=[0.5], model_version=[3], **required | columns)


def test_a_prediction_leaves_out_what_is_null_or_not_a_number():
    nan = float("nan")
    batch = predictions(novelty=[nan], coordinates=[[1.0, nan]], variance=[2.0], time=[NEW_YEAR])
    message = json.loads(codec.encode_predictions(batch)[0])
    jsonschema.validate(message, msgspec.json.schema(Prediction))
    assert message == {
        "id": "a",
        "score": 1.5,
        "probability": 0.8,
        "label": 1,
        "threshold": 0.5,
        "model_version": 3,
        "variance": 2.0,
        "time": "2024-01-01T00:00:00.000Z",
    }


def test_predictions_and_rejects_always_fit_in_a_kafka_record():
    vast = "\x00" * 2_000_000
    batch = predictions(
        id=[vast[: limits.MAX_ID_BYTES]],
        url=[vast],
        source=[vast],
        override=[vast],
        tokens=[{vast: 1.0}],
        coordinates=[[-1 / 3e9] * 10**5],
    )
    assert len(codec.encode_predictions(batch)[0]) < 900_000
    assert len(codec.encode_rejects([Reject("t", 0, 0, "\ud800" + vast, vast)])[0]) < 50_000


def stream(table, **options):
    sink = pa.BufferOutputStream()
    table = pa.table(table)
    with pa.ipc.new_stream(sink, table.schema, options=pa.ipc.IpcWriteOptions(**options)) as writer:
        writer.write_table(table, max_chunksize=2 if len(table) < 10 else None)
    return sink.getvalue().to_pybytes()


def varied():
    return {
        "id": [1, 2, 3],
        "url": pa.array(["a.example/a-long-enough-path", None, "c"], pa.string_view()),
        "source": pa.array(["mail"] * 3).dictionary_encode(),
        "text": pa.array(["a", "b", None], pa.large_string()),
        "time": pa.array([NEW_YEAR * 10**6, None, 0], pa.timestamp("ns")),
        "label": [True, False, None],
        "features": pa.array([[("f", 1)], None, []], pa.map_(pa.string(), pa.int32())),
        "indices": pa.array([[1], None, [2]], pa.large_list(pa.int32())),
        "values": pa.array([[0.5], None, [2]], pa.list_(pa.float32(), 1)),
        "unknown": [{"a": 1}] * 3,
    }


def test_arrow_from_other_writers_reads_like_json():
    batch, _, problems = decode_batch(stream(varied()), EXAMPLES)
    rows = pa.table(varied() | {"time": [NEW_YEAR, None, 0]}).to_pylist(maps_as_pydicts="strict")
    assert not problems and count_rows(stream(varied())) == 3
    assert batch == codec.decode_examples([json.dumps(row).encode() for row in rows]).batch


@pytest.mark.parametrize(
    ("change", "kind"),
    [
        ({"id": ["a", None, "c"]}, "id"),
        ({"label": [1, 300, 0]}, "label"),
        ({"weight": [1, float("nan"), None]}, "value"),
        ({"values": [[1], [float("inf")], [1]]}, "value"),
        ({"values": [[1], [None], [1]]}, "value"),
        ({"indices": [[1], [-1], [1]]}, "value"),
        ({"indices": [[1], [None], [1]]}, "value"),
        ({"indices": [[1], [1, 2], [1]]}, "shape"),
        ({"time": pa.array([1, 2**62, 1], pa.timestamp("s"))}, "time"),
    ],
)
def test_a_bad_row_is_rejected_alone(change, kind):
    table = {"id": ["a", "b", "c"], "indices": [[1]] * 3, "values": [[1.0]] * 3} | change
    batch, kept, [(row, reason)] = decode_batch(stream(table), EXAMPLES)
    assert (batch["id"].to_pylist(), kept.tolist(), row) == (["a", "c"], [0, 2], 1)
    assert reason.startswith(kind)


def test_a_bad_batch_is_one_problem():
    good = {"id": ["a", "b"], "url": ["a", "b"]}
    one_long_string = pa.DictionaryArray.from_arrays([0] * 1000, ["a" * 100_000])
    views = pa.array(["a" * 100_000], pa.string_view()).buffers()
    repeated = [None, pa.py_buffer(views[1].to_pybytes()[:16] * 1000), views[2]]
    for record, words in [
        (None, "batch: "),
        (example(), "batch: "),
        (stream(good)[:-20], "batch: "),
        (stream(good) * 2, "after the end"),
        (stream(good, compression="zstd"), "compressed"),
        (stream(good | {"url": [1, 2]}), "column url is int64"),
        (stream(good | {"url": pa.array([b"a", b"\xff"]).view(pa.string())}), "UTF8"),
        (stream({"url": ["a", "b"]}), "needs an id (all 2 rows)"),
        (stream({"id": pa.nulls(10**6)}), "over 65,536 rows"),
        (stream({"url": one_long_string}), "expands"),
        (stream({"url": pa.Array.from_buffers(pa.string_view(), 1000, repeated)}), "expands"),
    ]:
        batch, _, [(row, reason)] = decode_batch(record, EXAMPLES)
        assert (len(batch), row) == (0, WHOLE) and words in reason


def test_a_damaged_batch_never_raises_or_yields_invalid_arrow():
    chance, record, outcomes = random.Random(0), stream(varied()), set()
    for _ in range(2000):
        damaged = bytearray(record)
        for _ in range(chance.randint(1, 3)):
            damaged[chance.randrange(len(damaged))] = chance.choice([0, 1, 2, 127, 128, 255])
        batch, _, problems = decode_batch(bytes(damaged), EXAMPLES)
        batch.validate(full=True)
        assert len(batch) <= count_rows(bytes(damaged))
        outcomes.add(bool(problems))
    assert outcomes == {True, False}
