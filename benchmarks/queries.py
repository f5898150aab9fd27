"""Times `covary flagged` and `covary lookup` on a state that holds generated traffic.

    python -m benchmarks.queries STATE [--examples 5000000] [--key url]

The state is made if it is not there. The peer is a process that reads the URLs of the same
segments with pyarrow alone.
"""

import argparse
import json
import resource
import subprocess
import sys
import time
from pathlib import Path

from covary.inputs.timeline import Delay, ticks
from covary.snapshots.manifest import folders, open_manifest
from covary.snapshots.store import Store
from covary_workers.config import load_config
from covary_workers.connectors.files.sink import FileSink
from covary_workers.connectors.files.source import FileSource
from covary_workers.connectors.generated import GeneratedFeed
from covary_workers.connectors.generated_blocklist import SETTINGS, GeneratedBlocklist
from covary_workers.runtime.launch import launched

PEER = """import sys, pyarrow.parquet as pq
for name in sys.argv[1:]: pq.ParquetFile(name).read(["url"], use_threads=False)"""


def make(state: str, count: int, key: str) -> None:
    """By URL, 1% is bad and a list names it. By id, 15% is bad and all is labelled."""
    feed = GeneratedBlocklist(count=count)
    settings = {"state": state, "learner.name": "cw-diag", "novelty.enabled": False}
    settings |= {"features.bits": 20, "join.max_examples": count, "join.window": "30d"}

    def steps():
        if key == "id":
            return ticks(GeneratedFeed().chunks(count), None, Delay())
        return ticks(feed.traffic(), feed.entries(), Delay())

    config = load_config(None, settings, SETTINGS if key == "url" else {})
    with launched(config, FileSource(steps, ""), FileSink(None, None)) as coordinator:
        coordinator.run()


def timed(*line: str) -> tuple[float, float, str]:
    """The least wall and CPU seconds of three runs, and the output."""
    runs = []
    for _ in range(3):
        started, before = time.perf_counter(), resource.getrusage(resource.RUSAGE_CHILDREN)
        done = subprocess.run([sys.executable, *line], check=True, capture_output=True, text=True)
        cpu = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - sum(before[:2])
        runs.append((time.perf_counter() - started, cpu))
    return *map(min, zip(*runs, strict=True)), done.stdout


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("state")
    parser.add_argument("--examples", type=int, default=5_000_000)
    parser.add_argument("--key", choices=["url", "id"], default="url")
    given = parser.parse_args()
    if not folders(store := Store(given.state)):
        make(given.state, given.examples, given.key)
    files = [it.file for it in open_manifest(store).segments if it.kind == "examples"]
    peer = timed("-c", PEER, *(str(Path(given.state, it.name)) for it in files))

    def covary(*line: str) -> str:
        wall, cpu, out = timed("-m", "covary_workers.cli", *line, "--state", given.state)
        print(f"{wall:6.2f} s  {cpu:6.2f} s of CPU  {cpu / peer[1]:5.1f} x the peer's  {line[0]}")
        return out

    page = json.loads(covary("flagged", "--json"))
    covary("lookup", page["urls"][0]["url"])
    print(f"{sum(it.rows for it in files):,} examples held, {page['total']:,} distinct flagged")


if __name__ == "__main__":
    main()
