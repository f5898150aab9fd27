"""One process that compiles. It takes each part that no other has taken, then waits for theirs."""

import fcntl
import gc
import sys
from typing import IO

import msgspec

from covary_workers.compiling.parts import Part
from covary_workers.compiling.rehearsal import rehearse


def work(parts: list[Part]) -> None:
    for wait in False, True:
        for part in parts:
            with open(f"{part.mark}.lock", "a") as file:
                if _lock(file, wait) and not part.mark.exists():
                    rehearse(part)
                    part.mark.touch()


def _lock(file: IO[str], wait: bool) -> bool:
    try:
        fcntl.lockf(file, fcntl.LOCK_EX | (0 if wait else fcntl.LOCK_NB))
    except (BlockingIOError, PermissionError):
        return False
    return True


if __name__ == "__main__":
    gc.disable()  # it is short-lived, and keeps most of what it makes
    work(msgspec.json.decode(sys.argv[1], type=list[Part]))
