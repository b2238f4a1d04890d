"""One declaration of each thing that memory can do: its request, result, scope and function.

An operation is a frozen struct. Its fields are the request, `execute` is the function, whose return
type is the result, and `route` gives the scope. From that declaration `Memory` runs it in its own
process, the server serves it and describes it in OpenAPI, and a client sends it.

Each `execute` imports its own implementation, so that a query does not load the Markdown parser,
nor a team's client the stages that only its server runs.
"""

from collections.abc import Sequence
from importlib import import_module
from importlib.util import find_spec
from typing import TYPE_CHECKING, ClassVar, Generic, Literal, NamedTuple, TypeVar, get_type_hints

from msgspec import Struct

from memory_pipeline.domain.access import Scope
from memory_pipeline.memory.store import Store

if TYPE_CHECKING:
    from memory_pipeline.memory.operations import admin as admin
    from memory_pipeline.memory.operations import files as files
    from memory_pipeline.memory.operations import lessons as lessons
    from memory_pipeline.memory.operations import records as records

R = TypeVar("R")

Stores = Sequence[Store]
"""The stores that a caller may read: the project's own first, then that of `global`."""

RateLimit = Literal["ingest", "query", "context", "lookup", "lessons", "upkeep", "console"]
"""The hourly limit that a request counts towards. Each has a setting `limit_*`."""


class Route(NamedTuple):
    """How a server offers an operation."""

    method: Literal["GET", "POST"]
    """A GET carries the fields in its query string, so they must be scalars."""
    path: str
    scope: Scope
    limit: RateLimit
    is_bulk: bool = False
    """Whether the body may be as large as the setting `request_megabytes`."""
    creates: bool = False
    """Whether the status is 201 if the result's `created` is true."""
    in_background: bool = False
    """Whether the server runs it in a separate process."""


class Operation(Struct, Generic[R], frozen=True, forbid_unknown_fields=True, omit_defaults=True):
    """A request to one project.

    Unknown fields are refused. Defaults are not sent, so a new field breaks no older server.
    """

    route: ClassVar[Route | None] = None
    """`None` for an operation that needs the caller's own files, and so is never served."""

    project: str

    def execute(self, stores: Stores) -> R:
        """Perform the operation."""
        raise NotImplementedError

    def serve(self, stores: Stores) -> object:
        """Perform the operation for a remote caller, who may be trusted or told less."""
        return self.execute(stores)

    @classmethod
    def response_type(cls) -> object:
        """Return the type of the HTTP response's body."""
        function = cls.execute if cls.serve is Operation.serve else cls.serve
        return get_type_hints(function)["return"]


def __getattr__(name: str) -> object:
    """Import a module of operations on first use, as in `operations.admin.Verify`."""
    if not find_spec(f"{__name__}.{name}"):
        raise AttributeError(name)
    return import_module(f"{__name__}.{name}")
