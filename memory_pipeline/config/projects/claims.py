"""Which repository has a project on a team's server, where several could go by its name.

The usual name has only the last two parts of a path, so the groups of one host can share it.
"""

from memory_pipeline.config.projects.model import KnownRepository, Repositories


def is_ambiguous(address: str) -> bool:
    return len(_path(address)) > 2


def claim(project: str, addresses: list[str], state: Repositories, *, may_write: bool) -> bool:
    """Whether a project is for the repository that has had these addresses. The first takes it."""
    holders = [entry for entry in state["known"] if entry["project"] == project]
    held = [address for entry in holders for address in entry["addresses"]]
    if may_write and not holders:
        state["known"].append(
            KnownRepository(
                project=project,
                name=project,
                key=project,
                addresses=addresses,
                short_names=[],
                checkouts=[],
            )
        )
    return not held or any(_is_one_path(ours, theirs) for ours in addresses for theirs in held)


def _is_one_path(first: str, second: str) -> bool:
    """Members reach one host by several aliases, and by paths such as `scm/…` for HTTPS alone."""
    return all(a == b for a, b in zip(_path(first)[::-1], _path(second)[::-1], strict=False))


def _path(address: str) -> list[str]:
    return address.lower().split("/")[1:]
