import shutil
import time

import pytest

from memory_pipeline import InputError, Memory
from memory_pipeline.memory.capture import lesson_extraction
from tests.memory.lessons.shell import FILES, A, B, Shell
from tests.support import every_file, git, repository, write
from tests.support.failure_outputs import missing


@pytest.fixture
def shell(memory, tmp_path):
    return Shell(memory, repository(tmp_path / "shop", FILES))


@pytest.fixture(params=["git", "no commit", "no git"])
def anywhere(request, memory, tmp_path):
    folder = (repository if request.param == "git" else write)(tmp_path / "shop", FILES)
    if request.param == "no commit":
        git(folder, "init", "--quiet")
    return Shell(memory, folder)


@pytest.mark.slow
def test_what_mattered_between_failure_and_pass_is_the_lesson(anywhere, memory):
    anywhere.edit("size = 2", "size = 3")
    anywhere.fails()
    for command in ("cat app.py", "pip list", "pip install pyyaml", "git status", "ruff check ."):
        anywhere.passes(command)
    anywhere.fails("ERROR: No matching distribution", "pip install yaml")
    anywhere.edit("rate = 1", "rate = 5")
    write(anywhere.folder, {"README.md": "New", "__pycache__/a.pyc": b"\0", "report.xml": "<a/>"})
    anywhere.passes("cd . && pytest -vv 2>&1 | tail -5")
    [lesson] = memory.resolve().lessons
    assert (lesson.kind, lesson.fix) == ("remedy", "Run `pip install pyyaml`")
    assert (lesson.commands, lesson.files, lesson.diff) == (["pip install pyyaml"], [], "")
    assert memory.lookup(A, floor=0.7) == [lesson]
    assert memory.resolve().lessons == []


@pytest.mark.parametrize(
    ("cmd", "exit"),
    [
        ("grep -r total .", 1),
        ("diff a b", 1),
        ("cat build.log", 0),
        ("git diff --exit-code", 1),
        ("pytest", 130),
        ("pytest", 0),
    ],
)
def test_looking_around_an_interrupt_and_exit_0_are_no_failure(shell, memory, home, cmd, exit):
    assert shell.fails(A, cmd, exit).signature is None
    assert memory.resolve().open == []
    assert b"yaml" not in b"".join(every_file(home).values())


@pytest.mark.slow
@pytest.mark.parametrize(
    ("cmd", "output"),
    [
        ("make 2>&1 | head", A),
        ("make 2>&1 | head -2", "cc -c a.c\ncc -c b.c\n"),
        ("make | tail -1", "make: *** [Makefile:2: all] Error 1"),
        ("make || true", B),
        ("make > log; echo done", "done"),
        ("make > log 2>&1; echo exit $?", "exit 2"),
        ("make 2>&1 | grep File", '  File "a.py", line 1'),
        ("make 2>&1 | tail -1", "      |   ^"),
        ("make || true", "config value port missing"),
        ("make &", ""),
    ],
)
def test_a_failed_build_with_its_status_hidden_is_not_a_fix(shell, memory, cmd, output):
    shell.fails(cmd="make")
    shell.edit("rate = 1", "rate = 2")
    assert shell.passes(cmd, output).signature is None
    resolved = memory.resolve()
    assert (resolved.lessons, len(resolved.open)) == ([], 1)


def test_a_try_is_a_dead_end_even_if_a_pipe_hid_the_status(shell, memory):
    shell.fails()
    shell.passes("pip install yaml")
    shell.passes("pytest | tail", A)
    shell.passes("pip install pyyaml")
    shell.passes()
    [lesson] = memory.resolve().lessons
    assert (lesson.commands, lesson.dead_ends) == (
        ["pip install pyyaml"],
        ["Run `pip install yaml`"],
    )


@pytest.mark.slow
def test_a_pass_with_nothing_changed_is_flaky(anywhere, memory):
    anywhere.fails()
    anywhere.passes("ls")
    anywhere.passes("git commit -am Work")
    anywhere.passes()
    resolved = memory.resolve()
    assert (resolved.lessons, resolved.open) == ([], [])


@pytest.mark.slow
@pytest.mark.parametrize(
    "narrower",
    [
        "pytest tests/test_a.py",
        "pytest -k total",
        "pytest --deselect tests/test_a.py",
        "cd tests/b && pytest",
        "PYTEST_ADDOPTS='-k b' pytest",
    ],
)
def test_a_narrower_run_that_may_miss_the_failure_proves_nothing(shell, memory, narrower):
    write(shell.folder, {"tests/b/test_b.py": ""})
    shell.fails()
    shell.edit("rate = 1", "rate = 2")
    shell.passes(narrower)
    resolved = memory.resolve()
    assert (resolved.lessons, [failure.command for failure in resolved.open]) == ([], ["pytest"])


@pytest.mark.slow
def test_another_checkout_or_package_proves_nothing(shell, memory, tmp_path):
    write(shell.folder, {"web/package.json": "{}"})
    shell.fails(cmd="npm test")
    shell.edit("rate = 1", "rate = 2")
    Shell(memory, repository(tmp_path / "clone", FILES)).passes("npm test")
    shell.passes("cd web && npm test")
    assert shell.fixes() == []
    shell.passes("npm run test --silent")
    assert len(shell.fixes()) == 1


def test_each_error_of_a_chain_gets_its_own_changes_once_the_command_passes(shell, memory):
    shell.fails(A)
    shell.passes("pip install pyyaml")
    shell.fails(B)
    assert shell.fixes() == []
    shell.edit("rate", "total")
    shell.passes()
    first, second = memory.resolve().lessons
    assert (first.commands, first.files, "yaml" in first.summary) == (
        ["pip install pyyaml"],
        [],
        True,
    )
    assert (second.commands, second.files, "total" in second.summary) == ([], ["app.py"], True)


@pytest.mark.slow
def test_of_two_errors_at_once_each_gets_its_own_lesson(shell, memory):
    shell.fails(A + B)
    shell.passes("pip install pyyaml")
    shell.fails(B)
    shell.edit("rate", "total")
    shell.passes()
    memory.resolve()
    assert [lesson.commands for lesson in memory.lookup(A, floor=0.7)] == [["pip install pyyaml"]]
    assert [lesson.files for lesson in memory.lookup(B, floor=0.7)] == [["app.py"]]


@pytest.mark.slow
@pytest.mark.parametrize("comes_back", [True, False])
def test_a_new_error_can_hide_an_old_one(shell, memory, comes_back):
    shell.fails(A)
    shell.edit("rate = 1", "rate = (")
    shell.fails("app.py:1: error: '(' was never closed")
    shell.edit("rate = (", "rate = 1")
    if comes_back:
        shell.fails(A)
    shell.passes("pip install pyyaml")
    shell.passes()
    [lesson] = memory.resolve().lessons
    assert lesson.fix == "Run `pip install pyyaml`"
    assert lesson.dead_ends == ["In app.py, replace `rate = 1` with `rate = (`"]


@pytest.mark.slow
def test_tries_are_dead_ends_and_leave_no_trace_in_the_diff(anywhere, memory):
    anywhere.fails()
    anywhere.edit("x = 1", "x = 9", "util.py")
    anywhere.edit("rate = 1", "rate = 2")
    anywhere.fails()
    anywhere.edit("x = 9", "x = 1", "util.py")
    anywhere.edit("rate = 2", "rate = 3")
    anywhere.passes()
    [lesson] = memory.resolve().lessons
    assert lesson.fix == "In app.py, replace `rate = 1` with `rate = 3`"
    assert "`x = 9`" in lesson.dead_ends[0]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("before", "after", "command"),
    [
        ("pytest", "PYTHONPATH=src pytest", "PYTHONPATH=src pytest"),
        ("pytest", "pip install pyyaml && pytest -q", "pip install pyyaml"),
        ("pytest", "A='b c' pytest", "A='b c' pytest"),
        ("pytest", "(cd web && npm i) && pytest", "cd web && npm i"),
        ("pytest", "uv run pytest", "uv run pytest"),
        ("gcc a.c", "gcc a.c -lm", "gcc a.c -lm"),
        ("npm ci", "bash -c 'npm ci --legacy-peer-deps'", "npm ci --legacy-peer-deps"),
    ],
)
def test_the_fix_may_be_in_the_command_line(shell, before, after, command):
    write(shell.folder, {"web/package.json": "{}"})
    shell.fails(cmd=before)
    shell.passes(after)
    assert [lesson.commands for lesson in shell.memory.resolve().lessons] == [[command]]


def test_commits_modes_new_and_ignored_files_are_seen(shell, memory):
    write(shell.folder, {".gitignore": ".env\n"})
    shell.fails()
    shell.edit("rate = 1", "rate = 2")
    git(shell.folder, "commit", "--quiet", "--all", "--message", "Fix")
    (write(shell.folder, {".env": "PLAIN=private\n", "new é.py": "y = 1\n"}) / "util.py").chmod(
        0o755
    )
    shell.passes()
    [lesson] = memory.resolve().lessons
    assert sorted(lesson.files) == [".env", "app.py", "new é.py"]
    assert "chmod +x util.py" in lesson.fix
    assert "private" not in lesson.fix + lesson.diff


def test_the_diff_is_redacted_and_leaves_the_checkout_untouched(shell, memory, home):
    shell.edit("x = 1", "x = 2", "util.py")
    git(shell.folder, "stash", "--quiet")
    shell.edit("size = 2", "size = 3")
    git(shell.folder, "add", "app.py")
    (shell.folder / "util.py").touch()
    untouched = every_file(shell.folder / ".git")
    shell.fails(cmd="TOKEN=swordfish9 pytest")
    shell.edit("rate = 1", "password = 'hunter22'")
    before = every_file(shell.folder)
    shell.fails(B, cmd="TOKEN=swordfish9 pytest")
    stored = b"".join(every_file(home).values())
    assert (b"password" in stored, b"hunter22" in stored, b"swordfish9" in stored) == (
        True,
        False,
        False,
    )
    assert (every_file(shell.folder), every_file(shell.folder / ".git")) == (before, untouched)


def test_an_open_failure_expires_after_a_day(shell, memory, monkeypatch):
    shell.fails()
    shell.passes("pip install pyyaml")
    later = time.time() + 24 * 3600 + 60
    monkeypatch.setattr(time, "time", lambda: later)
    assert memory.resolve().open == []
    shell.passes()
    assert shell.fixes() == []


def test_the_user_may_word_a_fix_or_supply_one_that_was_not_seen(shell, memory):
    with pytest.raises(InputError, match="mem teach"):
        memory.resolve(fix="Nothing failed.")
    shell.fails(A)
    shell.passes("pip install pyyaml")
    shell.passes()
    [worded] = memory.resolve(fix="The package is called pyyaml.").lessons
    assert (worded.fix, worded.commands) == (
        "The package is called pyyaml.",
        ["pip install pyyaml"],
    )
    shell.fails(B)
    shell.passes()
    assert [lesson.fix for lesson in memory.resolve(fix="Restart the daemon.").lessons] == [
        "Restart the daemon."
    ]


def try_the_fix(shell, command, *, works):
    shell.fails()
    shown = shell.memory.lookup(A)
    shell.fails()  # Nothing has changed, so this is no outcome.
    shell.passes(command)
    shell.passes() if works else shell.fails()
    shell.memory.resolve()
    return shown


def test_confidence_rises_and_falls_with_outcomes(shell, memory):
    id = memory.teach(A, fix="pip install pyyaml").id
    confidences = [memory.lookup(A)[0].confidence]
    for works in (True, True, False):
        try_the_fix(shell, "pip install pyyaml", works=works)
        [match] = memory.lookup(A)
        confidences.append(match.confidence)
    assert confidences == [0.75, 0.8, 0.8333, 0.7143]
    shown = memory.show(id)
    assert [outcome.worked for outcome in shown.lesson.outcomes] == [True, True, False]
    assert memory.show(shown.lesson.outcomes[-1].run).text.startswith("$ pytest\nTraceback")


@pytest.mark.slow
def test_a_fix_that_was_never_shown_gets_no_blame(shell, memory):
    id = memory.teach(A, fix="pip install pyyaml").id
    shell.fails()
    shell.passes("pip install yaml")
    shell.fails()
    assert memory.show(id).lesson.outcomes == []


@pytest.mark.slow
def test_a_fix_that_keeps_failing_is_retired(shell, memory, home):
    id = memory.teach(A, fix="pip install yaml").id
    for _ in range(3):
        assert [lesson.id for lesson in try_the_fix(shell, "pip install yaml", works=False)] == [id]
    assert (memory.lookup(A), memory.query("yaml"), memory.show(id).state) == ([], [], "retired")
    assert memory.lessons().lessons == []
    assert [lesson.retired for lesson in memory.lessons(all=True).lessons] == [True]
    shutil.rmtree(home / "index")
    assert (memory.lookup(A), memory.verify().ok) == ([], True)


@pytest.mark.slow
def test_of_rival_fixes_the_one_that_was_applied_gets_the_outcome(shell, memory):
    memory.teach(A, fix="pip install pyyaml")
    memory.teach(A, fix="pip install yaml")
    try_the_fix(shell, "pip install pyyaml", works=True)
    assert [(lesson.fix, lesson.worked) for lesson in memory.lookup(A)] == [
        ("pip install pyyaml", 1),
        ("pip install yaml", 0),
    ]


@pytest.mark.slow
def test_one_edit_that_mends_two_commands_is_one_lesson_that_worked_once(shell, memory):
    for command in ("pytest", "pytest tests/test_a.py"):
        shell.fails(cmd=command)
    shell.edit("rate = 1", "rate = 2")
    for command in ("pytest", "pytest tests/test_a.py"):
        shell.passes(command)
    assert [lesson.worked for lesson in memory.resolve().lessons] == [1]


def test_nothing_is_lost_or_doubled_by_a_crash_or_a_lost_cache(shell, memory, home, monkeypatch):
    shell.fails()
    shell.passes("pip install pyyaml")
    shell.passes()
    with monkeypatch.context() as crash, pytest.raises(ZeroDivisionError):  # noqa: PT012
        crash.setattr(lesson_extraction, "Settled", lambda ids: 1 / 0)
        memory.resolve()
    shutil.rmtree(home / "index")
    assert shell.fixes() == ["Run `pip install pyyaml`"]
    assert [lesson.worked for lesson in memory.lookup(A)] == [1]


def test_capture_can_be_switched_off_or_told_what_to_ignore(shell, home, monkeypatch):
    monkeypatch.setenv("POIMEN_CAPTURE", "off")
    assert Memory().capture("pytest", exit=1, output=A).id is None
    monkeypatch.setenv("POIMEN_CAPTURE", "on")
    monkeypatch.setenv("POIMEN_CAPTURE_IGNORE", "vault, ssh *, util.*")
    for command in ("vault read x", "sudo /usr/bin/vault read x", "cd a && ssh prod deploy"):
        assert Memory().capture(command, exit=1, output=A).id is None
    assert not home.exists()
    picky = Shell(Memory(), shell.folder)
    picky.fails()
    picky.edit("x = 1", "x = 2", "util.py")
    picky.edit("rate = 1", "rate = 2")
    picky.passes()
    assert picky.memory.resolve().lessons[0].files == ["app.py"]


@pytest.mark.slow
def test_the_size_cap_holds_and_costs_no_lesson(tmp_path, home, monkeypatch):
    monkeypatch.setenv("POIMEN_CAPTURE_MEGABYTES", "1")
    shell = Shell(Memory(), write(tmp_path / "shop", FILES))
    shell.fails()
    shell.passes("pip install pyyaml")
    shell.passes()
    for number in range(200):
        write(shell.folder, {"big.py": f"{number}\n" * 10_000})
        shell.fails(f"{'step done' * 8}\n" * 100 + missing(f"m{number}"), f"./job{number % 60}")
    kept = {**every_file(home / "log/global/capture"), **every_file(home / "blobs")}
    assert sum(map(len, kept.values())) < 1 << 20
    shutil.rmtree(home / "index")
    assert shell.memory.lookup(A)[0].fix == "Run `pip install pyyaml`"
    assert (shell.memory.verify().ok, bool(shell.memory.resolve().open)) == (True, True)


def test_verify_reads_the_capture_stream(shell, memory, home):
    shell.fails()
    log = home / "log/shop/capture/latest.jsonl"
    log.write_bytes(log.read_bytes().replace(b"yaml", b"toml"))
    assert "capture/latest.jsonl, line 1" in memory.verify().problems[0]


@pytest.mark.slow
def test_a_bad_edit_that_hid_an_error_is_no_part_of_its_fix(shell, memory):
    shell.fails(A)
    shell.edit("size = 2", "size = 2\ndef f(:\n    pass")
    shell.fails("app.py:6: SyntaxError: invalid syntax near 'f(:'")
    shell.edit("def f(:", "def f():")
    shell.edit("rate = 1", "rate = 2")
    shell.passes()
    [lesson] = memory.resolve().lessons
    assert ("yaml" in lesson.summary, "+rate = 2" in lesson.diff) == (True, True)
    assert "f(:" not in lesson.fix + lesson.diff


@pytest.mark.slow
def test_a_wrong_value_in_the_same_test_is_a_dead_end(shell, memory):
    failing = "____ test_rate ____\nE   assert {} == 3\n"
    shell.fails(failing.format(1))
    shell.edit("rate = 1", "rate = 2")
    shell.fails(failing.format(2))
    shell.edit("rate = 2", "rate = 3")
    shell.passes()
    assert shell.fixes() == ["In app.py, replace `rate = 1` with `rate = 3`"]


@pytest.mark.slow
def test_a_try_that_stays_in_place_is_said_to(shell, memory):
    shell.fails()
    write(shell.folder, {"x.cfg": ""})
    shell.fails()
    write(shell.folder, {"y.cfg": ""})
    shell.passes()
    assert "left in place" in memory.resolve().lessons[0].dead_ends[0]


@pytest.mark.slow
@pytest.mark.parametrize(
    "line", ["gcc a.c && ./a", "cmake .. && make", "set -o pipefail; make | head"]
)
def test_a_line_of_several_commands_is_paired_whichever_of_them_failed(shell, line):
    shell.fails("CMake Error at a.c:1 (x): no 'x'\na.c:1:1: error: 'x' undeclared", line)
    shell.edit("rate = 1", "rate = 2")
    shell.passes(line, "many\n" * 10)
    assert len(shell.fixes()) == 1


@pytest.mark.slow
def test_a_try_that_fails_in_front_of_the_command_is_no_news_of_it(shell):
    shell.fails()
    shell.fails("ERROR: No matching distribution found for yaml", "pip install yaml && pytest")
    shell.passes("pip install pyyaml && pytest")
    assert shell.fixes() == [
        "Run `pip install pyyaml`",
        "Use `pip install pyyaml`, not `pip install yaml`",
    ]


@pytest.mark.parametrize("how", ["checkout", "stash"])
def test_a_pass_of_other_code_is_no_fix(shell, how):
    git(shell.folder, "checkout", "--quiet", "-b", "feature")
    shell.edit("rate = 1", "import yaml")
    if how == "checkout":
        git(shell.folder, "commit", "--quiet", "--all", "--message", "Work")
    shell.fails()
    git(shell.folder, *(["checkout", "-"] if how == "checkout" else ["stash"]))
    shell.passes("git stash" if how == "stash" else "ls")
    shell.passes()
    assert shell.fixes() == []


@pytest.mark.slow
@pytest.mark.parametrize(
    ("before", "after", "words"),
    [
        ("a:\n    echo\n", "a:\n\techo\n", "white space, as in '\\techo'"),
        ("a\r\n", "a\n", "`CRLF` with `LF`"),
    ],
)
def test_an_invisible_fix_is_put_into_words(shell, before, after, words):
    write(shell.folder, {"Makefile": before})
    shell.fails()
    write(shell.folder, {"Makefile": after})
    shell.passes()
    assert words in shell.fixes()[0]


@pytest.mark.slow
def test_files_and_commands_that_hold_secrets_are_only_named(anywhere, home):
    write(anywhere.folder, {".pgpass": "db:5432:*:ada:Passw0rd9"})
    anywhere.fails()
    write(anywhere.folder, {"prod.env": "DB=Passw0rd9", ".env.prod-eu": "DB=Passw0rd9"})
    anywhere.passes("npm config set //r/:_authToken Passw0rd9abcdef")
    anywhere.passes("echo Passw0rd9 | sudo -S true")
    anywhere.passes('echo "STRIPE=Passw0rd9" >> .env')
    anywhere.fails(B)
    assert b"Passw0rd9" not in b"".join(every_file(home).values())


@pytest.mark.slow
def test_the_user_s_words_go_to_whichever_came_last(shell, memory):
    shell.fails(B, "mypy")
    shell.fails(A)
    shell.passes("pip install pyyaml")
    shell.passes()
    memory.resolve()
    memory.resolve(fix="It is called pyyaml.")
    assert [lesson.fix for lesson in memory.lookup(A)] == ["It is called pyyaml."]
    shell.fails(B, "mypy")
    assert memory.resolve(fix="Define it.").open == []
    assert [lesson.fix for lesson in memory.lookup(B)] == ["Define it."]


@pytest.mark.slow
def test_neither_prose_nor_a_new_error_is_an_outcome(shell, memory):
    id = memory.teach(A, fix="pip install pyyaml").id
    shell.fails()
    memory.lookup(A)
    shell.edit("Shop", "The shop", "README.md")
    shell.fails()
    shell.passes("pip install pyyaml")
    shell.fails(B)
    assert memory.show(id).lesson.outcomes == []
    shell.passes()
    assert [outcome.worked for outcome in memory.show(id).lesson.outcomes] == [True]


@pytest.mark.slow
def test_a_forgotten_lesson_is_not_learned_again(shell, memory):
    try_the_fix(shell, "pip install pyyaml", works=True)
    memory.forget(memory.lookup(A)[0].id)
    try_the_fix(shell, "pip install pyyaml", works=True)
    assert memory.lookup(A) == []
