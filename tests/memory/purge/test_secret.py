import html
import json
import re
import shlex
from unicodedata import normalize
from urllib.parse import quote, quote_plus

import pytest

from memory_pipeline import InputError
from memory_pipeline.memory.purge.secret import Secret
from tests.support.speed import first_is_quick

TOKEN = "zq7wombatxylo9phone"
AWKWARD = [
    'pa"ss\\wörd 1',
    "line one\nline two",
    "Пароль-секрет",
    "it's/a+b&c<d=😀",
    r"cd \new\\table $x",
    '"quoted" start',
]
SPELLINGS = [
    str,
    str.upper,
    str.swapcase,
    quote,
    quote_plus,
    html.escape,
    lambda text: normalize("NFD", text),
    lambda text: shlex.quote(f" {text}")[2:-1],
    lambda text: json.dumps(text)[1:-1],
    lambda text: json.dumps(json.dumps(text)[1:-1])[1:-1],
    lambda text: json.dumps(text)[1:-1].replace("/", "\\/").replace("&", "\\u0026"),
    lambda text: re.sub(r"([$+_-])", r"\\\1", text),
    lambda text: text.replace(" ", "\r\n    "),
    lambda text: f"{text[:2]}\n  {text[2:]}",
    lambda text: f"{text[:1]}\x1b[01;31m\x1b[K{text[1:2]}\x1b[m{text[2:]}",
]


@pytest.mark.parametrize("text", [TOKEN, "annotation-key", *AWKWARD])
def test_every_spelling_is_masked_and_json_stays_json(text):
    secret = Secret([text])
    for spelled in (f"({spell(text)})" for spell in SPELLINGS):
        assert secret.masked(spelled.encode()) == b"([PURGED])", spelled
        for only_ascii in (False, True):
            stored = json.dumps([spelled], ensure_ascii=only_ascii).encode()
            assert json.loads(secret.masked(stored)) == ["([PURGED])"], stored
            assert json.loads(secret.starred(stored))[0].strip("(*)") == ""
    assert secret.is_in(text.encode("utf-16-le"))
    assert secret.is_in(text.encode("utf-16-be"))


def test_a_start_that_a_summary_has_cut_off_is_masked():
    assert Secret([TOKEN]).masked(f"bad {TOKEN[:15]}...".encode()) == b"bad [PURGED]..."


@pytest.mark.parametrize(
    ("text", "innocent"),
    [
        ("https://hooks.corp.test/T0/zq7wombat", "https://hooks.example.test/other..."),
        ("https://hooks.corp.test/T0/zq7wombat", "https://hooks.corp.test/..."),
        ("notable", "not able"),
        ("two words", "twowords"),
    ],
)
def test_what_only_resembles_a_secret_is_left(text, innocent):
    assert not Secret([text]).is_in(innocent.encode())
    assert not [*Secret([text]).spread_over([innocent, "More."])]


@pytest.mark.parametrize("filler", first_is_quick(b"\0", b" ", b"\n", b"\\", b"\x1b[m"))
def test_a_near_miss_in_a_long_run_of_filler_ends(filler):
    words = [b"word"] * 60
    assert not Secret(["word " * 60 + "end"]).is_in((filler * 2000).join([b"end", *words]))


def test_secrets_that_overlap_leave_no_part():
    assert Secret(["abcdefgh", "efghijkl"]).masked(b"<abcdefghijkl>") == b"<[PURGED]>"


@pytest.mark.parametrize("text", ["a        b", r"\n\n\n\n", "a\\\\\\\\\\b"])
def test_blanks_and_backslashes_do_not_make_a_text_long_enough(text):
    with pytest.raises(InputError, match="fewer than 6"):
        Secret.parse(text)
