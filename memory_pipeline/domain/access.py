"""Authorization: who a caller is, and which scope they have in each project."""

from collections.abc import Mapping
from typing import Literal, NamedTuple, get_args

from memory_pipeline.domain.errors import AccessError

Scope = Literal["read", "write", "admin"]
SCOPES: tuple[Scope, ...] = get_args(Scope)
"""In rising order: each scope includes the earlier ones."""

EVERY_PROJECT = "*"


class Caller(NamedTuple):
    """An authenticated user, with the scope granted to them in each project."""

    id: str
    """The key for rate limits. Unlike `name`, it is unique."""
    name: str
    """Recorded as the author of the caller's writes."""
    grants: Mapping[str, Scope]

    def may(self, scope: Scope, project: str) -> bool:
        held = filter(None, map(self.grants.get, (project, EVERY_PROJECT)))
        return any(SCOPES.index(granted) >= SCOPES.index(scope) for granted in held)

    def require(self, scope: Scope, project: str) -> None:
        """Raise `AccessError` unless the caller has a scope in a project."""
        # The message does not reveal whether the project exists.
        if not self.may(scope, project):
            raise AccessError(
                f"This token lacks the {scope} scope for project {project}. Ask for one with it."
            )
