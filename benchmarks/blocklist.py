"""Traffic with no labels and a late, incomplete blocklist, through `covary replay`.

The URLs, their days and their classes are real. Which bad URLs reach the traffic, their repeats and
the list's delays are generated. Each URL is judged once, at first sight, from the 90th day.

    python -m benchmarks.blocklist [SHARDS]
"""

import csv
import gzip
import json
import os
import subprocess
import sys
import tempfile
from datetime import datetime
from pathlib import Path

import numpy as np

DAY = 86_400
BASE_RATE = 0.01
CHECKED = (0, "recall"), (2, "precision")  # true from the first day, beside what Covary shows
SETTINGS = {
    "join.key": "url",
    "join.window": "30d",
    "join.assume_good_after": "2d",
    "join.silence": "7d",
    "predictions.false_positive_budget": 0.001,
}


def make(path, listed_share, folder):
    """Writes the traffic and the list. Returns the time and class of each first sight, by id."""
    with gzip.open(path, "rt", newline="") as file:
        rows = list(csv.DictReader(file))
    rng, count = np.random.default_rng(0), len(rows)
    times = np.array([datetime.fromisoformat(row["time"]).timestamp() for row in rows])
    bad = np.array([row["label"] == "1" for row in rows])

    # A median of three hours, and a quarter later than two days.
    listed_at = times + np.minimum(rng.lognormal(np.log(3 * 3600), 4, count), 25 * DAY)
    listed = np.flatnonzero(bad & (rng.random(count) < listed_share))
    write(
        folder / "list.csv",
        ["time", "url"],
        [(listed_at[i], rows[i]["url"]) for i in listed],
        times[-1],
    )

    seen = np.flatnonzero(~bad | (rng.random(count) < BASE_RATE * (~bad).sum() / bad.sum()))
    events = [
        (
            times[i] + visit * (1 + rng.exponential(2 * DAY) / max(visit, 1)),
            f"{i}.{visit}",
            rows[i]["url"],
        )
        for i in seen
        for visit in range(min(rng.zipf(2.1), 2000))
    ]
    write(folder / "traffic.csv", ["time", "id", "url"], events, times[-1])
    return {f"{i}.0": ((times[i] - times[0]) / DAY, bad[i]) for i in seen}


def write(path, heads, rows, end):
    with open(path, "w", newline="") as file:
        kept = [(round(time), *rest) for time, *rest in sorted(rows) if time <= end]
        csv.writer(file).writerows([heads, *kept])


def replay(folder, shards):
    command = [sys.executable, "-m", "covary_workers.cli", "replay", "traffic.csv", "--json"]
    command += ["--labels", "list.csv", "--predictions", "out.jsonl", "--shards", shards]
    command += [f"--set={key}={value}" for key, value in SETTINGS.items()]
    done = subprocess.run(command, cwd=folder, check=True, capture_output=True)
    with open(folder / "out.jsonl") as file:
        return json.loads(done.stdout), {it["id"]: it["label"] for it in map(json.loads, file)}


def rates(truth, flagged, first_day):
    bad, flags = np.array(
        [(bad, flagged[id]) for id, (day, bad) in truth.items() if day >= first_day], bool
    ).T
    return flags[bad].mean(), flags[~bad].mean(), bad[flags].mean()


if __name__ == "__main__":
    print("| data | listed | recall | false positives | recall, shown | precision, shown |")
    print("|---|--:|--:|--:|--:|--:|")
    for name in "urls", "hosts":
        for share in 0.9, 0.6:
            with tempfile.TemporaryDirectory() as temporary:
                data, folder = Path(os.environ["COVARY_DATA"]), Path(temporary)
                truth = make(data / f"dated/{name}.csv.gz", share, folder)
                summary, flagged = replay(folder, (sys.argv[1:] or ["2"])[0])
            recall, false_positives, _ = rates(truth, flagged, 90)
            whole, shown = rates(truth, flagged, 0), summary["first_seen"]["urls"]
            cells = [name, f"{share:.0%}", f"{recall:.1%}", f"{false_positives:.2%}"]
            cells += [f"{whole[i]:.1%}, {shown[key]:.1%}" for i, key in CHECKED]
            print("|", " | ".join(cells), "|", flush=True)
