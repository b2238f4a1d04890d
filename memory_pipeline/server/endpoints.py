"""What every route does around its own work: authenticate > read > admit > answer."""

from collections.abc import Awaitable, Callable
from contextlib import nullcontext
from typing import Any, NamedTuple, get_type_hints

import msgspec
from starlette.concurrency import run_in_threadpool
from starlette.requests import Request as HttpRequest
from starlette.responses import Response

from memory_pipeline.domain.access import Caller, Scope
from memory_pipeline.memory.operations import Request
from memory_pipeline.server.api import request_body
from memory_pipeline.server.api.rate_limits import Kind
from memory_pipeline.server.host import Host, ProjectView


class Route(NamedTuple):
    work: Callable[[ProjectView, Any], object]
    request: type[Request]
    answer: object
    """The type of what `work` returns."""
    scope: Scope
    limit: Kind
    is_bulk: bool
    creates: bool
    """Whether the answer's `created` decides between 201 and 200."""


class Routes(list[Route]):
    def add(
        self, scope: Scope, limit: Kind, *, is_bulk: bool = False, creates: bool = False
    ) -> Callable[[Callable[[ProjectView, Any], object]], None]:
        def register(work: Callable[[ProjectView, Any], object]) -> None:
            types = get_type_hints(work)
            self.append(Route(work, types["body"], types["return"], scope, limit, is_bulk, creates))

        return register


async def authenticate(host: Host, http: HttpRequest) -> Caller:
    scheme, _, token = http.headers.get("Authorization", "").partition(" ")
    given = token.strip() if scheme.lower() == "bearer" else ""
    caller = await run_in_threadpool(host.authenticator.caller, given)
    http.state.caller = caller.name
    return caller


def endpoint(host: Host, route: Route) -> Callable[[HttpRequest], Awaitable[Response]]:
    most = host.settings.request_megabytes << 20 if route.is_bulk else request_body.MAX_BODY_BYTES

    async def handle(http: HttpRequest) -> Response:
        caller = await authenticate(host, http)  # A stranger's body is never read.
        body = await request_body.read_body(http, most) if route.request.method == "POST" else None
        return await run_in_threadpool(_answer, host, route, caller, http, body)

    return handle


def _answer(
    host: Host, route: Route, caller: Caller, http: HttpRequest, body: bytes | None
) -> Response:
    if body is None:
        request = request_body.from_query(http.query_params, route.request)
    else:
        request = request_body.from_body(body, route.request)
    visit = host.admit(caller, request.project, route.scope, route.limit)
    http.state.project = project = visit.store.project
    writes = route.scope != "read" and not getattr(request, "dry_run", False)
    key = http.headers.get("Idempotency-Key") if writes else None
    with nullcontext() if key is None else host.keys.once(caller, project, key):
        answer: Any = route.work(visit, request)
    status = 201 if route.creates and answer.created else 200
    return Response(msgspec.json.encode(answer), status, media_type="application/json")
