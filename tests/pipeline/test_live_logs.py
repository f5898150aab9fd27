"""Other people's records through real Kafka and real Ray."""

import json
import signal

import pytest

from tests.kafka.helpers import eventually, messages_of, produce
from tests.kafka.registry import USER, avro_writer, serving_registry
from tests.logs import suricata, zeek
from tests.pipeline.live import Running, count, environment_of, newest

SIZE = 600
CONFIGS = {
    "zeek": 'preset = "zeek"',
    "suricata": 'preset = "suricata"',
    "avro": 'registry = "{}"\nurl = "links"\nkeep = ["by.name"]',
}


def traffic(kind, registry):
    """The records, the URL of every example, and their context."""
    hosts = [f"h{n}.example" for n in range(SIZE)]
    if kind == "avro":
        write = avro_writer(registry, links={"type": "array", "items": "string"}, by=USER)
        pairs = [hosts[at : at + 2] for at in range(0, SIZE, 2)]
        return [write({"links": it, "by": {"name": "kim"}}) for it in pairs], hosts, "by.name"
    records = [zeek(host=host) for host in hosts]
    if kind == "suricata":
        kinds = [("http", "hostname"), ("dns", "rrname"), ("tls", "sni")] * SIZE
        records = [suricata(k, **{key: host}) for host, (k, key) in zip(hosts, kinds, strict=False)]
        records = [it for record in records for it in (record, suricata("flow"))]
    return [json.dumps(it) for it in records], hosts, "id.orig_h" if kind == "zeek" else "src_ip"


@pytest.mark.parametrize("kind", CONFIGS)
def test_mapped_records_survive_a_kill_with_identical_repeats(kafka_settings, tmp_path, kind):
    settings, state, config = kafka_settings, tmp_path / "state", tmp_path / "covary.toml"
    command = ["run", "--state", state, "--config", config, "--http", "off", "--shards", 1]
    command += ["--set", "features.bits=16", "--set", "snapshots.interval=1h"]
    start = command, tmp_path / "log", environment_of(settings)

    def predictions():
        return messages_of(settings, settings.predictions_topic)

    with serving_registry() as registry:
        records, urls, kept = traffic(kind, registry)
        common = '[join]\nkey = "url"\n[label_input]\nurl = "ioc"\nlabel = 1\n[input]\n'
        config.write_text(common + CONFIGS[kind].format(registry.address))
        with Running(*start) as run:
            run.until(lambda: newest(state))
            registry.down = 503
            produce(settings, settings.labels_topic, [json.dumps({"ioc": it}) for it in urls[:50]])
            produce(settings, settings.features_topic, records)
            run.until(lambda: kind != "avro" or registry.refused > 1)
            registry.down = None
            run.until(lambda: len(predictions()) >= SIZE)
            run.kill()
            eventually(lambda: not run.processes())
        before = len(predictions())

        # The rounds that are played again must go by the stored mapping, and not by this one.
        config.write_text(config.read_text() + '\nsource = "src_ip"\nid = "uid"')
        with Running(*start) as run:
            run.until(lambda: count(state, "examples", "accepted") == SIZE)
            run.send_signal(signal.SIGINT)
            assert run.wait(60) == 0

    found, first = predictions(), {}
    assert len(found) >= before + SIZE
    assert all(first.setdefault(it["id"], it) == it and it["context"][kept] for it in found)
    assert sorted(it["url"] for it in first.values()) == sorted(urls)
    assert newest(state).progress.left_out == SIZE * (kind == "suricata")
    assert messages_of(settings, settings.rejects_topic) == []
