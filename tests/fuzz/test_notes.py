"""Reading and chunking lose nothing, and redaction leaves no secret."""

import json
import string

import yaml
from hypothesis import given
from hypothesis import strategies as st

from benchmarks.parsers import FAMILIES
from memory_pipeline.redaction import MARK, redact
from memory_pipeline.sources.chunker import ChunkLimits, chunk, estimate_tokens, markdown_sections
from memory_pipeline.sources.readers import InvalidEntry
from memory_pipeline.sources.readers.json_lines import read_json_lines
from memory_pipeline.sources.readers.markdown import read_front_matter
from memory_pipeline.system.text import decode_text
from tests.fuzz.strategies import damaged, mistyped, seeded, soup, texts_for

MARKDOWN = [*FAMILIES["markdown"].words, "Two words. ", "x" * 70]
RECORD = {"id": 1, "text": "a", "title": "b", "tags": ["c"], "level": "L1", "metadata": {"d": 1}}
sizes = st.integers(20, 120)


def cut(text, size, **options):
    return chunk(text, ChunkLimits(size, 10_000, estimate_tokens), **options)


def without_spaces(texts):
    return "".join("".join(texts).split())


@seeded
@given(soup(MARKDOWN, 60), sizes)
def test_plain_chunks_are_the_text_in_order_at_the_lines_that_they_name(text, size):
    pieces, lines = cut(text, size, markdown=False), text.split("\n")
    assert without_spaces(piece.text for piece in pieces) == without_spaces(text)
    for piece in pieces:
        assert 0 < len(piece.text) <= size
        assert piece.text in "\n".join(lines[piece.lines[0] - 1 : piece.lines[1]])


@seeded
@given(soup(MARKDOWN, 60), sizes)
def test_markdown_chunks_keep_all_but_headings_which_go_into_their_paths(text, size):
    pieces, sections = cut(text, size), markdown_sections(text)
    kept = iter(without_spaces(piece.text for piece in pieces))
    assert all(letter in kept for part in sections for letter in without_spaces(text[body(part)]))
    named = {heading for piece in pieces for heading in piece.headings}
    assert named == {heading for part in sections for heading in part.headings} - {""}
    assert all(0 < len(piece.text) <= size for piece in pieces)


def body(section):
    return slice(section.heading_end or section.start, section.end)


@seeded
@given(damaged("---\ntitle: a\ntags: [b, c]\nlevel: L2\nd: |\n  e\n---\n", FAMILIES["yaml"].words))
def test_damaged_front_matter_leaves_the_note_on_its_line(matter):
    text = f"{matter}\n---\nThe note."
    assert read_front_matter(text).body.split("\n")[text.count("\n")] == "The note."


@seeded
@given(st.text(st.characters(categories=["L", "N", "P", "S"]), min_size=1))
def test_a_title_is_read_as_yaml_wrote_it(title):
    text = f"---\n{yaml.safe_dump({'title': title})}---\nThe note."
    assert read_front_matter(text).title == title


@seeded
@given(mistyped(RECORD))
def test_a_bad_record_costs_only_its_own_line(record):
    text = "\n".join(map(json.dumps, [{"text": "first"}, record, {"text": "last"}]))
    first, middle, last = read_json_lines(text, "")
    assert (first.parts[0].text, last.parts[0].text) == ("first", "last")
    assert not isinstance(middle, InvalidEntry) or middle.line == 2


@seeded
@given(st.binary(max_size=40), st.sampled_from([b"", b"\xff\xfe", b"\xfe\xff", b"\xff\xfe\0\0"]))
def test_any_bytes_are_storable_text_or_are_refused(content, mark):
    try:
        text = decode_text(mark + content)
    except ValueError:
        return
    assert not {0, 13} & set(text.encode())


@seeded
@given(texts_for("redaction"))
def test_redaction_keeps_the_lines_and_adds_only_its_mark(text):
    redacted, secrets = redact(text)
    assert redacted.count("\n") == text.count("\n")
    assert secrets or redacted == text
    rest = iter(text)
    assert all(letter in rest for letter in without_spaces(redacted.split(MARK)))


@seeded
@given(
    texts_for("redaction"),
    st.sampled_from(["export TOKEN={}", 'password: "{}"', "postgres://app:{}@db", "ghp_{}"]),
    st.text(string.ascii_letters + string.digits, min_size=30, max_size=40),
    texts_for("redaction"),
)
def test_a_secret_is_taken_out_whatever_stands_around_it(before, form, secret, after):
    assert secret not in redact(f"{before}\n{form.format(f'Zq7{secret}')}\n{after}").text
