import re
from pathlib import Path

import duckdb

from tests.pipeline.local import MemoryTopics, drain, local_coordinator
from tests.pipeline.streams import send_labelled


def test_the_manuals_query_lists_each_mistake_once(tmp_path, monkeypatch):
    topics = MemoryTopics()
    send_labelled(topics, range(100), source="analyst")
    progress = drain(local_coordinator(topics, tmp_path, {"snapshots.interval": "0s"}))
    manual = (Path(__file__).parents[2] / "docs/architecture.md").read_text()
    monkeypatch.chdir(tmp_path)
    rows = duckdb.connect().sql(re.search(r"```sql(.*?)```", manual, re.DOTALL)[1]).fetchall()
    assert 0 < len(rows) == progress.mistakes
    assert {source for *_, source in rows} == {"analyst"}
