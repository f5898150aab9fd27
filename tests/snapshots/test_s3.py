"""State on a local S3 server."""

import logging

import pyarrow.fs
import pytest
from moto.server import ThreadedMotoServer

from covary.errors import ConfigError, StateError
from covary.snapshots.store import Store
from covary.stream import segments
from covary.stream.commands import Rescale
from tests.pipeline.local import MemoryTopics, drain, local_coordinator
from tests.pipeline.streams import example


@pytest.fixture
def address(monkeypatch):
    for name in "ACCESS_KEY_ID", "SECRET_ACCESS_KEY":
        monkeypatch.setenv(f"AWS_{name}", "test")
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    monkeypatch.setenv("AWS_DEFAULT_REGION", "us-east-1")
    logging.getLogger("werkzeug").setLevel(logging.ERROR)
    server = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    server.start()
    endpoint = "{}:{}".format(*server.get_host_and_port())
    options = {"region": "us-east-1", "scheme": "http", "endpoint_override": endpoint}
    pyarrow.fs.S3FileSystem(allow_bucket_creation=True, **options).create_dir("bucket")
    yield "s3://bucket/state?" + "&".join(f"{name}={value}" for name, value in options.items())
    server.stop()


def test_a_run_on_s3_resumes_and_ends_as_one_on_disk(address, tmp_path, monkeypatch):
    monkeypatch.setattr(segments, "SEGMENT_BYTES", 4000)
    settings = {"rounds.size": 40, "snapshots.history": "0s", "snapshots.keep": 2}

    def story(location):
        topics = MemoryTopics()
        topics.send("features", *(example(i, i % 2) for i in range(120)))
        drain(local_coordinator(topics, location, settings))
        topics.send("labels", *({"id": f"e{i}", "label": i % 2} for i in range(120)))
        coordinator = local_coordinator(topics, location, settings)
        assert drain(coordinator, Rescale(3)).ledger[1] == 120
        names = [name for name in Store(location).names("snapshots") if "manifest" in name]
        return coordinator.rounds.manifest.model_hash, len(names)

    assert story(address) == story(str(tmp_path))


def test_on_s3_the_later_coordinator_takes_over(address):
    first, second = Store(address), Store(address)
    with first.lock(), second.lock():
        second.check_owner()
        with pytest.raises(StateError, match=r"another Covary has taken over s3://bucket/state$"):
            first.check_owner()


def test_credentials_in_the_address_are_refused_and_not_repeated():
    with pytest.raises(ConfigError, match="AWS_") as refusal:
        Store("s3://me:hunter2@bucket/state")
    assert "hunter2" not in str(refusal.value)
