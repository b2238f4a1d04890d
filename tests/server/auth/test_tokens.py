import json

import pytest

from memory_pipeline.config.settings import Settings
from memory_pipeline.domain.errors import AuthenticationError, InputError, StoreError
from memory_pipeline.redaction import redact
from memory_pipeline.server.api.idempotency import IdempotencyKeys
from memory_pipeline.server.auth.authenticator import Authenticator
from memory_pipeline.server.auth.tokens import TokenStore
from tests.support import every_file, write
from tests.support.clock import at_once


@pytest.fixture
def tokens(home):
    return TokenStore(home)


@pytest.fixture
def check(home):
    return Authenticator(home, Settings()).caller


def test_a_running_server_sees_issue_and_revocation_at_once(tokens, check):
    first, second = (tokens.issue("builder", {"shop": "write"}, 3600) for _ in range(2))
    assert check(first.token) == (f"token:{first.kept.id}", "builder", {"shop": "write"})
    tokens.revoke(first.kept.id)
    with pytest.raises(AuthenticationError, match="revoked"):
        check(first.token)
    assert check(second.token).id == f"token:{second.kept.id}"


def test_a_token_expires(tokens, check):
    with pytest.raises(AuthenticationError, match="expired"):
        check(tokens.issue("builder", {}, 1e-6).token)


def test_only_a_hash_is_kept_and_only_for_the_owner(home, tokens):
    issued = tokens.issue("builder", {"shop": "read"}, None)
    assert issued.token[4:20] not in f"{every_file(home)} {issued}"
    assert {path.stat().st_mode & 0o777 for path in home.rglob("*")} == {0o600, 0o700}


def test_the_whole_hash_must_match(home, tokens, check):
    issued = tokens.issue("builder", {}, None)
    path = home / f"server/tokens/{issued.kept.id}.json"
    path.write_text(
        json.dumps(json.loads(path.read_text()) | {"sha256": issued.kept.id + "0" * 52})
    )
    with pytest.raises(AuthenticationError, match="unknown"):
        check(issued.token)


def test_a_token_is_no_good_in_another_home(tmp_path, check):
    with pytest.raises(AuthenticationError, match="unknown"):
        check(TokenStore(tmp_path / "other").issue("builder", {"*": "admin"}, None).token)


def test_a_server_without_an_issuer_says_what_it_accepts(check):
    with pytest.raises(AuthenticationError, match="mem token"):
        check("a.b.c")


def test_a_token_is_redacted_wherever_it_stands(tokens):
    token = tokens.issue("builder", {}, None).token
    assert redact(f"{token}\nuse x{token}.").text == "[REDACTED]\nuse x[REDACTED]."


def test_tokens_issued_at_once_are_all_kept(tokens, check):
    issued = at_once(lambda: tokens.issue("builder", {}, None))
    assert len({check(issue.token).id for issue in issued}) == len(tokens.listed()) == 40


@pytest.mark.parametrize(
    ("name", "grants", "ttl"),
    [
        ("", {}, None),
        ("two\nlines", {}, None),
        ("x" * 101, {}, None),
        ("builder", {"../shop": "read"}, None),
        ("builder", {"shop": "owner"}, None),
        *[("builder", {}, ttl) for ttl in (0, -1, 1e300, float("nan"))],
    ],
)
def test_bad_input_issues_nothing(home, tokens, name, grants, ttl):
    with pytest.raises(InputError):
        tokens.issue(name, grants, ttl)
    assert not home.exists()


def test_a_damaged_file_admits_nobody_and_can_be_revoked(home, tokens, check):
    damaged, whole = (tokens.issue("builder", {}, None) for _ in range(2))
    (home / f"server/tokens/{damaged.kept.id}.json").write_bytes(b'{"name": "\xff')
    with pytest.raises(StoreError, match=f"--revoke {damaged.kept.id}"):
        check(damaged.token)
    assert check(whole.token).name == "builder"
    tokens.revoke(damaged.kept.id)
    assert [kept.id for kept in tokens.listed()] == [whole.kept.id]


@pytest.mark.parametrize("part", [TokenStore, IdempotencyKeys])
@pytest.mark.parametrize(("version", "reason"), [("2\n", "Upgrade"), ("", "damaged")])
def test_a_newer_or_unknown_format_is_refused(home, tokens, part, version, reason):
    tokens.issue("builder", {}, None)
    assert (home / "server/version").read_text() == "1\n"
    write(home, {"server/version": version})
    with pytest.raises(StoreError, match=reason):
        part(home)
