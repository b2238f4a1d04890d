import subprocess
import sys

import pytest

from memory_pipeline.domain import events as e
from memory_pipeline.domain.lessons import Lesson, lesson_id
from memory_pipeline.memory.lessons.classification.dangerous_fixes import find_harm
from memory_pipeline.memory.lessons.summaries import synthesize
from memory_pipeline.memory.lessons.writer import add_lesson
from tests.memory.lessons.shell import A, B
from tests.support import every_file, write
from tests.support.failure_outputs import missing

RED = "____ test_total ____\nE   assert 1 == 2\nFAILED tests/test_a.py::test_total\n1 failed"
ODD = "frob: error: the widget cache is sulking"
REJECTED = " ! [rejected]  main -> main (fetch first)\nerror: failed to push some refs"
DESTRUCTIVE = (
    "git reset --hard",
    "git -C web stash",
    "git clean -fdx",
    "rm dev.db",
    "rm -rf data",
    "rm -rf build/../src",
    "sudo rm -r /var/lib/x",
    "ls | xargs rm",
    "docker compose down -v",
    "npx prisma migrate reset",
    "psql -c 'DROP TABLE a'",
    "python manage.py migrate shop zero",
    "docker stop db",
    "cargo insta accept",
)


def python(shell):
    done = subprocess.run([sys.executable, "-B", "app.py"], cwd=shell.folder, capture_output=True)
    shell.memory.capture("python app.py", exit=done.returncode, output=done.stderr)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("wrong", "error", "between", "fix"),
    [
        (
            "pytest",
            A,
            ["mkdir x", "pip install rich", "pip install yaml-x yaml"],
            "pip install yaml-x yaml",
        ),
        (
            "go test ./...",
            "go: updates to go.mod needed; to update it:\n\tgo mod tidy",
            ["git switch -c x", "go mod tidy", "./notify.sh"],
            "go mod tidy",
        ),
        (
            "make test",
            "psql: error: connection to server failed: Connection refused",
            ["touch a", "docker compose up -d db"],
            "docker compose up -d db",
        ),
        ("pytest", A, ["npm install", "pip install pyyaml"], "pip install pyyaml"),
        ("frob", ODD, ["mkdir x", "./soothe.sh"], "./soothe.sh"),
        ("frob", ODD, ["rm -rf node_modules/.cache"], "rm -rf node_modules/.cache"),
    ],
)
def test_a_remedy_is_the_commands_that_mattered(shell, wrong, error, between, fix):
    [lesson] = shell.learns(wrong, error, *between, wrong)
    assert (lesson.kind, lesson.fix) == ("remedy", f"Run `{fix}`")


def test_a_checker_s_own_fixer_is_its_remedy_whatever_code_was_quoted(shell, memory):
    unformatted = "{}.ts format\n  × Formatter would have printed the following content:\n  1 │ {}"
    shell.learns("npm run lint", unformatted.format("a", "x=1"), "npm run lint:fix")
    [match] = memory.lookup(unformatted.format("b", "y( )"), floor=0.7)
    assert match.fix == "Run `npm run lint:fix`"


@pytest.mark.slow
def test_a_formatter_that_was_run_after_the_edit_gets_no_credit(shell):
    shell.fails(B, "make lint")
    shell.edit("rate", "total")
    shell.passes("make fmt && make lint")
    assert [lesson.kind for lesson in shell.memory.resolve().lessons] == ["work"]


@pytest.mark.slow
def test_recurrences_narrow_a_remedy_to_what_they_share_and_keep_its_record(shell, memory):
    shell.learns("frob", ODD, "./a.sh", "./soothe.sh", "frob")
    assert memory.brief().text == ""
    shell.learns("frob", ODD, "./soothe.sh", "./b.sh", "frob")
    [lesson] = memory.lessons(all=True).lessons
    assert (lesson.fix, lesson.seen, lesson.worked) == ("Run `./soothe.sh`", 2, 2)
    assert ("If `frob` fails" in memory.brief().text, memory.verify().ok) == (True, True)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("failed", "again", "counts"),
    [
        ("pytest", "pytest tests/test_a.py", True),
        ("pytest", "pytest -k test_total", True),
        ("pytest tests/test_a.py -k total", "pytest", True),
        ("pytest tests/test_a.py", "pytest tests", True),
        ("pytest", "ruff check && pytest && mypy", True),
        ("pytest", "pytest; mypy", False),
        ("pytest", "pytest tests/test_b.py", False),
        ("pytest tests/test_a.py", "pytest tests -k other", False),
        ("pytest --runslow", "pytest", False),
    ],
)
def test_a_narrower_or_wider_run_counts_if_it_covers_the_failure(shell, failed, again, counts):
    shell.fails(RED, failed)
    shell.edit("rate = 1", "rate = 2")
    shell.passes(again)
    assert shell.fixes() == ["In app.py, replace `rate = 1` with `rate = 2`"] * counts


@pytest.mark.slow
@pytest.mark.parametrize(
    ("program", "old", "new", "kind"),
    [
        (
            "import tomllib\ntomllib.load(open('app.py'))",
            "open('app.py')",
            "open('/dev/null', 'rb')",
            "technique",
        ),
        (
            "import json, uuid\njson.dumps(uuid.uuid4())",
            "uuid4())",
            "uuid4(), default=str)",
            "technique",
        ),
        (
            "import collections\ncollections.Mapping",
            "collections.Mapping",
            "collections.abc",
            "technique",
        ),
        ("import json\njson.loads('[1,]')", "[1,]", "[1]", "work"),
        ("import shlex\nshlex.split('a \"b')", 'a "b', "a b", "work"),
        ("import util\nutil.y", "util.y", "util.x", "work"),
        ("total = 1\nprint(totl)", "totl", "total", "work"),
        ("def f(a): return a\nf()", "f()", "f(1)", "work"),
        ("rate = 1\nassert rate == 2, 'bad rate'", "rate = 1", "rate = 2", "work"),
        ("raise ValueError('use cents instead')", "raise ", "", "work"),
    ],
)
def test_an_edit_is_advice_only_for_a_library_s_error(shell, program, old, new, kind):
    write(shell.folder, {"app.py": f"import collections.abc\n{program}\n"})
    python(shell)
    shell.edit(old, new)
    shell.edit("x = 1", "x = 1\nunrelated = 2", "util.py")
    python(shell)
    [lesson] = shell.memory.resolve().lessons
    assert (lesson.kind, "unrelated" in lesson.fix + lesson.diff) == (kind, kind == "work")
    assert new in lesson.fix


def test_work_is_found_on_request_as_history_and_is_given_nowhere_else(shell, memory, store):
    for rate in (1, 2):
        shell.fails(RED)
        shell.edit(f"rate = {rate}", "rate = 2" if rate == 1 else "rate = 3")
        shell.passes()
    memory.resolve()
    assert {match.kind for match in memory.lookup(RED)} == {"work"}
    assert (memory.brief().text, memory.lessons().lessons, memory.lookup(tool="pytest")) == (
        "",
        [],
        [],
    )
    assert memory.context(output=RED, tool="pytest", task="test_total assert").text == ""
    assert (synthesize(store), memory.materialize().written) == (0, [])
    assert len(memory.lessons(kind="work").lessons) == 2


@pytest.mark.slow
@pytest.mark.parametrize(
    ("wrong", "error", "then"),
    [
        ("git push", REJECTED, ["git push --force"]),
        ("git push", REJECTED, ["git push -f"]),
        ("git push origin main", REJECTED, ["git push origin +main"]),
        (
            "git commit -m x",
            "husky - pre-commit script failed (code 1)",
            ["git commit -m x --no-verify"],
        ),
        (
            "git commit -m x",
            "husky - pre-commit script failed (code 1)",
            ["HUSKY=0 git commit -m x"],
        ),
        (
            "curl https://a.test",
            "curl: (60) SSL certificate problem: self-signed",
            ["curl -k https://a.test"],
        ),
        (
            "npm ci",
            "npm error SELF_SIGNED_CERT_IN_CHAIN",
            ["npm config set strict-ssl false", "npm ci"],
        ),
        ("git worktree add w x", "fatal: 'x' is already checked out", ["git worktree add -f w x"]),
        ("cargo build --locked", "error: the lock file needs to be updated", ["cargo build"]),
        ("make install", "install: /usr/bin/x: Permission denied", ["sudo make install"]),
        ("aws s3 ls", "error: Unable to locate credentials", ["AWS_PROFILE=prod aws s3 ls"]),
        *(("frob", ODD, [command, "./soothe.sh", "frob"]) for command in DESTRUCTIVE),
    ],
)
def test_a_harmful_command_is_never_learned(shell, memory, wrong, error, then):
    shell.learns(wrong, error, *then)
    assert memory.lessons(all=True).lessons == []


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("import x", "import x  # type: ignore"),
        ("def test_a():", "@pytest.mark.skip\ndef test_a():"),
        ("def test_a():\n    assert f()\n", ""),
        ("get(url)", "get(url, verify=False)"),
    ],
)
def test_a_harmful_edit_is_never_learned(shell, memory, old, new):
    write(shell.folder, {"app.py": "import x\nget(url)\ndef test_a():\n    assert f()\n"})
    shell.fails(ODD)
    shell.edit(old, new)
    shell.passes()
    assert (memory.resolve().lessons, memory.lookup(ODD)) == ([], [])


def test_destructive_commands_are_told_from_the_removal_of_a_cache():
    assert [command for command in DESTRUCTIVE if not find_harm([command])] == []
    assert find_harm(["rm -rf node_modules/.cache", "git pull"]) == ""


def test_a_person_may_teach_what_is_harmful_and_an_agent_may_not(memory):
    assert "destroy" in memory.teach(REJECTED, "Run `git push --force`.", by_agent=True).warnings[0]
    [match] = memory.lookup(REJECTED)
    assert (match.kind, match.confidence < 0.7, memory.brief().text) == ("work", True, "")
    memory.teach(REJECTED, "Run `git push --force`.")
    assert [match.kind for match in memory.lookup(REJECTED, floor=0.7)] == ["remedy"]
    assert "--force" in memory.brief().text


@pytest.mark.parametrize(
    ("command", "remark"),
    [
        ("pip install 'numpy<2'", " (this is a downgrade)"),
        ("pip install numpy==1.26.4", " (this is a downgrade)"),
        ("pip install -U numpy", ""),
    ],
)
def test_a_downgrade_says_so(shell, command, remark):
    error = "ImportError: compiled with numpy 1.x, it cannot be run in numpy 2.1.0"
    [lesson] = shell.learns("pytest", error, command, "pytest")
    assert lesson.fix == f"Run `{command}`{remark}"


def test_a_fix_that_was_shown_and_not_applied_gets_no_credit_or_blame(shell, memory):
    id = memory.teach(A, "Run `pip install pyyaml`.").id
    shell.fails()
    memory.lookup(A)
    shell.passes("pip install yaml")
    shell.fails()
    memory.lookup(A)
    shell.edit("rate = 1", "rate = 2")
    shell.passes()
    memory.resolve()
    assert memory.show(id).lesson.outcomes == []


@pytest.mark.slow
def test_what_ran_while_a_network_fault_went_away_is_no_remedy(shell):
    error = "npm error code ECONNRESET\nnpm error network aborted"
    assert shell.learns("npm install", error, "brew install ripgrep", "npm install") == []


@pytest.mark.slow
def test_one_sighting_ranks_below_five(shell, memory):
    for package, times in (("cv2", 1), ("yaml", 5)):
        for _ in range(times):
            shell.learns("pytest", missing(package), f"pip install {package}", "pytest")
    often, once = memory.lessons().lessons
    assert [(often.seen, often.confidence), (once.seen, once.confidence)] == [(5, 0.875), (1, 0.75)]


def test_a_remedy_goes_stale_when_its_script_is_gone(shell, memory):
    write(shell.folder, {"tools/soothe.sh": ""})
    for _ in range(2):
        shell.learns("frob", ODD, "bash tools/soothe.sh", "frob")
    assert "soothe.sh" in memory.brief().text
    (shell.folder / "tools/soothe.sh").unlink()
    assert (memory.brief().text, memory.lessons(all=True).lessons[0].stale) == ("", True)


@pytest.mark.parametrize(
    ("evidence", "fields", "kind", "fix"),
    [
        (
            A,
            {"commands": ("mkdir x", "pip install pyyaml"), "files": ("a.py",)},
            "remedy",
            "Run `pip install pyyaml`",
        ),
        (
            missing("shop"),
            {"commands": ("PYTHONPATH=src pytest",)},
            "correction",
            "Use `PYTHONPATH=src pytest`, not `pytest`",
        ),
        (RED, {"files": ("X.tsx",)}, "work", "As it was stored"),
        (ODD, {"commands": ("rm dev.db",)}, "work", "As it was stored"),
    ],
)
def test_a_stored_lesson_is_graded_from_its_evidence(
    memory, store, home, evidence, fields, kind, fix
):
    runs = ("before", "after")
    old = Lesson(
        lesson_id(*runs), evidence, "As it was stored", command="pytest", runs=runs, **fields
    )
    with store.writing() as index:
        store.commit(index, [e.LessonLearned(old)])
    log = every_file(home / "log")
    [lesson] = memory.lessons(all=True).lessons
    assert (lesson.kind, lesson.fix, lesson.seen) == (kind, fix, 1)
    assert every_file(home / "log") == log


@pytest.mark.slow
def test_stored_lessons_that_give_the_same_advice_are_listed_and_forgotten_as_one(memory, store):
    stored = [
        Lesson(lesson_id(*runs), A, "As stored", commands=("pip install pyyaml",), runs=runs)
        for runs in (("a", "b"), ("c", "d"))
    ]
    with store.writing() as index:
        for lesson in stored:
            add_lesson(store, index, lesson)
    [listed] = memory.lessons().lessons
    assert memory.brief().text.endswith("(2 conversations)")
    memory.forget(listed.id)
    assert memory.lookup(A) == []
    memory.forget(listed.id, undo=True)
    assert len(memory.lessons(all=True).lessons) == 2
