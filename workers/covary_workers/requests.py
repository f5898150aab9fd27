"""From what an operator asks, by command or by config, to a plan that can be obeyed."""

import logging
import time

import msgspec
from msgspec.structs import replace

from covary.errors import ConfigError, CovaryError, StateError, StoreError
from covary.snapshots.manifest import Manifest, open_snapshot
from covary.snapshots.store import Store
from covary.stream.commands import Command, Reconfigure, Rollback
from covary.stream.model import Model
from covary.stream.plan import Plan
from covary.stream.settings import PipelineSettings
from covary_workers.rounds import Rounds


def plan_for(command: Command, rounds: Rounds, store: Store) -> Plan:
    """Raises now whatever the command would raise later, when its plan has to be obeyed."""
    controls, round = rounds.progress.controls, rounds.progress.round + 1
    controls.after(command, round, rounds.settings)
    if isinstance(command, Rollback):
        then = open_snapshot(
            store, lambda manifest: Model.stored(store, manifest), command.snapshot
        )
        if controls.champion not in then.learners and not command.relearn:
            raise ConfigError(
                f"snapshot {command.snapshot} is from before {controls.champion} ran: "
                "promote another learner first, or learn again from the journal"
            )
    return Plan(round, time.time(), command=command)


def can_repeat(plan: Plan, rounds: Rounds, store: Store) -> bool:
    """False if a logged plan needs records, or a snapshot to roll back to, that are gone."""
    try:
        if isinstance(plan.command, Rollback):
            plan_for(plan.command, rounds, store)
    except StoreError:
        raise
    except StateError:
        return False
    return rounds.can_read(plan)


def plan_again(command: Command, rounds: Rounds, store: Store) -> Plan | None:
    """For a command that was lost with its round, by falling back to an old snapshot."""
    if isinstance(command, Rollback):
        command = replace(command, snapshot=min(command.snapshot, rounds.manifest.round))
    elif isinstance(command, Reconfigure):  # there may have been no room for its shards
        command = Reconfigure(replace(command.settings, shards=rounds.settings.shards))
    try:
        return plan_for(command, rounds, store)
    except StoreError:
        raise  # it may pass, and the command is still owed
    except CovaryError as error:
        logging.getLogger("covary").warning("%s cannot be repeated: %s", command, error)
        return None


def other_settings(wanted: PipelineSettings, manifest: Manifest) -> PipelineSettings | None:
    """The wanted settings, unless the snapshot has them already."""
    stored = msgspec.convert(manifest.settings, PipelineSettings)
    wanted = replace(wanted, shards=wanted.shards or stored.shards)
    return wanted if wanted != stored else None
