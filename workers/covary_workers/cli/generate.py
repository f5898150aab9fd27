"""`covary generate`: the demo's feed of labelled URLs, as CSV."""

import argparse

from covary_workers.cli.values import parse_count


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("count", type=parse_count, metavar="N", help="how many rows")
    parser.add_argument("--seed", type=parse_count, default=0, help="another gives another feed")


def run(arguments: argparse.Namespace) -> None:
    from covary_workers.connectors.generated import GeneratedFeed

    print("url,source,label")
    for chunk in GeneratedFeed(seed=arguments.seed).chunks(arguments.count):
        rows = chunk.batch.select(["url", "source", "label"]).to_pylist()
        print("\n".join("{url},{source},{label}".format(**row) for row in rows))
