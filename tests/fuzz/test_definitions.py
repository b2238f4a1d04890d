"""A workflow, a Skill or a board is refused with its place, or else is sound."""

import json
from contextlib import contextmanager
from pathlib import Path, PurePosixPath

import yaml
from hypothesis import given
from hypothesis import strategies as st

from benchmarks.parsers import FAMILIES, board
from memory_pipeline import InputError
from memory_pipeline.skills.importer import parse_instruction_file
from memory_pipeline.skills.skill_file import format_skill, parse_skill
from memory_pipeline.system.yaml_files import YamlDocument
from memory_pipeline.workflow.definition.loader import canonical
from tests.fuzz.strategies import damaged, mistyped, seeded

WORDS = [*FAMILIES["workflow"].words, "yes", "1e9", "0x", "~", "!!int ", "\\ud800", "\\U00110000"]
WORKFLOW = """\
version: 1
models: {default: {provider: anthropic, thinking: 2048}, judge: {provider: command, argv: [a]}}
prompts: {raw: {judge: a}, variables: {b: [c]}}
budget: &budget {attempts: 3, minutes: 1.5}
copy: [.env]
verify:
  - run: "make test"
  - rubric:
      criteria: [{id: a, pattern: 'b+', absent: true}, {id: c, criteria: [{id: d, question: e}]}]
phases:
  - id: T0
    steps:
      - {id: T0.1, goal: One., budget: {<<: *budget, tokens: 9}}
      - id: T0.2
        goal: |
          Two.
        after: [T0.1]
"""
MATTER = """\
id: tidy
name: "Tidy up"
trigger: custom
mode: context
enabled: false
order: 2
parameters:
  depth: {type: number, default: 1.5, source: event.attempt}
  tone: {type: choice, choices: [dry, warm]}
"""
BOARD = "- [x] T0.1 a\n- [ ] T0.2 (after T0.1)\n\n|ID|Deps|\n|-|-|\n|T1|T0.1-T0.2|\n\fStatus: open"


def spoiled(text):
    return damaged(text, WORDS) | mistyped(yaml.safe_load(text)).map(json.dumps)


skill_files = spoiled(MATTER).map("---\n{}\n---\nBe tidy.".format)


@contextmanager
def or_refused(message):
    try:
        yield
    except InputError as error:
        reported = str(error)
        assert message in reported
        assert reported.encode()


def read(text):
    return canonical(YamlDocument.parse("w.yaml", text), Path("/nowhere"))


def test_what_the_others_spoil_is_sound_to_begin_with():
    skill = f"---\n{MATTER}\n---\nBe tidy."
    assert [step.id for step in read(WORKFLOW).phases[0].steps] == ["T0.1", "T0.2"]
    assert parse_skill("tidy.md", skill).parameters
    assert parse_instruction_file(PurePosixPath("AGENTS.md"), skill)
    assert [step.id for phase in board(BOARD).phases for step in phase.steps] == ["T0.2", "T1"]


@seeded
@given(spoiled(WORKFLOW))
def test_a_workflow_that_is_accepted_reads_back_from_its_canonical_form(text):
    definition = None
    with or_refused("w.yaml"):
        definition = read(text)
    assert not definition or read(json.dumps(definition.written())).hash() == definition.hash()


@seeded
@given(skill_files)
def test_a_skill_that_is_accepted_reads_back_from_its_file(text):
    skill = None
    with or_refused("tidy.md"):
        skill = parse_skill("tidy.md", text)
    assert not skill or parse_skill("tidy.md", format_skill(skill)) == skill


@seeded
@given(skill_files, st.sampled_from(["AGENTS.md", "a/SKILL.md", ".cursor/rules/a.mdc"]))
def test_an_import_keeps_the_instructions(text, path):
    with or_refused(PurePosixPath(path).name):
        skills = parse_instruction_file(PurePosixPath(path), text)
        assert skills
        assert all(skill.instructions.endswith("Be tidy.") for skill in skills)


@seeded
@given(damaged(BOARD, FAMILIES["board"].words))
def test_a_board_s_steps_wait_only_for_each_other(text):
    with or_refused("INDEX.md"):
        steps = [step for phase in board(text).phases for step in phase.steps]
        assert {id for step in steps for id in step.after} < {step.id for step in steps}
