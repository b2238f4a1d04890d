"""Put the console together, and show its errors."""

from http import HTTPStatus
from pathlib import Path

from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Mount
from starlette.staticfiles import StaticFiles
from starlette.types import ASGIApp

from memory_pipeline.domain.errors import PoimenError
from memory_pipeline.server.api.problems import headers_for, problem_of
from memory_pipeline.server.auth.sessions import SignedOutError
from memory_pipeline.server.console import entrance, lessons, memory, runs, skill_runs, skills
from memory_pipeline.server.console.guard import Guard
from memory_pipeline.server.console.pages import Pages, is_from_script
from memory_pipeline.server.console.rendering import html
from memory_pipeline.server.console.skill_form import FieldError
from memory_pipeline.server.host import Host

PAGES = Pages([*memory.PAGES, *lessons.PAGES, *runs.PAGES, *skills.PAGES, *skill_runs.PAGES])


def console(host: Host) -> ASGIApp:
    files = Mount("/static", StaticFiles(directory=Path(__file__).with_name("static")))
    app = Starlette(
        routes=[*entrance.routes(host), *PAGES.routes(host), files],
        exception_handlers=dict.fromkeys([PoimenError, HTTPException, Exception], _show_error),
    )
    app.router.redirect_slashes = False
    return Guard(app, host.settings.console_hosts)


async def _show_error(http: Request, error: Exception) -> Response:
    problem = problem_of(http, error)
    detail = "The console has no such page." if isinstance(error, HTTPException) else problem.detail
    response: Response
    if is_from_script(http):
        field = error.field if isinstance(error, FieldError) else None
        response = JSONResponse({"detail": detail, "field": field}, problem.status)
    elif problem.status == HTTPStatus.UNAUTHORIZED:
        said = "" if isinstance(error, SignedOutError) else detail
        response = html("sign_in", 401, problem=said, next=entrance.way_back(http))
    else:
        response = html("error", problem.status, title=problem.title, detail=detail)
    response.headers.update(headers_for(error))
    return response
