"""Ends what a process has started, and removes its scratch folder, however that process ends.

Ray's agents outlive a driver that is killed. This file runs as a script, beside the driver.
"""

import contextlib
import os
import select
import shutil
import subprocess
import sys
import time
from collections.abc import Iterator

import psutil


@contextlib.contextmanager
def janitor(folder: str) -> Iterator[None]:
    """Answers for the processes that are started inside the context."""
    spared = [str(process.pid) for process in psutil.Process().children(recursive=True)]
    command = [sys.executable, "-P", __file__, folder, str(os.getpid()), *spared]
    # Leaving closes its input, as dying would, and waits for it.
    with subprocess.Popen(command, stdin=subprocess.PIPE, start_new_session=True):
        yield


def _watch(folder: str, parent: int, spared: set[int]) -> None:
    started, since, ended = set[psutil.Process](), time.monotonic(), False
    while not ended:
        pause = min(30, 0.2 + (time.monotonic() - since) / 20)  # agents come in the first seconds
        ended = bool(select.select([sys.stdin], [], [], pause)[0])
        started = {process for process in started if process.is_running()}
        with contextlib.suppress(psutil.Error):
            found = psutil.Process(parent).children(recursive=True)
            started.update(process for process in found if process.pid not in spared)
    for process in started:  # psutil checks that the id is still the same process
        with contextlib.suppress(psutil.Error):
            process.kill()
    deadline = time.monotonic() + 5
    while any(map(_alive, started)) and time.monotonic() < deadline:
        time.sleep(0.02)
    shutil.rmtree(folder, ignore_errors=True)


def _alive(process: psutil.Process) -> bool:
    with contextlib.suppress(psutil.Error):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False


if __name__ == "__main__":
    _watch(sys.argv[1], int(sys.argv[2]), {os.getpid(), *map(int, sys.argv[3:])})
