"""Reading, building and validating workflows."""

import json

import jsonschema
import msgspec
import pytest
import yaml

from memory_pipeline import InputError, Workflow
from memory_pipeline.workflow.definition.loader import read_definition
from memory_pipeline.workflow.definition.schema import Definition
from tests.support import ROOT, repository, run, write

PLAIN = """\
version: 1
name: parser-fixes
models:
  default: {provider: anthropic, effort: medium, thinking: 2000}
  implement: {provider: command, argv: [my-agent, --turns, 5]}
budget: {attempts: 3, minutes: 30}
env: [B, A]
verify:
  - run: pytest -q
  - rubric: rubric.json
phases:
  - id: T0
    steps:
      - {id: 1.10, goal: no}
      - {id: T0.2, goal: Report the column., after: [1.10]}
"""
RUBRIC = {"criteria": [{"id": "docs", "pattern": "\U0001f600"}]}


def load(tmp_path, text):
    write(tmp_path, {"w.yaml": text, "rubric.json": json.dumps(RUBRIC, indent="\t")})
    return Workflow.load(tmp_path / "w.yaml")


def test_the_hash_ignores_how_a_workflow_was_written(tmp_path):
    built = (
        Workflow.builder()
        .env("A", "B", "A")
        .model("implementer", provider="command", argv=["my-agent", "--turns", "5"])
        .model("default", provider="anthropic", thinking=2000, effort="medium", max_tokens=16000)
        .budget(minutes=30.0, attempts=3)
        .verify("pytest -q\n", {"rubric": RUBRIC | {"threshold": 1}})
        .planner(False)
        .name("parser-fixes")
        .phase("T0")
        .step("1.10", " no ")
        .transition_to("T0.2")
        .step("T0.2", "Report the column.")
        .build()
    )
    as_json = json.dumps(yaml.safe_load(built.dump()), sort_keys=True, indent="\t")
    windows = f"# Mine\n{PLAIN}setup:\n".replace("\n", "\r\n").encode("utf-16")
    assert {load(tmp_path, text).hash for text in (PLAIN, built.dump(), as_json, windows)} == {
        built.hash
    }
    assert load(tmp_path, PLAIN.replace("-q", "-x")).hash != built.hash


@pytest.mark.parametrize(
    ("old", "new", "line", "cause"),
    [
        ("version: 1", "version: 2", 1, "reads `version: 1`, not 2"),
        ("version: 1\n", "", 1, "`version` is missing"),
        ("verify:", "verfy:", 8, "Unknown key 'verfy'. Did you mean 'verify'?"),
        ("after:", "afer:", 15, "Did you mean 'after'?"),
        ("effort:", "efort:", 4, "Did you mean 'effort'?"),
        ("medium", "hard", 4, "`effort` cannot be 'hard'. Choose from: high,"),
        ("provider: command", "provider: comand", 5, "Did you mean 'command'?"),
        ("implement:", "implemnt:", 5, "There is no role 'implemnt'"),
        ("attempts: 3", "attempts: 0", 6, "`attempts` must be a whole number >= 1"),
        ("attempts: 3", "attempts: many", 6, "`attempts` must be a whole number, not text"),
        ("minutes: 30", "minutes: .nan", 6, "`minutes` must be"),
        ("env: [B, A]", "env: [A=1]", 7, "names of variables"),
        ("env: [B, A]", "copy: [../secret]", 7, "inside the repository"),
        ("env: [B, A]", "name: twice", 7, "given twice"),
        ("- run: pytest -q", "- pytest -q", 9, "Start it with `run:`"),
        ("- run: pytest -q", "- {}", 9, "either `run` or `rubric`"),
        ("rubric.json", "gone.json", 10, "gone.json: No such file"),
        ("rubric.json", "{criteria: [{id: a, pattern: (}]}", 10, "pattern is wrong"),
        ("rubric.json", "{criteria: [{id: a}]}", 10, "must have one of"),
        ("- run: pytest -q", "- run: ! grep TODO a", 9, "starts with ! in quotes"),
        ("goal: no", "goal: Fix a, b and c", 14, "has a comma in quotes"),
        (", goal: no", "", 14, "`goal` is missing"),
        ("id: T0.2", "id: 1.10", 15, "Duplicate step id '1.10'"),
        ("id: T0.2", "id: ../up", 15, "cannot be an id"),
        ("[1.10]", "[1.1]", 15, "which is no step. Did you mean '1.10'?"),
        ("goal: no", "goal: no, after: [T0.2]", 14, "cycle: 1.10 after T0.2 after 1.10"),
        ("[1.10]}", "[Z]}\n  - {id: T1, steps: [{id: Z, goal: z}]}", 15, "in a later phase"),
        ("budget: {", "\tbudget: {", 6, "not valid YAML"),
    ],
)
def test_a_mistake_is_named_with_its_file_and_line(tmp_path, old, new, line, cause):
    with pytest.raises(InputError) as error:
        load(tmp_path, PLAIN.replace(old, new))
    assert str(error.value).startswith(f"{tmp_path / 'w.yaml'}:{line}: ")
    assert cause in str(error.value)


BOMB = "".join(f"a{n}: &a{n} [{f'*a{n - 1},' * 9 if n else 'x'}]\n" for n in range(12))


@pytest.mark.parametrize(
    "text", ["", "- a", "[" * 5000, "a: &a [*a]", BOMB, b"\0\1\2\3\4"], ids=len
)
def test_what_is_no_workflow_is_refused(tmp_path, text):
    with pytest.raises(InputError, match=r"w\.yaml"):
        load(tmp_path, text)


def test_the_builder_checks_as_a_file_is_checked():
    with pytest.raises(InputError, match="cycle"):
        Workflow.builder().step("A", "a", after="B").transition_to("B").step("B", "b").build()
    with pytest.raises(InputError, match="leads to 'C'"):
        Workflow.builder().step("A", "a").transition_to("C").build()


def test_the_published_schema_is_the_definitions_and_takes_the_sample():
    schema = json.loads((ROOT / "data/workflow.schema.json").read_text())
    assert schema == json.loads(json.dumps(msgspec.json.schema(Definition))), "make schema"
    sample = yaml.safe_load((ROOT / "data/sample/workflow.yaml").read_text())
    jsonschema.validate(sample, schema)
    assert not jsonschema.Draft202012Validator(schema).is_valid(sample | {"verfy": []})


@pytest.mark.parametrize(("marker", "verify"), [("go.mod", ["go test ./..."]), ("a.txt", [])])
def test_init_writes_a_workflow_for_the_repository_and_overwrites_none(tmp_path, marker, verify):
    top = repository(tmp_path / "my: shop", {marker: "", "sub/a": ""})
    run("poimen", "init", cwd=top / "sub")
    definition = read_definition(top / "workflow.yaml")
    assert (definition.name, [check.run for check in definition.verify]) == ("my: shop", verify)
    assert "exists already" in run("poimen", "init", cwd=top, status=2).stderr


def test_a_role_may_be_in_any_case_but_is_given_once(tmp_path):
    plain = load(tmp_path, PLAIN).dump()
    assert load(tmp_path, PLAIN.replace("  default:", "  Default:")).dump() == plain
    with pytest.raises(InputError, match=r"w\.yaml:5: 'implement' and 'Implementer' are the same"):
        load(tmp_path, PLAIN.replace("  default:", "  Implementer:"))
