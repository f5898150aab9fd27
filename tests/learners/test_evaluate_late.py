"""`covary evaluate` with late labels, and its table of thresholds."""

import csv
import io
import json
import random
import sys
from datetime import UTC, datetime, timedelta

import pytest

from covary.evaluation.thresholds import FEWEST, THRESHOLDS
from covary.inputs.options import ReadOptions
from covary.inputs.reader import read_examples, read_labels
from covary.inputs.timeline import Delay, ticks
from covary_workers.cli import main
from covary_workers.connectors.files.source import FileSource
from tests.pipeline.local import SMALL, MemorySink, MemoryTopics, drain, local_coordinator

START = datetime(2025, 1, 1, tzinfo=UTC)
BLOCKLIST = {"join.key": "url", "join.assume_good_after": "6h", "join.silence": "7d"}


def write(path, head, rows):
    with open(path, "w", newline="") as file:
        csv.writer(file).writerows([head, *rows])
    return str(path)


def generated(count):
    """A URL every ten minutes. A word in it hints at its class, and is often wrong."""
    rng = random.Random(0)
    for n in range(count):
        bad = rng.random() < 0.3
        word = rng.choice(["login", "verify", "news"] if bad else ["verify", *["news", "blog"] * 2])
        yield START + timedelta(minutes=10 * n), f"e{n}", f"http://h{n}.example/{word}", int(bad)


ROWS = list(generated(1500))
DAYS = (ROWS[-1][0] - START) / timedelta(days=1)
QUIET = 60  # URLs at the end that are too young to be assumed good, with some to spare


@pytest.fixture
def export(tmp_path):
    return write(tmp_path / "export.csv", ["time", "id", "url", "label"], ROWS)


@pytest.fixture
def traffic(tmp_path):
    """Traffic in which each bad URL comes three times, and a list that is one or ten hours late."""
    seen = [row[:3] for row in ROWS]
    seen += [
        (time + timedelta(minutes=n), f"{id}.{n}", url)
        for time, id, url, bad in ROWS[:-QUIET]
        for n in (1, 200)
        if bad
    ]
    listed = [
        (time + timedelta(hours=10 if n % 5 else 1), url)
        for n, (time, _, url, bad) in enumerate(ROWS)
        if bad
    ]
    listed += [(START + timedelta(hours=n), f"http://unseen{n}.example/login") for n in range(300)]
    return (
        write(tmp_path / "traffic.csv", ["time", "id", "url"], sorted(seen)),
        write(tmp_path / "list.csv", ["time", "url"], sorted(listed)),
    )


def flags(settings):
    settings = SMALL | {"rounds.size": 40} | settings
    return [f"--set={key}={str(value).lower()}" for key, value in settings.items()]


def evaluate(capsys, *arguments, settings=None):
    assert main(["evaluate", *arguments, *flags(settings or {}), "--json"]) == 0
    return json.loads(capsys.readouterr().out)


def replayed(state, examples, labels, delay, settings):
    """The predictions of a pipeline that `evaluate` has no part in, by id."""

    def steps():
        given = labels and read_labels([labels], ReadOptions())
        return ticks(read_examples([examples], ReadOptions()), given, delay)

    topics, settings = MemoryTopics(), {"rounds.size": 40} | settings
    drain(local_coordinator(FileSource(steps, ""), state, settings, sink=MemorySink(topics)))
    return {prediction["id"]: prediction for prediction in topics.predictions}


def counted_slowly(scored, base_rate, per_day):
    """The table, from pairs of probability and label."""
    bad, good = ([p for p, label in scored if label == kind] for kind in (1, 0))
    for threshold in THRESHOLDS:
        hits, false = (sum(p > threshold for p in some) for some in (bad, good))
        if hits >= FEWEST and false >= FEWEST:
            true_alerts = per_day * base_rate * hits / len(bad)
            false_alerts = per_day * (1 - base_rate) * false / len(good)
            yield pytest.approx(
                {
                    "threshold": threshold,
                    "flagged_bad": hits,
                    "flagged_good": false,
                    "recall": hits / len(bad),
                    "false_positive_rate": false / len(good),
                    "precision": true_alerts / (true_alerts + false_alerts),
                    "alerts_per_day": true_alerts + false_alerts,
                }
            )


@pytest.mark.parametrize("settings", [{}, {"predictions.false_positive_budget": 0.05}])
def test_late_labels_give_what_a_pipeline_gives(export, tmp_path, capsys, settings):
    arguments = export, "--label-delay=100", "--base-rate=2%", "--per-day=5000"
    report = evaluate(capsys, *arguments, settings=settings)
    given = replayed(tmp_path / "state", export, None, Delay(examples=100), settings)
    scored = [(given[id]["probability"], label) for _, id, _, label in ROWS]
    table = report["thresholds"]["cw-diag"]
    assert 3 <= len(table) < len(THRESHOLDS) and table == list(counted_slowly(scored, 0.02, 5000))
    mistakes = sum(given[id]["label"] != label for _, id, _, label in ROWS)
    assert report["learners"]["cw-diag"]["mistakes"] == mistakes
    assert (report["unlabelled"], report["inexact"]) == (0, {})


def test_a_blocklist_counts_each_url_once_at_first_sight(traffic, tmp_path, capsys):
    report = evaluate(capsys, traffic[0], "--labels", traffic[1], settings=BLOCKLIST)
    given = replayed(tmp_path / "state", *traffic, Delay(), BLOCKLIST)
    counted = report["counted"]
    assert 36 <= counted["too_early"] <= 150  # six hours' worth, and the rounds that end them
    rows = ROWS[counted["too_early"] :]
    bad = sum(row[3] for row in rows)
    assert (counted["unit"], counted["seen"], counted["bad"]) == ("urls", len(ROWS), bad)
    good = [(given[id]["probability"], 0) for _, id, _, label in rows if not label]
    assert len(good) - QUIET <= counted["assumed_good"] == counted["good"] <= len(good)

    scored = [(given[id]["probability"], 1) for _, id, _, label in rows if label]
    scored += good[: counted["good"]]  # the oldest are assumed first
    expected = list(counted_slowly(scored, bad / len(scored), len(ROWS) / DAYS))
    assert expected and report["thresholds"]["cw-diag"] == expected
    assert report["inexact"]["precision"] == "lower bound"


def test_bounds_are_marked_in_the_text(traffic, capsys):
    assert main(["evaluate", traffic[0], "--labels", traffic[1], *flags(BLOCKLIST)]) == 0
    lines = capsys.readouterr().out.splitlines()
    assert lines[1].startswith("1,500 distinct URLs") and "assumed good" in lines[2]
    overall, *rows = (line for line in lines if line.startswith("cw-diag"))
    assert ">=" in overall and rows and all(">=" in row and "<=" in row for row in rows)


def test_bad_labels_alone_give_no_precision(traffic, capsys):
    arguments = traffic[0], "--labels", traffic[1], *flags({"join.key": "url"})
    assert main(["evaluate", *arguments, "--json"]) == 0
    out, err = capsys.readouterr()
    report = json.loads(out)
    assert report["learners"]["cw-diag"]["precision"] is None
    assert report["thresholds"] == {"cw-diag": []} and "set join.assume_good_after" in err


def test_several_learners_share_one_pass_over_a_pipe(export, capsys, monkeypatch):
    alone = evaluate(capsys, export, "--label-delay=2h", "--learner=pa")
    with open(export, "rb") as file:
        piped = io.BufferedReader(io.BytesIO(file.read() + b"a,broken,row,of,six,cells\r\n"))
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(piped))
    both = evaluate(capsys, "-", "--label-delay=2h", "--learner=cw-diag,pa")
    assert (both["examples"], both["rejected"]) == (len(ROWS), 1)
    assert both["thresholds"]["pa"] == alone["thresholds"]["pa"] != both["thresholds"]["cw-diag"]


def test_the_rate_a_day_comes_from_the_times(export, capsys):
    traffic = evaluate(capsys, export)["traffic"]
    assert (traffic["per_day"], traffic["base_rate"]) == (pytest.approx(len(ROWS) / DAYS), 0.01)


def test_labels_that_meet_no_example_name_the_join_key(tmp_path, capsys):
    examples = write(tmp_path / "examples.csv", ["id", "url"], [row[1:3] for row in ROWS[:20]])
    labels = write(tmp_path / "labels.csv", ["id", "label"], [("other", 1), ("another", 0)])
    assert main(["evaluate", examples, "--labels", labels, *flags({})]) == 1
    assert "joined by id (join.key" in capsys.readouterr().err


@pytest.mark.parametrize("share", ["0", "1", "5", "nan", "often"])
def test_a_base_rate_is_a_share(export, capsys, share):
    with pytest.raises(SystemExit):
        main(["evaluate", export, "--base-rate", share])
    assert "is not a share" in capsys.readouterr().err
