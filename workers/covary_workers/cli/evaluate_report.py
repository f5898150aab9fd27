"""The report of `covary evaluate` as text."""

from collections.abc import Iterator, Sequence
from typing import Any

from covary.evaluation.thresholds import FEWEST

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
_THRESHOLD_COLUMNS = {
    "threshold": ("threshold", "{:g}"),
    "recall": ("recall", "{:.1%}"),
    "false_positive_rate": ("false positives", "{:.3%}"),
    "precision": ("precision", "{:.1%}"),
    "alerts_per_day": ("alerts a day", "{:,.1f}"),
}
_MARKS = {"estimate": "~", "lower bound": ">=", "upper bound": "<="}
_UNITS = {"examples": "examples", "urls": "new URLs"}


def report_text(report: dict[str, Any]) -> str:
    counts = (
        f"{report[key]:,} {key}" for key in ("examples", "rejected", "unlabelled") if report[key]
    )
    marks = {key: _MARKS[kind] for key, kind in report["inexact"].items()}
    figures = report["learners"] | {"always good": report["always_good"]}
    lines = [", ".join(counts), *_counted(report["counted"]), ""]
    lines += _table(_COLUMNS, list(figures.items()), marks)
    lines += ["", *_thresholds(report, marks)]
    if marks:
        lines += [
            "",
            "~ is an estimate, and <= and >= are bounds: a bad URL that was never listed counts as",
            "good, and recall is that of the listed ones.",
        ]
    return "\n".join(lines)


def _counted(counted: dict[str, Any]) -> Iterator[str]:
    if counted["unit"] == "urls":
        parts = {
            "bad": counted["bad"],
            "good": counted["good"] - counted["assumed_good"],
            "assumed good": counted["assumed_good"],
            "left out as already labelled": counted["already_labelled"],
            "left out as scored before any good label": counted["too_early"],
        }
        parts["unlabelled"] = counted["seen"] - sum(parts.values())
        told = ", ".join(f"{count:,} {name}" for name, count in parts.items() if count)
        yield f"{counted['seen']:,} distinct URLs, each counted at first sight:"
        yield told


def _thresholds(report: dict[str, Any], marks: dict[str, str]) -> list[str]:
    traffic = report["traffic"]
    rows = [(name, row) for name, some in report["thresholds"].items() for row in some]
    need = f"a threshold must flag {FEWEST} bad and {FEWEST} good examples to be shown"
    if not rows:
        return [f"No table of thresholds: {need}."]
    origins = {
        "base_rate": {"default": "assumed; set --base-rate", "input": "as labelled here"},
        "per_day": {
            "default": "assumed; set --per-day",
            "input": f"over the input's {traffic['days'] or 0:,.4g} days",
        },
    }
    rate, per_day = (
        "" if traffic[f"{key}_from"] == "flag" else f" ({words[traffic[f'{key}_from']]})"
        for key, words in origins.items()
    )
    size = f"{traffic['per_day']:,.1f}".removesuffix(".0")
    lines = [
        f"At a base rate of {100 * traffic['base_rate']:.3g}% bad{rate}",
        f"and {size} {_UNITS[report['counted']['unit']]} a day{per_day}:",
        "",
        *_table(_THRESHOLD_COLUMNS, rows, marks),
    ]
    if missing := [name for name, some in report["thresholds"].items() if not some]:
        lines.append(f"No rows for {', '.join(missing)}: {need}.")
    return lines


def _table(
    columns: dict[str, tuple[str, str]],
    rows: Sequence[tuple[str, dict[str, Any]]],
    marks: dict[str, str],
) -> list[str]:
    lines = [["learner", *(title for title, _ in columns.values())]]
    for name, figures in rows:
        cells = (
            "-" if figures.get(key) is None else marks.get(key, "") + layout.format(figures[key])
            for key, (_, layout) in columns.items()
        )
        lines.append([name, *cells])
    first, *widths = (max(map(len, column)) for column in zip(*lines, strict=True))
    return ["  ".join([name.ljust(first), *map(str.rjust, rest, widths)]) for name, *rest in lines]
