"""What monitoring costs the coordinator, and how fast `POST /score` answers.

    python -m benchmarks.monitoring [--score HOST:PORT] [--requests N]

With --score it times that running pipeline, beside /healthz as the floor that HTTP sets.
"""

import argparse
import http.client
import json
import time

import numpy as np

from covary.monitor.monitor import Monitor
from covary_workers.http.address import Address
from tests.monitor.rounds import SETTINGS, follow, generated


def cpu_seconds(work, repeats):
    started = time.process_time()
    for _ in range(repeats):
        work()
    return (time.process_time() - started) / repeats


def monitor_costs():
    rng = np.random.default_rng(0)
    for size in (16, 256, 4096):
        results = [generated(rng, number, size) for number in range(1, 65)]
        monitor = follow(results)
        each = cpu_seconds(lambda: follow(results, monitor), 4) / len(results)  # noqa: B023
        print(f"round of {size:>5,}: {1e3 * each:.2f} ms, {1e6 * each / size:.2f} µs an example")
    state = monitor.state()
    report = cpu_seconds(lambda: Monitor(SETTINGS, state).windows("blend"), 10)
    print(f"publishing a view: {1e3 * cpu_seconds(monitor.state, 10):.2f} ms")
    print(f"working out its metrics, in the server's thread: {1e3 * report:.2f} ms")


def score_latency(address, requests):
    connection = http.client.HTTPConnection(*Address.parse(address))
    for method, path in ("GET", "/healthz"), ("POST", "/score"), ("POST", "/score?tokens=10"):
        taken = []
        for i in range(-1, requests):  # the first one loads the model
            body = json.dumps({"url": f"https://login{i}.example/account/verify?id={i}"})
            started = time.perf_counter()
            connection.request(method, path, body.encode() if method == "POST" else None)
            response = connection.getresponse()
            reply = response.read()
            assert response.status == 200, reply
            taken.append(1e3 * (time.perf_counter() - started))
        p50, p99 = np.percentile(taken[1:], [50, 99])
        print(f"{path:<18} first {taken[0]:.0f} ms, p50 {p50:.2f} ms, p99 {p99:.2f} ms")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--score", metavar="HOST:PORT")
    parser.add_argument("--requests", type=int, default=10_000)
    arguments = parser.parse_args()
    if arguments.score:
        score_latency(arguments.score, arguments.requests)
    else:
        monitor_costs()
