"""The operational routes: /health, /ready and /metrics."""

import asyncio
import time
from typing import Any

from fastapi import APIRouter, Depends, Request, Response
from fastapi.responses import JSONResponse, PlainTextResponse
from prometheus_client import CONTENT_TYPE_LATEST

from memory_pipeline.domain.errors import ServiceError
from memory_pipeline.log.file_log import timestamp
from memory_pipeline.memory.admin.health import probe_services
from memory_pipeline.orchestration.address import home_id
from memory_pipeline.server.host import BEARER, Host, authenticate
from memory_pipeline.server.observability import Metrics

_FRESH_SECONDS = 1


def probes(host: Host, metrics: Metrics) -> APIRouter:
    router, outages = APIRouter(), _OutageCache(host)

    @router.get("/health", response_model=None)
    async def health() -> dict[str, str]:
        """Report that the process is alive."""
        return {"status": "ok", "timestamp": timestamp(time.time())}

    @router.get(
        "/ready",
        responses={
            401: {"description": "A token was sent, and this server does not accept it."},
            503: {"description": "Starting, or PostgreSQL is away."},
        },
    )
    async def ready(http: Request) -> JSONResponse:
        """Report whether reads can be answered. `degraded` names the parts that are unavailable.

        A token is optional. With one, another home's server on the same port answers 401.
        """
        if http.headers.get("Authorization", "").lower().startswith("bearer"):
            await asyncio.to_thread(authenticate, http, await BEARER(http))
        if not host.is_warm.is_set():
            raise ServiceError("The model is still loading.")
        down = await outages.current()
        if "postgres" in down:
            raise ServiceError("PostgreSQL does not answer. Writes reach the log; reads fail.")
        status = "degraded" if down else "ok"
        return JSONResponse({"status": status, "degraded": down, "home_id": home_id(host.home)})

    @router.get(
        "/metrics",
        response_class=PlainTextResponse,
        responses={401: {"description": "The token is missing or not valid."}},
        dependencies=[Depends(authenticate)],
    )
    async def prometheus() -> Any:
        """Return the Prometheus metrics. Any valid token may read them."""
        return Response(metrics.text(), media_type=CONTENT_TYPE_LATEST)

    return router


class _OutageCache:
    """The names of the parts that are down, cached for a second because anyone may ask."""

    def __init__(self, host: Host) -> None:
        self._host, self._lock = host, asyncio.Lock()
        self._latest: tuple[float, list[str]] | None = None

    async def current(self) -> list[str]:
        async with self._lock:
            if not self._latest or time.monotonic() - self._latest[0] > _FRESH_SECONDS:
                down = await asyncio.to_thread(self._probe)  # Bypasses the requests' thread pool.
                self._latest = (time.monotonic(), down)
            return self._latest[1]

    def _probe(self) -> list[str]:
        found = {"model": self._host.model_fault(), **probe_services(self._host.settings)}
        return [name for name, fault in found.items() if fault]
