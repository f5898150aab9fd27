"""Publishes a file as it grows, across rotations and restarts."""

import hashlib
import logging
import os
import secrets
import select
import time
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import IO

from covary.errors import InputError
from covary.inputs.growing import GrowingFile
from covary.inputs.reader import Chunk
from covary_workers.feeds.feeder import Feeder
from covary_workers.feeds.memory import Memory

Parse = Callable[[str], GrowingFile]
"""Makes the parser of one file, whose rows' ids start with the given name."""

_READ_BYTES = 2**16
_DIGEST_BYTES = 1024
_POLL_SECONDS = 0.1
_SAVE_SECONDS = 1.0
LINGER_SECONDS = 1.0
"""How long a rotated file must be quiet: its writer may not have moved to the new one yet."""

_log = logging.getLogger("covary")


def follow_pipe(pipe: IO[bytes], feeder: Feeder, parse: Parse) -> None:
    parser = parse(_unique("stdin"))
    while not feeder.stopping:
        if not select.select([pipe], [], [], 0)[0]:
            feeder.flush()
            feeder.wait(_POLL_SECONDS)
        elif data := os.read(pipe.fileno(), _READ_BYTES):
            _put(feeder, parser.feed(data))
        else:
            _put(feeder, parser.finish())
            return


def follow(path: Path, feeder: Feeder, memory: Memory, parse: Parse) -> None:
    if not path.exists():
        _log.info("waiting for %s", path)
    while not feeder.stopping:
        try:
            file = path.open("rb", buffering=0)
        except FileNotFoundError:
            feeder.wait(_POLL_SECONDS)
            continue
        except OSError as error:
            raise InputError(f"{path}: cannot be followed: {error.strerror}") from None
        with file:
            if file.seekable():
                _FollowedFile(path, file, feeder, memory, parse).run()
            else:
                follow_pipe(file, feeder, parse)


class _FollowedFile:
    """The file at a path, until it is rotated. Each such file gives its rows new ids."""

    def __init__(
        self, path: Path, file: IO[bytes], feeder: Feeder, memory: Memory, parse: Parse
    ) -> None:
        self._path, self._file, self._feeder, self._memory = path, file, feeder, memory
        name, offset, seen, digest = memory.recall("place") or ("", 0, 0, "")
        if not seen or self._digest_at(seen) != digest:
            name, offset = _unique(path.name), 0
        self._name, self._parser = name, parse(name)
        self._saved = self._offset = offset
        self._digest = self._digest_at(offset)
        # What was published before is parsed again, for its header and its count of rows.
        while data := file.read(min(2**20, offset - file.tell())):
            self._parser.feed(data)

    def run(self) -> None:
        """Return when the feeder stops, or when the path names another file."""
        grew = saved = time.monotonic()
        while not self._feeder.stopping:
            data = self._file.read(_READ_BYTES)
            # Checked after the read: a truncated file may already have grown past our place.
            truncated = self._digest_at(self._offset) != self._digest
            if data and not truncated:
                self._offset += len(data)
                self._digest = self._digest_at(self._offset)
                if self._offset == len(data):  # after a crash, repeats must have the same ids
                    self._remember(0)
                _put(self._feeder, self._parser.feed(data))
                grew = time.monotonic()
            elif truncated or (time.monotonic() > grew + LINGER_SECONDS and self._replaced()):
                _log.info("%s has been rotated", self._path)
                _put(self._feeder, self._parser.finish())
                self._offset = 0
                break
            else:
                self._feeder.wait(_POLL_SECONDS)
            if time.monotonic() > saved + _SAVE_SECONDS:
                self._save()
                saved = time.monotonic()
        self._save()

    def _save(self) -> None:
        self._feeder.flush()
        if self._offset != self._saved:
            self._remember(self._offset)

    def _remember(self, published: int) -> None:
        self._memory.note("place", (self._name, published, self._offset, self._digest))
        self._memory.commit()
        self._saved = published

    def _digest_at(self, offset: int) -> str:
        """A digest of the file's start and of what lies just before `offset`."""
        size = min(offset, _DIGEST_BYTES)
        ends = (os.pread(self._file.fileno(), size, at) for at in (0, offset - size))
        return hashlib.sha256(b"".join(ends)).hexdigest()

    def _replaced(self) -> bool:
        """Whether the path names a new file. While that is empty, the writer may use the old."""
        try:
            now = self._path.stat()
        except OSError:
            return False
        return now.st_size > 0 and not os.path.samestat(now, os.fstat(self._file.fileno()))


def _unique(name: str) -> str:
    return f"{secrets.token_hex(4)}/{name}".encode(errors="backslashreplace").decode()


def _put(feeder: Feeder, chunks: Iterable[Chunk]) -> None:
    for chunk in chunks:
        feeder.put(chunk)
