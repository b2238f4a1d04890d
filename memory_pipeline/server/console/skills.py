"""The list of Skills, and the editor, which is a dialog over it."""

from difflib import unified_diff

from msgspec.structs import replace
from starlette.responses import Response

from memory_pipeline.domain.errors import ConflictError, InputError
from memory_pipeline.server.console.pages import Page, Pages
from memory_pipeline.server.console.skill_form import FieldError, skill_in
from memory_pipeline.skills import listing
from memory_pipeline.skills.files import as_file
from memory_pipeline.skills.library import Library, Shelf
from memory_pipeline.skills.parameters import SOURCES
from memory_pipeline.skills.pinning import effective
from memory_pipeline.skills.record import Parameter, Skill
from memory_pipeline.skills.stages import CUSTOM, TRIGGERS

PAGES = Pages()

_BLANK = Skill("", "", CUSTOM, "")


@PAGES.get("/skills")
def skills(page: Page) -> Response:
    return over_the_list(page, "skills", library(page).read())


@PAGES.get("/skills/{id}")
def edit(page: Page, id: str) -> Response:
    shelf = library(page).read()
    shown = listing.described(shelf, shelf.get(id), _node(page))
    return _editor(page, shelf, shown, shown.warnings)


@PAGES.get("/new-skill", "admin")
def new(page: Page) -> Response:
    """Blank, or a copy of another."""
    shelf, skill = library(page).read(), _BLANK
    if page["from"]:
        skill = replace(shelf.get(page["from"]), id="", overrides="", revision=0)
    return _editor(page, shelf, skill, ())


@PAGES.post("/skills", "admin")
def save(page: Page) -> Response:
    draft = skill_in(page.fields)
    try:
        saved = library(page).save(draft, page.number("revision"))
    except ConflictError as error:
        if page["is_new"]:
            raise FieldError(f"There is a Skill {draft.id!r} already.", "id") from error
        return _conflict(page, draft)
    except InputError as error:  # All else was checked with the form.
        raise FieldError(str(error), "overrides") from error
    warnings = listing.described(library(page).read(), saved, _node(page)).warnings
    return page.done(page.url("skills"), " ".join([f"Saved {saved.name}.", *warnings]))


@PAGES.post("/skills/{id}/remove", "admin")
def remove(page: Page, id: str) -> Response:
    removed = library(page).remove(id, page.number("revision"))
    return page.done(page.url("skills"), f"Removed {removed.name}.")


@PAGES.post("/preview", "admin")
def preview(page: Page) -> Response:
    return page.show("preview", instructions=page["instructions"])


@PAGES.get("/commands")
def commands(page: Page) -> Response:
    shelf = library(page).read()
    return page.show("commands", skills=shelf.skills.values(), startable=startable(page, shelf))


def library(page: Page) -> Library:
    return Library.used_by(page.store.caller, page.store.home, page.project)


def startable(page: Page, shelf: Shelf) -> list[Skill]:
    """The enabled Custom Skills of this node."""
    here = effective(shelf.skills.values(), _node(page)) if page.may("admin") else []
    return [one for one in here if one.trigger == CUSTOM and one.mode != "context"]


def over_the_list(page: Page, template: str, shelf: Shelf, **values: object) -> Response:
    listed = listing.listed(shelf, page.project, _node(page))
    found = page.paged(listed.skills, 50)
    return page.show(
        template, listed=listed, found=found, startable=startable(page, shelf), **values
    )


def _editor(page: Page, shelf: Shelf, skill: Skill, warnings: tuple[str, ...]) -> Response:
    choices = {"triggers": TRIGGERS, "sources": SOURCES, "blank": Parameter("")}
    return over_the_list(page, "editor", shelf, skill=skill, warnings=warnings, **choices)


def _conflict(page: Page, draft: Skill) -> Response:
    """What is stored now, beside the draft."""
    shelf = library(page).read()
    theirs, changes = shelf.skills.get(draft.id), shelf.history.get(draft.id, [])
    old, new = (as_file(replace(one, revision=0)).split("\n") for one in (theirs or draft, draft))
    diff = "\n".join(unified_diff(old, new, "saved", "your draft", lineterm=""))
    author = changes[-1].author if changes else ""
    return page.show("conflict", 409, theirs=theirs, author=author, diff=diff)


def _node(page: Page) -> str:
    return page.store.settings.node_name()
