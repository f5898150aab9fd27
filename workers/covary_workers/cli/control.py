"""The commands that steer a running pipeline. Each is some arguments, and the request they make."""

import argparse
import logging
import sys

import msgspec

from covary import commands
from covary.errors import ConfigError
from covary.monitor.shapes import OTHER
from covary.query.shapes import Relearning
from covary.settings.pipeline import KEY_GROUPS, Share
from covary_workers.cli.layout import print_json
from covary_workers.cli.target import add_target_arguments, need_pipeline
from covary_workers.cli.terminal import confirm, inert
from covary_workers.http.client import Client
from covary_workers.telemetry.replies import Receipt, Status


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    match parser.get_default("command"):
        case "threshold":
            either = parser.add_mutually_exclusive_group(required=True).add_argument
            either("probability", nargs="?", type=_share, help="flag examples above this")
            either("--budget", type=_share, metavar="SHARE", help="false positives, such as 0.1%%")
        case "rollback":
            add("snapshot", type=int, metavar="ROUND", help="one that `covary snapshots` lists")
            add(
                "--without",
                action="append",
                default=[],
                metavar="SOURCE",
                help="exclude this label source until `covary admit`; may be repeated",
            )
            add(
                "--relearn",
                action=argparse.BooleanOptionalAction,
                help="learn the labels since then again (default: only with --without)",
            )
            add("--yes", action="store_true", help="do not ask if some labels would be lost")
        case "admit":
            add("source", help="a label source that a rollback excluded")
        case "promote":
            add("learner", help="one of the config's challengers")
        case "rescale":
            add("shards", type=_shards, metavar="N", help=f"from 1 to {KEY_GROUPS}")
    add_target_arguments(parser)


def run(arguments: argparse.Namespace) -> None:
    pipeline = need_pipeline(arguments)
    request, outcome = _request(arguments)
    if isinstance(request, commands.Rollback):
        _check_sources(pipeline, request.without)
        if request.relearn:
            _tell_of_loss(pipeline, request.snapshot, ask=not arguments.yes and sys.stdin.isatty())
    receipt = pipeline.post("/api/commands", request, Receipt)
    if arguments.json:
        print_json(receipt)
    else:
        pending = "" if receipt.applied else " (logged, and still being applied)"
        print(inert(f"round {receipt.round}: {outcome}{pending}"))


def _request(given: argparse.Namespace) -> tuple[commands.Request, str]:
    """The request, and what it comes to in words."""
    match given.command:
        case "pause":
            return commands.Pause(), "learning is paused; scoring goes on"
        case "resume":
            return commands.Resume(), "learning goes on"
        case "threshold":
            rule = f"is {given.probability}"
            rule = f"follows {100 * given.budget:g}% false positives" if given.budget else rule
            return commands.Threshold(given.probability, given.budget), f"the threshold {rule}"
        case "rollback":
            relearn = bool(given.without) if given.relearn is None else given.relearn
            outcome = f"the model is back at snapshot {given.snapshot}"
            outcome += ", and is learning the later labels again" if relearn else ""
            outcome += "".join(f"; {source} is excluded" for source in given.without)
            return commands.Rollback(given.snapshot, relearn, tuple(given.without)), outcome
        case "admit":
            return commands.Admit(given.source), f"labels from {given.source} are taken again"
        case "promote":
            return commands.Promote(given.learner), f"{given.learner} makes the predictions"
    return commands.Rescale(given.shards), f"the shard count is {given.shards}"


def _check_sources(pipeline: Client, names: tuple[str, ...]) -> None:
    """With a mistyped name, the very labels that were meant to go would be learned again."""
    status = pipeline.get("/api/status", Status)
    known = {*status.windows["all"].by_label_source, *status.controls.excluded} - {""}
    for name in names:
        if name not in known and OTHER not in known:
            seen = (
                f"labels from these have: {', '.join(sorted(known))}"
                if known
                else "none names its source"
            )
            raise ConfigError(f"no label from {name!r} has joined an example; {seen}")


def _tell_of_loss(pipeline: Client, snapshot: int, *, ask: bool) -> None:
    """A script is only warned, since it cannot answer."""
    found = pipeline.get(f"/api/relearning?snapshot={snapshot}", Relearning)
    if not found.lost:
        return
    warning = (
        f"{found.lost:,} of the {found.learned:,} labels since snapshot {snapshot} cannot be "
        "learned again, since the examples of their time have expired or been evicted"
    )
    if ask:
        confirm(warning)
    else:
        logging.getLogger("covary").warning(warning)


def _share(text: str) -> float:
    try:
        share = float(text.removesuffix("%")) / (100 if text.endswith("%") else 1)
        return msgspec.convert(share, Share)
    except ValueError:
        raise argparse.ArgumentTypeError(f"{text!r} is not a share such as 0.9 or 0.1%") from None


def _shards(text: str) -> int:
    if not (text.isdecimal() and 1 <= int(text) <= KEY_GROUPS):
        raise argparse.ArgumentTypeError(f"{text!r} is not a number from 1 to {KEY_GROUPS}")
    return int(text)
