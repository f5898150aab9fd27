"""From what an operator asks, by command or by config, to a plan that can be obeyed."""

import logging
import time

import msgspec
from msgspec.structs import replace

from covary.commands import Command, Reconfigure, Rescale, Rollback
from covary.errors import ConfigError, CovaryError, StateError, StoreError
from covary.model.published import Model
from covary.settings.pipeline import PipelineSettings
from covary.snapshots.manifest import Manifest, open_snapshot
from covary.snapshots.plans import drop_plans, log_plan
from covary.snapshots.store import Store
from covary.stream.plan import Plan
from covary_workers.runtime.round import Rounds


def accept(command: Command, rounds: Rounds, store: Store) -> Plan:
    """The command's plan, which is now in the log."""
    plan = _plan_for(command, rounds, store)
    try:
        log_plan(store, plan.round, plan)
    except StoreError as error:  # it may have landed all the same, and a recovery would obey it
        try:
            drop_plans(store, first=plan.round)
        except StoreError:
            raise StoreError(f"{error}. The command may yet take effect") from error
        raise
    return plan


def _plan_for(command: Command, rounds: Rounds, store: Store) -> Plan:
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
            _plan_for(plan.command, rounds, store)
    except StoreError:
        raise
    except StateError:
        return False
    return rounds.can_read(plan)


def plan_again(
    command: Command, wanted: PipelineSettings, rounds: Rounds, store: Store
) -> Plan | None:
    """For a command that was lost with its round, by falling back to an old snapshot."""
    match command:
        case Rescale() if wanted.shards:
            return None
        case Rollback(snapshot):
            command = replace(command, snapshot=min(snapshot, rounds.manifest.round))
        case Reconfigure(old):
            command = Reconfigure(_for_the_controls(old, rounds.settings, wanted))
    try:
        return _plan_for(command, rounds, store)
    except StoreError:
        raise  # it may pass, and the command is still owed
    except CovaryError as error:
        logging.getLogger("covary").warning("%s cannot be repeated: %s", command, error)
        return None


def _for_the_controls(
    old: PipelineSettings, now: PipelineSettings, wanted: PipelineSettings
) -> PipelineSettings:
    """Only what bears on the threshold and the champion: the rest may have been given up as bad."""
    sound = [name for name in old.learners if name in (*now.learners, *wanted.learners)]
    name, *challengers = sound or wanted.learners
    return replace(
        wanted,
        shards=now.shards,
        predictions=old.predictions,
        learner=replace(wanted.learner, name=name),
        challengers=tuple(challengers),
    )


def other_settings(wanted: PipelineSettings, manifest: Manifest) -> PipelineSettings | None:
    """The wanted settings, unless the snapshot has them already."""
    stored = msgspec.convert(manifest.settings, PipelineSettings)
    wanted = replace(wanted, shards=wanted.shards or stored.shards)
    return wanted if wanted != stored else None
