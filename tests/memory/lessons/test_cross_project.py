import pytest

from memory_pipeline import InputError, Memory
from memory_pipeline.domain.access import Caller
from memory_pipeline.memory.facade import memory_from_stores
from memory_pipeline.server.auth.tokens import TokenStore
from tests.memory.lessons.shell import A, Shell
from tests.support import every_file, mem, repository, write

ONE_LINE = "fatal: unrecognized argument: --one-line"
ODD = "frob: error: the widget cache is sulking"
BINARY = (
    'Traceback (most recent call last):\n  File "/srv/app.py", line 2, in <module>\n'
    "    tomllib.load(open(name))\n"
    '  File "/usr/lib/python3.11/tomllib/_parser.py", line 63, in load\n'
    "    raise TypeError(\nTypeError: File must be opened in binary mode"
)


@pytest.fixture
def blog(home, embedder):
    with Memory(home, "blog", embedder=embedder) as blog:
        yield blog


@pytest.mark.slow
@pytest.mark.parametrize(
    ("wrong", "error", "then", "travels"),
    [
        ("git log --one-line", ONE_LINE, ["git log --oneline"], True),
        ("zig build", "bash: zig: command not found", ["/opt/zig/zig build"], True),
        ("pytest", A, ["pip install pyyaml", "pytest"], True),
        ("pytest", A, ["PYTHONPATH=src pytest"], False),
        ("pytest", A, ["uv run pytest"], False),
        ("pytest", A, ["pip install -r dev.txt", "pytest"], False),
        ("npm run check", 'npm error Missing script: "check"', ["npm run checks"], False),
        ("./x.sh --fast", "x.sh: unknown option --fast", ["./x.sh"], False),
        ("frob", ODD, ["make widgets", "frob"], False),
        ("frob", ODD, ["python tools/soothe.py --init", "frob"], False),
    ],
)
def test_a_lesson_about_a_tool_travels_and_one_about_a_script_stays(
    shell, memory, blog, wrong, error, then, travels
):
    shell.learns(wrong, error, *then)
    assert [match.project for match in blog.lookup(error)] == ["shop"] * travels
    assert [lesson.scope for lesson in memory.lessons().lessons] == [["project", "global"][travels]]


def test_a_technique_travels_with_its_changed_lines_alone(shell, blog):
    write(shell.folder, {"app.py": "secret_plan = 1\ntomllib.load(open(name))\nmore = 2\n"})
    shell.fails(BINARY, "python app.py")
    shell.edit("(name)", '(name, "rb")')
    shell.learns("python app.py", "", "python app.py")
    [match] = blog.lookup(BINARY)
    assert match.fix == 'Replace `tomllib.load(open(name))` with `tomllib.load(open(name, "rb"))`'
    assert (match.files, "secret_plan" in match.diff, "app.py" in match.diff) == ([], False, False)


def test_use_in_another_project_counts_and_leaves_no_text_behind(shell, blog, home, tmp_path):
    [lesson] = shell.learns("git log --one-line", ONE_LINE, "git log --oneline")
    assert "(from project shop)" in blog.brief().text
    there = Shell(blog, repository(tmp_path / "blog", {"a": ""}))
    there.learns("git log --one-line drafts", ONE_LINE, "git log --oneline drafts")
    assert [(lesson.id, lesson.seen, lesson.worked) for lesson in blog.lessons().lessons] == [
        (lesson.id, 2, 2)
    ]
    assert b"drafts" not in b"".join(every_file(home / "log/shop").values())
    with pytest.raises(InputError, match="--project shop"):
        blog.forget(lesson.id)


@pytest.mark.slow
def test_a_flag_that_one_project_needs_is_in_brief_in_another_only_after_its_error(shell, blog):
    error = "npm error ERESOLVE\nnpm error retry with --legacy-peer-deps"
    shell.learns("npm install", error, "npm install --legacy-peer-deps")
    assert (blog.brief().text, len(blog.lookup(error))) == ("", 1)


@pytest.mark.slow
def test_a_wrong_form_that_passes_in_another_project_is_stale_only_there(shell, blog, tmp_path):
    shell.learns("python a.py", "bash: python: command not found", "python3 a.py")
    assert blog.brief().lessons
    there = Shell(blog, repository(tmp_path / "blog", {"a": ""}))
    there.passes("python b.py")
    there.fixes()
    assert (blog.brief().text, "python3" in shell.memory.brief().text) == ("", True)


@pytest.mark.slow
def test_a_taught_lesson_stays_until_it_is_promoted(memory, blog):
    id = memory.teach(A, "pip install pyyaml").id
    assert blog.lookup(A) == []
    assert mem("promote", id[:6], "--project", "shop")["scope"] == "global"
    assert ([match.id for match in blog.lookup(A)], "pyyaml" in blog.brief().text) == ([id], True)
    memory.promote(id, undo=True)
    assert (blog.lookup(A), memory.verify().ok) == ([], True)


def test_nothing_leaves_a_private_project(shell, blog, home):
    shell.learns("git log --one-line", ONE_LINE, "git log --oneline")
    write(home, {"poimen.toml": "private_projects = ['Sh*']"})
    assert (blog.lookup(ONE_LINE), blog.brief().text, blog.lessons().lessons) == ([], "", [])


@pytest.mark.parametrize("shared", ["shop", "blog"])
def test_nothing_crosses_into_or_out_of_a_team_s_project(shell, blog, home, shared):
    shell.learns("git log --one-line", ONE_LINE, "git log --oneline")
    TokenStore(home).issue("ada", {shared: "read"}, None)
    assert blog.lookup(ONE_LINE) == []


@pytest.mark.slow
def test_a_team_s_lesson_is_not_said_to_apply_elsewhere(shell, memory, home):
    [lesson] = shell.learns("git log --one-line", ONE_LINE, "git log --oneline")
    TokenStore(home).issue("ada", {"shop": "read"}, None)
    assert [listed.scope for listed in memory.lessons().lessons] == ["project"]
    with pytest.raises(InputError, match="is a team's"):
        memory.promote(lesson.id)


def test_a_token_gets_nothing_from_other_projects_and_its_lessons_stay(shell, store, blog):
    shell.learns("git log --one-line", ONE_LINE, "git log --oneline")
    ada = Caller("token:1", "ada", {"*": "write"})
    assert memory_from_stores([store.neighbour("blog").used_by(ada)]).lookup(ONE_LINE) == []
    memory_from_stores([store.used_by(ada)]).teach(A, "pip install pyyaml")
    assert blog.lookup(ONE_LINE) == []


@pytest.mark.slow
def test_a_damaged_project_holds_no_other_up(shell, blog, home):
    shell.learns("git log --one-line", ONE_LINE, "git log --oneline")
    write(home, {"index/broken/current": "a.sqlite", "index/broken/a.sqlite": "rubbish" * 999})
    assert (len(blog.lookup(ONE_LINE)), len(blog.brief().lessons)) == (1, 1)
