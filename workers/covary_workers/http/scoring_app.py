"""The routes of `covary serve`."""

import time

from fastapi import HTTPException, Response
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from covary_workers.http.follower import Follower
from covary_workers.http.routes import add_score, new_app
from covary_workers.http.scoring import Scoring
from covary_workers.http.scoring_metrics import ScoringMetrics
from covary_workers.http.spec import Spec


def make_scoring_app(follower: Follower) -> ASGIApp:
    scoring, spec = Scoring(), Spec()
    app, measured = new_app(spec), ScoringMetrics(follower, scoring)
    add_score(app, spec, lambda body, tokens: scoring.score(follower.scorer, body, tokens))

    def health(detail: str) -> dict[str, str | int | None]:
        """These routes need no token, so they give a problem's kind and not its text."""
        scorer, problem = follower.scorer, follower.problem
        return {
            "detail": detail,
            "snapshot": scorer.manifest.round if scorer else None,
            "problem": problem.kind if problem else None,
        }

    @app.get("/healthz")
    async def alive() -> dict[str, str | int | None]:
        """Never fails for the state's sake: a restart would only lose the model in hand."""
        return health("alive")

    @app.get("/readyz")
    async def ready() -> dict[str, str | int | None]:
        """Succeeds once a model is loaded and compiled, even if `problem` says that it is stale."""
        if not follower.scorer:
            cause = follower.problem.kind if follower.problem else "loading"
            raise HTTPException(503, f"there is no model yet: {cause}", {"retry-after": "1"})
        return health("ready")

    @app.get("/metrics", response_class=Response)
    async def metrics() -> Response:
        """In Prometheus's text format."""
        return Response(measured.page(), media_type=CONTENT_TYPE_PLAIN_0_0_4)

    spec.complete(app.openapi())
    return _timed(app, measured)


def _timed(app: ASGIApp, measured: ScoringMetrics) -> ASGIApp:
    async def timed(scope: Scope, receive: Receive, send: Send) -> None:
        started = time.perf_counter()

        async def noting(message: Message) -> None:
            if message["type"] == "http.response.start":
                measured.note(message["status"], time.perf_counter() - started)
            await send(message)

        await app(scope, receive, noting if scope["path"] == "/score" else send)

    return timed
