"""`covary broker`: a local single-node Apache Kafka, until Ctrl-C."""

import argparse
import contextlib
import logging
import signal
import tempfile
from pathlib import Path


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--port", type=int, default=9092, help="on 127.0.0.1; 0 picks a free one (default: 9092)"
    )
    parser.add_argument(
        "--dir", type=Path, help="keep the topics here (default: a folder that is deleted on exit)"
    )


def run(arguments: argparse.Namespace) -> None:
    from covary_workers.connectors.kafka.broker import Broker

    log = logging.getLogger("covary")
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.default_int_handler)
    with contextlib.suppress(KeyboardInterrupt), contextlib.ExitStack() as stack:
        folder = arguments.dir or Path(
            stack.enter_context(tempfile.TemporaryDirectory(prefix="covary-broker-"))
        )
        broker = stack.enter_context(Broker(folder, arguments.port))
        fate = f"are kept in {folder}" if arguments.dir else "go with it, unless you give --dir"
        log.info("Kafka is ready. Ctrl-C stops it; its topics %s", fate)
        print(broker.address, flush=True)
        raise broker.failure(f"stopped with status {broker.wait()}")
