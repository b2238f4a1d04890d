"""What a client and a server say to each other. These fields are the HTTP API."""

from typing import ClassVar, Literal

from msgspec import Struct

from memory_pipeline.domain import errors


class Strict(Struct, frozen=True, forbid_unknown_fields=True, omit_defaults=True):
    """A misspelt field is refused. Defaults are not sent, so a new field breaks no old server."""


class Request(Strict, frozen=True):
    method: ClassVar[Literal["GET", "POST"]] = "POST"
    route: ClassVar[str]

    project: str


class Problem(Struct, frozen=True):
    """An RFC 9457 problem document."""

    type: str
    title: str
    status: int
    detail: str


PROBLEM = "urn:poimen:problem:"
PROBLEMS: dict[str, tuple[type[errors.PoimenError], int]] = {
    "authentication": (errors.AuthenticationError, 401),
    "access": (errors.AccessError, 403),
    "unknown-id": (errors.UnknownIdError, 404),
    "repeated": (errors.ConflictError, 409),
    "too-large": (errors.TooLargeError, 413),
    "input": (errors.InputError, 422),
    "rate-limit": (errors.RateLimitError, 429),
    "service": (errors.ServiceError, 503),
    "model": (errors.ModelUnavailableError, 503),
    "check": (errors.CheckFailedError, 500),
    "store": (errors.StoreError, 500),
}
"""By the end of a problem's `type`, its error and its status. A subclass is before its base."""
