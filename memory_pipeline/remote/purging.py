"""A client's purge: on the server, and then in its own caches and runs."""

from collections import defaultdict
from collections.abc import Sequence
from contextlib import closing

from memory_pipeline.domain.errors import AccessError
from memory_pipeline.memory.facade import Memory
from memory_pipeline.memory.operations.notes import Purge
from memory_pipeline.memory.purge.pipeline import merge_reports, parse_request, purge_home
from memory_pipeline.memory.purge.secret import Secret, distinctive_texts
from memory_pipeline.memory.results import Purged
from memory_pipeline.memory.store_factory import open_store
from memory_pipeline.remote.connection import LONG_TIMEOUT, ServerConnection


def purge_both(
    memory: Memory,
    server: ServerConnection,
    ids: Sequence[str],
    matching: str | None,
    *,
    dry_run: bool,
) -> Purged:
    secret, shown = parse_request(ids, matching), [memory.show(id) for id in ids]
    report, named = Purged(dry_run), defaultdict(set)
    for one in shown:
        named[one.project].add(one.id)
    served = [one.id for one in shown if one.state != "captured"]
    if served or matching is not None:
        try:
            request = Purge(memory.project, served, matching, dry_run)
            merge_reports(report, server.call(request, Purged, wait=LONG_TIMEOUT))
        except AccessError as error:
            hint = "To purge this machine alone, run it with POIMEN_URL unset."
            raise type(error)(f"{error}\n{hint}") from error
    quoted = Secret(distinctive_texts(one.text for one in shown))
    with closing(open_store(memory._store.home, memory.project)) as own:
        merge_reports(report, purge_home(own, named, secret, quoted, dry_run=dry_run))
    return report
