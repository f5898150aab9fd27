"""`covary token`: a running pipeline's token, to paste into its dashboard."""

import argparse

from covary.errors import ConfigError
from covary_workers.cli.target import add_state_arguments, need_pipeline
from covary_workers.http.cards import TOKEN_VARIABLE


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_state_arguments(parser)
    parser.set_defaults(http=None)


def run(arguments: argparse.Namespace) -> None:
    if not (token := need_pipeline(arguments).token):
        raise ConfigError(f"it was given its token by {TOKEN_VARIABLE}, and never writes that down")
    print(token)
