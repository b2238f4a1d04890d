"""A server's life: its limits, a restart, a shutdown and a kill."""

import signal
import socket
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from itertools import count

import httpx
import pytest

from memory_pipeline import Memory
from memory_pipeline.system.files import locked
from scripts.services import VARIABLES
from tests.support import closed_port, eventually, run
from tests.support.team_server import NO_LIMITS, checked, serving

pytestmark = pytest.mark.slow


@pytest.fixture
def server(tmp_path):
    with serving(tmp_path) as server:
        yield server


@pytest.mark.slow
def test_the_default_limits_hold_for_each_caller_and_project(tmp_path):
    with serving(tmp_path, **dict.fromkeys(NO_LIMITS, "")) as server:
        dev = server.caller("shop", blog="write")
        dev.post("ingest/batch", notes=[{"text": f"Note {number}."} for number in range(5)])
        for _ in range(99):
            dev.post("ingest", text="Note 0.")
        refusal = dev.http.post("/memory/ingest", json={"project": "shop", "text": "One more."})
        assert "limit_ingest" in checked(refusal, 429)["detail"]
        assert 0 < int(refusal.headers["Retry-After"]) <= 3600
        assert "One more." not in dev.texts("one more")
        dev.post("teach", output="KeyError: 'port'", fix="Set the port.")
        dev.post("ingest", 201, project="blog", text="One more.")
        server.caller("shop", name="other").post("ingest", 201, text="One more.")


@pytest.mark.slow
def test_a_kill_loses_no_acknowledged_write_and_no_idempotency_key(server):
    dev, acknowledged, numbers = server.caller("shop"), [], count()
    dev.post("ingest", 201, {"Idempotency-Key": "first"}, text="The first note.")

    def work():
        with suppress(httpx.TransportError):
            for number in numbers:
                acknowledged.append(dev.post("ingest", 201, text=f"Fact {number}.")["id"])
                dev.post("query", query=f"fact {number}")

    with ThreadPoolExecutor(8) as pool:
        workers = [pool.submit(work) for _ in range(8)]
        eventually(lambda: len(acknowledged) > 40 or any(worker.done() for worker in workers))
        with server.away(signal.SIGKILL):
            assert [worker.result() for worker in workers] == [None] * 8
    assert {dev.get("show", id=id)["state"] for id in acknowledged} == {"live"}
    assert dev.post("verify")["ok"]
    dev.post("ingest", 409, {"Idempotency-Key": "first"}, text="Another note.")


def test_a_shutdown_lets_a_request_finish(server):
    dev, answers = server.caller("shop"), []
    slow = threading.Thread(target=lambda: answers.append(dev.post("ingest", 201, text="Last.")))

    def is_listening():
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", server.port)) == 0

    with locked(server.home / "log/shop/learn/lock"):
        slow.start()
        eventually(lambda: "poimen_requests_running 2.0" in dev.http.get("/metrics").text)
        server.process.terminate()
        eventually(lambda: not is_listening())
    slow.join()
    assert server.process.wait(60) == 0
    assert server.lines()[-1]["message"] == "stopped"
    with Memory(server.home, "shop") as memory:
        assert memory.show(answers[0]["id"]).text == "Last."


def test_a_damaged_log_is_a_problem_document_and_spares_other_projects(server):
    dev = server.caller("shop", blog="write")
    dev.post("ingest", 201, text="A note.")
    with open(server.home / "log/shop/learn/latest.jsonl", "ab") as log:
        log.write(b"garbage\nmore garbage\n")
    assert "line 3" in dev.post("query", 500, query="note")["detail"]
    dev.post("ingest", 201, project="blog", text="A note.")


def test_a_port_that_is_taken_is_named():
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = str(taken.getsockname()[1])
        assert f"port {port}" in run("mem", "serve", "--port", port, status=2).stderr


def test_the_api_runs_on_postgresql_and_opensearch_and_says_which_is_away(servers, tmp_path):
    urls = dict(zip(VARIABLES, servers, strict=True))
    postgres, opensearch = VARIABLES
    nowhere = f"//poimen:hunter2@127.0.0.1:{closed_port()}"
    with serving(tmp_path, **urls) as server:
        admin = server.caller("shop", "admin")
        admin.post("ingest", 201, text="Port 8080 is taken.")
        assert admin.post("rebuild")["parity"]["ok"]
        assert admin.post("query", query="port")["degraded"] == []
        assert "postgres" in admin.get("status")["backend"].lower()

        with server.away():
            server.env[opensearch] = f"http:{nowhere}"
        assert checked(admin.http.get("/ready"), 200)["degraded"] == ["opensearch"]
        answer = admin.post("query", query="port")
        assert (len(answer["results"]), "OpenSearch" in answer["degraded"][0]) == (1, True)

        with server.away():
            server.env |= urls | {postgres: f"postgresql:{nowhere}/poimen"}
        checked(admin.http.get("/ready"), 503)
        added = admin.post("ingest", 201, text="Port 9090 is free.")
        refusal = admin.post("query", 503, query="port")
        assert "PostgreSQL" in refusal["detail"]
        assert "hunter2" not in f"{answer}{added}{refusal}{server.log.read_text()}"

        with server.away():
            server.env |= urls
        assert len(admin.texts("port")) == 2
