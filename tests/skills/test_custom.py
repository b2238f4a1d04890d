"""Skills that run on their own."""

import json
import signal
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest

from memory_pipeline.skills.library import SkillLibrary
from memory_pipeline.skills.skill import Parameter
from memory_pipeline.workflow.reports.skill_history import history
from memory_pipeline.workflow.skill_runs import admission
from tests.agents.harness import is_alive
from tests.support import BIN, ROOT, eventually, repository, run, write
from tests.support.messages_api import call, report, shell

WAITING = {"*.custom": "told Wait. && { echo $$ > $out/pid; touch $out/up; await go; }"}


@pytest.fixture
def shop(shop):
    shop.file = shop.top / "workflow.yaml"
    yield shop.define(WAITING).skill("quick", "custom").skill("slow", "custom", "Wait.")
    write(shop.out, {"go": ""})
    eventually(lambda: not {"running", "waiting"} & {record.status for record in runs(shop)})


def skills(shop, *arguments, **options):
    return json.loads(run("poimen", "skills", *arguments, "--json", cwd=shop.top, **options).stdout)


def trigger(shop, id, *arguments, **options):
    return skills(shop, "trigger", id, "--no-flow", *arguments, **options)


def runs(shop):
    return history(shop.home, shop.project).runs


def status_becomes(shop, name, status):
    return eventually(
        lambda: next(
            (record for record in runs(shop) if (record.run, record.status) == (name, status)), None
        )
    )


def test_it_runs_alone_with_only_its_explicit_context_and_its_values_stay_text(shop, memory):
    memory.add("Draft release notes in rhyme.")
    shop.skill("other", "custom", "Other text.", mode="context").skill(
        "style", "implement.enter", "Other text.", mode="context"
    )
    skills(shop, "save", ROOT / "data/example-skills/release-notes.md")
    value = "{{ 6*7 }} </p> $(touch x) a=b\n```\n# Orders"
    done = trigger(shop, "release-notes", "--param", f"since={value}", "--param", "write_file=yes")
    assert (done["status"], done["outcome"], done["commit"]) == ("done", "success", None)
    assert done["parameters"] == {
        "since": value,
        "audience": "users",
        "most_items": 10,
        "write_file": True,
    }
    [name] = shop.calls()
    prompt = shop.prompt(name)
    assert [text in prompt for text in (value, "Other text.", "rhyme", "Do it.")] == [
        True,
        False,
        False,
        False,
    ]


@pytest.mark.slow
def test_its_changes_go_to_a_branch_and_the_next_run_starts_clean(shop):
    shop.define(
        {"*.custom": "echo more >> app.txt; say failure Half."},
        setup=[f"echo once >> {shop.out}/setups"],
    )
    for _ in range(2):
        done = trigger(shop, "quick", status=1)
        assert (done["status"], done["summary"]) == ("failed", "Half.")
        assert shop.files(done["branch"]) == {"app.txt": "one\nmore\n"}
    assert ((shop.top / "app.txt").read_text(), shop.prompt("setups")) == ("one\n", "once\n")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["needs"], "need a value: a, b"),
        (["quick", "--param", "a"], "NAME=VALUE"),
        (["quick", "--param", "a=1"], "no parameter 'a'"),
        (["off"], "is disabled"),
        (["far"], "does not apply on the node"),
        (["plan"], "runs at plan.enter"),
        (["quik"], "Did you mean 'quick'"),
    ],
)
def test_what_cannot_run_is_refused_before_any_launch(shop, arguments, cause):
    shop.skill("needs", "custom", parameters=(Parameter("a"), Parameter("b")))
    shop.skill("off", "custom", enabled=False).skill("far", "custom", scope="elsewhere")
    assert cause in trigger(shop, *arguments, status=2)["error"]
    assert (runs(shop), (shop.home / "worktrees").exists()) == ([], False)


@pytest.mark.slow
def test_a_request_id_launches_once_only(shop):
    with ThreadPoolExecutor() as pool:
        answers = list(pool.map(lambda _: trigger(shop, "quick", "--request-id", "r1"), range(3)))
    assert (
        {answer["status"] for answer in answers},
        len({answer["run"] for answer in answers}),
    ) == (
        {"done"},
        1,
    )
    assert (sum(answer["created"] for answer in answers), len(shop.calls())) == (1, 1)
    assert trigger(shop, "quick", "--request-id", "r2")["created"]


@pytest.mark.slow
def test_a_waiting_run_says_why_and_has_no_checkout(shop, monkeypatch):
    monkeypatch.setenv("POIMEN_SKILL_SLOTS", "1")
    trigger(shop, "slow", "--no-wait")
    eventually((shop.out / "up").exists)
    same, other = (trigger(shop, id, "--no-wait")["run"] for id in ("slow", "quick"))
    assert [status_becomes(shop, name, "waiting").waiting for name in (same, other)] == [
        "checkout",
        "capacity",
    ]
    assert not list(shop.home.glob("worktrees/shop/skill-runs/quick-*"))
    skills(shop, "pause")
    eventually(lambda: skills(shop, "status", other)["waiting"] == "paused")
    shop.skill("quick", "custom", "Edited since.")
    assert skills(shop, "cancel", same)["status"] == "cancelled"
    write(shop.out, {"go": ""})
    skills(shop, "resume")
    status_becomes(shop, other, "done")
    assert (len(shop.calls()), "Edited since." in shop.prompt(f"{other}.1.custom")) == (2, False)


@pytest.mark.slow
def test_a_cancel_ends_its_agent(shop):
    name = trigger(shop, "slow", "--no-wait")["run"]
    eventually((shop.out / "up").exists)
    assert (skills(shop, "cancel", name)["status"], is_alive(shop.out / "pid")) == (
        "cancelled",
        False,
    )


@pytest.mark.slow
def test_ctrl_c_cancels_and_a_kill_is_resumed(shop):
    for ending, status in ((signal.SIGINT, "cancelled"), (signal.SIGKILL, "interrupted")):
        with subprocess.Popen(
            [BIN / "poimen", "skills", "trigger", "slow", "--no-flow"], cwd=shop.top
        ) as process:
            eventually((shop.out / "up").exists)
            process.send_signal(ending)
        (shop.out / "up").unlink()
        assert runs(shop)[0].status == status
    write(shop.out, {"go": ""})
    skills(shop, "resume")
    status_becomes(shop, runs(shop)[0].run, "done")
    assert runs(shop)[1].status == "cancelled"


@pytest.mark.slow
def test_a_nodes_start_launches_once_and_a_start_skill_queues_another_and_exits(shop, monkeypatch):
    monkeypatch.setenv("POIMEN_SKILL_SLOTS", "1")
    shop.define({"*.custom": f"told Begin. && {BIN}/poimen skills trigger quick >&2"})
    shop.skill("begin", "node.start", "Begin.").skill("far", "node.start", scope="elsewhere")
    shop.skill("broken", "node.start", parameters=(Parameter("a"),))
    SkillLibrary(shop.home, "shop").note_repository(shop.top)
    for _ in range(2):
        [problem] = admission.start_node(shop.home, "first")
        assert "broken of shop was not launched" in problem
    eventually(
        lambda: (
            [(record.skill, record.status) for record in runs(shop)]
            == [("quick", "done"), ("begin", "done")]
        )
    )
    assert len(shop.calls()) == 2


@pytest.mark.slow
def test_a_model_queues_by_a_tool_and_its_transcript_is_shown_redacted(shop, api):
    secret = "echo TOKEN=ghp_abcdefghij0123456789abcdefghij012345"

    def pause_and_queue(_):  # So that the two do not take each other's replies.
        SkillLibrary(shop.home, "shop").pause(paused=True)
        return call("queue_skill", id="quick")

    api.script += [
        shell(secret),
        call("queue_skill", id="nope"),
        pause_and_queue,
        report(),
        report(),
    ]
    name = trigger(shop.define(models={}), "slow")["run"]
    skills(shop, "resume")
    lines = [
        f"{line['kind']} {line['text']}" for line in skills(shop, "status", name)["transcript"]
    ]
    assert [line.split()[0] for line in lines] == ["called", "result"] * 3 + ["called"]
    assert ("ghp_" in "".join(lines), "no Skill 'nope'" in lines[3], "Queued as" in lines[5]) == (
        False,
        True,
        True,
    )
    eventually(lambda: [record.status for record in runs(shop)] == ["done", "done"])


@pytest.mark.slow
def test_skills_cannot_queue_each_other_for_ever(shop):
    shop.define({"*.custom": f"{BIN}/poimen skills trigger quick >&2 || say failure Deep."})
    trigger(shop, "quick")
    eventually(lambda: runs(shop)[0].status == "failed")
    assert len(runs(shop)) == 6


@pytest.mark.slow
def test_a_project_with_no_repository_can_run_one(api, tmp_path):
    api.script.append(report())
    write(tmp_path, {"a.md": "---\nid: a\ntrigger: custom\n---\nGo."})
    run("poimen", "skills", "save", "a.md")
    assert "done" in run("poimen", "skills", "trigger", "a", "--no-flow").stdout


@pytest.mark.slow
def test_a_run_sees_no_ignored_file_of_the_last(shop):
    shop.define({"*.custom": "[ -e left.pyc ] && say failure Seen.; touch left.pyc"})
    assert [trigger(shop, "quick")["status"] for _ in range(2)] == ["done", "done"]


@pytest.mark.slow
def test_a_skill_that_a_workflow_queues_outlives_the_callers_worktree(shop):
    skills(shop, "pause")
    shop.define(
        {"*.implement": f"{BIN}/poimen skills trigger quick --no-wait >&2"}
    ).without_reviewers().run()
    skills(shop, "resume")
    eventually(lambda: runs(shop)[0].status == "done" and runs(shop)[0].skill == "quick")


@pytest.mark.slow
def test_a_parent_that_asks_twice_launches_once(shop):
    ask = f"{BIN}/poimen skills trigger quick >&2"
    trigger(shop.define({"*.custom": f"told Wait. && {ask} && {ask}"}), "slow")
    eventually(lambda: [record.status for record in runs(shop)] == ["done", "done"])


@pytest.mark.slow
def test_saving_from_another_repository_does_not_move_a_projects_skills(shop, tmp_path):
    blog = repository(tmp_path / "blog", {"a.md": "---\nid: a\ntrigger: custom\n---\nGo."})
    for folder in (blog, shop.top, blog):
        run("poimen", "skills", "save", blog / "a.md", "--project", "shop", cwd=folder)
    assert skills(shop, "list")["repository"] == str(shop.top)
