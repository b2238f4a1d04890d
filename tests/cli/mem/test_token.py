import os
import pwd
import re
from datetime import datetime

import pytest

from memory_pipeline.config.settings import Settings
from memory_pipeline.domain.errors import AuthenticationError
from memory_pipeline.server.auth.authenticator import Authenticator
from tests.support import closed_port, mem, repository, run


@pytest.fixture
def check(home):
    return Authenticator(home, Settings()).caller


def lifetime(shown):
    end, start = (datetime.fromisoformat(shown[field]) for field in ("expires", "issued"))
    return (end - start).total_seconds()


def test_stdout_is_a_token_to_write_to_this_project_alone(tmp_path, check):
    shop = repository(tmp_path / "shop", {"README.md": "Shop"})
    done = run("mem", "token", cwd=shop)
    assert re.fullmatch(r"pmn_\w{48}\n", done.stdout)
    caller = check(done.stdout.strip())
    assert (caller.name, caller.grants) == (pwd.getpwuid(os.getuid()).pw_name, {"shop": "write"})
    assert f"{caller.name} for shop:write" in done.stderr
    assert "pmn_" not in done.stderr


def test_grants_alone_add_no_other():
    assert mem("token", "--grant", "shop:read")["grants"] == {"shop": "read"}


def test_a_token_takes_a_name_and_further_grants(check):
    grants = ["--grant", "global:read", "--grant", "*:read", "--grant", "shop:read"]
    shown = mem("token", "--project", "shop", "--scope", "admin", "--name", "CI bot", *grants)
    expected = {"shop": "admin", "global": "read", "*": "read"}
    assert check(shown["token"]) == (f"token:{shown['id']}", "CI bot", expected)
    assert (shown["grants"], lifetime(shown)) == (expected, 30 * 86400)


@pytest.mark.parametrize(
    ("ttl", "seconds"), [("45", 45), ("90s", 90), ("30m", 1800), ("1.5h", 5400), ("7D", 604800)]
)
def test_a_lifetime_has_units(ttl, seconds):
    assert lifetime(mem("token", "--ttl", ttl)) == seconds


def test_the_list_has_every_project_and_no_secret():
    assert "no tokens" in run("mem", "token", "--list").stdout
    lasting = mem("token", "--ttl", "never", "--project", "shop", "--name", "ci")
    brief = mem("token", "--ttl", "0.001", "--project", "blog", "--name", "ci")
    del lasting["token"], brief["token"]
    assert mem("token", "--list") == {"tokens": [lasting, brief | {"expired": True}]}
    assert [line.split() for line in run("mem", "token", "--list").stdout.splitlines()[1:]] == [
        [lasting["id"], "ci", "never", "shop:write"],
        [brief["id"], "ci", "expired", "blog:write"],
    ]


@pytest.mark.parametrize("field", ["id", "token"])
def test_a_token_is_revoked_by_its_id_or_itself(check, field):
    shown = mem("token")
    assert mem("token", "--revoke", shown[field]) == {"revoked": shown["id"]}
    with pytest.raises(AuthenticationError, match="revoked"):
        check(shown["token"])
    again = run("mem", "token", "--revoke", shown[field], status=2)
    assert "no such token" in again.stderr
    assert "pmn_" not in again.stderr


@pytest.mark.parametrize(
    ("arguments", "reason"),
    [
        (["--ttl", "0"], "more than 0"),
        (["--ttl", "9" * 400], "100 years"),
        (["--ttl", "-5"], "30m"),
        (["--ttl", "1 week"], "30m"),
        (["--scope", "owner"], "admin"),
        (["--grant", "shop"], "PROJECT:SCOPE"),
        (["--grant", "shop:wrte"], "Did you mean 'write'"),
        (["--grant", "a b:read"], "not a project name"),
        (["--name", ""], "name"),
        (["--revoke", ""], "no such token"),
        (["--revoke", "../version"], "no such token"),
        (["--list", "--ttl", "1d"], "do not go together"),
    ],
)
@pytest.mark.slow
def test_bad_input_is_explained_and_issues_nothing(home, arguments, reason):
    done = run("mem", "token", *arguments, status=2)
    assert reason in done.stderr
    assert done.stdout == ""
    assert not home.exists()


def test_it_acts_on_the_local_home_and_loads_no_server(check):
    env = {"POIMEN_URL": f"http://127.0.0.1:{closed_port()}", "PYTHONPROFILEIMPORTTIME": "1"}
    done = run("mem", "token", "--name", "ci", env=env)
    assert check(done.stdout.strip()).name == "ci"
    loaded = set(re.findall(r"\| +(\w+)$", done.stderr, re.M))
    assert loaded & {"click", "fastapi", "jwt", "numpy"} == {"click"}
