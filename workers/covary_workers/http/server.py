"""Runs the routes in a thread of the coordinator's process."""

import contextlib
import logging
import secrets
import threading
from collections.abc import Callable, Iterator

import uvicorn

from covary.snapshots.store import Store
from covary_workers.http import cards
from covary_workers.http.address import Address, is_loopback, listen
from covary_workers.http.app import Submit, make_app
from covary_workers.http.guard import Guard
from covary_workers.telemetry.report import Report

log = logging.getLogger("covary")


@contextlib.contextmanager
def serving(
    setting: str, latest: Callable[[], Report | None], submit: Submit, store: Store
) -> Iterator[Address]:
    """Serve during the block. Yields the address at which this machine can call the server."""
    given = cards.given_token()
    token = given or secrets.token_urlsafe(32)
    with contextlib.ExitStack() as stack:
        listener = stack.enter_context(listen(setting))
        bound = Address(*listener.getsockname()[:2])
        loopback = is_loopback(bound.host)
        card = cards.Card(
            cards.state_name(store.location), str(bound.local), None if given else token
        )
        path = stack.enter_context(cards.left(card))

        config = uvicorn.Config(
            Guard(make_app(latest, submit, store), token, loopback),
            loop="asyncio",
            ws="none",
            lifespan="off",
            log_config=None,
            log_level="error",  # do not log malformed requests
            access_log=False,
            proxy_headers=False,
            server_header=False,
            limit_concurrency=512,  # bounds the memory of requests that wait to be scored
            timeout_graceful_shutdown=2,
        )
        server = uvicorn.Server(config)
        thread = threading.Thread(
            target=server.run, args=([listener],), name="covary-http", daemon=True
        )
        thread.start()
        log.info("the dashboard and API are at http://%s/", bound)
        if path and not (loopback or given):
            log.info("off loopback they need the token, which is in %s", path)
        try:
            yield bound.local
        finally:
            server.should_exit = True
            thread.join(5)
