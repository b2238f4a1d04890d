import pytest

from memory_pipeline import AccessError, Memory
from tests.support import texts
from tests.support.byte_search import holding
from tests.support.failure_outputs import missing
from tests.support.team_server import new_project, serving

SECRET = "zq7wombatxylo9phone"


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with serving(tmp_path_factory.mktemp("team")) as server:
        yield server


@pytest.fixture
def client(server, tmp_path):
    project, opened = new_project(), []

    def client(name, scope):
        (home := tmp_path / name).mkdir()
        token = server.token({project: scope}, name)
        (home / "poimen.toml").write_text(f'url = "{server.url}"\ntoken = "{token}"\n')
        opened.append(Memory(home, project))
        return opened[-1]

    yield client
    for memory in opened:
        memory.close()


@pytest.mark.slow
def test_a_laptops_project_merges_into_the_teams_and_comes_back(memory, client):
    memory.add("From the laptop."), memory.teach(missing("yaml"), "pip install pyyaml")
    memory.export("shop.zip")
    admin, writer = client("admin", "admin"), client("writer", "write")
    writer.add("From the team.")
    for refused in (writer.import_, writer.export):
        with pytest.raises(AccessError):
            refused("shop.zip")
    assert admin.import_("shop.zip").records == 2
    assert admin.import_("shop.zip").events == 0
    assert writer.lookup(missing("yaml"))[0].fix == "pip install pyyaml"
    admin.export("team.zip")
    assert memory.import_("team.zip").events == 2
    assert texts(memory.query("team"))[0] == "From the team."


@pytest.mark.slow
def test_a_purge_reaches_the_server_and_the_callers_cache(server, client, tmp_path, notes):
    admin, writer = client("admin", "admin"), client("writer", "write")
    stranger = server.caller(new_project())
    stranger.post("ingest", 201, text=f"Theirs: {SECRET}")
    writer.teach(missing("yaml"), f"login {SECRET}")
    assert admin.lookup(missing("yaml"))
    admin.capture(f"deploy {SECRET}", exit=1, output="error: refused", cwd=notes)
    with pytest.raises(AccessError, match="this machine alone"):
        writer.purge(matching=SECRET)

    report = admin.purge(matching=SECRET)

    assert [place.path for place in report.unreachable] == ["Clients"]
    assert holding(tmp_path / "admin", SECRET) == []
    assert {path.split("/")[1] for path in holding(server.home, SECRET)} == {stranger.project}
    assert not writer.lookup(missing("yaml"))
    assert not admin.lookup(missing("yaml"))
    (tmp_path / "writer/poimen.toml").unlink()
    with Memory(tmp_path / "writer") as alone:
        alone.purge(matching=SECRET)
    assert holding(tmp_path / "writer", SECRET) == []
    assert admin.verify().ok
