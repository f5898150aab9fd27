"""`covary snapshots`: those that are kept, with what helps in choosing one to roll back to."""

import argparse
import time

from covary_workers.cli.layout import duration, local_time, percent, print_json, table
from covary_workers.cli.target import add_target_arguments, find_pipeline, state_of
from covary_workers.telemetry.replies import Snapshot
from covary_workers.telemetry.withheld import TOO_FEW

_HEADS = (
    "round",
    "taken",
    "age",
    "learner",
    "version",
    "examples",
    "recent error",
    "recall",
    "alarms",
)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_target_arguments(parser)


def run(arguments: argparse.Namespace) -> None:
    if pipeline := find_pipeline(arguments):
        kept = pipeline.get("/api/snapshots", list[Snapshot])
    else:
        from covary.snapshots.store import Store
        from covary_workers.telemetry.report import snapshots

        kept = snapshots(Store(state_of(arguments)))
    if arguments.json:
        print_json({"snapshots": kept})
    else:
        print(table([_HEADS, *map(_row, kept)], left=(1, 3, 8)))
        if any(None in (it.recent_error_rate, it.recent_recall) for it in kept):
            print(f"- withheld: {TOO_FEW}; for the error, also too few real good labels")


def _row(it: Snapshot) -> list[str]:
    return [
        str(it.round),
        local_time(it.time),
        duration(time.time() - it.time),
        it.learner,
        str(it.model_version),
        f"{it.examples:,}",
        percent(it.recent_error_rate),
        percent(it.recent_recall),
        ", ".join([*it.alarms, *["(warming up)"] * it.warming_up]),
    ]
