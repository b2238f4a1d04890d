import pytest

from memory_pipeline.system.text import clean, decode_text

TEXT = "# Café\n\nIt costs 5 € \u2013 “about”.\n"


@pytest.mark.parametrize(
    "encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252"]
)
@pytest.mark.parametrize("line_end", ["\n", "\r\n", "\r"])
def test_saved_forms_decode_to_the_same_text(encoding, line_end):
    assert decode_text(TEXT.replace("\n", line_end).encode(encoding)) == TEXT


def test_one_stray_byte_does_not_garble_the_rest_of_a_utf8_file():
    assert decode_text("端口 naïve caf".encode() + b"\xe9") == "端口 naïve café"


@pytest.mark.parametrize(
    "content", [bytes(range(256)) * 4, b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR", bytes(99)]
)
def test_binary_data_is_refused(content):
    with pytest.raises(ValueError, match="binary"):
        decode_text(content)


def test_what_databases_reject_is_cleaned():
    assert clean("a\0b \ud800 caf\udcc3\udca9") == "ab \ufffd café"


def test_colour_codes_are_dropped():
    assert clean("\x1b[1;31merror\x1b[0m: TOKEN=\x1b[32mabc\x1b[K") == "error: TOKEN=abc"


@pytest.mark.parametrize(
    "encodings",
    [
        ("utf-8", "utf-16-le"),
        ("utf-8-sig", "utf-16"),
        ("cp1252", "utf-16-le"),
        ("utf-16", "utf-8"),
        ("utf-8", "utf-16-le", "utf-8"),
    ],
)
@pytest.mark.parametrize("times", [(1, 1, 1), (400, 1, 1), (1, 400, 1)])
def test_a_file_that_was_continued_in_another_encoding_is_read_whole(encodings, times):
    parts = [TEXT * count for count, _ in zip(times, encodings, strict=False)]
    saved = map(str.encode, (part.replace("\n", "\r\n") for part in parts), encodings)
    assert decode_text(b"".join(saved)) == "".join(parts)


@pytest.mark.parametrize(("first", "more"), [("port = 8080", "\n"), ("The port\n", "Порт ")])
def test_the_seam_is_found_without_a_line_end_and_before_any_script(first, more):
    more += "is taken\n"
    assert decode_text(first.encode() + more.encode("utf-16-le")) == first + more


@pytest.mark.parametrize("narrow", ["# Ports\r\n", "端口被占用\r\n"])
def test_a_short_or_foreign_part_is_known_by_its_line_end(narrow):
    wide = "Use 8081 in CI instead.\r\n"
    assert decode_text(narrow.encode() + wide.encode("utf-16-le")) == clean(narrow + wide)
    assert decode_text(wide.encode("utf-16") + narrow.encode()) == clean(wide + narrow)


def test_malayalam_whose_bytes_look_like_a_line_end_is_not_taken_for_a_mix():
    text = "\u0d15\u0d0a is followed by a line that is mostly in Latin letters.\n"
    assert decode_text(text.encode("utf-16-le")) == text


@pytest.mark.parametrize("encoding", ["utf-16", "utf-16-be"])
def test_chinese_whose_bytes_look_like_ascii_is_not_taken_for_a_mix(encoding):
    text = "Read this line first.\n乡乢乣乤上 then this one\n乡乢乣乤上"
    assert decode_text(text.encode(encoding)) == text
