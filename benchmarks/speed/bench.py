"""What the suites share: sizes, folders, a broker, and the timing of whole processes."""

import contextlib
import functools
import itertools
import os
import subprocess
import sys
from statistics import median
from typing import NamedTuple

from tests.brokers import own_broker


class Took(NamedTuple):
    seconds: float
    megabytes: float = 0.0  # resident, at the peak
    cpu: float = 0.0  # seconds


class Bench(contextlib.ExitStack):
    def __init__(self, given, scratch):
        super().__init__()
        self.rows, self.runs, self.inputs = given.rows, given.runs, given.inputs or scratch
        self.release = given.release and given.release.resolve()
        self.inputs.mkdir(exist_ok=True)
        self._scratch, self._count = scratch, itertools.count()

    def new_path(self):
        return self._scratch / str(next(self._count))

    @functools.cached_property
    def kafka(self):
        given = os.environ.get("COVARY_TEST_KAFKA")
        return given or self.enter_context(own_broker(self.new_path())).address

    def race(self, **entrants):
        """The median of each. They take turns, so that a slow minute falls on all."""
        runs = [{name: run() for name, run in entrants.items()} for _ in range(self.runs)]
        medians = {}
        for name in entrants:
            tooks = [run[name] for run in runs]
            medians[name] = Took(*map(median, zip(*tooks, strict=True)))
            each = ", ".join(f"{took.seconds:.2f}" for took in tooks)
            memory = f", {medians[name].megabytes:.0f} MB" if tooks[0].megabytes else ""
            say(f"{name}: {medians[name].seconds:.2f} s ({each}){memory}")
        return medians


def say(text):
    print(text, flush=True)


def ratio(work, medians, ours, theirs):
    times = medians[theirs].seconds / medians[ours].seconds
    say(f"=> {work}: {times:.2f}×")


def importing(checkout):
    """The variables under which a process imports Covary from that checkout, if one is given."""
    return {"PYTHONPATH": f"{checkout / 'pipeline'}:{checkout / 'workers'}"} if checkout else {}


def timed(*command, release=None):
    """A function that runs the command as a whole process."""

    def run():
        # A child's peak counts its parent's size at the fork, so a small process starts it.
        starter = [sys.executable, "-S", "-c", _TIME, *map(str, command)]
        done = subprocess.run(starter, env=os.environ | importing(release), **_CAPTURE)
        assert done.returncode == 0, done.stderr
        seconds, kilobytes, cpu = map(float, done.stdout.split()[-3:])
        return Took(seconds, kilobytes / 1024, cpu)

    return run


_CAPTURE = {"capture_output": True, "text": True}
_TIME = """
import resource, subprocess, sys, time
start = time.perf_counter()
subprocess.run(sys.argv[1:], check=True)
used = resource.getrusage(resource.RUSAGE_CHILDREN)
print(time.perf_counter() - start, used.ru_maxrss, used.ru_utime + used.ru_stime)
"""


def peer(name, *arguments):
    return timed(sys.executable, "-m", "benchmarks.speed.peers", name, *arguments)
