"""What a home remembers of the repositories that it has met. The fields are a stored format."""

from typing import NotRequired, TypedDict


class Checkout(TypedDict):
    """One clone, as it was last seen."""

    top: str
    git_dir: str
    birth: str
    """Tells this clone from every other, also after a move."""
    stamp: str
    """Differs once its remotes or its branches have changed."""
    address: str
    """`host/path` of its origin in lower case. A local clone has that of its source."""
    tip: str
    """The latest commit of its main branch."""


class KnownRepository(TypedDict):
    project: str
    name: str
    """What the sources of its files start with."""
    key: str
    """What the keys of its files start with."""
    addresses: list[str]
    """Each `host/path` that it has had, in lower case."""
    short_names: list[str]
    """Each name that it has had, without the owner."""
    checkouts: list[Checkout]
    is_settled: NotRequired[bool]
    """Whether a person or a team's server has confirmed its project."""


class Split(TypedDict):
    """A checkout that belongs to `project`, and whose name had once led it to `source`."""

    source: str
    project: str
    top: str
    is_copied: bool


class Repositories(TypedDict):
    version: int
    since: float
    """When the first repository was met. Until then, a repository's name alone was its project."""
    earlier_projects: list[str]
    """The projects that were stored by then."""
    known: list[KnownRepository]
    splits: list[Split]
