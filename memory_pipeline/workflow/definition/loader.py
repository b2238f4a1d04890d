"""Read and validate `workflow.yaml`, and convert it to its canonical form."""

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
from memory_pipeline.system.text import normalize_key, read_text
from memory_pipeline.system.yaml_files import KeyPath, YamlDocument
from memory_pipeline.workflow.definition import schema
from memory_pipeline.workflow.definition.schema import Check, Definition, Phase, Prompts, Step

VERSION = 1

# An id names a folder and a git ref.
_ID = re.compile(r"(?!.*(\.\.|\.$|\.lock$))[A-Za-z0-9][\w.-]{0,63}", re.ASCII)
_ROLES = ("default", "planner", CUSTOM, *STAGES, *STAGE_OF_ROLE)


def read_definition(path: Path) -> Definition:
    return canonical(YamlDocument.parse(str(path), read_text(path)), path.absolute().parent)


def canonical(document: YamlDocument, folder: Path) -> Definition:
    """Validate a parsed workflow and normalise it. Its relative paths start from `folder`."""
    document.respell(Definition)
    _check_version(document)
    models = dict(_models(document, folder))
    document.data["models"] = {}
    written = document.convert(Definition)
    phases = tuple(_phase(document, folder, phase, n) for n, phase in enumerate(written.phases))
    _check_order(document, phases)
    for number, setup in enumerate(written.setup):
        _command(document, ("setup", number), setup.run)
    return replace(
        written,
        models=models,
        prompts=_prompts(document, written.prompts or Prompts()),
        copy=tuple(sorted(set(_copies(document, written.copy)))),
        env=tuple(sorted(set(_variables(document, written.env)))),
        setup=tuple(replace(setup, run=setup.run.strip()) for setup in written.setup),
        verify=tuple(_checks(document, folder, written.verify, ("verify",))),
        phases=phases,
    )


def stage_named(role: str) -> str:
    """Return the key of `models` for a role, which may be named by itself or by its stage."""
    if role not in _ROLES:
        raise InputError(f"There is no role {role!r:.80}. {suggestion(str(role), _ROLES)}")
    return STAGE_OF_ROLE.get(role, role)


def _check_version(document: YamlDocument) -> None:
    if not isinstance(document.data, dict):
        raise document.error((), "A workflow is a set of `key: value` lines. See `poimen init`.")
    if "version" not in document.data:
        raise document.error((), f"`version` is missing. Start with `version: {VERSION}`.")
    if str(version := document.data["version"]) != str(VERSION):
        problem = f"This Poimen reads `version: {VERSION}`, not {version!s:.20}."
        raise document.error(("version",), f"{problem} Mend it, or upgrade Poimen.")
    document.data["version"] = VERSION


def _models(document: YamlDocument, folder: Path) -> Iterator[tuple[str, Model]]:
    document.data.setdefault("models", {})
    role_of_stage: dict[str, str] = {}
    for role in document.convert(dict[str, Any], ("models",)):
        place = ("models", role)
        try:
            stage = stage_named(normalize_key(role))
        except InputError as error:
            raise document.error(place, str(error)) from error
        if (earlier := role_of_stage.setdefault(stage, role)) != role:
            raise document.error(place, f"{role!r} and {earlier!r} are the same role.")
        model: Model = document.convert(Model, place)  # type: ignore[arg-type]
        if isinstance(model, ReplayModel):
            model = ReplayModel(os.path.normpath(folder / model.receipts))
        yield stage, model


def _prompts(document: YamlDocument, written: Prompts) -> Prompts | None:
    raw = {}
    for role, text in written.raw.items():
        try:
            raw[resolve_role(role)] = text
        except InputError as error:
            raise document.error(("prompts", "raw", role), str(error)) from error
    prompts = Prompts(written.system.strip(), raw, written.variables)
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
    def step(written: Step, place: KeyPath) -> Step:
        if not written.goal.strip():
            raise document.error((*place, "goal"), "`goal` must be some text.")
        verify = tuple(_checks(document, folder, written.verify, (*place, "verify")))
        after = tuple(sorted(set(written.after)))
        return replace(written, goal=written.goal.strip(), after=after, verify=verify)

    steps = (step(written, ("phases", number, "steps", n)) for n, written in enumerate(phase.steps))
    return Phase(phase.id, tuple(steps))


def _check_order(document: YamlDocument, phases: Sequence[Phase]) -> None:
    """Raise if an id is invalid or repeated, or `after` is unknown, cyclic or in a later phase."""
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
        elif isinstance(check.rubric, schema.Rubric):
            _check_criteria(document, check.rubric.criteria, (*here, "rubric"))
            yield check
        else:
            try:
                rubric_file = _rubric_file(Path(document.origin), folder / str(check.rubric))
            except InputError as error:
                raise document.error((*here, "rubric"), str(error)) from error
            rubric_file.respell(schema.Rubric)
            _check_criteria(
                rubric_file, (rubric := rubric_file.convert(schema.Rubric)).criteria, ()
            )
            yield replace(check, rubric=rubric)


def _rubric_file(workflow: Path, path: Path) -> YamlDocument:
    """Read a rubric's file. A foreign workflow may name only a file inside its repository."""
    # Otherwise it could have any of the user's files read into a prompt.
    repository = enclosing_repository(workflow.absolute().parent.resolve())
    is_outside = repository and not Path(os.path.realpath(path)).is_relative_to(repository.top)
    if is_outside and workflow.is_file() and is_foreign(workflow):
        raise InputError(f"{path} leads outside the repository. Put the rubric in it.")
    return YamlDocument.parse(str(path), read_text(path))


def _check_criteria(
    document: YamlDocument, criteria: Sequence[schema.Criterion], place: KeyPath
) -> None:
    if not any(criterion.weight for criterion in criteria):
        raise document.error((*place, "criteria"), "One of the criteria must have a weight.")
    seen: set[str] = set()
    for number, criterion in enumerate(criteria):
        here = (*place, "criteria", number)
        kinds = criterion.run, criterion.pattern, criterion.question, criterion.criteria
        if sum(map(bool, kinds)) != 1:
            problem = "must have one of `run`, `pattern`, `question` and `criteria`"
            raise document.error(here, f"{criterion.id!r} {problem}.")
        if (criterion.files or criterion.absent) and not criterion.pattern:
            raise document.error(here, "`files` and `absent` go with `pattern`.")
        if criterion.threshold is not None and not criterion.criteria:
            raise document.error(here, "`threshold` goes with `criteria`.")
        if criterion.id in seen:
            raise document.error(here, f"Duplicate criterion id {criterion.id!r}.")
        seen.add(criterion.id)
        try:
            re.compile(criterion.pattern or "")
        except (re.error, OverflowError, RecursionError, ValueError) as error:
            raise document.error((*here, "pattern"), f"The pattern is wrong: {error}.") from error
        if criterion.run:
            _command(document, here, criterion.run)
        if criterion.criteria:
            _check_criteria(document, criterion.criteria, here)


def _command(document: YamlDocument, place: KeyPath, line: str) -> str:
    if not line.strip() or "\0" in line or len(line.encode()) > 100_000:
        raise document.error((*place, "run"), "`run` must be a command line of up to 100 KB.")
    return line.strip()


WORKFLOW_FILE = "workflow.yaml"
