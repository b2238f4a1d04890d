"""Put the FastAPI application together."""

import threading
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, closing
from importlib.metadata import version

from fastapi import FastAPI
from starlette.exceptions import HTTPException
from starlette.responses import RedirectResponse
from starlette.routing import Mount, Route

from memory_pipeline.domain.errors import PoimenError
from memory_pipeline.server import resource_metadata, routes, skill_routes
from memory_pipeline.server.console.app import console
from memory_pipeline.server.console.rendering import ROOT, url
from memory_pipeline.server.endpoints import endpoint
from memory_pipeline.server.host import Host
from memory_pipeline.server.mcp import McpEndpoint
from memory_pipeline.server.observing import Metrics, Observed
from memory_pipeline.server.openapi import Description
from memory_pipeline.server.probes import probes
from memory_pipeline.server.problems import answer_error

ROUTES = [*routes.ROUTES, *skill_routes.ROUTES]


def create_app(host: Host) -> FastAPI:
    mcp, metrics, description = McpEndpoint(host), Metrics(), Description(ROUTES)

    @asynccontextmanager
    async def lifespan(app: FastAPI) -> AsyncIterator[None]:
        threading.Thread(target=host.warm_up, daemon=True).start()
        with closing(host):
            async with mcp.running():
                yield

    app = FastAPI(
        title="Poimen",
        version=version("poimen"),
        lifespan=lifespan,
        docs_url=None,  # These two pages load their scripts from another site.
        redoc_url=None,
        redirect_slashes=False,
        exception_handlers={PoimenError: answer_error, HTTPException: answer_error},
    )
    app.state.settings = host.settings
    app.include_router(probes(host, metrics))
    for route in ROUTES:
        app.add_api_route(
            route.request.route,
            endpoint(host, route),
            methods=[route.request.method],
            openapi_extra=description.operation(route),
        )
    app.routes.append(Route("/mcp", mcp, methods=["POST"]))
    app.routes.extend(resource_metadata.routes(host))
    app.routes.extend(Route(path, RedirectResponse(url())) for path in ("/", ROOT))
    app.routes.append(Mount(ROOT, console(host)))
    app.openapi()["components"] = description.components()
    paths = frozenset([*app.openapi()["paths"], "/mcp", "/openapi.json", *resource_metadata.PATHS])
    app.add_middleware(Observed, metrics=metrics, routes=paths)
    return app
