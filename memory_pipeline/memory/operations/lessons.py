"""Operations on failures and their lessons. Those without a route are documented on `Memory`."""

import os
from collections.abc import Sequence
from contextlib import suppress
from typing import TYPE_CHECKING

from msgspec import Struct

from memory_pipeline.domain.errors import DiskError
from memory_pipeline.domain.signature_rules import RuleTables
from memory_pipeline.memory.lessons import results
from memory_pipeline.memory.operations import Operation, Route, Stores
from memory_pipeline.memory.operations.payloads import Pages
from memory_pipeline.memory.store import Store

if TYPE_CHECKING:
    from memory_pipeline.memory.lessons.lookup import MatchedLesson
    from memory_pipeline.signatures.failure import Output
else:
    Output = str  # In a request body. Within one process it may also be bytes or an open file.


class SignatureResponse(Struct, frozen=True):
    signature: str
    family: str
    tool: str | None
    summary: str
    excerpt: str


class Sign(Operation[SignatureResponse | None], frozen=True):
    """Compute the signature of a failure, as `mem sig`."""

    route = Route("POST", "/memory/sig", "read", "lookup")

    output: Output
    tool: str | None = None

    def execute(self, stores: Stores) -> SignatureResponse | None:
        from memory_pipeline.memory.lessons.index_access import project_rules
        from memory_pipeline.signatures.failure import Failure, read_output

        failure = Failure(read_output(self.output), project_rules(stores[0]))
        return SignatureResponse(*failure.signed(self.tool)) if failure.causes else None

    def serve(self, stores: Stores) -> SignatureResponse:
        """Refuse an output that has nothing to sign."""
        from memory_pipeline.signatures.failure import nothing_to_sign_error

        if signature := self.execute(stores):
            return signature
        raise nothing_to_sign_error()


class Teach(Operation[results.Taught], frozen=True):
    """Store the fix for a failure, as `mem teach`."""

    route = Route("POST", "/memory/teach", "write", "lessons")

    output: Output
    fix: str
    tool: str | None = None
    by_agent: bool = False

    def execute(self, stores: Stores) -> results.Taught:
        from memory_pipeline.memory.lessons.writer import teach
        from memory_pipeline.signatures.failure import read_output

        output = read_output(self.output)
        return teach(stores[0], output, self.fix, self.tool, by_agent=self.by_agent)


class LookupResponse(Struct, frozen=True):
    signature: str | None
    matches: list[results.Match]
    degraded: list[str]


class Lookup(Operation[LookupResponse], frozen=True):
    """Find the lessons for a failure, as `mem lookup`.

    Without `output`, list a tool's proven lessons.
    """

    route = Route("POST", "/memory/lookup", "read", "lookup")

    output: Output | None = None
    tool: str | None = None
    floor: float | None = None
    similar: bool = False

    def execute(self, stores: Stores) -> LookupResponse:
        from memory_pipeline.memory.lessons.lookup import lookup, proven_lessons
        from memory_pipeline.signatures.failure import read_output

        if self.output is None:
            found = proven_lessons(stores, self.tool, self.floor)
        else:
            output = read_output(self.output)
            found, exact = lookup(stores, output, floor=self.floor, similar=self.similar)
            record_shown(stores[0], exact)
        return LookupResponse(found.signature, found.matches, found.degraded)


class BuildContext(Operation[results.Context], frozen=True):
    """Gather lessons, then notes, then reference, within a token budget, as `mem context`."""

    route = Route("POST", "/memory/context", "read", "context")

    tool: str | None = None
    task: str | None = None
    budget: int = results.DEFAULT_BUDGET
    output: Output | None = None

    def execute(self, stores: Stores) -> results.Context:
        from memory_pipeline.memory.lessons.context import build_context
        from memory_pipeline.signatures.failure import read_output

        output = None if self.output is None else read_output(self.output)
        context, exact = build_context(stores, self.tool, self.task, output, self.budget)
        record_shown(stores[0], exact)
        return context


class Capture(Operation[results.Captured], frozen=True):
    command: str
    exit: int
    output: Output | None
    cwd: str | os.PathLike[str] | None

    def execute(self, stores: Stores) -> results.Captured:
        from memory_pipeline.memory.capture.recorder import capture

        return capture(stores, self.command, self.exit, self.output, self.cwd)


class Resolve(Operation[results.Resolved], frozen=True):
    fix: str | None

    def execute(self, stores: Stores) -> results.Resolved:
        from memory_pipeline.memory.capture.lesson_extraction import resolve

        return resolve(stores, self.fix)


class BuildBrief(Operation[results.Brief], frozen=True):
    cwd: str | os.PathLike[str] | None

    def execute(self, stores: Stores) -> results.Brief:
        from memory_pipeline.memory.lessons.brief import build_brief

        return build_brief(stores, _checkout(self.cwd))


class ListLessons(Operation[results.LessonList], frozen=True):
    kind: str | None
    everything: bool

    def execute(self, stores: Stores) -> results.LessonList:
        from memory_pipeline.memory.lessons.listing import list_lessons

        return list_lessons(stores, self.kind, _checkout(None), everything=self.everything)


class Promote(Operation[results.ListedLesson], frozen=True):
    id: str
    undo: bool

    def execute(self, stores: Stores) -> results.ListedLesson:
        from memory_pipeline.memory.lessons.listing import promote
        from memory_pipeline.memory.search.records import resolve

        target = resolve(stores, self.id)
        return promote(target.store, target.id, undo=self.undo)


class BuildReport(Operation[results.Report], frozen=True):
    since: str | None

    def execute(self, stores: Stores) -> results.Report:
        from memory_pipeline.memory.lessons.activity_report import build_report

        return build_report(stores, self.since)


class CompileSkills(Operation[Pages], frozen=True):
    """Return the SKILL.md texts that `mem materialize` writes, by the names of their folders."""

    route = Route("GET", "/memory/materialize", "read", "query")

    def execute(self, stores: Stores) -> Pages:
        from memory_pipeline.memory.lessons.skill_md_export import compile_skills

        return Pages(compile_skills(stores))


class RuleSet(Struct, frozen=True):
    rules: RuleTables


class GetRules(Operation[RuleSet], frozen=True):
    """Return the project's own signature rules, as `mem rules`."""

    route = Route("GET", "/memory/rules", "read", "lookup")

    def execute(self, stores: Stores) -> RuleSet:
        from memory_pipeline.memory.lessons.signature_rules import as_tables, own_rules

        return RuleSet(as_tables(own_rules(stores[0])))


class SetRules(Operation[RuleSet], frozen=True):
    """Replace the project's signature rules, which every client then applies.

    `rules` holds the tables of the TOML file that `mem rules` takes.
    """

    route = Route("POST", "/memory/rules", "admin", "upkeep")

    rules: RuleTables

    def execute(self, stores: Stores) -> RuleSet:
        from memory_pipeline.memory.lessons.signature_rules import set_rules

        set_rules(stores[0], self.rules)
        return RuleSet(self.rules)

    def serve(self, stores: Stores) -> RuleSet:
        """Validate the patterns first. A local caller's were validated when its file was read."""
        from memory_pipeline.memory.lessons.signature_rules import parse_rules

        return SetRules(self.project, parse_rules(self.rules, "`rules`")).execute(stores)


def record_shown(store: Store, fixes: Sequence["MatchedLesson"]) -> None:
    """Record that fixes were shown, so that their outcomes can be tracked, if capture is in use."""
    if fixes and store.settings.capture and (store.folder("log") / "capture").exists():
        from memory_pipeline.memory.capture.fix_outcomes import record_shown_fixes

        with suppress(DiskError):  # The answer matters more than this record.
            record_shown_fixes(store, fixes)


def _checkout(cwd: str | os.PathLike[str] | None) -> str:
    from memory_pipeline.memory.capture.working_folders import checkout_of, working_folder

    return checkout_of(working_folder(cwd))
