"""The server's redacted JSON logs and its Prometheus metrics. Request bodies are not logged."""

import json
import logging
import time

import prometheus_client as prometheus
from starlette.requests import Request
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from memory_pipeline.log.file_log import timestamp
from memory_pipeline.redaction import redact
from memory_pipeline.server.api.problems import answer_error
from memory_pipeline.server.console.rendering import ROOT

_METHODS = ("GET", "POST")
_UNLOGGED = (("/health", 200), ("/ready", 200), (ROOT, 204), (ROOT, 304))
"""Routes and statuses that are not logged: passing probes, and console polls with no change."""


class JsonLogFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        line = {
            "time": timestamp(record.created),
            "level": record.levelname.lower(),
            "logger": record.name,
            "message": redact(record.getMessage()).text,
            **getattr(record, "fields", {}),
        }
        if record.exc_info:
            line["traceback"] = redact(self.formatException(record.exc_info)).text
        return json.dumps(line)


def log_to(handler: logging.Handler) -> None:
    """Send JSON logs to a handler. Libraries log only errors, since they may quote requests."""
    handler.setFormatter(JsonLogFormatter())
    logging.basicConfig(level=logging.ERROR, handlers=[handler], force=True)
    logging.captureWarnings(True)
    logging.getLogger("poimen").setLevel(logging.INFO)


class Metrics:
    """The Prometheus metrics. No label names a project or a caller, so any token may read them."""

    def __init__(self) -> None:
        self._registry = registry = prometheus.CollectorRegistry()
        prometheus.ProcessCollector(registry=registry)
        self.requests = prometheus.Counter(
            "poimen_requests", "Requests answered.", ["route", "status"], registry=registry
        )
        self.seconds = prometheus.Histogram(
            "poimen_request_seconds", "Time to answer.", ["route"], registry=registry
        )
        self.running = prometheus.Gauge(
            "poimen_requests_running", "Requests being answered.", registry=registry
        )

    def text(self) -> bytes:
        return prometheus.generate_latest(self._registry)


class ObservabilityMiddleware:
    """Counts and logs each request, and answers an unexpected exception with a problem document."""

    def __init__(self, app: ASGIApp, metrics: Metrics, routes: frozenset[str]) -> None:
        self._app, self._metrics, self._routes = app, metrics, routes

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        start, status = time.perf_counter(), 0

        async def send_and_record_status(message: Message) -> None:
            nonlocal status
            status = message.get("status", status)
            await send(message)

        try:
            with self._metrics.running.track_inprogress():
                await self._app(scope, receive, send_and_record_status)
        except Exception as error:
            if status:
                raise
            response = await answer_error(Request(scope), error)
            await response(scope, receive, send_and_record_status)
        finally:
            self._record(scope, status, time.perf_counter() - start)

    def _record(self, scope: Scope, status: int, seconds: float) -> None:
        path = ROOT if scope["path"].startswith(f"{ROOT}/") else scope["path"]
        route = path if path in (*self._routes, ROOT) else "other"
        self._metrics.requests.labels(route, status).inc()
        self._metrics.seconds.labels(route).observe(seconds)
        if (route, status) not in _UNLOGGED:
            method = scope["method"] if scope["method"] in _METHODS else "other"
            fields = {"method": method, "route": route, "status": status}
            who = {name: redact(value).text for name, value in scope.get("state", {}).items()}
            fields |= {"ms": round(seconds * 1000, 1), **who}
            logging.getLogger("poimen").info("request", extra={"fields": fields})
