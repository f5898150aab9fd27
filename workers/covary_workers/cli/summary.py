"""What a pipeline prints: one line while it runs, and its totals at the end."""

import json
import logging
from typing import Any

import msgspec

from covary.join.ledger import ACCEPTED, JOINED, named
from covary.monitor.first_seen import first_seen
from covary.stream.progress import Progress
from covary_workers.cli.layout import counts, fields
from covary_workers.cli.terminal import progress
from covary_workers.runtime.coordinator import Coordinator
from covary_workers.runtime.epoch import Epoch

_SHIFTS_SHOWN = 3


def run_with_progress(coordinator: Coordinator, as_json: bool) -> None:
    with progress() as show:

        def update(coordinator: Coordinator) -> None:
            with coordinator.stats.surviving_monitoring_faults():
                show(_line(coordinator))

        coordinator.watchers.append(update)
        coordinator.run()
    totals = summary(coordinator.epoch)
    print(json.dumps(totals) if as_json else in_words(totals), flush=True)
    examples, log = totals["ledger"]["examples"], logging.getLogger("covary")
    if examples["expired"] and totals["labels"]["orphaned"]:
        log.warning("some labels may have come too late: see join.window")
    if examples["repeated"] > examples["accepted"] // 10:
        log.warning("many ids came twice and were learned once; --id-column none ignores a file's")


def _line(coordinator: Coordinator) -> str:
    done, state = coordinator.epoch.progress, coordinator.stats.state
    examples, joined = done.ledger[ACCEPTED], done.ledger[JOINED]
    error = f", error {done.mistakes / joined:.2%}" if joined else ""
    return f"{state}: {examples:,} examples, {joined:,} labelled{error}"


def summary(epoch: Epoch) -> dict[str, Any]:
    manifest, monitor = epoch.manifest, epoch.monitor
    done = Progress.restore(manifest)
    ledger, shift = named(done.ledger), monitor.shift
    return {
        "examples": done.ledger[ACCEPTED],
        "rejected": done.rejected,
        "mistakes": done.mistakes,
        "error_rate": monitor.error_rate(done),
        "first_seen": msgspec.to_builtins(first_seen(epoch.first_seen, done)),
        "labels": ledger["labels"],
        "ledger": ledger,
        "learner": done.controls.champion,
        "model_version": manifest.model_version,
        "model_hash": manifest.model_hash,
        "round": manifest.round,
        "alarms": list(monitor.notes.alarms),
        "shift": {
            "firing": shift.firing,
            "raised_at": list(shift.events),
            "evidence": shift.evidence,
        },
    }


def in_words(totals: dict[str, Any]) -> str:
    error, shift = totals["error_rate"], totals["shift"]
    lines = {
        "examples": counts(totals["ledger"]["examples"] | {"rejected": totals["rejected"]}),
        "labels": counts(totals["labels"]),
        "mistakes": "no labels yet" if error is None else f"{totals['mistakes']:,} ({error:.2%})",
        "model": "{learner}, version {model_version}, hash {model_hash:.16}".format(**totals),
        "shift": _shifts(shift["raised_at"]),
    }
    if totals["alarms"]:
        lines["alarms"] = ", ".join(totals["alarms"])
    return fields(lines.items())


def _shifts(raised_at: list[int]) -> str:
    """
    >>> _shifts([1000, 2000, 3000, 4000])
    'at example 2,000, at example 3,000, at example 4,000, and before'
    """
    latest = ", ".join(f"at example {at:,}" for at in raised_at[-_SHIFTS_SHOWN:])
    return f"{latest}, and before" if len(raised_at) > _SHIFTS_SHOWN else latest or "no alarm"
