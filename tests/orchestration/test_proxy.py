"""Which proxy Prefect's clients take to a server."""

import base64
import os
from types import SimpleNamespace

import pytest

from memory_pipeline.domain.errors import InputError
from memory_pipeline.orchestration.environment import proxy_for
from memory_pipeline.system.processes import run_with_watchdog
from tests.flows.test_flows import is_listening
from tests.orchestration.listeners import recording, socks_proxy
from tests.support import BIN, closed_port, eventually, mem, write
from tests.support.prefect_api import api

REMOTE = "https://prefect.corp.invalid:4200/api"


@pytest.fixture(autouse=True)
def without_proxies(monkeypatch):
    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)


@pytest.mark.parametrize("scheme", ["http", "https", "socks4", "socks5", "socks5h"])
@pytest.mark.parametrize("name", ["HTTPS_PROXY", "https_proxy", "ALL_PROXY", "all_proxy"])
def test_loopback_is_never_proxied(monkeypatch, name, scheme):
    monkeypatch.setenv(name, f"{scheme}://proxy.invalid:1")
    for host in ("127.0.0.1", "127.8.0.1", "LOCALHOST", "a.localhost.", "[::1]", "0.0.0.0"):
        assert proxy_for(f"https://{host}:4200/api", has_credential=False) is None
    if scheme == "socks4":
        with pytest.raises(InputError, match="NO_PROXY"):
            proxy_for(REMOTE, has_credential=True)
    else:
        assert proxy_for(REMOTE, has_credential=True) == f"{scheme}://proxy.invalid:1"


@pytest.mark.parametrize(
    ("no_proxy", "url", "is_direct"),
    [
        ("a,*", REMOTE, True),
        ("[::1], *.corp.invalid", REMOTE, True),
        ("prefect.corp.invalid:4200", REMOTE, True),
        ("fe80::/10,192.0.2.0/24", "https://192.0.2.7/api", True),
        ("orp.invalid,<local>,a:b:c,192.0.2.0/24,.", REMOTE, False),
    ],
)
def test_no_proxy_takes_any_entry(monkeypatch, no_proxy, url, is_direct):
    monkeypatch.setenv("HTTPS_PROXY", "proxy.invalid:1")
    monkeypatch.setenv("NO_PROXY", no_proxy)
    assert proxy_for(url, has_credential=True) == (None if is_direct else "http://proxy.invalid:1")


def test_a_credential_passes_through_a_proxy_only_inside_tls(monkeypatch):
    monkeypatch.setenv("HTTP_PROXY", "http://proxy.invalid:1")
    assert proxy_for("http://prefect.invalid/api", has_credential=False)
    assert not proxy_for("http://prefect.invalid/api", has_credential=True)
    assert not proxy_for("http://me:decoy@prefect.invalid/api", has_credential=False)


@pytest.mark.slow
def test_a_remote_servers_credential_is_not_shown_to_the_proxy(tmp_path, notes):
    profile = 'active = "mine"\n[profiles.mine]\nPREFECT_API_AUTH_STRING = "me:decoy"'
    folder = write(tmp_path / "prefect", {"profiles.toml": profile})
    with recording() as proxy:
        env = {"ALL_PROXY": f"http://{proxy.address}", "PREFECT_HOME": str(folder)}
        for url in (REMOTE, REMOTE.replace("https", "http")):
            mem("learn", notes, "--flow", env=env | {"PREFECT_API_URL": url}, status=3)
    assert {request.split()[0] for request in proxy.heard} == {b"CONNECT", b"GET"}
    assert base64.b64encode(b"me:decoy") not in b"".join(proxy.heard)


@pytest.mark.slow
def test_a_flow_reports_to_a_remote_server_through_socks(tmp_path, notes):
    server = SimpleNamespace(api=f"http://127.0.0.1:{(port := closed_port())}/api")
    env = {"PREFECT_HOME": str(tmp_path / "prefect")}
    command = [BIN / "prefect", "server", "start", "--no-ui", "--host=127.0.0.1", f"--port={port}"]
    with (
        run_with_watchdog(command, env=os.environ | env, cwd=tmp_path, output=None),
        socks_proxy(port) as address,
    ):
        eventually(lambda: is_listening(server.api))
        env |= {"ALL_PROXY": f"socks5h://{address}", "NO_PROXY": "[::1],fe80::/10"}
        env["PREFECT_API_URL"] = "http://prefect.corp.invalid/api"
        assert mem("learn", write(notes, {"a.md": "One."}), "--flow", env=env)["added"] == 1
        eventually(lambda: api(server, "task_runs/filter", {}))  # They come by a websocket.
