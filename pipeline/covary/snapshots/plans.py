"""One small file for each round that recovery may have to play again, and for each command."""

import contextlib
import logging
from collections.abc import Iterable, Iterator
from typing import Any

from covary.commands import Command
from covary.errors import DamageError
from covary.snapshots.formats import Plan
from covary.snapshots.sealed import read_sealed, write_sealed
from covary.snapshots.store import Store

AFRESH = (
    "Rounds from there are planned afresh: no label is learned twice, "
    "but a repeated prediction may differ from the first"
)

_OWED = "commands/owed.json"  # it sorts after every round
_ONE_OR_MORE: Any = Command | list[Command]


def _name(round: int, folder: str = "plans") -> str:
    return f"{folder}/{round:012d}.json"


def log_plan(store: Store, plan: Plan) -> None:
    write_sealed(store, _name(plan.round), plan)


def logged_plans(store: Store, first: int) -> Iterator[Plan]:
    """The unbroken run of plans from round `first`. Any beyond a break are dropped."""
    count = sum(name >= _name(first) for name in _names(store))
    for round in range(first, first + count):
        try:
            plan = read_sealed(store, _name(round), Plan)
        except DamageError as error:
            logging.getLogger("covary").warning("%s. %s", error, AFRESH)
            drop_plans(store, first=round)
            return
        yield plan


def drop_plans(store: Store, *, first: int = 0) -> None:
    # Newest first, so that a crash here leaves no later plan to follow a fresh one.
    for name in reversed(_names(store)):
        if name >= _name(first):
            store.delete(name)


def prune_plans(store: Store, *, last: int) -> None:
    store.delete_all(name for name in _names(store) if name <= _name(last))


def _names(store: Store) -> list[str]:
    return store.names("plans")


def log_command(store: Store, round: int, command: Command) -> None:
    """Plans are pruned, but these stay: falling back to an old snapshot must not undo them."""
    write_sealed(store, _name(round, "commands"), command)


def any_command_lost(store: Store, after: int) -> bool:
    return bool(_later_commands(store, after))


def _later_commands(store: Store, after: int) -> list[str]:
    return [name for name in store.names("commands") if name > _name(after, "commands")]


def commands_after(store: Store, round: int) -> list[Command]:
    """Those that a snapshot of this round does not hold, oldest first."""
    return _read_commands(store, _later_commands(store, round))


def commands_of(store: Store, rounds: Iterable[int]) -> list[Command]:
    wanted = {_name(round, "commands") for round in rounds}
    return _read_commands(store, [name for name in store.names("commands") if name in wanted])


def owe_command(store: Store, command: Command) -> None:
    """Leave a command for the next run to carry out. The caller holds the state's lock."""
    owed = _read_commands(store, [name for name in store.names("commands") if name == _OWED])
    write_sealed(store, _OWED, [*owed, command])


def any_plan_after(store: Store, round: int) -> bool:
    return any(name > _name(round) for name in _names(store))


def _read_commands(store: Store, names: list[str]) -> list[Command]:
    commands: list[Command] = []
    for name in names:
        try:
            found = read_sealed(store, name, _ONE_OR_MORE)
            commands += found if isinstance(found, list) else [found]
        except DamageError as error:
            logging.getLogger("covary").warning("%s, so that command is lost", error)
    return commands


@contextlib.contextmanager
def lost_commands(store: Store, after: int) -> Iterator[list[Command]]:
    """The commands of later rounds, for the `with` block to repeat.

    Until it ends they are kept together in one file, since new rounds will take their numbers.
    """
    later = _later_commands(store, after)
    commands = _read_commands(store, later)
    if later:
        write_sealed(store, _OWED, commands)
        store.delete_all(name for name in later if name != _OWED)
    yield commands
    if later:
        store.delete(_OWED)
