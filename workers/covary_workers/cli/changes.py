"""An analyst's labels and overrides: sent to a running pipeline, or left in a stopped state."""

import argparse
import getpass
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, TypeVar
from urllib.parse import urlencode

import msgspec

from covary import commands
from covary.errors import ConfigError, StateError
from covary.query.shapes import Lookup, Review
from covary_workers.cli.target import find_pipeline, state_of
from covary_workers.cli.values import parse_text
from covary_workers.http.requests import LabelReceipt, LabelRequest, OverrideRequest
from covary_workers.telemetry.replies import Receipt

if TYPE_CHECKING:
    from covary.query.window import StoredWindow

T = TypeVar("T")
C = TypeVar("C", bound=commands.Submitted)


def add_note_argument(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--note", type=parse_text, default="", metavar="TEXT", help="say why")


def user() -> str:
    try:
        return parse_text(getpass.getuser())
    except (OSError, KeyError):  # as in a container, whose user has no name
        return "unknown"


def checked(kind: type[T], /, **fields: Any) -> T:
    """A request, refused as the server would refuse it."""
    try:
        return msgspec.json.decode(msgspec.json.encode(fields), type=kind)
    except UnicodeError:
        raise ConfigError("an argument is not UTF-8 text") from None
    except msgspec.ValidationError as error:
        raise ConfigError(str(error)) from None


class Changes:
    def __init__(self, arguments: argparse.Namespace) -> None:
        self.pipeline, self._arguments = find_pipeline(arguments), arguments

    def read(self, query: Callable[["StoredWindow"], T]) -> T:
        from covary.query.window import StoredWindow
        from covary.snapshots.manifest import open_snapshot
        from covary.snapshots.store import Store

        store = Store(state_of(self._arguments))
        return open_snapshot(store, lambda it: query(StoredWindow(store, it)))

    def lookup(self, text: str) -> Lookup:
        if self.pipeline:
            return self.pipeline.get(f"/api/lookup?{urlencode({'query': text})}", Lookup)
        from covary.query.lookup import lookup

        return self.read(lambda window: lookup(window, text))

    def review(self, limit: int) -> Review:
        if self.pipeline:
            return self.pipeline.get(f"/api/review?limit={limit}", Review)
        from covary.query.review import review

        return self.read(lambda window: review(window, limit))

    def override(self, request: OverrideRequest) -> Receipt:
        if self.pipeline:
            return self.pipeline.post("/api/overrides", request, Receipt)
        _, window = self._leave(lambda window: request.command())
        return Receipt(window.as_of.round, False)

    def label(self, request: LabelRequest) -> LabelReceipt:
        if self.pipeline:
            return self.pipeline.post("/api/labels", request, LabelReceipt)
        command, window = self._leave(request.command)
        return LabelReceipt(window.as_of.round, False, len(command.subjects), window.has_verdicts)

    def in_words(self, receipt: Receipt, outcome: str) -> str:
        if not self.pipeline:
            return f"{outcome} (the state is stopped: its next run begins with this)"
        pending = "" if receipt.applied else " (logged, and still being applied)"
        return f"round {receipt.round}: {outcome}{pending}"

    def _leave(self, make: Callable[["StoredWindow"], C]) -> tuple[C, "StoredWindow"]:
        from covary.snapshots.plans import any_plan_after, owe_command
        from covary.snapshots.store import Store

        store = Store(state_of(self._arguments))
        self.read(lambda window: None)  # the lock would make a folder where there is no state
        if not store.local:
            raise StateError(f"no lock tells whether {store} is in use: give --http HOST:PORT")
        with store.lock():
            command, window = self.read(lambda window: (make(window), window))
            manifest = window.manifest
            # A command must not come before records that may already have been scored without it.
            if manifest.progress.lease or any_plan_after(store, manifest.round):
                raise StateError(f"{store} did not stop cleanly: run it again, and then give this")
            window.controls.after(command, manifest.round, manifest.settings)
            owe_command(store, command)
        return command, window
