"""Describe the routes from the types that the client and the server share."""

from collections.abc import Sequence
from http import HTTPStatus
from typing import Any

import msgspec
from msgspec.structs import fields

from memory_pipeline.memory.operations import PROBLEMS, Problem
from memory_pipeline.server.api.idempotency import MAX_KEY
from memory_pipeline.server.api.problems import MEDIA_TYPE
from memory_pipeline.server.endpoints import Route

Json = dict[str, Any]

BEARER: Json = {"security": [{"bearer": []}]}
_KEY = {
    "name": "Idempotency-Key",
    "in": "header",
    "description": "A second request with the same key within 24 hours is answered 409.",
    "schema": {"type": "string", "minLength": 1, "maxLength": MAX_KEY},
}


class Description:
    def __init__(self, routes: Sequence[Route]) -> None:
        types = [Problem, *(kind for route in routes for kind in (route.request, route.answer))]
        references, self._schemas = msgspec.json.schema_components(
            types, ref_template="#/components/schemas/{name}"
        )
        self._references = dict(zip(types, references, strict=True))

    def components(self) -> Json:
        bearer = {"type": "http", "scheme": "bearer"}
        return {"schemas": self._schemas, "securitySchemes": {"bearer": bearer}}

    def operation(self, route: Route) -> Json:
        return {
            **BEARER,
            **self._input(route),
            "operationId": route.work.__name__,
            "summary": route.work.__doc__,
            "description": f"Needs the {route.scope} scope. Counts towards `limit_{route.limit}`.",
            "responses": self._responses(route),
        }

    def _input(self, route: Route) -> Json:
        if route.request.method == "GET":
            shape = {"in": "query", "schema": {"type": "string"}}
            own = ({"name": one.name, "required": one.required} for one in fields(route.request))
            return {"parameters": [one | shape for one in own]}
        return {
            "parameters": [] if route.scope == "read" else [_KEY],
            "requestBody": {"required": True, **self._content("application/json", route.request)},
        }

    def _responses(self, route: Route) -> Json:
        answer = self._content("application/json", route.answer)
        bodies = dict.fromkeys([200, 201] if route.creates else [200], answer)
        bodies |= {status: self._content(MEDIA_TYPE, Problem) for _, status in PROBLEMS.values()}
        return {
            str(status): {"description": HTTPStatus(status).phrase, **body}
            for status, body in bodies.items()
        }

    def _content(self, media_type: str, kind: object) -> Json:
        return {"content": {media_type: {"schema": self._references[kind]}}}
