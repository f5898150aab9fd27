"""Kills an earlier release's pipeline under load, and lets this one take over its state and topics.

python -m tests.pipeline.takeover [COMMIT]
"""

import argparse
import io
import json
import subprocess
import tarfile
import tempfile
import time
from pathlib import Path

import pytest

from covary.snapshots.formats import FORMAT
from covary.snapshots.plans import any_plan_after
from covary.snapshots.store import Store
from tests.brokers import own_broker, unique_settings
from tests.kafka.helpers import eventually, messages_of
from tests.pipeline.live import Running, count, covary, environment_of, newest
from tests.pipeline.load import Load, goes_on

RELEASE_1 = "cc9e11b"


def checkout(commit, folder):
    """The variables under which a process imports that commit's Covary."""
    command = ["git", "archive", commit, "pipeline", "workers"]
    archive = subprocess.check_output(command, cwd=Path(__file__).parents[2])
    with tarfile.open(fileobj=io.BytesIO(archive)) as files:
        files.extractall(folder, filter="data")
    return {"PYTHONPATH": f"{folder / 'pipeline'}:{folder / 'workers'}"}


def stored_format(state):
    return json.loads((state / newest(state).folder / "manifest.json").read_text())["format"]


def take_over(commit, folder, settings):
    state, env = folder / "state", environment_of(settings)
    command = ["run", "--state", state, "--http", "off"]
    with Running(command, folder / "old.log", env | checkout(commit, folder / "old")) as old:
        old.until(lambda: newest(state))
        load = Load(settings)
        old.until(lambda: count(state, "labels", "learned") > 5000, 600)
        time.sleep(4)
        old.kill()
        eventually(lambda: not old.processes())
    assert any_plan_after(Store(str(state)), newest(state).round), "it left no round to repeat"
    print(f"killed {commit} after {load.sent:,} examples, in format {stored_format(state)}")

    with Running(command, folder / "new.log", env) as new:
        goes_on(new, state)
        goes_on(new, state)
        sent = load.finish()
        new.until(lambda: count(state, "labels", "joined") == sent)
        new.terminate()
        assert new.wait(60) == 0
    assert stored_format(state) == FORMAT
    return {row["id"]: row["label"] for row in load.rows[:sent]}


def check(settings, state, truth):
    first, published = {}, messages_of(settings, settings.predictions_topic)
    for prediction in published:  # another build may differ in the last digits
        assert first.setdefault(prediction["id"], prediction) == pytest.approx(prediction)
    assert first.keys() == truth.keys()
    status = json.loads(covary("status", "--state", state, "--json").stdout)
    learned = status["ledger"]["labels"]["learned"], status["model"]["diagnostics"]["labels"]
    assert (status["examples"], *learned) == (len(truth),) * 3
    assert status["mistakes"] == sum(first[id]["label"] != label for id, label in truth.items())
    print(
        f"each of {len(truth):,} examples has its prediction, and its label was learned once; "
        f"{len(published) - len(first):,} predictions were repeated, all unchanged"
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("commit", nargs="?", default=RELEASE_1)
    commit = parser.parse_args().commit
    with tempfile.TemporaryDirectory() as scratch, own_broker(Path(scratch, "broker")) as broker:
        settings = unique_settings(broker.address)
        truth = take_over(commit, Path(scratch), settings)
        check(settings, Path(scratch, "state"), truth)


if __name__ == "__main__":
    main()
