"""Starts a Ray that stays on this machine, or joins the user's cluster."""

import contextlib
import logging
import os
import socket
import tempfile
from collections.abc import Iterator
from typing import Any
from urllib.parse import urlsplit

from covary.errors import ConfigError, UnavailableError
from covary_workers.actors.janitor import janitor

# Ray reads these when it is imported, and its processes inherit them.
_ALWAYS = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_USAGE_STATS_REPORT_URL": "http://127.0.0.1:9/",  # it posts once even when disabled
    "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0",
    "RAY_IGNORE_UNHANDLED_ERRORS": "1",  # a recovery abandons the failed round's other calls
    "RAY_ACCEL_ENV_VAR_OVERRIDE_ON_ZERO": "0",
}
_LOCAL = {
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # selects loopback, on Linux too
    "RAY_worker_niceness": "0",  # or any other process on the machine would starve the shards
    # These feed only Ray's dashboard, and cost CPU on every call.
    "RAY_enable_metrics_collection": "0",
    "RAY_enable_timeline": "0",
    "RAY_event_stats": "0",
    "RAY_task_events_report_interval_ms": "0",
}

_QUIET: dict[str, Any] = {"log_to_driver": False, "logging_level": logging.ERROR}


def import_local_ray() -> Any:
    """Ray, set to listen on loopback alone and to query no cloud's metadata service."""
    os.environ.update(_ALWAYS | _LOCAL)
    import ray
    from ray._private import node, ray_constants

    if ray_constants.ENABLE_RAY_CLUSTER:
        raise ConfigError("ray was imported before Covary could keep it on loopback")
    # The first makes the queries, even with the dashboard off. The others would have no work.
    for starter in "start_api_server", "start_monitor", "start_log_monitor":
        if not hasattr(node.Node, starter):
            raise ConfigError(f"Covary cannot keep Ray {ray.__version__} on this machine")
        setattr(node.Node, starter, lambda *args, **kwargs: None)
    return ray


def ray_cluster(address: str) -> contextlib.AbstractContextManager[None]:
    return _local() if address == "local" else _joined(address)


def _keep_off_stdout() -> None:
    """Whatever `log_to_driver` says, Ray prints its warnings there, where they would spoil JSON."""
    from ray._private import worker

    def note(data: dict[str, Any], *args: Any, **kwargs: Any) -> None:
        logging.getLogger("covary").debug("Ray: %s", " ".join(data["lines"]))

    setattr(worker, "print_to_stdstream", note)  # noqa: B010


@contextlib.contextmanager
def _local() -> Iterator[None]:
    ray = import_local_ray()
    from ray._private.utils import estimate_available_memory  # it knows a container's limit

    _keep_off_stdout()
    # Ray makes Unix sockets in here, and their paths have to be short.
    short = len(tempfile.gettempdir()) < 20
    folder = tempfile.mkdtemp(prefix="covary-", dir=None if short else "/tmp")
    with janitor(folder), contextlib.ExitStack() as stack:
        stack.callback(ray.shutdown)
        try:
            ray.init(
                address="local",
                include_dashboard=False,
                num_cpus=3,  # each starts a worker at once, and there are three actors by default
                num_gpus=0,
                object_store_memory=min(2 << 30, max(80 << 20, estimate_available_memory() // 8)),
                _temp_dir=folder,
                **_QUIET,
            )
        except Exception as error:  # Ray raises the bare class
            raise UnavailableError(f"a local Ray did not start: {error}") from error
        yield


@contextlib.contextmanager
def _joined(address: str) -> Iterator[None]:
    if address != "auto":
        _probe(address)
    os.environ.update(_ALWAYS)
    import ray

    _keep_off_stdout()
    try:
        ray.init(address=address, **_QUIET)
    except (ConnectionError, RuntimeError, ray.exceptions.RayError) as error:
        raise UnavailableError(f"cannot join the Ray cluster at {address}: {error}") from error
    try:
        yield
    finally:
        ray.shutdown()


def _probe(address: str) -> None:
    """Ray itself would keep trying for minutes."""
    try:
        parts = urlsplit(f"//{address}")
        if not parts.hostname or not parts.port or parts.path:
            raise ValueError
    except ValueError:
        raise ConfigError(
            f"ray: {address!r} is not local, auto, or the HOST:PORT of a cluster's head"
        ) from None
    try:
        socket.create_connection((parts.hostname, parts.port), timeout=3).close()
    except OSError as error:
        cause = error.strerror or "no answer"
        raise UnavailableError(f"cannot reach the Ray cluster at {address}: {cause}") from None
