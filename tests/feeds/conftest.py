import signal
import subprocess
import sys

import pytest
from msgspec.structs import replace

from covary_workers.cli import main
from covary_workers.connectors.kafka.topics import ensure_inputs


@pytest.fixture
def settings(kafka_settings, tmp_path, monkeypatch):
    """Topics of one partition, which `covary feed` finds through its environment."""
    for name in ("servers", "features_topic", "labels_topic", "timeout"):
        monkeypatch.setenv(f"COVARY_KAFKA_{name.upper()}", getattr(kafka_settings, name))
    monkeypatch.setenv("COVARY_KAFKA_PARTITIONS", "1")
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "state"))
    monkeypatch.setenv("no_proxy", "*")
    settings = replace(kafka_settings, partitions=1)
    ensure_inputs(settings)
    return settings


@pytest.fixture
def feed(settings):
    """Runs the command in this process, and gives its exit status."""
    handlers = {number: signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)}
    yield lambda *arguments: main(["feed", *map(str, arguments)])
    for number, handler in handlers.items():
        signal.signal(number, handler)


@pytest.fixture
def start_feed(settings):
    """Starts the command as a process."""
    processes = []

    def start(*arguments):
        command = [sys.executable, "-m", "covary_workers.cli", "feed", *map(str, arguments)]
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        processes.append(subprocess.Popen(command, text=True, **pipes))
        return processes[-1]

    yield start
    for process in processes:
        with process:
            process.kill()
