"""Turn exceptions into RFC 9457 problem documents."""

import logging
from collections.abc import Mapping
from http import HTTPStatus

import msgspec
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response

from memory_pipeline.domain.errors import AuthenticationError, RateLimitError
from memory_pipeline.memory.operations.payloads import PROBLEM_PREFIX, PROBLEM_TYPES, Problem
from memory_pipeline.redaction import redact
from memory_pipeline.server.auth.resource_metadata import challenge

MEDIA_TYPE = "application/problem+json"


async def answer_error(request: Request, error: Exception) -> Response:
    problem = problem_of(request, error)
    headers = dict(headers_for(error))
    if isinstance(error, AuthenticationError):
        headers["WWW-Authenticate"] = challenge(request, request.app.state.host.settings)
    return Response(msgspec.json.encode(problem), problem.status, headers, MEDIA_TYPE)


def problem_of(request: Request, error: Exception) -> Problem:
    """Return the problem document for an error, and log the error if the server is at fault."""
    if isinstance(error, HTTPException):
        detail = f"{error.detail}. /openapi.json lists the routes."
        return _problem("about:blank", error.status_code, detail)
    for name, (kind, status) in PROBLEM_TYPES.items():
        if isinstance(error, kind):
            if status >= HTTPStatus.INTERNAL_SERVER_ERROR and request.scope["path"] != "/ready":
                logging.getLogger("poimen").error(str(error))
            return _problem(PROBLEM_PREFIX + name, status, str(error))
    logging.getLogger("poimen").error("A request failed.", exc_info=error)
    return _problem("about:blank", 500, "The server failed. Its log says why.")


def headers_for(error: Exception) -> Mapping[str, str]:
    if isinstance(error, HTTPException):
        return error.headers or {}
    if isinstance(error, RateLimitError):
        return {"Retry-After": str(error.retry_after)}
    return {"WWW-Authenticate": "Bearer"} if isinstance(error, AuthenticationError) else {}


def _problem(kind: str, status: int, detail: str) -> Problem:
    return Problem(kind, HTTPStatus(status).phrase, status, redact(detail).text)
