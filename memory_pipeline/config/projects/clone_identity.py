"""Heuristics that decide whether a newly seen clone belongs to a known repository.

Shared commits alone are not enough, since unrelated projects start from one template. In doubt the
two stay apart: `mem project` can join them later, but nothing could separate them.
"""

from collections.abc import Sequence

from memory_pipeline.config.projects.checkouts import (
    KnownCheckout,
    KnownRepository,
    address_of,
    birth_of,
    created_at,
    describe,
    on_disk,
)
from memory_pipeline.system.git import Repository


def find_match(clone: Repository, known: Sequence[KnownRepository]) -> KnownRepository | None:
    """Return the known repository that a new clone belongs to by origin or history, or `None`."""
    address = address_of(clone)
    for entry in known if address else ():
        present = [*filter(None, map(on_disk, entry["checkouts"]))]
        if address in map(address_of, present):
            return entry
        if address in entry["addresses"] and not _is_template_clone(clone, present):
            return entry
    related, name = with_commits_in(clone, known), short_name(clone)
    candidates = (
        entry
        for entry in known
        if address not in entry["addresses"] and (entry in related or name in entry["short_names"])
    )
    return next((entry for entry in candidates if _is_same(clone, entry)), None)


def with_commits_in(clone: Repository, known: Sequence[KnownRepository]) -> list[KnownRepository]:
    """Return the known repositories whose last recorded tip commit exists in a clone."""
    tips = "\n".join(seen["tip"] for entry in known for seen in entry["checkouts"] if seen["tip"])
    answer = tips and clone.query("cat-file", "--batch-check", stdin=tips)
    held = {line.split()[0] for line in (answer or "").splitlines() if " commit " in line}
    return [entry for entry in known if any(seen["tip"] in held for seen in entry["checkouts"])]


def short_name(clone: Repository) -> str:
    """Return a repository's name in lower case, without its host or owner."""
    return _last_part(address_of(clone)) or clone.name().lower()


def has_left(clone: Repository, entry: KnownRepository) -> bool:
    """Return whether a known clone's changed origin makes it a separate repository."""
    # One new name is a rename. Two clones with different new names only shared a template.
    birth, name = birth_of(clone), short_name(clone)
    [before] = (seen["address"] for seen in entry["checkouts"] if seen["birth"] == birth)
    if address_of(clone) in (before, "") or name == _last_part(before):
        return False
    others = filter(None, (on_disk(seen) for seen in entry["checkouts"] if seen["birth"] != birth))
    names = {_last_part(address_of(other)) for other in others}
    return name not in names and bool(names - {_last_part(before), ""})


def _last_part(address: str) -> str:
    return address.rpartition("/")[2]


def _is_template_clone(clone: Repository, present: list[Repository]) -> bool:
    """Return whether a clone of a repository's former URL only shares its starting template."""
    if not present or short_name(clone) in map(short_name, present):
        return False
    is_older = all(
        created_at(clone) < (other.git_dir / "config").stat().st_mtime for other in present
    )
    tips = (describe(other)["tip"] for other in present)
    return not is_older and all(clone.query("cat-file", "-e", tip) is None for tip in tips)


def _is_same(clone: Repository, entry: KnownRepository) -> bool:
    ours, checkouts = describe(clone), entry["checkouts"]
    if short_name(clone) not in entry["short_names"]:
        # A rename, unless a clone with the old name still exists: then this one is a copy.
        if any(map(on_disk, checkouts)):
            return False
    elif _is_fork(clone, entry) or _is_mirror(clone, entry):
        return True
    return any(_has_one_history(clone, ours, theirs) for theirs in checkouts)


def _is_fork(clone: Repository, entry: KnownRepository) -> bool:
    """Return whether either the clone or the repository lists the other as a remote."""
    present = filter(None, map(on_disk, entry["checkouts"]))
    theirs = {address.lower() for other in present for address in other.addresses()}
    ours = {address.lower() for address in clone.addresses()}
    return address_of(clone) in theirs or not ours.isdisjoint(entry["addresses"])


def _is_mirror(clone: Repository, entry: KnownRepository) -> bool:
    """Return whether a clone has a repository's path, on any host, and its first commit."""
    paths = {address.partition("/")[2] for address in entry["addresses"]}
    if address_of(clone).partition("/")[2] not in paths:
        return False
    present = filter(None, map(on_disk, entry["checkouts"]))
    return any(other.first_commit() == clone.first_commit() != "" for other in present)


def _has_one_history(clone: Repository, ours: KnownCheckout, theirs: KnownCheckout) -> bool:
    """Return whether either clone's main branch is an ancestor of the other's."""
    other = on_disk(theirs)
    tip = describe(other)["tip"] if other else theirs["tip"]
    if not (tip and ours["tip"]):
        return not tip and theirs["git_dir"] == ours["git_dir"]
    is_ahead = clone.query("merge-base", "--is-ancestor", tip, ours["tip"]) is not None
    is_behind = other and other.query("merge-base", "--is-ancestor", ours["tip"], tip) is not None
    return is_ahead or bool(is_behind)
