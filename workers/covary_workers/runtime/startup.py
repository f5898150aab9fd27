"""Snapshots that no round made, and whether a state suits the feed and the settings."""

import logging
import time

import msgspec
from msgspec.structs import replace

from covary.commands import Reconfigure
from covary.errors import ConfigError
from covary.model.published import Model
from covary.settings.binding import MODEL_KEYS, STATE_KEYS, check_fit
from covary.settings.pipeline import PipelineSettings
from covary.snapshots.manifest import (
    Manifest,
    folders,
    new_folder,
    open_snapshot,
    write_manifest,
)
from covary.snapshots.parquet import read_table, write_state
from covary.snapshots.plans import drop_plans
from covary.snapshots.store import Store
from covary.state import state_hash
from covary.stream.progress import Progress
from covary_workers.connectors.files.source import PREFIX
from covary_workers.connectors.wiring import Feed, Topics


def prepare_state(
    store: Store, feed: Feed, settings: PipelineSettings, init_model: Store | None = None
) -> None:
    if not folders(store):
        _begin(store, feed, settings, init_model)
        return
    if init_model:
        logging.getLogger("covary").info("%s has a model already: --init-model is not used", store)
    manifest = open_snapshot(store, lambda manifest: manifest)
    check_fit(msgspec.convert(manifest.settings, PipelineSettings), settings, STATE_KEYS, store)
    stored = {partition.topic for partition, _ in Progress.stored(manifest).positions}
    files = {topic for topic in stored if topic.startswith(PREFIX)}
    if stored - ({feed.features, feed.labels} if isinstance(feed, Topics) else files):
        read = "files" if files else f"the topics {' and '.join(sorted(stored))}"
        raise ConfigError(
            f"the state in {store} has been reading {read}. To go on from its model with this "
            f"feed, give another --state, and --init-model {store}"
        )


def resettle(store: Store, manifest: Manifest, settings: PipelineSettings) -> None:
    """Store a snapshot again under other settings, without the rounds that were logged after it."""
    progress, round = Progress.stored(manifest), manifest.round
    stored = msgspec.convert(manifest.settings, PipelineSettings)
    progress.controls = progress.controls.after(Reconfigure(settings), round, stored)
    folder = new_folder(round)
    tables = {name: read_table(store, file) for name, file in manifest.tables.items()}
    resettled = replace(
        manifest,
        folder=folder,
        settings=msgspec.to_builtins(settings),
        progress=msgspec.to_builtins(progress),
        tables=write_state(store, folder, tables),
    )
    drop_plans(store, first=round + 1)
    write_manifest(store, resettled)
    store.delete(f"{manifest.folder}/manifest.json")


def _begin(store: Store, feed: Feed, settings: PipelineSettings, init_model: Store | None) -> None:
    """Round 0, so that there is always a snapshot to recover from."""

    def adopt(manifest: Manifest) -> Model:
        assert init_model
        stored = msgspec.convert(manifest.settings, PipelineSettings)
        check_fit(stored, settings, MODEL_KEYS, init_model)
        return Model.stored(init_model, manifest, settings)

    model = open_snapshot(init_model, adopt) if init_model else Model(settings)
    progress = Progress.new(settings)
    progress.move_to(feed.catalogue.open(progress.cursor))
    drop_plans(store)
    folder, state = new_folder(0), model.state()
    manifest = Manifest(
        folder,
        0,
        time.time(),
        model.version,
        state_hash(state),
        msgspec.to_builtins(settings),
        msgspec.to_builtins(progress),
        write_state(store, folder, state),
        [],
    )
    write_manifest(store, manifest)
