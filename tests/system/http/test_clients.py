"""Each of our HTTP clients, behind each kind of proxy."""

import json
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import urlsplit

import huggingface_hub
import pytest
from huggingface_hub.utils._http import default_client_factory

from memory_pipeline import PoimenError
from memory_pipeline.agents.providers import ModelCall
from memory_pipeline.agents.providers.factory import open_provider
from memory_pipeline.agents.providers.model_config import AnthropicModel
from memory_pipeline.config.settings import Settings
from memory_pipeline.embedding import model_loader, onnx
from memory_pipeline.index.servers.opensearch_client import OpenSearch
from memory_pipeline.memory.operations.team import GetLessonChanges
from memory_pipeline.remote.connection import ServerConnection
from memory_pipeline.remote.credentials import request_token
from memory_pipeline.sources import obsidian_api
from memory_pipeline.system.processes import Deadline
from tests.support import closed_port, messages_api
from tests.support.proxy import HOST

SECRET = messages_api.KEY
ANSWER = json.dumps({"access_token": "granted", "version": {"number": "3"}, "pad": "x" * 99_999})


class Handler(BaseHTTPRequestHandler):
    """One answer that does for an issuer, a team's server, OpenSearch, Obsidian and the hub."""

    def do_HEAD(self):
        self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.send_response(200)
        headers = {"Content-Type": "application/json", "Content-Length": len(ANSWER)}
        for name, value in (headers | {"ETag": '"1"', "X-Repo-Commit": onnx.REVISION}).items():
            self.send_header(name, value)
        self.end_headers()

    def do_GET(self):
        self.do_HEAD()
        self.wfile.write(ANSWER.encode())

    def do_POST(self):
        self.do_GET()

    def log_message(self, *_):
        pass


@contextmanager
def serving():
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


class Clients:
    """Each method makes one real request, and raises unless it is answered whole."""

    def __init__(self, folder, monkeypatch, api, url):
        self._folder, self._monkeypatch, self._api, self._url = folder, monkeypatch, api, url

    def server_of(self, client):
        return self._api.url if client == "anthropic" else self._url

    def anthropic(self, url):
        self._api.otherwise = messages_api.report()
        self._monkeypatch.setenv("ANTHROPIC_API_KEY", SECRET)
        self._monkeypatch.setenv("ANTHROPIC_BASE_URL", url)
        request = {
            "messages": [{"role": "user", "content": [messages_api.text("Go.")]}],
            "max_tokens": 9,
        }
        call = ModelCall(request, "a", 0, "plan", "A", 1, self._folder, Deadline(60))
        assert open_provider(AnthropicModel()).complete(call)["stop_reason"] == "tool_use"

    def team(self, url):
        server = ServerConnection(self._folder, Settings(url=url, token=SECRET))
        assert server.send(GetLessonChanges("shop"), response_type=dict) == json.loads(ANSWER)

    def issuer(self, url):
        settings = Settings(token_url=f"{url}/token", client_id="a", client_secret=SECRET)
        assert request_token(settings)[0] == "granted"

    def obsidian(self, url):
        self._monkeypatch.setenv(obsidian_api.KEY, SECRET)
        assert obsidian_api.fetch(f"{url}/vault/a.md", 1 << 20) == ANSWER.encode()

    def opensearch(self, url):
        with OpenSearch(url.replace("://", f"://admin:{SECRET}@")).calling() as client:
            assert client.info() == json.loads(ANSWER)

    def hub(self, url, token=SECRET):
        constants, patch = huggingface_hub.constants, self._monkeypatch
        template = url + "/{repo_id}/resolve/{revision}/{filename}"
        patch.setattr(constants, "ENDPOINT", url)
        patch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)
        patch.setattr(constants, "HF_HUB_DISABLE_IMPLICIT_TOKEN", not token)
        patch.setattr(constants, "HF_HUB_DISABLE_XET", False)
        patch.setenv("HF_TOKEN", SECRET)
        patch.setenv("HF_HUB_CACHE", str(self._folder / urlsplit(url).scheme))
        assert (
            model_loader.Lazy("m", lambda: onnx.model_file("tokenizer.json"))().read_text()
            == ANSWER
        )


@pytest.fixture
def clients(tmp_path, monkeypatch):
    with messages_api.serving_messages() as api, serving() as url:
        yield Clients(tmp_path, monkeypatch, api, url)
    model_loader._replace_hub_client.cache_clear()
    huggingface_hub.set_client_factory(default_client_factory)


each_client = pytest.mark.parametrize(
    "client", ["anthropic", "team", "issuer", "obsidian", "opensearch", "hub"]
)


@each_client
@pytest.mark.parametrize(
    ("variable", "prefix", "login"),
    [
        ("HTTPS_PROXY", "http://", None),
        ("https_proxy", "me:p%40ss@", "me:p@ss"),
        ("HTTPS_PROXY", "https://me:pass@", "me:pass"),
        ("ALL_PROXY", "socks4://me@", "me"),
        ("all_proxy", "socks5://", None),
        ("ALL_PROXY", "socks5h://me:p%40ss@", "me:p@ss"),
    ],
)
def test_a_remote_host_is_reached_through_the_proxy_which_reads_nothing(
    clients, office, monkeypatch, client, variable, prefix, login
):
    monkeypatch.setenv(variable, office.proxy(prefix))
    monkeypatch.setenv("NO_PROXY", "[::1],fd00::/8,10.0.0.0/8,*.other.invalid")
    getattr(clients, client)(office.secured(clients.server_of(client)))
    assert ({*office.hosts}, {*office.logins}) == ({HOST}, {login} - {None})
    assert (office.seen[:1], b"HTTP/1" in office.seen) == (b"\x16", False)


def test_socks4_is_given_an_address_where_the_name_resolves(clients, office, monkeypatch, names):
    names[HOST] = "127.0.0.1"
    monkeypatch.setenv("ALL_PROXY", office.proxy("socks4://"))
    clients.team(office.secured(clients.server_of("team")))
    assert office.hosts == ["127.0.0.1"]


@each_client
@pytest.mark.parametrize("prefix", ["http://", "socks5://", "nonsense://"])
@pytest.mark.slow
def test_loopback_goes_through_no_proxy(clients, office, monkeypatch, client, prefix):
    for variable in ("HTTP_PROXY", "HTTPS_PROXY", "ALL_PROXY"):
        monkeypatch.setenv(variable, office.proxy(prefix))
    getattr(clients, client)(clients.server_of(client).replace("127.0.0.1", "localhost"))
    getattr(clients, client)(office.secured(clients.server_of(client), "127.0.0.1"))
    assert office.hosts == []


@each_client
def test_an_exempt_host_is_reached_directly(clients, office, monkeypatch, names, client):
    names[HOST] = "127.0.0.1"
    monkeypatch.setenv("HTTPS_PROXY", office.proxy("http://"))
    monkeypatch.setenv("no_proxy", "fd00::/8, .office.invalid")
    getattr(clients, client)(office.secured(clients.server_of(client)))
    assert office.hosts == []


@pytest.mark.parametrize("client", ["anthropic", "team", "obsidian", "opensearch", "hub"])
def test_a_secret_in_plain_http_goes_past_the_proxy(clients, office, monkeypatch, names, client):
    names[HOST] = "127.0.0.1"
    monkeypatch.setenv("HTTP_PROXY", office.proxy("http://"))
    monkeypatch.setenv("ALL_PROXY", office.proxy("socks5://"))
    getattr(clients, client)(clients.server_of(client).replace("127.0.0.1", HOST))
    assert office.hosts == []


@pytest.mark.parametrize("client", ["anthropic", "team", "obsidian"])
def test_plain_http_that_only_the_proxy_could_reach_says_so(clients, office, monkeypatch, client):
    monkeypatch.setenv("HTTP_PROXY", office.proxy("http://"))
    with pytest.raises(PoimenError, match="Plain http is not sent through a proxy"):
        getattr(clients, client)(clients.server_of(client).replace("127.0.0.1", HOST))
    assert office.hosts == []


@pytest.mark.parametrize("prefix", ["http://", "socks4a://"])
def test_a_public_download_in_plain_http_takes_the_proxy(clients, office, monkeypatch, prefix):
    monkeypatch.setenv("HTTP_PROXY", office.proxy(prefix))
    clients.hub(clients.server_of("hub").replace("127.0.0.1", HOST), token=None)
    assert ({*office.hosts}, SECRET.encode() in office.seen) == ({HOST}, False)
    assert huggingface_hub.constants.HF_HUB_DISABLE_XET


@each_client
@pytest.mark.parametrize("fault", ["http://", "socks5://", "away", "misspelt"])
@pytest.mark.slow
def test_a_proxys_fault_is_named_without_its_password(clients, office, monkeypatch, client, fault):
    office.refuses = True
    value = {"away": f"me:hunter2@127.0.0.1:{closed_port()}", "misspelt": "htp://me:hunter2@a"}
    monkeypatch.setenv("HTTPS_PROXY", value.get(fault) or office.proxy(f"{fault}me:hunter2@"))
    with pytest.raises(PoimenError, match=r"the proxy \w+://127|HTTPS_PROXY must") as raised:
        getattr(clients, client)(office.secured(clients.server_of(client)))
    assert "hunter2" not in str(raised.value)
    if client == "anthropic":
        assert (raised.value.is_transient, raised.value.is_billed) == (fault != "misspelt", False)


@each_client
@pytest.mark.parametrize("prefix", ["http://", "https://", "socks5://"])
@pytest.mark.slow
def test_a_certificate_is_checked_through_a_proxy(clients, office, monkeypatch, client, prefix):
    monkeypatch.setenv("HTTPS_PROXY", office.proxy(prefix))
    with pytest.raises(PoimenError, match=r"(?i)certificate|TLS"):
        getattr(clients, client)(office.secured(clients.server_of(client), "other.invalid"))
