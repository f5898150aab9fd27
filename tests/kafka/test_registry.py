import json
from datetime import UTC, datetime

import pytest
from confluent_kafka.schema_registry import Schema, SchemaReference
from confluent_kafka.schema_registry.json_schema import JSONSerializer
from confluent_kafka.serialization import MessageField, SerializationContext

from covary.codec import decode_examples
from covary.errors import UnavailableError
from covary_workers.connectors.kafka.registry import Registry
from tests.kafka.registry import USER, avro_writer, serving_registry


@pytest.fixture
def server():
    with serving_registry() as server:
        yield server


def test_what_confluents_serialisers_write_is_read(server):
    server.client.register_schema("user", Schema(json.dumps(USER), "AVRO"))
    moment = {"type": "long", "logicalType": "timestamp-micros"}
    user = SchemaReference("User", "user", 1)
    write = avro_writer(server, [user], url=["null", "string"], at=moment, by="User")
    click = {"url": "a.example", "by": {"name": "kim"}}
    avro = write(click | {"at": datetime(2025, 1, 2, tzinfo=UTC)})
    framed = JSONSerializer('{"title": "Click", "type": "object"}', server.client)(
        click, SerializationContext("other", MessageField.VALUE)
    )
    bad = [avro[:-1], avro + b"x", b"\0\0\0\1\0x"]
    found, problems = Registry(server.address, 5).as_json([avro, framed, b"{}", *bad])
    assert list(map(json.loads, found[:3])) == [click | {"at": "2025-01-02T00:00:00Z"}, click, {}]
    assert list(problems) == [3, 4, 5] and "no schema 256" in problems[5]
    assert "input.registry" in decode_examples([avro]).problems[0][1]


@pytest.mark.parametrize(
    ("kind", "schema", "cause"),
    [
        ("PROTOBUF", "", "is PROTOBUF"),
        ("AVRO", {"type": "array", "items": "null"}, "take no bytes"),
        ("AVRO", USER | {"fields": [{"name": "boss", "type": ["null", "User"]}]}, "holds itself"),
    ],
)
def test_a_schema_that_cannot_be_read_safely_is_named(server, kind, schema, cause):
    server.client.register_schema("s", Schema(json.dumps(schema), kind))
    assert cause in Registry(server.address, 5).as_json([b"\0\0\0\0\1\0"])[1][0]


@pytest.mark.parametrize("status", [401, 404, 503])
def test_a_registry_that_is_down_rejects_nothing(server, status):
    record, registry = avro_writer(server, n="int")({"n": 1}), Registry(server.address, 5)
    server.down = status
    with pytest.raises(UnavailableError, match=str(status)):
        registry.as_json([record])
    server.down = None
    assert registry.as_json([record]) == ([b'{"n":1}'], {})
