"""The `covary` command. Each subcommand is a module with `add_arguments` and `run`."""

import argparse
import importlib
import logging
import os
import sys
from collections.abc import Sequence

from covary.errors import CovaryError
from covary_workers.cli.terminal import inert, start_logging

COMMANDS = {
    "demo": "watch the pipeline learn from a generated feed, or from your file",
    "evaluate": "compare learners on files: score, then learn, one example at a time",
    "replay": "run the whole pipeline on files",
    "run": "run the whole pipeline on Kafka",
    "feed": "publish files to the topics",
    "broker": "run a local single-node Apache Kafka",
    "score": "score files with a stored model",
    "status": "show how a pipeline is doing",
}


def main(argv: Sequence[str] | None = None) -> int:
    argv = sys.argv[1:] if argv is None else argv
    # More BLAS threads would make sums depend on the machine, and fight the shards for cores.
    for name in ("OPENBLAS_NUM_THREADS", "OMP_NUM_THREADS", "MKL_NUM_THREADS"):
        os.environ[name] = "1"
    arguments = _parser(argv[0] if argv else None).parse_args(argv)
    start_logging()
    try:
        return arguments.run(arguments) or 0
    except CovaryError as error:
        logging.getLogger("covary").debug("the error in full", exc_info=True)
        print("covary:", *map(inert, str(error).split("\n")), file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 130
    except BrokenPipeError:  # as under `| head`; Python would complain again on its way out
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141


def _parser(chosen: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="covary", description="Online learning for feeds whose labels arrive late."
    )
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    for name, summary in COMMANDS.items():
        command = commands.add_parser(name, help=summary, description=summary, allow_abbrev=False)
        if name == chosen:  # importing the others would only slow the start
            module = importlib.import_module(f"covary_workers.cli.{name}")
            module.add_arguments(command)
            command.set_defaults(run=module.run)
    return parser
