"""The Origin check of `/mcp`, and how a client learns where to get a token."""

import asyncio

import httpx2
import pytest
from mcp import Client
from mcp.client.auth.extensions.client_credentials import ClientCredentialsOAuthProvider
from mcp.client.auth.utils import extract_resource_metadata_from_www_auth
from mcp.client.streamable_http import streamable_http_client

from tests.support.issuer import CLIENT_ID, CLIENT_SECRET, DISCOVERY, running_issuer
from tests.support.team_server import checked, serving

WELL_KNOWN = "/.well-known/oauth-protected-resource"
HOSTS = "memory.example.com,http://plain.example.com,https://tls.example.com:8443"
PING = {"jsonrpc": "2.0", "id": 1, "method": "ping"}


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with serving(tmp_path_factory.mktemp("metadata"), POIMEN_CONSOLE_HOSTS=HOSTS) as server:
        yield server


@pytest.mark.slow
def test_mcp_answers_programs_and_its_own_pages_only(server):
    http = server.http(server.token({"shop": "read"}))

    def ping(**headers):
        return http.post("/mcp", json=PING, headers={"Accept": "application/json", **headers})

    checked(ping(), 200)
    checked(ping(Host="service.internal"), 200)
    checked(ping(Origin=server.url), 200)
    checked(ping(Origin="https://memory.example.com"), 200)
    for origin in ("https://other.example", "null", "", "http://127.0.0.1:1", "http://[", "x://"):
        checked(ping(Origin=origin), 403)
    checked(ping(Origin="https://memory.example.com:444", Host="memory.example.com"), 403)
    checked(ping(Origin="http://rebound.example:80", Host="rebound.example:80"), 403)
    checked(server.http().post("/mcp", headers={"Origin": "https://other.example"}), 403)


@pytest.mark.parametrize(
    ("path", "resource"),
    [("/mcp", "/mcp"), ("/mcp?project=shop", "/mcp?project=shop"), ("/memory/query", "")],
)
@pytest.mark.slow
def test_a_401_leads_to_the_metadata_of_the_resource(server, path, resource):
    url = extract_resource_metadata_from_www_auth(server.http().post(path))
    assert url == server.url + WELL_KNOWN + resource
    metadata = checked(server.http().get(url), 200)
    assert (metadata["resource"], "authorization_servers" in metadata) == (
        server.url + resource,
        False,
    )
    assert 'error="invalid_token"' in server.http("pmn_x").post(path).headers["WWW-Authenticate"]


@pytest.mark.parametrize(
    ("headers", "origin"),
    [
        ({"Host": "memory.example.com"}, "https://memory.example.com"),
        ({"Host": "plain.example.com"}, "http://plain.example.com"),
        ({"Host": "tls.example.com:8443"}, "https://tls.example.com:8443"),
        ({"Host": "a.example", "X-Forwarded-Proto": "http"}, "http://a.example"),
        ({"X-Forwarded-Host": "a.example:9", "X-Forwarded-Proto": "https"}, "https://a.example:9"),
        ({"Forwarded": 'for=x;proto=https;host="a.example:443", proto=http'}, "https://a.example"),
        ({"Host": 'a", b="c', "X-Forwarded-Host": "a/b"}, None),
    ],
)
def test_behind_a_proxy_the_addresses_are_those_that_the_caller_used(server, headers, origin):
    origin, http = origin or server.url, server.http()
    challenge = http.post("/mcp", headers=headers).headers["WWW-Authenticate"]
    assert challenge == f'Bearer resource_metadata="{origin}{WELL_KNOWN}/mcp"'
    assert http.get(f"{WELL_KNOWN}/mcp", headers=headers).json()["resource"] == f"{origin}/mcp"


class NoStorage:
    async def _nothing(self, *_):
        return None

    get_tokens = set_tokens = get_client_info = set_client_info = _nothing


@pytest.mark.slow
def test_the_sdks_client_finds_the_issuer_and_gets_in(tmp_path):
    async def tool_names(url):
        auth = ClientCredentialsOAuthProvider(
            url, NoStorage(), CLIENT_ID, CLIENT_SECRET, "client_secret_post", issuer=issuer.url
        )
        async with (
            httpx2.AsyncClient(auth=auth, trust_env=False) as http,
            Client(streamable_http_client(url, http_client=http)) as client,
        ):
            return [tool.name for tool in (await client.list_tools()).tools]

    with running_issuer() as issuer:
        more = {"authorization_endpoint": f"{issuer.origin}/authorize"}
        issuer.answers[DISCOVERY] = 200, issuer.get(DISCOVERY)[1] | more
        # The setting may lack the final slash of the issuer's name, which a client compares.
        env = {"POIMEN_OIDC_ISSUER": issuer.url.rstrip("/"), "POIMEN_OIDC_AUDIENCE": CLIENT_ID}
        with serving(tmp_path, **env) as server:
            assert server.http().get(WELL_KNOWN).json()["authorization_servers"] == [issuer.url]
            assert "search" in asyncio.run(tool_names(f"{server.url}/mcp?project=shop"))
