"""State on a local S3 server."""

import logging
import re
import threading

import pyarrow.fs
import pytest
from moto.server import ThreadedMotoServer

from covary.commands import Rescale
from covary.errors import ConfigError, StateError, StoreError
from covary.join import segments
from covary.snapshots.formats import Plan
from covary.snapshots.plans import log_plan, prune_plans
from covary.snapshots.store import Store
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
    files = pyarrow.fs.S3FileSystem(allow_bucket_creation=True, **options)
    files.create_dir("bucket")
    files.delete_dir_contents("bucket")  # moto's servers share one store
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
        return coordinator.epoch.manifest.model_hash, len(names)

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


def test_a_plan_costs_one_request(address, caplog):
    with caplog.at_level(logging.INFO, "werkzeug"):
        log_plan(Store(address), Plan(1, 0.0))
    assert re.findall(r"([A-Z]+) /bucket", caplog.text) == ["PUT"]


def test_a_missing_bucket_is_named(address):
    with pytest.raises(StoreError, match="cannot write s3://other/state/plans"):
        log_plan(Store(address.replace("bucket", "other")), Plan(1, 0.0))


def test_old_plans_are_deleted_side_by_side(address, monkeypatch):
    store, together = Store(address), threading.Barrier(4, timeout=60)
    for round in range(1, 6):
        log_plan(store, Plan(round, 0.0))
    delete = store.delete
    monkeypatch.setattr(store, "delete", lambda name: (together.wait(), delete(name)))
    prune_plans(store, last=4)
    assert store.names("plans") == ["plans/000000000005.json"]


@pytest.mark.parametrize("path", ["", "/state", "bucket//state"])
def test_an_address_with_an_empty_part_is_refused(address, path):
    with pytest.raises(ConfigError, match="s3://BUCKET/PATH"):
        Store(address.replace("bucket/state", path))
