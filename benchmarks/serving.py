"""How fast `covary serve` answers for one URL, at rest and while it loads snapshots.

    python -m benchmarks.serving STATE [--seconds S] [--runs N]

One caller sends one request after another on a kept connection. A bare ASGI app under the same
server is the floor that HTTP and the machine set: if its p99 is high, the run was noisy.
"""

import argparse
import contextlib
import csv
import http.client
import io
import itertools
import json
import os
import shutil
import socket
import subprocess
import sys
import tempfile
import threading
import time

import numpy as np
import psutil
from msgspec.structs import replace

from covary.snapshots.manifest import new_folder, open_manifest, write_manifest
from covary.snapshots.store import Store

COVARY = sys.executable, "-m", "covary_workers.cli"
SNAPSHOT_SECONDS = 10  # the pipeline's default


async def bare(scope, receive, send):
    await receive()
    await send(
        {"type": "http.response.start", "status": 200, "headers": [(b"content-length", b"2")]}
    )
    await send({"type": "http.response.body", "body": b"{}"})


@contextlib.contextmanager
def started(*command):
    """Runs a command that ends with a port, and yields once it is ready."""
    with socket.create_server(("127.0.0.1", 0)) as spare:
        port = spare.getsockname()[1]
    with subprocess.Popen([*command, str(port)]) as process:
        try:
            while ask(port, "/readyz")[0] != 200:
                assert process.poll() is None
                time.sleep(0.1)
            yield port, psutil.Process(process.pid)
        finally:
            process.terminate()


def ask(port, path):
    with contextlib.closing(http.client.HTTPConnection("127.0.0.1", port)) as connection:
        try:
            connection.request("GET", path)
        except ConnectionRefusedError:
            return None, b""
        reply = connection.getresponse()
        return reply.status, reply.read()


def call(server, bodies, seconds):
    """p50, p99, the longest, and the server's CPU for each request, in milliseconds."""
    port, process = server
    took, cpu, end = [], sum(process.cpu_times()[:2]), time.monotonic() + seconds
    with contextlib.closing(http.client.HTTPConnection("127.0.0.1", port)) as connection:
        while time.monotonic() < end:
            body, start = next(bodies), time.perf_counter()
            connection.request("POST", "/score", body)
            reply = connection.getresponse()
            assert reply.read() and reply.status == 200
            took.append(time.perf_counter() - start)
    cpu = (sum(process.cpu_times()[:2]) - cpu) / len(took)
    return 1e3 * np.array([*np.percentile(took, [50, 99, 100]), cpu])


@contextlib.contextmanager
def snapshots(store):
    """Commits the newest snapshot again as a later one, which the server must load."""
    stop = threading.Event()

    def repeat():
        while True:
            last = open_manifest(store)
            write_manifest(
                store, replace(last, folder=new_folder(last.round + 1), round=last.round + 1)
            )
            if stop.wait(SNAPSHOT_SECONDS):
                return

    thread = threading.Thread(target=repeat)
    thread.start()
    yield
    stop.set()
    thread.join()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("state", help="a state's folder, which is copied")
    parser.add_argument("--seconds", type=float, default=SNAPSHOT_SECONDS - 0.1)
    parser.add_argument("--runs", type=int, default=3)
    given = parser.parse_args()
    feed = subprocess.check_output([*COVARY, "generate", "10000", "--seed", "7"], text=True)
    urls = [row["url"] for row in csv.DictReader(io.StringIO(feed))]
    bodies = itertools.cycle(json.dumps({"url": url}).encode() for url in urls)
    floor = sys.executable, "-m", "uvicorn", "benchmarks.serving:bare", "--lifespan", "off"
    runs = {"bare ASGI app": [], "serve": [], "serve, a snapshot every 10 s": []}
    with (
        tempfile.TemporaryDirectory() as scratch,
        started(*floor, "--log-level", "error", "--port") as nothing,
        started(
            *COVARY,
            "serve",
            "--state",
            (state := shutil.copytree(given.state, f"{scratch}/s")),
            "--http",
        ) as server,
    ):
        bare_runs, resting, loading = runs.values()
        for _ in range(given.runs):  # in turns, so that a slow minute falls on all
            bare_runs.append(call(nothing, bodies, given.seconds / 4))
            resting.append(call(server, bodies, given.seconds / 2))
            with snapshots(Store(state, durable=False)):
                loading.append(call(server, bodies, given.seconds))
        page = ask(server[0], "/metrics")[1].decode().splitlines()
        megabytes = server[1].memory_info().rss / 2**20
    print(f"{'ms, median of the runs':30}    p50    p99 longest    CPU   p99 of each run")
    for name, figures in runs.items():
        medians = "".join(f"{value:7.2f}" for value in np.median(figures, axis=0))
        print(f"{name:30}{medians}    {', '.join(f'{run[1]:.2f}' for run in figures)}")
    print(*(line for line in page if line.startswith("covary_serve_load")), sep="\n")
    print(f"{megabytes:.0f} MB; load average {os.getloadavg()[0]:.1f} on {os.cpu_count()} cores")


if __name__ == "__main__":
    main()
