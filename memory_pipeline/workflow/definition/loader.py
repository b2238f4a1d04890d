"""Check a workflow as a user wrote it, and bring it to its canonical form."""

import os
import re
from collections.abc import Iterator, Sequence
from graphlib import CycleError, TopologicalSorter
from pathlib import Path, PurePosixPath
from typing import Any

from msgspec.structs import replace

from memory_pipeline.agents.providers.model_config import Model, ReplayModel
from memory_pipeline.domain.errors import InputError, suggestion
from memory_pipeline.prompts.registry import STAGE_OF_ROLE, resolve_role
from memory_pipeline.skills.provenance import is_foreign
from memory_pipeline.skills.stages import CUSTOM, STAGES
from memory_pipeline.system.git import enclosing_repository
from memory_pipeline.system.text import read_text
from memory_pipeline.system.yaml_files import KeyPath, YamlDocument
from memory_pipeline.workflow.definition.schema import (
    Check,
    Criterion,
    Definition,
    Phase,
    Prompts,
    Rubric,
    Step,
)

VERSION = 1

# An id names a folder and a git ref.
_ID = re.compile(r"(?!.*(\.\.|\.$|\.lock$))[A-Za-z0-9][\w.-]{0,63}", re.ASCII)
_ROLES = ("default", "planner", CUSTOM, *STAGES, *STAGE_OF_ROLE)


def read_definition(path: Path) -> Definition:
    return canonical(YamlDocument.parse(str(path), read_text(path)), path.absolute().parent)


def canonical(document: YamlDocument, folder: Path) -> Definition:
    """`folder` is where the files that it names are."""
    document.respell(Definition)
    _check_version(document)
    models = dict(_models(document, folder))
    document.data["models"] = {}
    given = document.convert(Definition)
    phases = tuple(_phase(document, folder, one, n) for n, one in enumerate(given.phases))
    _check_order(document, phases)
    for number, setup in enumerate(given.setup):
        _command(document, ("setup", number), setup.run)
    return replace(
        given,
        models=models,
        prompts=_prompts(document, given.prompts or Prompts()),
        copy=tuple(sorted(set(_copies(document, given.copy)))),
        env=tuple(sorted(set(_variables(document, given.env)))),
        setup=tuple(replace(one, run=one.run.strip()) for one in given.setup),
        verify=tuple(_checks(document, folder, given.verify, ("verify",))),
        phases=phases,
    )


def stage_named(role: str) -> str:
    """The key of `models` for a role, which is known by its stage too."""
    if role not in _ROLES:
        raise InputError(f"There is no role {role!r:.80}. {suggestion(str(role), _ROLES)}")
    return STAGE_OF_ROLE.get(role, role)


def _check_version(document: YamlDocument) -> None:
    if not isinstance(document.data, dict):
        raise document.error((), "A workflow is a set of `key: value` lines. See `poimen init`.")
    if "version" not in document.data:
        raise document.error((), f"`version` is missing. Start with `version: {VERSION}`.")
    if str(given := document.data["version"]) != str(VERSION):
        problem = f"This Poimen reads `version: {VERSION}`, not {given!s:.20}."
        raise document.error(("version",), f"{problem} Mend it, or upgrade Poimen.")
    document.data["version"] = VERSION


def _models(document: YamlDocument, folder: Path) -> Iterator[tuple[str, Model]]:
    document.data.setdefault("models", {})
    for role in (given := document.convert(dict[str, Any], ("models",))):
        place = ("models", role)
        try:
            stage = stage_named(role)
        except InputError as error:
            raise document.error(place, str(error)) from error
        if STAGE_OF_ROLE.get(role) in given:
            raise document.error(place, f"{role!r} and {STAGE_OF_ROLE[role]!r} are the same role.")
        model: Model = document.convert(Model, place)  # type: ignore[arg-type]
        if isinstance(model, ReplayModel):
            model = ReplayModel(os.path.normpath(folder / model.receipts))
        yield stage, model


def _prompts(document: YamlDocument, given: Prompts) -> Prompts | None:
    raw = {}
    for role, text in given.raw.items():
        try:
            raw[resolve_role(role)] = text
        except InputError as error:
            raise document.error(("prompts", "raw", role), str(error)) from error
    prompts = Prompts(given.system.strip(), raw, given.variables)
    return None if prompts == Prompts() else prompts


def _copies(document: YamlDocument, paths: Sequence[str]) -> Iterator[str]:
    for number, path in enumerate(map(PurePosixPath, paths)):
        if path.is_absolute() or not path.parts or {"..", ".git"} & set(path.parts):
            raise document.error(("copy", number), f"{path} must be a path inside the repository.")
        yield str(path)


def _variables(document: YamlDocument, names: Sequence[str]) -> Iterator[str]:
    for number, name in enumerate(names):
        if not re.fullmatch(r"[\w*]+", name):
            raise document.error(("env", number), "`env` lists the names of variables, not values.")
        yield name


def _phase(document: YamlDocument, folder: Path, phase: Phase, number: int) -> Phase:
    def step(given: Step, place: KeyPath) -> Step:
        if not given.goal.strip():
            raise document.error((*place, "goal"), "`goal` must be some text.")
        return Step(
            given.id,
            given.goal.strip(),
            tuple(sorted(set(given.after))),
            given.budget,
            tuple(_checks(document, folder, given.verify, (*place, "verify"))),
        )

    steps = (step(one, ("phases", number, "steps", n)) for n, one in enumerate(phase.steps))
    return Phase(phase.id, tuple(steps))


def _check_order(document: YamlDocument, phases: Sequence[Phase]) -> None:
    places: dict[str, KeyPath] = {}
    seen: set[tuple[str, str]] = set()
    for number, phase in enumerate(phases):
        parts: list[tuple[str, str, KeyPath]] = [("phase", phase.id, ("phases", number))]
        for n, step in enumerate(phase.steps):
            places[step.id] = ("phases", number, "steps", n)
            parts.append(("step", step.id, places[step.id]))
        for kind, id, place in parts:
            if not _ID.fullmatch(id):
                rule = "Use up to 64 letters, digits, '.', '_' and '-', from a letter or a digit."
                raise document.error((*place, "id"), f"{id!r:.80} cannot be an id. {rule}")
            if (kind, id.lower()) in seen:  # Some file systems ignore case.
                raise document.error((*place, "id"), f"Duplicate {kind} id {id!r}.")
            seen.add((kind, id.lower()))
    graph = {step.id: step.after for phase in phases for step in phase.steps}
    for id, other in ((id, other) for id, after in graph.items() for other in after):
        if other not in graph:
            problem = f"{id} comes after {other!r}, which is no step. {suggestion(other, graph)}"
            raise document.error((*places[id], "after"), problem)
    try:
        TopologicalSorter(graph).prepare()
    except CycleError as error:
        cycle = error.args[1][::-1]
        problem = f"The steps form a cycle: {' after '.join(cycle)}."
        raise document.error((*places[cycle[0]], "after"), problem) from error
    for id, other in ((id, other) for id, after in graph.items() for other in after):
        if int(places[other][1]) > int(places[id][1]):
            problem = f"{id} comes after {other}, which is in a later phase."
            raise document.error((*places[id], "after"), problem)


def _checks(
    document: YamlDocument, folder: Path, checks: Sequence[Check], place: KeyPath
) -> Iterator[Check]:
    for number, check in enumerate(checks):
        here = (*place, number)
        if (check.run is None) == (check.rubric is None):
            raise document.error(here, "A verifier has either `run` or `rubric`.")
        if check.run:
            yield replace(check, run=_command(document, here, check.run))
        elif isinstance(check.rubric, Rubric):
            _check_criteria(document, check.rubric.criteria, (*here, "rubric"))
            yield check
        else:
            try:
                own = _rubric_file(Path(document.origin), folder / str(check.rubric))
            except InputError as error:
                raise document.error((*here, "rubric"), str(error)) from error
            own.respell(Rubric)
            _check_criteria(own, (rubric := own.convert(Rubric)).criteria, ())
            yield replace(check, rubric=rubric)


def _rubric_file(workflow: Path, path: Path) -> YamlDocument:
    """A workflow that somebody else wrote cannot have a file of the user's read into a prompt."""
    repository = enclosing_repository(workflow.absolute().parent.resolve())
    is_outside = repository and not Path(os.path.realpath(path)).is_relative_to(repository.top)
    if is_outside and workflow.is_file() and is_foreign(workflow):
        raise InputError(f"{path} leads outside the repository. Put the rubric in it.")
    return YamlDocument.parse(str(path), read_text(path))


def _check_criteria(document: YamlDocument, criteria: Sequence[Criterion], place: KeyPath) -> None:
    if not any(one.weight for one in criteria):
        raise document.error((*place, "criteria"), "One of the criteria must have a weight.")
    seen: set[str] = set()
    for number, one in enumerate(criteria):
        here = (*place, "criteria", number)
        if sum(map(bool, (one.run, one.pattern, one.question, one.criteria))) != 1:
            problem = "must have one of `run`, `pattern`, `question` and `criteria`"
            raise document.error(here, f"{one.id!r} {problem}.")
        if (one.files or one.absent) and not one.pattern:
            raise document.error(here, "`files` and `absent` go with `pattern`.")
        if one.threshold is not None and not one.criteria:
            raise document.error(here, "`threshold` goes with `criteria`.")
        if one.id in seen:
            raise document.error(here, f"Duplicate criterion id {one.id!r}.")
        seen.add(one.id)
        try:
            re.compile(one.pattern or "")
        except (re.error, OverflowError, RecursionError, ValueError) as error:
            raise document.error((*here, "pattern"), f"The pattern is wrong: {error}.") from error
        if one.run:
            _command(document, here, one.run)
        if one.criteria:
            _check_criteria(document, one.criteria, here)


def _command(document: YamlDocument, place: KeyPath, line: str) -> str:
    if not line.strip() or "\0" in line or len(line.encode()) > 100_000:
        raise document.error((*place, "run"), "`run` must be a command line of up to 100 KB.")
    return line.strip()


WORKFLOW_FILE = "workflow.yaml"
