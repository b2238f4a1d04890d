"""The routes under /memory/. A function's types and docstring are its entry in OpenAPI."""

from dataclasses import replace
from functools import partial
from io import BytesIO
from typing import Any

from memory_pipeline.log import START, Position
from memory_pipeline.memory import results
from memory_pipeline.memory.admin.health import require_visible
from memory_pipeline.memory.admin.vault import vault_pages
from memory_pipeline.memory.facade import Memory
from memory_pipeline.memory.ingest import uploads
from memory_pipeline.memory.lessons import signature_rules, team_sync
from memory_pipeline.memory.lessons.results import Context, Taught
from memory_pipeline.memory.lessons.skill_md_export import compile_skills
from memory_pipeline.memory.operations import files, lessons, notes, projects, queries
from memory_pipeline.memory.search import records
from memory_pipeline.server.api.skills import mark_contents
from memory_pipeline.server.background_jobs import apart
from memory_pipeline.server.endpoints import Routes
from memory_pipeline.server.host import ProjectView
from memory_pipeline.signatures.failure import nothing_to_sign_error
from memory_pipeline.system.text import clean

ROUTES = Routes()
route = ROUTES.add


@route("write", "ingest", creates=True)
def ingest(visit: ProjectView, body: notes.Ingest) -> results.Added:
    """Remember one note, as `mem add`. 201 if its text is new, else 200."""
    return visit.memory.add(**_note(body), supersedes=body.supersedes)


@route("write", "ingest", is_bulk=True)
def ingest_batch(visit: ProjectView, body: notes.IngestBatch) -> notes.BatchAdded:
    """Remember several notes, all or none."""
    return notes.BatchAdded(visit.memory.add_many(map(_note, body.notes)))


@route("write", "ingest", is_bulk=True)
def learn(visit: ProjectView, body: files.Learn) -> results.Learned:
    """Learn the files in the body, as `mem learn`. A dry run adds `chunks`."""
    return uploads.learn(visit.store, body)


@route("write", "ingest")
def unlearn(visit: ProjectView, body: files.Unlearn) -> results.Learned:
    """Take files and folders out of memory, as `mem unlearn`."""
    return uploads.unlearn(visit.store, body)


@route("read", "lookup")
def roots(visit: ProjectView, body: files.GetRoots) -> files.KnownRoots:
    """The files and folders that were learned, with their options."""
    with visit.store.reading() as index:
        return files.KnownRoots(index.catalog.roots())


@route("read", "lookup")
def claim(visit: ProjectView, body: projects.Claim) -> projects.Claimed:
    """Whether the project is this repository's. With the write scope, the first to ask takes it."""
    store = visit.store
    may_write = store.caller.may("write", store.project)
    addresses = [clean(address).lower() for address in body.addresses]
    return projects.Claimed(store.registry().claim(store.project, addresses, may_write=may_write))


@route("read", "query")
def query(visit: ProjectView, body: queries.Query) -> queries.Answered:
    """Search by meaning and by words, as `mem query`."""
    hits = visit.memory.query(
        body.query,
        limit=body.limit,
        floor=body.floor,
        levels=body.levels,
        tags=body.tags,
        mode=body.mode,
        fusion=body.fusion,
        rerank=body.rerank,
    )
    return queries.Answered(body.project, hits.results, hits.degraded)


@route("read", "context")
def context(visit: ProjectView, body: lessons.GetContext) -> Context:
    """Lessons, then notes, then reference, within a budget, as `mem context`."""
    memory = visit.memory
    return memory.context(tool=body.tool, task=body.task, output=body.output, budget=body.budget)


@route("read", "lookup")
def show(visit: ProjectView, body: notes.Show) -> results.Shown:
    """A record or a lesson with its history, as `mem show`. Never a captured run."""
    return records.show_record(records.resolve(visit.stores, body.id))


@route("write", "lessons")
def forget(visit: ProjectView, body: notes.Forget) -> results.Forgotten:
    """Keep a record out of search, as `mem forget`. One of `global` needs write scope there."""
    return visit.memory.forget(body.id, undo=body.undo)


@route("admin", "upkeep")
def forget_author(visit: ProjectView, body: notes.ForgetAuthor) -> results.AuthorForgotten:
    """Forget all of one author's records and lessons, as `mem forget --author`."""
    return visit.memory.forget_author(body.author, undo=body.undo)


@route("read", "lookup")
def sig(visit: ProjectView, body: lessons.Sig) -> lessons.Signed:
    """The signature of a failure, as `mem sig`."""
    if signed := visit.memory.signature(body.output, tool=body.tool):
        return lessons.Signed(*signed)
    raise nothing_to_sign_error()


@route("write", "lessons")
def teach(visit: ProjectView, body: lessons.Teach) -> Taught:
    """Store the fix for a failure, as `mem teach`."""
    return visit.memory.teach(body.output, body.fix, tool=body.tool, by_agent=body.by_agent)


@route("read", "lookup")
def lookup(visit: ProjectView, body: lessons.Lookup) -> lessons.LookedUp:
    """The lessons for a failure, or a tool's proven ones, as `mem lookup`."""
    found = visit.memory.lookup(body.output, tool=body.tool, floor=body.floor, similar=body.similar)
    return lessons.LookedUp(found.signature, found.matches, found.degraded)


@route("write", "lessons")
def share_lessons(visit: ProjectView, body: lessons.Share) -> lessons.Shared:
    """Store the lessons, outcomes and sightings that a client has observed."""
    return team_sync.receive_lessons(visit.store, body)


@route("read", "lookup")
def lesson_changes(visit: ProjectView, body: lessons.GetChanges) -> lessons.Changes:
    """The lessons that have changed since each project's cursor, for a client's cache."""
    feeds = {
        store.project: team_sync.changes_since(
            store, Position(*body.after.get(store.project, START))
        )
        for store in visit.stores
    }
    return lessons.Changes(feeds, visit.store.caller.name, visit.store.projects())


@route("read", "lookup")
def rules(visit: ProjectView, body: lessons.GetRules) -> lessons.Rules:
    """The project's own signature rules, as `mem rules`."""
    return lessons.Rules(signature_rules.as_tables(signature_rules.own_rules(visit.store)))


@route("admin", "upkeep")
def set_rules(visit: ProjectView, body: lessons.SetRules) -> lessons.Rules:
    """Replace the project's signature rules, which every client then runs."""
    tables = signature_rules.parse_rules(body.rules, "`rules`")
    signature_rules.set_rules(visit.store, tables)
    return lessons.Rules(tables)


@route("read", "query")
def materialize(visit: ProjectView, body: notes.Materialize) -> notes.Pages:
    """The SKILL.md texts that `mem materialize` writes, by the names of their folders."""
    return notes.Pages(compile_skills(visit.stores))


@route("read", "query")
def vault(visit: ProjectView, body: notes.GetVault) -> results.Vault:
    """Bring the server's Markdown view up to date, as `mem vault`."""
    return visit.memory.vault()


@route("read", "query")
def pages_of_vault(visit: ProjectView, body: notes.GetVaultPages) -> notes.Pages:
    """The texts of the Markdown view, by their paths within it."""
    return notes.Pages(dict(vault_pages(visit.store)))


@route("read", "lookup")
def status(visit: ProjectView, body: notes.GetStatus) -> results.Status:
    """What the project holds, as `mem status`."""
    return replace(visit.memory.status(), hook_log=None)


@route("read", "upkeep")
def verify(visit: ProjectView, body: notes.Verify) -> results.Verified:
    """Check the logs, and the indexes against them, as `mem verify`."""
    require_visible(visit.store)
    return apart(visit, Memory.verify)


@route("admin", "upkeep")
def rebuild(visit: ProjectView, body: notes.Rebuild) -> results.Rebuilt:
    """Make the index anew from the log, as `mem rebuild`. Queries and writes go on meanwhile."""
    return apart(
        visit, partial(Memory.rebuild, dry_run=body.dry_run, verify_parity=body.verify_parity)
    )


@route("admin", "upkeep")
def purge(visit: ProjectView, body: notes.Purge) -> results.Purged:
    """Erase records, or a text from every project that the caller administers, as `mem purge`."""
    chore = partial(Memory.purge, ids=body.ids, matching=body.matching, dry_run=body.dry_run)
    return apart(visit, chore)


@route("admin", "upkeep")
def export_project(visit: ProjectView, body: notes.Export) -> notes.Packed:
    """The whole project, as `mem export`. The archive is in base64."""
    return apart(visit, _packed)


@route("admin", "upkeep", is_bulk=True)
def import_project(visit: ProjectView, body: notes.Import) -> results.Imported:
    """Merge an archive, given in base64, into the project, as `mem import`."""
    mark_contents(visit.store, body.archive)
    return apart(visit, partial(Memory._import, file=BytesIO(body.archive)))


def _packed(memory: Memory) -> notes.Packed:
    return notes.Packed(memory._export(archive := BytesIO(), ""), archive.getvalue())


def _note(sent: notes.Ingest | notes.SentNote) -> dict[str, Any]:
    labels = {"source": sent.source, "title": sent.title, "level": sent.kind, "tags": sent.tags}
    return {"text": sent.text, "meta": sent.metadata, **labels}
