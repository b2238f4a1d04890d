"""Secrets that no rule would know in a text, but that the command was given."""

import json
import os
import sys

import pytest

from memory_pipeline import Memory
from memory_pipeline.integrations.hook.diagnostics import log_fault
from memory_pipeline.redaction import mask_spans
from memory_pipeline.redaction.environment_secrets import KnownSecrets, known_secrets, masked_sink
from tests.integrations.fake_agents import Claude, wait_for_spool
from tests.support import mem, repository, run, write
from tests.support.byte_search import holding

OWN, FILED, INLINE = "quokka7numbat2wombat", "velvet-otter-marmalade", "b1lby9dingo"


def masked(text, folder, env=None, command=""):
    return mask_spans(text, known_secrets([folder], command, env or {})(text)).text


@pytest.mark.parametrize(
    ("name", "value", "shown"),
    [
        ("DB_PASSWORD", "swordfish", "swordfish"),
        ("STRIPE_KEY", FILED, FILED),
        ("apiToken", "3f786850e387550fdab836ed7e6dc881de23001b", None),
        ("DATABASE_URL", "postgres://app:p%40ss9word@db/shop", "p@ss9word"),
        ("NEO4J_AUTH", "neo4j/Harbour77", "Harbour77"),
        ("SMTP_PASS", 'a"b c&9/xyz', "a%22b%20c%269%2Fxyz"),
        ("SMTP_PASS", 'a"b9\\xyz', 'a\\"b9\\\\xyz'),
        ("TLS_PRIVATE_KEY", f"{OWN}\n{FILED}\n", FILED),
    ],
)
def test_a_variables_secret_is_masked_in_any_spelling(name, value, shown, tmp_path):
    assert masked(f"got {shown or value}!", tmp_path, {name: value}) == "got [REDACTED]!"


@pytest.mark.parametrize(
    "env",
    [
        {"USE_TOKEN": "true"},
        {"DB_PASSWORD": "8081"},
        {"POSTGRES_PASSWORD": "postgres"},
        {"DB_PASSWORD": "shopfront", "DB_USER": "shopfront"},
        {"SSH_AUTH_SOCK": "/tmp/agent.41"},
        {"GOOGLE_APPLICATION_CREDENTIALS": "service-account.json"},
        {"CACHE_KEY": "deps-linux-py311-v2"},
        {"GIT_COMMIT": "3f786850e387550fdab836ed7e6dc881de23001b"},
    ],
)
def test_a_trivial_or_public_value_stays(env, tmp_path):
    text = " ".join(env.values())
    assert masked(text, tmp_path, env) == text


def test_env_files_count_from_the_folder_up_to_the_top_of_the_checkout(tmp_path):
    write(tmp_path, {".env": "TOKEN=outside9checkout"})
    files = {
        ".env": f"export A_TOKEN='{OWN}' # rotated\nB_TOKEN=example9value\n",
        ".env.example": "B_TOKEN=example9value\nC_TOKEN=q7Zk2Lw9Xv4Rb8Nc\n",
        "api/.env.local": f'\ufeffDB_PW="{FILED}"\r\n',
        "api/.env.d/a": "",
    }
    top = repository(tmp_path / "shop", files)
    os.mkfifo(top / "api/.env")
    text = f"{OWN} {FILED} q7Zk2Lw9Xv4Rb8Nc example9value outside9checkout"
    assert masked(text, top / "api") == "[REDACTED] " * 3 + "example9value outside9checkout"


@pytest.mark.parametrize("size", [1, 3, 7, 100])
def test_a_secret_that_blocks_cut_in_two_is_masked_and_other_bytes_pass(size):
    content, blocks = b"\xff\xc3\xa9 " + OWN.encode() * 2 + b" end\xc3", []
    with masked_sink(blocks.append, KnownSecrets([OWN])) as sink:
        for start in range(0, len(content), size):
            sink(content[start : start + size])
    assert b"".join(blocks) == content.replace(OWN.encode(), b"[REDACTED]")


@pytest.fixture
def top(tmp_path, monkeypatch):
    monkeypatch.setenv("DEPLOY_TOKEN", OWN)
    files = {".env": f"DB_PW={FILED}\n", ".gitignore": ".env\n", "app.cfg": "old\n"}
    return repository(tmp_path / "shop", files)


def assert_kept_out(home):
    assert holding(home, "refused [REDACTED] and [REDACTED]")
    assert holding(home, OWN) == holding(home, FILED) == holding(home, INLINE) == []


@pytest.mark.slow
def test_mem_run_masks_them_in_output_and_edits_and_finds_the_fix_again(top, home):
    error = f"error: host refused {OWN} and {FILED}"
    script = f"import sys; 'old' in open('app.cfg').read() and sys.exit({error!r})"
    command = sys.executable, write(top.parent, {"check.py": script}) / "check.py"
    assert OWN in run("mem", "run", "--", *command, cwd=top, status=1).stderr
    write(top, {"app.cfg": f"use {OWN}\n"})
    run("mem", "run", "--", *command, cwd=top)
    mem("add", f"The door opens with {FILED}.", cwd=top)

    [match] = mem("lookup", input=error.encode(), cwd=top)["matches"]
    assert (match["match"], "use [REDACTED]" in match["fix"]) == ("exact", True)
    assert_kept_out(home)


@pytest.mark.slow
def test_the_hook_masks_them_and_those_of_the_command_line(top, home):
    claude, command = Claude(top.parent), f"cd shop && API_KEY={INLINE} make"
    claude.fails(command, f"error: host refused {OWN} and {FILED} for {INLINE}")
    claude.edits("shop/app.cfg", "old", f"use {FILED}")
    claude.passes(command)
    wait_for_spool(home)
    assert_kept_out(home)


@pytest.mark.slow
def test_mining_masks_them_in_what_was_said(top, home, tmp_path):
    message = {"role": "user", "content": f"The host refused {OWN} and {FILED} today."}
    line = {"type": "user", "cwd": str(top), "sessionId": "a", "message": message}
    mem("mine", write(tmp_path, {"a.jsonl": json.dumps(line)}) / "a.jsonl", cwd=tmp_path)
    assert_kept_out(home)


def test_the_log_of_faults_has_no_secret(top, home):
    log_fault(ValueError(f"refused {OWN} and password={INLINE}"))
    assert (home / "hook.log").read_text().endswith("refused [REDACTED] and password=[REDACTED]\n")


def test_a_lesson_that_was_stored_with_a_secret_still_matches(home, embedder, monkeypatch):
    error = "error: cannot reach the cache with REDIS_AUTH={} in the settings"
    with monkeypatch.context() as without_rules, Memory(home, "shop", embedder=embedder) as memory:
        without_rules.setattr("memory_pipeline.redaction._spans", lambda text: [])
        taught = memory.teach(error.format("hunter22"), "Start the cache.")
    assert holding(home, "hunter22")
    with Memory(home, "shop", embedder=embedder) as memory:
        [match] = memory.lookup(error.format("hunter22"))
    assert (match.id, match.match) == (taught.id, "exact")
