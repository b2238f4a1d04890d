"""Each run makes the next better. The agents are scripts: this tests a mechanism, not a model."""

import shutil
import sys

import polars as pl
import pytest

from memory_pipeline import Memory
from memory_pipeline.log.file_log import FileLog
from memory_pipeline.memory.capture.capture_log import CaptureLog
from memory_pipeline.workflow.control.retention import archive_captures
from memory_pipeline.workflow.reports import statistics
from tests.support import closed_port, mem, run, write
from tests.support.messages_api import Say, report
from tests.support.shop import Shop, stages

# It knows the fix only if its prompt has it, or once a first try has been refuted.
AGENT = {
    "*.implement": """if told '"rb"' || told 'attempt 2'; then
        sed -i.bak 's/toml")/toml", "rb")/' *.py; rm *.bak; else echo guess > guess.txt; fi"""
}


def faulty_shop(folder, home, name):
    code = f'import tomllib\n\n# The {name}\nfile = open("{name}.toml")\ntomllib.load(file)\n'
    shop = Shop(folder / name, home, {f"{name}.py": code, f"{name}.toml": ""})
    steps = [{"id": "A", "goal": f"Get the {name} to start."}]
    return shop.define(AGENT, steps, verify=[f"{sys.executable} {name}.py"]).without_reviewers()


@pytest.mark.slow
def test_a_second_run_on_another_repository_is_given_the_fix_and_needs_fewer_attempts(
    tmp_path, home
):
    first, second = (faulty_shop(tmp_path, home, name) for name in ("shop", "blog"))
    assert stages(first.run(memory=True)) == {"A": ("review", 2)}
    assert stages(second.run(memory=False)) == {"A": ("review", 2)}
    assert "Known errors" not in second.prompt("A.1.implement")

    assert stages(second.run(memory=True)) == {"A": ("review", 1)}
    assert 'open("shop.toml", "rb")' in second.prompt("A.1.implement")
    [[carried]] = (event.lessons for event in second.events("AttemptBriefed"))
    assert second.events("AttemptLearned")[0].worked == (carried.id,)
    with Memory(home, "shop") as memory:
        lessons = {match.id: match for match in memory.lookup(tool="python")}
        assert lessons[carried.id].worked == 2
        hit = memory.query("get the blog to start", tags=["workflow"])[0]
        assert (hit.level, "blog.py" in hit.text, hit.source[:11]) == ("L1", True, "workflow://")
    stats = second.poimen("stats", "--project", "shop")
    assert (stats["runs"], stats["attempts"], stats["cut_short"]) == (3, 5, 1)
    assert [(row["model"], row["success"]) for row in stats["models"]] == [("sh", 0.6)]
    shutil.rmtree(home / "snapshots")
    assert second.poimen("stats", "--project", "shop") == stats


@pytest.mark.slow
def test_a_lesson_that_does_not_help_is_told_so_and_a_rejected_fix_is_not_learned(tmp_path, home):
    shop = faulty_shop(tmp_path, home, "shop").skill("governance", "governance.enter")
    error = run(sys.executable, "shop.py", "--debug", cwd=shop.top, status=1).stderr
    with Memory(home, "shop") as memory:
        memory.teach(error, "Reinstall Python.")
        memory.teach(error, "Write a guess.")
        shop.define(
            AGENT | {"*.governance": "say failure 'A hack.'"},
            verify=[f"{sys.executable} shop.py"],
            budget={"attempts": 2},
        ).run(memory=True)
        assert [(lesson.fix, lesson.worked, lesson.failed) for lesson in memory.lookup(error)] == [
            ("Reinstall Python.", 0, 0),  # It was shown, and not applied.
            ("Write a guess.", 0, 1),
        ]
        assert "A hack." in memory.query("Do it.", tags=["failure"])[0].text


@pytest.mark.slow
def test_prompts_get_the_brief_and_a_verifier_s_own_error_gets_work_as_history(shop, memory):
    memory.teach("fatal: the vault is locked", "Ask Ada for the key.")
    check = f"{sys.executable} -B -c 'import A'"
    shop.define({"*.implement": "echo 1 > A.py"}, verify=[check]).without_reviewers()
    shop.run(memory=True)
    assert "Ask Ada for the key." in shop.prompt("A.1.implement")
    shop.run(memory=True)
    assert "What was changed then (history, not advice)" in shop.prompt("A.1.implement")


@pytest.mark.slow
def test_a_failed_attempt_is_diagnosed_from_similar_failures(shop, memory):
    memory.teach("ModuleNotFoundError: No module named 'yaml'", "pip install pyyaml")
    check = f"[ ! -e A.txt ] || {sys.executable} -c 'import tomli_x'"
    shop.define(verify=[check], budget={"attempts": 2}).run(memory=True)
    assert "What helped there" in shop.prompt("A.2.implement")


@pytest.mark.slow
def test_the_first_run_learns_the_registry_and_prompts_get_the_verifiers_skills(
    shop, memory, notes
):
    entry = (
        "skills: [{id: m, category: c, level: L2, title: Make, tools: [make], content: Use tabs.}]"
    )
    memory.learn(write(notes, {"skills.yaml": entry}))
    shop.define(verify=["make --version"]).without_reviewers().run(memory=True)
    assert "Use tabs." in shop.prompt("A.1.implement")
    assert "skills:///query" in [item.source for item in memory.context(tool="mem query").tier_2]


@pytest.mark.slow
@pytest.mark.parametrize("how", ["damaged", "away"])
def test_memory_being_down_degrades_a_run_and_never_stops_it(tmp_path, home, monkeypatch, how):
    shop = faulty_shop(tmp_path, home, "shop")
    if how == "damaged":
        write(home, {"log/shop/learn/latest.jsonl": "damage\nmore\n"})
    else:
        monkeypatch.setenv("POIMEN_URL", f"http://127.0.0.1:{closed_port()}")
        monkeypatch.setenv("POIMEN_TOKEN", "token")
    status = shop.run(memory=True)
    assert (status.status, bool(status.degraded)) == ("review", True)


@pytest.mark.slow
def test_later_phases_take_unset_budgets_from_the_snapshots_of_earlier_ones(shop, api):
    usage = {"input_tokens": 49_000, "output_tokens": 1000}
    api.otherwise = lambda _: Say(report().content, usage=usage)
    steps = [{"id": id, "goal": "Do it."} for id in "ABCDEFG"]
    steps[-1]["budget"] = {"tokens": 123_456}
    phases = [{"id": "P", "steps": steps[:5]}, {"id": "Q", "steps": steps[5:]}]
    shop.define(models={}, phases=phases).without_reviewers().run(parallel=2)
    budgets = [event.budget for event in shop.events("StepDispatched")]
    assert [budget.tokens for budget in budgets] == [400_000] * 5 + [300_000, 123_456]
    assert [budget.minutes for budget in budgets[4:6]] == [30, 15]
    events = pl.read_parquet(statistics.take_snapshot(shop.latest()) / "events.parquet")
    assert events["seq"].to_list() == [entry.seq for entry in shop.latest().log.read()]


def test_old_captures_are_archived_and_outlive_the_cap(store, memory, monkeypatch):
    monkeypatch.setattr("memory_pipeline.log.file_log.FileLog._seal_if_full", seal_always)
    ids = [memory.capture(f"make {n}", exit=2, output=f"error: no rule {n}").id for n in range(5)]
    assert (archive_captures(store), archive_captures(store, 0), archive_captures(store, 0)) == (
        0,
        5,
        0,
    )
    assert CaptureLog(store).log.start().seq == 3
    assert [memory.show(id).text.split()[2] for id in ids] == list("01234")
    assert mem("verify", "--project", "shop")["ok"]


def seal_always(log, head, seal=FileLog._seal_if_full):
    log._segment_bytes = 1
    seal(log, head)
