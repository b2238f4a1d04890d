"""What registering the deployments again keeps, and what it brings."""

import json
import os
import subprocess
import sys
from contextlib import contextmanager
from datetime import UTC, datetime
from pathlib import Path

import httpx
import pytest
import yaml

from memory_pipeline.orchestration.environment import client_environment
from memory_pipeline.orchestration.server import local_server
from tests.flows.test_flows import poimen_up
from tests.support import ROOT, eventually, run, write
from tests.support.prefect_api import PASSWORD, api
from tests.support.shop import Shop

pytestmark = pytest.mark.slow

PULL = yaml.safe_load((ROOT / "prefect.yaml").read_text())["pull"]
FIRST_RELEASES_PULL = [{"memory_pipeline.launcher.pull.installed_project": {}}]
FLOW = '''
from prefect import flow

@flow(name="{name}")
def main({parameters}):
    """{description}"""
'''
REGISTER = """
import pathlib, sys
from memory_pipeline.config import locations
locations.project_root = lambda: pathlib.Path(sys.argv[1])
from memory_pipeline.orchestration import deployments
deployments.skip_missed_runs(list(deployments.register(print).values()))
"""


def send(server, method, path, body=None):
    auth = tuple(getattr(server, "auth_string", PASSWORD).split(":"))

    def attempt():
        answer = httpx.request(
            method, f"{server.api}/{path}", json=body, auth=auth, trust_env=False
        )
        return answer.status_code != 503 and answer.raise_for_status()

    eventually(attempt)


def deployment(server, name):
    return api(server, f"deployments/name/{name}/{name}")


def edit(server, name, **fields):
    send(server, "PATCH", f"deployments/{deployment(server, name)['id']}", fields)


def crons(server, name):
    return [schedule["schedule"]["cron"] for schedule in deployment(server, name)["schedules"]]


def test_a_restart_keeps_all_that_was_set_in_prefect(tmp_path):
    def everything(server):
        changing = ("updated", "last_polled", "status")
        return {
            found["name"]: {field: value for field, value in found.items() if field not in changing}
            for found in api(server, "deployments/filter", {})
        }

    with poimen_up(tmp_path / "own") as first:
        edit(first, "ingest", paused=True, parameters={"project": "shop"}, description="Mine.")
        edit(first, "rebuild", tags=["mine"], concurrency_limit=3, enforce_parameter_schema=False)
        edit(first, "skill", job_variables={"env": {"A": "b"}})
        edit(first, "retention", schedules=[], concurrency_limit=None)
        weekly = {"schedule": {"cron": "0 5 * * 1"}, "active": False, "slug": "weekly"}
        edit(first, "reindex", schedules=[weekly | {"parameters": {"project": "shop"}}])
        before = everything(first)
    with poimen_up(tmp_path / "own") as second:
        assert everything(second) == before
    assert [name for name, found in before.items() if found["paused"]] == ["ingest"]


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PREFECT_SERVER_SERVICES_SCHEDULER_LOOP_SECONDS", "2")
        with local_server(tmp_path_factory.mktemp("server"), port=0, ui=False) as (server, _):
            yield server


@pytest.fixture
def release(server, tmp_path):
    """Registers a version of Poimen that has these deployments, and returns its warnings."""

    def register(names, file="a", parameters="", description="First.", cron="0 3 * * *"):
        texts = {"parameters": parameters, "description": description}
        files = {f"{name}_{file}.py": FLOW.format(name=name, **texts) for name in names}
        declared = [
            {"name": name, "entrypoint": f"{name}_{file}.py:main", "tags": [file]}
            | {"schedules": [{"cron": cron}]}
            for name in names
        ]
        files["prefect.yaml"] = json.dumps({"pull": PULL, "deployments": declared})
        command = [sys.executable, "-c", REGISTER, write(tmp_path / file, files)]
        env = os.environ | client_environment(server_home(server), server)
        return subprocess.check_output(command, env=env, cwd=ROOT, text=True)

    return register


def server_home(server):
    return Path(server.folder).parent


def test_a_new_version_brings_its_code_and_the_defaults_that_nobody_changed(server, release):
    release(["plain", "edited"], parameters="days: int = 1")
    own_schedule = [{"schedule": {"cron": "0 9 * * *"}}]
    edit(server, "edited", description="Mine.", schedules=own_schedule, parameters={"days": 7})
    new = {"file": "b", "description": "Second.", "cron": "0 4 * * *"}
    assert release(["plain", "edited", "added"], parameters="days: int = 1, more=0", **new) == ""
    for name, description, cron in [
        ("plain", "Second.", "0 4 * * *"),
        ("added", "Second.", "0 4 * * *"),
        ("edited", "Mine.", "0 9 * * *"),
    ]:
        found = deployment(server, name)
        assert (found["description"], crons(server, name)) == (description, [cron])
        assert (found["entrypoint"], found["tags"]) == (f"{name}_b.py:main", ["b"])
        assert "more" in found["parameter_openapi_schema"]["properties"]

    assert "do not fit" in release(["edited"], parameters="days: list[str] = []", **new)
    found = deployment(server, "edited")
    assert found["parameter_openapi_schema"]["properties"]["days"]["type"] == "array"
    assert found["parameters"] == {"days": 7}
    edit(server, "edited", parameters={"days": ["monday"]})
    assert release(["edited"], parameters="days: list[str] = []", **new) == ""
    assert deployment(server, "edited")["enforce_parameter_schema"]


@contextmanager
def replacing_only_the_pull_step(server, name):
    """Store an outdated pull step beside a user's edits, and check the result of the block."""
    own_schedule = [{"schedule": {"cron": "0 9 * * *"}}]
    edit(server, name, paused=True, schedules=own_schedule, concurrency_limit=3)
    own = [{"prefect.deployments.steps.run_shell_script": {"script": "true"}}]
    edit(server, name, pull_steps=FIRST_RELEASES_PULL + own)
    assert deployment(server, name)["pull_steps"] == FIRST_RELEASES_PULL + own
    yield
    found = deployment(server, name)
    assert (found["pull_steps"], found["paused"]) == (PULL + own, True)
    assert (crons(server, name), found["global_concurrency_limit"]["limit"]) == (["0 9 * * *"], 3)


def test_registering_replaces_an_outdated_pull_step(server, release):
    release(["upgraded"])
    with replacing_only_the_pull_step(server, "upgraded"):
        release(["upgraded"])


def test_a_command_that_runs_a_flow_replaces_an_outdated_pull_step(server, tmp_path):
    flow = api(server, "flows/", {"name": "workflow"})
    api(server, "deployments/", {"name": "workflow", "flow_id": flow["id"]})
    shop = Shop(tmp_path, server_home(server)).without_reviewers()
    env = {"POIMEN_HOME": str(shop.home), "PREFECT_API_URL": server.api}
    with replacing_only_the_pull_step(server, "workflow"):
        run("poimen", "run", shop.file, "--no-memory", cwd=shop.top, env=env)


def test_the_pause_of_a_runner_that_kept_no_record_is_undone_once(server, release):
    release(["old"])
    edit(server, "old", paused=True)
    release(["old"])
    assert deployment(server, "old")["paused"]
    send(server, "DELETE", "variables/name/poimen_defaults_old")
    release(["old"])
    assert not deployment(server, "old")["paused"]


def test_scheduled_runs_that_were_missed_are_skipped_and_a_persons_run_is_kept(server, release):
    def overdue():
        runs = api(server, "flow_runs/filter", {"deployments": {"name": {"any_": ["late"]}}})
        return [run for run in runs if datetime.fromisoformat(run["expected_start_time"]) < moment]

    release(["late"])
    edit(server, "late", schedules=[{"schedule": {"interval": 1}}])
    asked = api(server, f"deployments/{deployment(server, 'late')['id']}/create_flow_run", {})

    def has_missed_one():
        nonlocal moment
        moment = datetime.now(UTC)
        return len(overdue()) > 1

    moment = None
    eventually(has_missed_one)
    release(["late"])
    assert [run["id"] for run in overdue()] == [asked["id"]]
