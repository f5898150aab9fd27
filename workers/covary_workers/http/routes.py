"""What a pipeline's server shares with that of `covary serve`: refusals, and /score."""

from collections.abc import Awaitable, Callable
from importlib.metadata import version
from typing import Annotated

import msgspec
from fastapi import FastAPI, HTTPException, Query, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from starlette.requests import ClientDisconnect

from covary.errors import CovaryError, StoreError
from covary.messages import Example, Prediction
from covary_workers.http.spec import Spec

MAX_BODY = 4 * 2**20


def new_app(spec: Spec) -> FastAPI:
    app = FastAPI(
        title="Covary",
        version=version("covary"),
        responses=spec.of_refusals(),
        generate_unique_id_function=lambda route: route.name,
        docs_url=None,  # these two pages load their scripts from outside
        redoc_url=None,
    )

    @app.exception_handler(CovaryError)
    async def refuse(request: Request, error: CovaryError) -> Response:
        return JSONResponse({"detail": str(error)}, 503 if isinstance(error, StoreError) else 422)

    @app.exception_handler(RequestValidationError)
    async def refuse_parameter(request: Request, error: RequestValidationError) -> Response:
        faults = (f"{fault['loc'][-1]}: {fault['msg']}" for fault in error.errors())
        return JSONResponse({"detail": "; ".join(faults)}, 422)

    return app


def add_score(app: FastAPI, spec: Spec, answer: Callable[[bytes, int], Awaitable[bytes]]) -> None:
    scored = spec.of(Prediction | list[Prediction], Example | list[Example])

    @app.post("/score", openapi_extra=scored)
    async def score(request: Request, tokens: Annotated[int, Query(ge=0, le=1000)] = 0) -> Response:
        """Nothing is learned or published. `id` may be left out."""
        reply = await answer(await read_body(request, MAX_BODY), tokens)
        return Response(reply, media_type="application/json")


async def read_body(request: Request, limit: int) -> bytes:
    too_long = HTTPException(413, f"the body is over the limit of {limit:,} bytes")
    if int(request.headers.get("content-length", 0)) > limit:
        raise too_long
    body = bytearray()
    try:
        async for piece in request.stream():
            body += piece
            if len(body) > limit:
                raise too_long
    except ClientDisconnect:
        raise HTTPException(400, "the body was cut short") from None
    return bytes(body)


def json_reply(reply: object) -> Response:
    return Response(msgspec.json.encode(reply), media_type="application/json")
