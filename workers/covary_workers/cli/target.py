"""Which pipeline or state an operator's command is about."""

import argparse
import os
from typing import TYPE_CHECKING

from covary.errors import StateError

if TYPE_CHECKING:
    from covary_workers.http.client import Client


def add_state_argument(parser: "argparse._ActionsContainer") -> None:
    parser.add_argument(
        "--state",
        default=os.environ.get("COVARY_STATE") or "covary-state",
        metavar="DIR",
        help="the state of a run or a replay (default: COVARY_STATE, or else covary-state)",
    )


def add_target_arguments(parser: argparse.ArgumentParser) -> None:
    either = parser.add_mutually_exclusive_group()
    add_state_argument(either)
    either.add_argument("--http", metavar="HOST:PORT", help="a running pipeline, by its address")
    parser.add_argument("--json", action="store_true", help="print the result as JSON")


def find_pipeline(arguments: argparse.Namespace) -> "Client | None":
    from covary_workers.http.client import Client

    return Client.at(arguments.http) if arguments.http else Client.of_state(arguments.state)


def need_pipeline(arguments: argparse.Namespace) -> "Client":
    from covary_workers.http.cards import running

    if client := find_pipeline(arguments):
        return client
    others = [f"--state {card.state}" for card in running()]
    hint = f"give {' or '.join(others)}" if others else "start one, or give its --http HOST:PORT"
    raise StateError(f"no running pipeline serves HTTP for {arguments.state}; {hint}")
