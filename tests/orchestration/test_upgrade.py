"""What an earlier version leaves behind: a running `poimen up`, and a pull step."""

import pkgutil

import pytest

from memory_pipeline import InputError
from memory_pipeline.orchestration import server
from memory_pipeline.orchestration.flow_launcher import declared_deployments
from memory_pipeline.system.files import locked
from tests.support import ROOT


def test_up_starts_no_second_server_beside_that_of_the_first_release(home, monkeypatch):
    monkeypatch.setattr(server, "_LOCK_WAIT_SECONDS", 0)
    # That release held this lock too, and announced itself in files that are no longer read.
    with locked(home / "prefect/server.lock"), pytest.raises(InputError, match="before an upgrade"):
        server.serve(home, 0, on_ready=pytest.fail, check=pytest.fail)
    assert not (home / "prefect/server.log").exists()


def test_the_declared_pull_step_exists_and_names_the_project():
    [[step]] = declared_deployments()["ingest"]["pull"]
    assert pkgutil.resolve_name(step)() == {"directory": str(ROOT)}
