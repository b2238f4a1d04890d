"""Every kind of file that users write, saved in every way that their editors do."""

import re
from collections.abc import Callable
from typing import NamedTuple

import pytest

from memory_pipeline import InputError, signature
from memory_pipeline.config.locations import find_home, server_url
from memory_pipeline.config.projects.registry import ProjectRegistry
from memory_pipeline.config.settings import load_settings
from memory_pipeline.memory.lessons.signature_rules import read_rules
from memory_pipeline.prompts.registry import PromptRegistry, json_object, read_prompt_file
from memory_pipeline.skills.importer import import_paths
from memory_pipeline.skills.library import SkillLibrary
from memory_pipeline.skills.skill_file import parse_skill
from memory_pipeline.sources.chunker import ChunkLimits, estimate_tokens
from memory_pipeline.sources.documents import SourceFile, draft_file
from memory_pipeline.sources.file_content import read_content
from memory_pipeline.sources.file_types import detect_file_types
from memory_pipeline.sources.locations import locate
from memory_pipeline.sources.readers import UnreadableError
from memory_pipeline.system.text import read_text
from memory_pipeline.workflow.definition.board import read_board
from memory_pipeline.workflow.definition.loader import read_definition
from tests.support import mem, write


def learned(path):
    place = locate(path, ProjectRegistry(find_home()))
    file = SourceFile(place, detect_file_types([place])[0], None, 2000)
    limits = ChunkLimits(2000, 254, estimate_tokens)
    [draft] = draft_file(file, read_content(place, file.kind), lambda _: None, lambda _: limits)
    document = draft.document
    titles = [chunk.headings for chunk in document.chunks]
    return document.level, document.tags, titles, list(draft.texts.values()), draft.warnings


def workflow(path):
    read = read_definition(path)
    model, [step] = read.model_of("plan"), read.steps()
    return model.effort, read.planner, read.budget.attempts, step.goal, read.verify[0].run


def rubric(path):
    write(path.parent, {"w.yaml": f"version: 1\nverify: [rubric: {path.name}]"})
    read = read_definition(path.parent / "w.yaml").verify[0].rubric
    return read.threshold, [(item.id, item.pattern, item.absent) for item in read.criteria]


def board(path):
    if path.stem.lower() != "index":
        write(path.parent, {"INDEX.md": "- T1 Parse\n- T2 Sum"})
    [phase] = read_board(path.parent.parent).phases
    return [(step.id, step.goal, step.after) for step in phase.steps]


def essence(skill):
    return skill.name, skill.trigger, skill.mode, skill.enabled, skill.scope, skill.instructions


def saved_skill(path):
    return essence(parse_skill(path.name, read_text(path)))


def imported_skill(path):
    [skill] = import_paths(SkillLibrary(path.parent / "home", "shop"), [str(path.parent)]).skills
    return essence(skill)


def settings(path):
    home = path.rename(path.with_name("poimen.toml")).parent
    read = load_settings(home)
    return (
        read.node,
        read.precision,
        server_url(home),
        (read.capture, read.capture_ignore, read.hold),
    )


def signed(path):
    return signature(path.read_bytes())[:4]


class Kind(NamedTuple):
    name: str
    text: str
    """What stands in <angle brackets> may be typed in any case."""
    read: Callable
    right: object


LOG = "Traceback (most recent call last):\n  File \"a.py\", line 3\n    pay()\nKeyError: 'café'\n"
KINDS = {
    "note": Kind(
        "note.md",
        "---\n<title>: Café\n<tags>: [<ci>]\n<level>: <l2>\n---\n# Ports\n\nUse 8081.\nAlways.\n",
        learned,
        ("L2", ("ci",), [("Café", "Ports")], ["# Ports\n\nUse 8081.\nAlways."], []),
    ),
    "records": Kind(
        "records.jsonl",
        '{"<text>": "At the café.", "<title>": "Where", "<tags>": ["<ops>"], "<level>": "<r>"}\n',
        learned,
        ("R", ("ops",), [("Where",)], ["At the café."], []),
    ),
    "registry": Kind(
        "skills.yaml",
        "<skills>:\n  - <id>: café\n    <category>: <rust>\n"
        "    <content>: |\n      One.\n      Two.\n",
        learned,
        ("L2", ("rust",), [("café",)], ["One.\nTwo."], []),
    ),
    "workflow": Kind(
        "workflow.yaml",
        "<version>: 1\n<models>:\n  default: {<provider>: <anthropic>, <effort>: <low>}\n"
        "<planner>: <yes>\n<budget>: {<attempts>: 2}\n<verify>:\n  - <run>: |\n      make \\\n"
        "      test\n<phases>:\n  - <id>: T0\n    <steps>: [{<id>: T0.1, <goal>: Open a café.}]\n",
        workflow,
        ("low", True, 2, "Open a café.", "make \\\ntest"),
    ),
    "rubric": Kind(
        "rubric.json",
        '{\n  "<threshold>": 0.5,\n'
        '  "<criteria>": [{"<id>": "a", "<pattern>": "café", "<absent>": true}]\n}\n',
        rubric,
        (0.5, [("a", "café", True)]),
    ),
    "board": Kind(
        "tasks/INDEX.md",
        "- [<x>] T0 Old\n- [ ] T1 Open\n  a café\n\n"
        "| <id> | Task | <depends on> | <status> |\n|-|-|-|-|\n| T2 | Sum | <t1> | |\n"
        "| T3 | Later | | <blocked> |\n",
        board,
        [("T1", "T1 Open a café", ()), ("T2", "T2 Sum", ("T1",))],
    ),
    "task": Kind(
        "tasks/T2.md",
        "At the café.\nDepends on: T1\n",
        board,
        [("T1", "T1 Parse", ()), ("T2", "T2 Sum\n\nAt the café.\nDepends on: T1", ("T1",))],
    ),
    "skill": Kind(
        "tidy.md",
        "---\n<id>: tidy\n<name>: Café\n<trigger>: <plan.enter>\n<mode>: <context>\n"
        "<enabled>: <no>\n<scope>: <project>\n---\nOne.\nTwo.\n",
        saved_skill,
        ("Café", "plan.enter", "context", False, "project", "One.\nTwo."),
    ),
    "import": Kind(
        "AGENTS.md",
        "---\n<name>: Café\n<trigger>: <plan.enter>\n<disabled>: <true>\n---\nOne.\nTwo.\n",
        imported_skill,
        ("Café", "plan.enter", "context", False, "project", "One.\nTwo."),
    ),
    "settings": Kind(
        "poimen.toml",
        '<node> = "café"\n<precision> = "<fp32>"\n<url> = "http://127.0.0.1:1"\n'
        '<capture> = "<off>"\n',
        settings,
        ("café", "fp32", "http://127.0.0.1:1", (False, (), True)),
    ),
    "rules": Kind(
        "rules.toml",
        '[<deployer>]\nmarks = ["café: "]\n',
        read_rules,
        {"deployer": {"marks": ("café: ",)}},
    ),
    "prompt": Kind(
        "instructions/judge.md",
        "Judge the café.\nBe fair.\n",
        lambda path: PromptRegistry(path.parent.parent).variables("judge")["instructions"],
        "Judge the café.\nBe fair.",
    ),
    "variables": Kind(
        "vars.json",
        '{\n  "diff": "+café "\n}\n',
        lambda path: json_object(read_prompt_file(path)),
        {"diff": "+café "},
    ),
    "log": Kind("build.log", LOG, signed, (*signature(LOG)[:2], "python", "KeyError: 'café'")),
}
SAVED = {
    "clean": str.encode,
    "BOM": lambda text: text.encode("utf-8-sig"),
    "CRLF": lambda text: text.replace("\n", "\r\n").encode(),
    "CR": lambda text: text.replace("\n", "\r").encode(),
    "UTF-16": lambda text: text.replace("\n", "\r\n").encode("utf-16"),
    "UTF-16 LE without BOM": lambda text: text.encode("utf-16-le"),
    "UTF-16 BE without BOM": lambda text: text.encode("utf-16-be"),
    "Windows-1252": lambda text: text.replace("\n", "\r\n").encode("cp1252"),
    "no last line end": lambda text: text.rstrip().encode(),
    "blank lines around": lambda text: f"\n \n{text}\t\n\n".encode(),
    "trailing spaces": lambda text: text.replace("\n", " \t \n").encode(),
    "padded to 80": lambda text: "\n".join(line.ljust(80) for line in text.split("\n")).encode(),
}
QUICK = {"clean", "UTF-16", "Windows-1252", "trailing spaces"}
TYPED = {
    "capitals": lambda text: re.sub("<(.*?)>", lambda word: word[1].upper(), text),
    "title case": lambda text: re.sub("<(.*?)>", lambda word: word[1].title(), text),
    "tabs after keys": lambda text: re.sub(r'(>"?:| =) ', "\\1\t", text),
    "spaces around colons": lambda text: re.sub(r'(>"?): ', r"\1  :   ", text),
}


def plain(text):
    return re.sub("[<>]", "", text)


@pytest.fixture
def read(tmp_path):
    return lambda kind, content, name="": kind.read(
        write(tmp_path, {name or kind.name: content}) / (name or kind.name)
    )


each_kind = pytest.mark.parametrize("kind", KINDS.values(), ids=KINDS)


@each_kind
@pytest.mark.parametrize(
    "saved",
    [
        pytest.param(save, id=name, marks=() if name in QUICK else pytest.mark.slow)
        for name, save in SAVED.items()
    ],
)
def test_however_it_is_saved(read, kind, saved):
    assert read(kind, saved(plain(kind.text))) == kind.right


@each_kind
@pytest.mark.parametrize("typed", TYPED.values(), ids=TYPED)
def test_however_it_is_typed(read, kind, typed):
    assert read(kind, plain(typed(kind.text))) == kind.right


@each_kind
def test_whatever_the_case_of_its_name(read, kind):
    name = re.sub(r"[^/]+$", lambda found: found[0].swapcase(), kind.name)
    assert read(kind, plain(kind.text), name) == kind.right


@pytest.mark.parametrize("above", [" ", "\t", "\n  "])
def test_a_skill_may_start_with_stray_spaces(read, above):
    assert read(KINDS["skill"], above + plain(KINDS["skill"].text)) == KINDS["skill"].right


@pytest.mark.parametrize(
    ("kind", "right", "wrong", "message"),
    [
        ("workflow", "  default", "\tdefault", r"yaml:3: .*Replace the tab with spaces"),
        ("workflow", "planner: ", "planner:\u00a0", r"yaml:\d: .*no-break space"),
        ("workflow", "version", "```yaml\nversion", r"yaml:1: .*Markdown fence"),
        ("workflow", "planner", "Planner: no\nplanner", "Unknown key 'Planner'"),
        ("workflow", "default", "defualt", "Did you mean 'default'"),
        ("registry", "    category", "\tcategory", "line 3: .*Replace the tab with spaces"),
        ("skill", "id: tidy", "id: Tidy", r"md:2: .*small letters"),
        ("settings", '"off"', "False", "line 4.*true and false in small letters"),
        ("settings", '"fp32"', "\u201cfp32\u201d", "line 2.*curly quotes"),
        ("settings", "node =", "node\u00a0=", "line 1.*no-break space"),
        ("settings", "node", 'URL = "a"\nnode', "'url' is given twice"),
        ("settings", '"fp32"', '"C:\\Users\\me"', "line 2.*backslashes in single quotes"),
        ("rules", "marks", "Marks", "Did you mean 'marks'"),
    ],
)
def test_what_cannot_be_read_is_refused_with_its_cause(read, kind, right, wrong, message):
    with pytest.raises((InputError, UnreadableError), match=message):
        read(KINDS[kind], plain(KINDS[kind].text).replace(right, wrong, 1))


@pytest.mark.parametrize("saved", ["UTF-16", "Windows-1252"])
@pytest.mark.slow
def test_a_log_on_stdin_is_signed_like_a_file(tmp_path, saved):
    content = SAVED[saved](LOG)
    file = write(tmp_path, {"build.log": content}) / "build.log"
    assert mem("sig", input=content) == mem("sig", "--file", file) == signature(LOG)._asdict()


def test_the_last_letter_of_a_windows_log_is_kept():
    assert signature("error: no table café".encode("cp1252")).summary == "no table café"


def test_a_list_of_dependencies_is_no_range(tmp_path):
    files = {"INDEX.md": "- T1\n- T2\n- T3\n- T4", "T4.md": "Depends on:\n- T1\n- T3"}
    assert board(write(tmp_path / "tasks", files) / "INDEX.md")[-1][2] == ("T1", "T3")
