"""Who is acting, and what they may do in each project."""

from collections.abc import Mapping
from typing import Literal, NamedTuple, get_args

from memory_pipeline.domain.errors import AccessError

Scope = Literal["read", "write", "admin"]
SCOPES: tuple[Scope, ...] = get_args(Scope)
"""Each includes those before it."""

EVERY_PROJECT = "*"


class Caller(NamedTuple):
    id: str
    """What the rate limits count by. Unlike a name, it is never shared."""
    name: str
    """The author of what they write."""
    grants: Mapping[str, Scope]

    def may(self, scope: Scope, project: str) -> bool:
        held = filter(None, map(self.grants.get, (project, EVERY_PROJECT)))
        return any(SCOPES.index(one) >= SCOPES.index(scope) for one in held)

    def require(self, scope: Scope, project: str) -> None:
        """The refusal is the same whether or not the project exists."""
        if not self.may(scope, project):
            raise AccessError(
                f"This token lacks the {scope} scope for project {project}. Ask for one with it."
            )
