"""The FastAPI application: the API, MCP, the probes and the console."""

import threading
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, closing
from importlib.metadata import version

from fastapi import FastAPI
from starlette.exceptions import HTTPException
from starlette.responses import RedirectResponse
from starlette.routing import Mount, Route

from memory_pipeline.domain.errors import PoimenError
from memory_pipeline.server.api import routes
from memory_pipeline.server.api.health import probes
from memory_pipeline.server.api.mcp import McpEndpoint
from memory_pipeline.server.api.problems import answer_error
from memory_pipeline.server.auth import resource_metadata
from memory_pipeline.server.console.app import console
from memory_pipeline.server.console.rendering import ROOT, url
from memory_pipeline.server.host import Host
from memory_pipeline.server.observability import Metrics, ObservabilityMiddleware


def create_app(host: Host) -> FastAPI:
    mcp, metrics = McpEndpoint(host), Metrics()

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
    app.state.host = host
    app.include_router(probes(host, metrics))
    app.include_router(routes.operations_router(host))
    app.routes.append(Route("/mcp", mcp, methods=["POST"]))
    app.routes.extend(resource_metadata.routes(host))
    app.routes.extend(Route(path, RedirectResponse(url())) for path in ("/", ROOT))
    app.routes.append(Mount(ROOT, console(host)))
    app.openapi()["components"]["schemas"] = routes.SCHEMAS
    paths = frozenset([*app.openapi()["paths"], "/mcp", "/openapi.json", *resource_metadata.PATHS])
    app.add_middleware(ObservabilityMiddleware, metrics=metrics, routes=paths)
    return app
