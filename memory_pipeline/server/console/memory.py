"""The console's pages for searching and editing records, and for browsing the vault."""

from typing import cast, get_args

from starlette.responses import RedirectResponse, Response

from memory_pipeline.domain.errors import ConflictError
from memory_pipeline.domain.records import Hidden, parse_level, parse_tags
from memory_pipeline.index import Filter
from memory_pipeline.index.sqlite.pagination import PAGE_SIZE
from memory_pipeline.memory.admin import vault
from memory_pipeline.memory.admin.forget import forget_record
from memory_pipeline.memory.results import Shown
from memory_pipeline.memory.search import records
from memory_pipeline.memory.search.query import Mode
from memory_pipeline.server.console.pages import ConsolePage, PageRoutes
from memory_pipeline.server.console.rendering import url

PAGES = PageRoutes()

_MAX_HITS = 100
_CHUNKS_PER_PAGE = 200


@PAGES.get("/memory")
def search(page: ConsolePage) -> Response:
    levels = [parse_level(page["level"])] if page["level"] else []
    tags, store = parse_tags(page["tags"].split(",")), page.store
    if page["q"].strip():
        mode = cast(Mode, page["mode"] or "hybrid")
        limit = min(page.number("after") + PAGE_SIZE + 1, _MAX_HITS)
        hits = page.visit.memory.query(page["q"], limit=limit, levels=levels, tags=tags, mode=mode)
        return page.show("memory", found=page.paged(hits), is_search=True, degraded=hits.degraded)
    wanted = Filter((*levels,) or ("L1", "L2", "R"), tags)
    found = records.live_records(store, wanted, page.cursor())
    return page.show("memory", found=found, is_search=False, degraded=[])


@PAGES.get("/forgotten")
def forgotten(page: ConsolePage) -> Response:
    return page.show("forgotten", found=records.hidden_records(page.store, page.cursor()))


@PAGES.get("/records/{id}")
def record(page: ConsolePage, id: str) -> Response:
    shown = records.show_record(records.resolve(page.visit.stores, id))
    if shown.lesson or shown.project != page.project:
        kind = "lessons" if shown.lesson else "records"
        return RedirectResponse(url("p", shown.project, kind, shown.id))
    # A record is also superseded when its source drops it, and that cannot be undone from here.
    by_hand = (*get_args(Hidden), "restored")
    acts = [entry.event for entry in shown.history if entry.event in by_hand]
    return page.show("record", record=shown, can_be_restored=acts[-1:] not in ([], ["restored"]))


@PAGES.post("/records/{id}/supersede", "write")
def supersede(page: ConsolePage, id: str) -> Response:
    old = own_record(page, id)
    if old.state != "live":
        raise ConflictError(f"This record has been {old.state} meanwhile, so nothing was changed.")
    added = page.visit.memory.add(
        page["text"],
        source=old.source,
        title=old.title,
        level=old.level,
        tags=old.tags,
        meta=old.meta,
        supersedes=old.id,
    )
    secrets = f" Secrets taken out: {added.redacted}." if added.redacted else ""
    return page.done(page.url("records", added.id), f"Saved in place of the old text.{secrets}")


@PAGES.post("/records/{id}/forget", "write")
def forget(page: ConsolePage, id: str) -> Response:
    forget_record(records.resolve([page.store], id), undo=False)
    return page.done(page.url("records", id), "Forgotten. Search no longer finds it.")


@PAGES.post("/records/{id}/restore", "write")
def restore(page: ConsolePage, id: str) -> Response:
    state = forget_record(records.resolve([page.store], id), undo=True).state
    notice = "Restored." if state == "live" else "Its source no longer has this text."
    return page.done(page.url("records", id), notice)


@PAGES.get("/vault")
def vault_pages(page: ConsolePage) -> Response:
    found = vault.listed_pages(page.store, page["q"].strip(), page.cursor())
    return page.show("vault", found=found)


@PAGES.get("/vault/page")
def vault_page(page: ConsolePage) -> Response:
    note = vault.get_page(page.store, page["key"])
    part = page.paged(range(len(note.chunks())), _CHUNKS_PER_PAGE)
    shown = slice(part.items[0], part.items[-1] + 1)
    text, chunks = note.markdown(shown), note.chunks()[shown]
    return page.show("vault_page", note=note, part=part, text=text, chunks=chunks)


def own_record(page: ConsolePage, id: str) -> Shown:
    """Return a record of the page's own project, never one of `global`."""
    return records.show_record(records.resolve([page.store], id))
