"""State on a local S3 server."""

import logging
import re
import threading
from types import SimpleNamespace

import pyarrow.fs
import pytest
from moto.server import ThreadedMotoServer

from covary.commands import Rescale
from covary.errors import ConfigError, StateError, StoreError
from covary.join import segments
from covary.snapshots import plans
from covary.snapshots.formats import Plan
from covary.snapshots.plans import drop_plans, log_plan, logged_plans, prune_plans
from covary.snapshots.sealed import write_sealed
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


def test_old_plans_go_a_folder_at_a_time(address, monkeypatch, caplog):
    monkeypatch.setattr(plans, "_BLOCK", 8)
    store = Store(address)
    for round in range(1, 12):
        log_plan(store, Plan(round, 0.0))
    with caplog.at_level(logging.INFO, "werkzeug"):
        prune_plans(store, last=6)
        prune_plans(store, last=10)
    assert re.findall(r"(PUT|POST|DELETE) /bucket", caplog.text) == ["POST", "DELETE", "PUT"]
    assert [plan.round for plan in logged_plans(store, 8)] == [8, 9, 10, 11]
    assert len(store.names("plans")) == 4


def test_plans_in_no_folder_are_read_replaced_and_pruned(address):
    store = Store(address)
    for round in 1, 2, 3:
        write_sealed(store, f"plans/{round:012d}.json", Plan(round, 0.0))
    for round in 3, 4, 5:
        log_plan(store, Plan(round, 1.0))
    assert [plan.time for plan in logged_plans(store, 2)] == [0, 1, 1, 1]
    prune_plans(store, last=1)
    drop_plans(store, first=3)
    assert store.names("plans") == ["plans/000000000002.json"]


def test_a_folders_files_go_in_turn_even_if_its_marker_is_refused(address):
    store, threads = Store(address), set()
    names, files = [f"commands/{round:012d}.json" for round in range(4)], store._files
    for name in names:
        store.write(name, b"")

    def delete_file(path):
        threads.add(threading.current_thread())
        files.delete_file(path)
        raise OSError("too many writes to one key")

    store._files = SimpleNamespace(delete_file=delete_file, get_file_info=files.get_file_info)
    store.delete_all(names)
    assert len(threads) == 1 and not store.names("commands")


@pytest.mark.parametrize("path", ["", "/state", "bucket//state"])
def test_an_address_with_an_empty_part_is_refused(address, path):
    with pytest.raises(ConfigError, match="s3://BUCKET/PATH"):
        Store(address.replace("bucket/state", path))
