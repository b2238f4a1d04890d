import time
import traceback

import pytest

from memory_pipeline.config.settings import Settings
from memory_pipeline.domain.errors import AuthenticationError, ServiceError
from memory_pipeline.remote.credentials import Credentials
from memory_pipeline.server.auth.authenticator import Authenticator
from tests.support import every_file, write
from tests.support.clock import Clock, at_once
from tests.support.issuer import CLIENT_SECRET, TOKEN, running_issuer


@pytest.fixture
def issuer():
    with running_issuer() as issuer:
        yield issuer


@pytest.fixture
def client(home, issuer):
    return lambda **changes: Credentials(home, Settings(**issuer.client_settings() | changes))


@pytest.fixture
def clock(monkeypatch):
    monkeypatch.setattr(time, "time", clock := Clock())
    return clock


def test_a_given_token_comes_first_and_cannot_be_replaced(home, issuer, client):
    credentials = client(token="Bearer abc.def\r\n")
    assert (credentials.token(), credentials.discard()) == ("abc.def", False)
    assert issuer.asked == []
    assert not home.exists()


@pytest.mark.parametrize("token", ["sword\nfish", "sword fish", "swordé", "sword\udcff", " "])
def test_a_token_that_no_header_can_carry_is_refused_unquoted(client, token):
    with pytest.raises(AuthenticationError, match="Copy it again") as caught:
        client(token=token).token()
    assert "sword" not in str(caught.value)


def test_with_nothing_set_both_ways_are_named(home):
    credentials = Credentials(home, Settings())
    with pytest.raises(AuthenticationError, match=r"POIMEN_TOKEN.*token_url"):
        credentials.token()
    assert not credentials.discard()


def test_the_server_accepts_what_the_client_gets(home, issuer, client):
    caller = Authenticator(home, Settings(**issuer.server_settings())).caller(client().token())
    assert (caller.name, caller.grants) == ("ak-poimen-client_credentials", {"shop": "write"})


def test_threads_and_later_commands_share_one_private_token(home, issuer, client):
    assert set(at_once(client().token)) == {client().token()}
    assert issuer.asked == [TOKEN]
    assert {path.stat().st_mode & 0o777 for path in home.rglob("*")} == {0o600, 0o700}
    assert CLIENT_SECRET not in str(every_file(home))


def test_each_account_and_scope_has_its_own_token(issuer, client):
    issuer.accounts["other"] = "reviewer", ["shop:read"]
    changes = [{}, {"client_secret": "other"}, {"client_scope": "openid"}] * 2
    assert len({client(**change).token() for change in changes}) == len(issuer.asked) == 3


@pytest.mark.parametrize(("lifetime", "kept"), [(300, 240), (10, 5)])
def test_a_token_is_renewed_before_it_expires(issuer, client, clock, lifetime, kept):
    issuer.lifetime, credentials = lifetime, client()
    first = credentials.token()
    clock.skip(kept - 1)
    assert credentials.token() == first
    clock.skip(1)
    assert client().token() == credentials.token() != first
    assert len(issuer.asked) == 2


def test_a_discarded_token_is_replaced_for_later_commands_too(client):
    credentials = client()
    first = credentials.token()
    assert credentials.discard()
    assert client().token() == credentials.token() != first


def test_a_token_serves_to_its_end_while_the_issuer_is_away(issuer, client, clock):
    first = client().token()
    issuer.answers[TOKEN] = 503, {}
    clock.skip(295)
    assert [client().token() for _ in range(3)] == [first] * 3
    assert len(issuer.asked) == 2
    clock.skip(5)
    credentials = client()
    with pytest.raises(ServiceError, match="503"):
        credentials.token()
    issuer.answers.clear()
    assert credentials.token() != first


def test_a_stopped_issuer_is_a_fault_of_service(issuer, client):
    issuer.stop()
    with pytest.raises(ServiceError, match=f"Cannot reach .* 127.0.0.1:{issuer.port}"):
        client().token()


def test_threads_do_not_each_wait_out_a_hanging_issuer(issuer, client, monkeypatch):
    monkeypatch.setattr("memory_pipeline.system.http.identity_provider.TIMEOUT", 1)
    issuer.awake.clear()
    assert {type(outcome) for outcome in at_once(client().token)} == {ServiceError}
    assert len(issuer.asked) < 10


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        ({"client_id": "other"}, "invalid_client"),
        ({"client_secret": "wrong \udcff"}, "invalid_grant"),
        ({"client_secret": ""}, "needs client_id and client_secret"),
        ({"token_url": "ftp://127.0.0.1/"}, "https"),
    ],
)
def test_wrong_settings_are_explained(client, change, reason):
    with pytest.raises(AuthenticationError, match=reason):
        client(**change).token()


def test_a_redirect_is_not_followed(issuer, client):
    with pytest.raises(AuthenticationError, match="redirects"):
        client(token_url=issuer.token_url.rstrip("/")).token()
    assert issuer.asked == [TOKEN.rstrip("/")]


def test_the_secret_goes_to_loopback_past_any_proxy(client, monkeypatch):
    with running_issuer() as proxy:
        monkeypatch.setenv("http_proxy", proxy.origin)
        monkeypatch.setenv("no_proxy", "")
        assert client().token()
        assert proxy.asked == []


@pytest.mark.parametrize(
    "answer",
    [
        (200, b"<html>"),
        (200, {"token": CLIENT_SECRET}),
        (200, {"access_token": f"{CLIENT_SECRET}\n"}),
        (400, {"error": CLIENT_SECRET}),
        (401, {"error": "invalid_client", "error_description": CLIENT_SECRET}),
    ],
)
def test_a_bad_answer_is_refused_and_not_quoted(home, issuer, client, answer):
    issuer.answers[TOKEN] = answer
    with pytest.raises(AuthenticationError) as caught:
        client().token()
    assert CLIENT_SECRET not in "".join(traceback.format_exception(caught.value))
    assert not home.exists()


@pytest.mark.parametrize("fields", [{}, {"expires_in": "3600"}, {"expires_in": None}])
def test_a_lifetime_may_be_text_or_missing(issuer, client, fields):
    issuer.answers[TOKEN] = 200, {"access_token": "opaque", **fields}
    assert [client().token(), client().token(), len(issuer.asked)] == ["opaque", "opaque", 1]


def test_a_damaged_cache_is_replaced(home, client):
    first = client().token()
    [path] = every_file(home)
    path.write_bytes(b'{"token": "\xff')
    assert client().token() == client().token() != first


def test_a_home_that_cannot_be_written_costs_one_request_a_process(home, issuer, client):
    write(home, {"credentials": "a file"})
    credentials = client()
    assert credentials.token() == credentials.token()
    assert len(issuer.asked) == 1
