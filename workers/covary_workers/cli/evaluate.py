"""`covary evaluate`: compare learners by progressive validation."""

import argparse
import json
import logging
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from covary.errors import ConfigError, InputError
from covary.evaluation.start import quick_start
from covary_workers.cli.inputs import add_input_arguments, read_options
from covary_workers.cli.layout import table
from covary_workers.cli.options import add_config_arguments
from covary_workers.cli.terminal import progress
from covary_workers.telemetry.rejects import note_rejects

if TYPE_CHECKING:
    import pyarrow as pa

    from covary.evaluation.contest import Contest
    from covary.inputs.reader import Chunk

_COLUMNS = {
    "mistakes": ("mistakes", "{:,}"),
    "error_rate": ("error", "{:.2%}"),
    "precision": ("precision", "{:.1%}"),
    "recall": ("recall", "{:.1%}"),
    "recall_at_0.1%_fp": ("at 0.1% FP", "{:.1%}"),
    "recall_at_1%_fp": ("at 1% FP", "{:.1%}"),
    "auc": ("AUC", "{:.4f}"),
    "log_loss": ("log loss", "{:.4f}"),
    "examples_per_second": ("examples/s", "{:,}"),
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "--learner",
        action="append",
        default=[],
        metavar="A,B",
        help="blend (the default); perceptron, pa, pa1, pa2, sgd, ogd, adagrad, zscore; or cw, "
        "scw, arow, sop, ellipsoid, bayes-logistic with -diag, -full, -fact or such as -fact8",
    )
    add_config_arguments(parser, example="learner.bad_weight=5 or features.bits=24")
    add("--plot", metavar="FILE", help="draw the cumulative mistakes in a .png, .svg or .pdf")
    add("--json", action="store_true", help="print one JSON object instead of a table")
    add_input_arguments(parser)


def run(arguments: argparse.Namespace) -> None:
    from msgspec.structs import replace

    from covary.settings.learner import parse_name
    from covary_workers.config import load_config

    config = load_config(arguments.config, dict(arguments.set))
    given = ",".join(arguments.learner or [config.learner.name])
    names = list(dict.fromkeys(filter(None, map(str.strip, given.split(",")))))
    if not names:
        raise ConfigError("--learner names no learner")
    for name in names:
        parse_name(name)

    with quick_start():
        from covary.evaluation.contest import Contest
        from covary.evaluation.plot import check_plot, plot_mistakes
        from covary.inputs.reader import read_examples

    if arguments.plot:
        check_plot(arguments.plot)
    contest = Contest([replace(config.learner, name=name) for name in names], config.features.bits)
    chunks = read_examples(arguments.files, read_options(arguments))
    examples, rejected = _play(contest, chunks, config.features.bits)
    _check_labels(contest, examples)

    report = {
        "examples": examples,
        "rejected": rejected,
        "unlabelled": examples - contest.labelled,
        "always_good": contest.baseline(),
        "learners": {name: entrant.figures() for name, entrant in contest.entrants.items()},
    }
    print(json.dumps(report) if arguments.json else _table(report))
    if arguments.plot:
        curves = {name: entrant.scorecard.curve() for name, entrant in contest.entrants.items()}
        plot_mistakes(curves, arguments.plot, "Each example scored, then learned")


def _play(contest: "Contest", chunks: Iterator["Chunk"], bits: int) -> tuple[int, int]:
    """Returns how many examples and rejects there were."""
    from covary.evaluation.passes import play
    from covary.features.featuriser import Featuriser

    examples = rejected = 0

    def batches() -> Iterator["pa.RecordBatch"]:
        nonlocal examples, rejected
        for batch, rejects in chunks:
            note_rejects(rejects, rejected)
            examples, rejected = examples + len(batch), rejected + len(rejects)
            yield batch
            fewest = min(entrant.scorecard.mistakes for entrant in contest.entrants.values())
            if contest.started:
                show(f"{examples:,} examples, best error {fewest / max(contest.labelled, 1):.2%}")

    with progress() as show:
        show("starting (the first run compiles, which takes a while)")
        play(contest, batches(), Featuriser(bits))
    return examples, rejected


def _check_labels(contest: "Contest", examples: int) -> None:
    if not examples:
        raise InputError("the input holds no usable example")
    if not contest.labelled:
        raise InputError(
            "no example has a label: name its column with --label-column, "
            "or label whole files as FILE=1 (bad) and FILE=0 (good)"
        )
    if contest.bad in (0, contest.labelled):
        kind = "bad" if contest.bad else "good"
        logging.getLogger("covary").warning("every label is %s, so the figures say little", kind)


def _table(report: dict[str, Any]) -> str:
    lines = [["learner", *(title for title, _ in _COLUMNS.values())]]
    for name, figures in (report["learners"] | {"always good": report["always_good"]}).items():
        cells = (
            "-" if figures.get(key) is None else layout.format(figures[key])
            for key, (_, layout) in _COLUMNS.items()
        )
        lines.append([name, *cells])
    counts = (
        f"{report[key]:,} {key}" for key in ("examples", "rejected", "unlabelled") if report[key]
    )
    return "\n".join([", ".join(counts), "", table(lines)])
