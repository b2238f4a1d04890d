"""Servers that stop or hang. These tests have their own pair, so that no other is disturbed."""

import json
import os
import shutil
import signal
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, nullcontext, suppress
from urllib.parse import urlsplit

import pytest

from memory_pipeline import Memory
from memory_pipeline.config.settings import load_settings
from memory_pipeline.domain.errors import ServiceError
from memory_pipeline.index.servers.opensearch_client import _HttpxConnection
from memory_pipeline.index.servers.postgres_client import Connection
from memory_pipeline.memory.admin.health import probe_services
from scripts.scratch_database import Urls
from scripts.services import INSTALLED, Services
from tests.support import eventually, mem, run, texts, write
from tests.support.index_servers import isolated, skip_or_fail
from tests.support.team_server import serving

NO_YAML = "ModuleNotFoundError: No module named 'yaml'"


@pytest.fixture(scope="module")
def services(shared_servers):
    if not INSTALLED.exists() and not shutil.which("micromamba"):
        skip_or_fail("needs micromamba, to install servers that it may stop")
    services = Services(f"outages-{os.getpid()}")
    try:
        services.start()
        yield services
    finally:
        services.stop()
        shutil.rmtree(services.folder)


@pytest.fixture
def servers(services, monkeypatch):
    with isolated(Urls(services.postgres.url, services.opensearch.url), monkeypatch) as urls:
        yield urls


@pytest.fixture
def memory(servers, memory, monkeypatch):
    monkeypatch.setenv("POIMEN_PROJECT", memory.project)
    memory.add_many([{"text": "The automobile needs petrol."}, {"text": "Bananas are yellow."}])
    return memory


@contextmanager
def stopped(server):
    server.stop()
    try:
        yield
    finally:
        server.start()
        server.wait()


@contextmanager
def hanging(server):
    """Freeze a server and its children, since each PostgreSQL connection is a process."""

    def send(number):
        os.kill(main, number)
        for child in subprocess.run(["pgrep", "-P", str(main)], capture_output=True).stdout.split():
            with suppress(ProcessLookupError):
                os.kill(int(child), number)

    main = server.pid()
    try:
        send(signal.SIGSTOP)
        yield
    finally:
        send(signal.SIGCONT)


@contextmanager
def blocked(servers, block="read_only_allow_delete"):
    """Block writes to OpenSearch, by default as a full disk would."""

    def put(value):
        body = {f"index.blocks.{block}": value}
        servers.client().indices.put_settings(index="poimen-*", body=body)

    # OpenSearch lifts that block by itself when it finds the disk roomy.
    watch = "cluster.routing.allocation.disk.threshold_enabled"
    servers.client().cluster.put_settings(body={"transient": {watch: False}})
    put(True)
    try:
        yield
    finally:
        put(None)


def write_in_every_way(memory, notes):
    """Make each kind of write, and return the `degraded` notes of `add` and `learn`."""
    added = memory.add("Port 8080 is taken.")
    memory.add_many([{"text": "Port 8081 is free."}])
    learned = memory.learn(write(notes, {"a.md": "Port 9090 is for metrics."}))
    memory.teach(NO_YAML, "pip install pyyaml")
    memory.forget(memory.add("Bananas are yellow.").id)
    return added.degraded + learned.degraded


def assert_caught_up(memory):
    eventually(lambda: answers(lambda: not memory.query("port").degraded))
    assert len(memory.query("port", mode="lexical")) == 3
    assert memory.query("bananas", mode="lexical") == []
    assert memory.lookup(NO_YAML)[0].fix == "pip install pyyaml"
    assert memory.verify().ok


def answers(question):
    try:
        return question()
    except ServiceError:
        return False


@pytest.mark.parametrize("outage", [stopped, hanging])
def test_without_opensearch_search_goes_by_meaning(memory, services, notes, home, outage):
    score = memory.query("automobile fuel")[0].score
    with outage(services.opensearch):
        for mode in ("hybrid", "lexical"):
            hits = memory.query("automobile fuel", mode=mode)
            assert (hits[0].text, hits[0].score) == ("The automobile needs petrol.", score)
            assert "OpenSearch" in hits.degraded[0]
        assert ["OpenSearch" in note for note in write_in_every_way(memory, notes)] == [True, True]
        assert memory.query("car fuel", mode="semantic").degraded == []
        fresh = mem("query", "which port is for metrics?")
        assert fresh["results"][0]["text"] == "Port 9090 is for metrics."
        assert "OpenSearch" in fresh["degraded"][0]
        assert "OpenSearch" in memory.status().degraded[0]
        assert "OpenSearch" in memory.verify().problems[0]
        faults = probe_services(load_settings(home))
        assert [name for name, fault in faults.items() if fault] == ["opensearch"]
    assert_caught_up(memory)


@pytest.mark.parametrize("outage", [stopped, hanging])
def test_a_rebuild_without_opensearch_fails_before_it_begins(memory, services, home, outage):
    with outage(services.opensearch), pytest.raises(ServiceError, match="Cannot use OpenSearch"):
        memory.rebuild()
    assert not (home / "snapshots").exists()


def test_a_takeover_while_opensearch_is_away_clears_it_later(
    memory, services, servers, tmp_path, embedder
):
    [old] = servers.opensearch_indexes()
    servers.sql("UPDATE poimen.indexes SET role = NULL")
    with Memory(tmp_path / "second", "other", embedder=embedder) as second:
        with hanging(services.opensearch):
            assert second.add("Second home.").degraded
        eventually(lambda: not second.query("home").degraded)
    assert old not in servers.opensearch_indexes()


@pytest.mark.parametrize("block", ["read_only_allow_delete", "write"])
def test_only_the_first_write_is_sent_to_an_opensearch_that_refuses_them(
    memory, servers, notes, home, monkeypatch, block
):
    sent, real = [], _HttpxConnection.perform_request

    def watched(connection, method, url, *arguments, **options):
        sent.append(url.rpartition("/")[2])
        return real(connection, method, url, *arguments, **options)

    monkeypatch.setattr(_HttpxConnection, "perform_request", watched)
    with blocked(servers, block):
        assert "refuses" in probe_services(load_settings(home))["opensearch"]
        assert memory.query("petrol").degraded == []
        assert ["refuses" in note for note in write_in_every_way(memory, notes)] == [True, True]
        with ThreadPoolExecutor(8) as crowd:
            for hits in crowd.map(memory.query, ["which port is for metrics?"] * 8):
                assert hits[0].text == "Port 9090 is for metrics."
                assert "refuses" in hits.degraded[0]
        assert sent.count("_bulk") == 1
    assert_caught_up(memory)


def test_a_refusal_for_one_project_holds_up_no_other(memory, servers, embedder):
    with blocked(servers), Memory(project="other", embedder=embedder) as other:
        assert memory.add("Refused.").degraded
        assert other.add("Taken.").degraded == []


def test_the_server_is_degraded_for_as_long_as_writes_are_refused(servers, tmp_path):
    with serving(tmp_path, **servers.variables()) as server:
        shop = server.caller("shop")
        shop.post("ingest", 201, text="Port 8080 is taken.")
        with blocked(servers):
            assert shop.post("ingest", 201, text="Port 8081 is free.")["degraded"]
            eventually(lambda: shop.http.get("/ready").json()["degraded"] == ["opensearch"])
        eventually(lambda: shop.http.get("/ready").json()["status"] == "ok")
        answer = shop.post("query", query="port", mode="lexical")
        assert (len(answer["results"]), answer["degraded"]) == (2, [])


@pytest.mark.parametrize("outage", [stopped, hanging])
def test_without_postgres_writes_go_on_and_reads_fail(
    memory, services, servers, notes, user_home, outage
):
    with outage(services.postgres):
        assert ["PostgreSQL" in note for note in write_in_every_way(memory, notes)] == [True, True]
        for read in (memory.query, memory.lookup, lambda _: memory.rebuild()):
            with pytest.raises(ServiceError, match="Cannot use PostgreSQL"):
                read("port")
        assert mem("add", "From a fresh process.")["created"]
        printed = run("mem", "query", "port", status=3).stderr
        assert (printed.count("\n"), "PostgreSQL" in printed) == (1, True)
        report = run("mem", "doctor", status=1).stdout
        assert "Cannot use PostgreSQL" in report
        assert urlsplit(servers.postgres).password not in printed + report
    assert_caught_up(memory)
    assert texts(memory.query("fresh", mode="lexical")) == ["From a fresh process."]


def test_the_first_request_after_a_restart_succeeds(memory, services):
    assert memory.query("petrol")
    with stopped(services.postgres):
        pass
    assert memory.add("After the restart.").degraded == []
    assert texts(memory.query("restart", mode="lexical")) == ["After the restart."]


@pytest.mark.parametrize(
    ("name", "client", "call"),
    [("opensearch", _HttpxConnection, "perform_request"), ("postgres", Connection, "connect")],
)
def test_only_the_first_request_waits_for_a_hanging_server(
    memory, services, monkeypatch, name, client, call
):
    callers, real = [], getattr(client, call)

    def watched(*arguments, **options):
        callers.append(threading.current_thread().daemon)  # Only a probe runs in a daemon.
        return real(*arguments, **options)

    def use():
        answers(lambda: memory.query("petrol"))
        memory.add(f"Note {len(callers)}.")

    with hanging(getattr(services, name)), monkeypatch.context() as patch:
        patch.setattr(client, call, watched)
        use()
        waits = callers.count(False)
        use()
        assert (waits, callers.count(False)) == (1, 1)


@pytest.mark.parametrize("outage", [nullcontext, hanging])
def test_the_server_exits_without_a_warning(servers, services, tmp_path, outage):
    with serving(tmp_path, **servers.variables()) as server:
        server.caller("shop").post("ingest", 201, text="Port 8080 is taken.")
        with outage(services.postgres):
            assert server.stop() == 0
        assert "couldn't stop" not in server.log.read_text()


def test_a_hook_gives_a_known_fix_while_both_servers_hang(memory, services, tmp_path):
    memory.teach(NO_YAML, "pip install pyyaml")
    write(tmp_path, {"build.sh": f'echo "{NO_YAML}"; exit 1'})
    event = {
        "hook_event_name": "PostToolUseFailure",
        "session_id": "one",
        "cwd": str(tmp_path),
        "tool_name": "Bash",
        "tool_input": {"command": "python app.py"},
        "error": f"Exit code 1\n{NO_YAML}",
    }
    with hanging(services.postgres), hanging(services.opensearch):
        printed = run("mem", "hook", input=json.dumps(event).encode()).stdout
        ran = run("mem", "run", "--", "sh", "build.sh", status=1).stderr
    assert ("pip install pyyaml" in printed, "pip install pyyaml" in ran) == (True, True)
