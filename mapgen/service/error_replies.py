"""Every failure as JSON with one sentence, which shows neither a path nor a traceback."""

import logging
from typing import Any

from fastapi import FastAPI, Request
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from pydantic import BaseModel
from starlette.requests import ClientDisconnect

from mapgen.errors import MapgenError

log = logging.getLogger(__name__)

_MEANINGS = {
    400: "The form is malformed.",
    401: "The token is missing or wrong.",
    403: "The token or the service is read-only, or the request came from another site.",
    404: "There is no such tile, feature or decision.",
    408: "The upload stalled, or came too slowly.",
    409: "The map's folder cannot be written to now.",
    413: "The request is beyond a limit.",
    422: "The request cannot be used as it is.",
    502: "The served imagery or map could not be read.",
    503: "The queue is full, or the server is stopping. `Retry-After` says when to try again.",
}


class Problem(BaseModel):
    detail: str


def error_responses(*statuses: int) -> dict[int | str, dict[str, Any]]:
    """The failures of a route, for the OpenAPI document."""
    return {status: {"model": Problem, "description": _MEANINGS[status]} for status in statuses}


def add_error_handlers(app: FastAPI) -> None:
    @app.exception_handler(RequestValidationError)
    async def invalid(request: Request, error: RequestValidationError) -> JSONResponse:
        return _problem(422, " ".join(f"{fault['loc'][-1]}: {fault['msg']}." for fault in error.errors()))

    @app.exception_handler(ClientDisconnect)
    async def abandoned(request: Request, error: ClientDisconnect) -> JSONResponse:
        return _problem(499, "The client closed the connection.")  # nginx's code; only the metrics see it

    @app.exception_handler(MapgenError)
    async def unreadable(request: Request, error: MapgenError) -> JSONResponse:
        log.error("%s", error)  # it names the server's files, so it is for the operator alone
        return _problem(502, f"{_MEANINGS[502]} The server's log gives the cause.")

    @app.exception_handler(Exception)
    async def crashed(request: Request, error: Exception) -> JSONResponse:
        # Starlette raises the error again after this reply, and uvicorn logs its traceback.
        return _problem(500, "The server failed. Its log gives the cause.")


def _problem(status: int, detail: str) -> JSONResponse:
    return JSONResponse({"detail": detail}, status)
