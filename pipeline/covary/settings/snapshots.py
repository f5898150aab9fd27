"""The `[snapshots]` table of the config."""

from typing import Annotated

from msgspec import Meta

from covary.settings import Duration, Settings


class SnapshotSettings(Settings, frozen=True):
    interval: Annotated[
        Duration,
        Meta(description="Time between snapshots, and so the most work that a crash repeats"),
    ] = "10s"
    keep: Annotated[int, Meta(ge=2, description="How many of the newest are kept")] = 3
    history: Annotated[
        Duration,
        Meta(
            description="How far back one an hour is kept, and one every five minutes for an hour"
        ),
    ] = "24h"
