import pytest

from memory_pipeline import signature
from memory_pipeline.system.text import clean, decode_output, decode_text, encoding_of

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


def test_malayalam_whose_bytes_look_like_a_line_end_is_read():
    text = "\u0d15\u0d0a is followed by a line that is mostly in Latin letters.\n"
    assert decode_text(text.encode("utf-16-le")) == text


@pytest.mark.parametrize("encoding", ["utf-16", "utf-16-be"])
def test_chinese_whose_bytes_look_like_ascii_is_read(encoding):
    text = "Read this line first.\n乡乢乣乤上 then this one\n乡乢乣乤上"
    assert decode_text(text.encode(encoding)) == text


ODD_OUTPUTS = [
    "\x1b[31mFAIL\x1b[0m\n",
    "\x1b[2K\x1b[1G\u280b\x1b[2K\x1b[1G\u2819",
    "a.py\0b.py\0",
    "\0" * 64 + "error: disk full\n",
    "ok",
    "🎉🎉",
    "├─▶ ====>>>> [!!] ***\n",
    "端口被占用",
    "# -*- coding: cp1252 -*-\ncafé",
]


@pytest.mark.parametrize("output", ODD_OUTPUTS)
def test_short_or_odd_utf8_is_not_taken_for_another_encoding(output):
    assert decode_output(output.encode()) == clean(output)
    assert decode_output(output.encode() + b"\xe2\x80") == clean(output) + "\ufffd"


@pytest.mark.parametrize("encoding", ["utf-16", "utf-16-le", "utf-16-be", "utf-32"])
@pytest.mark.parametrize("output", ["\x1b[31mFAIL\x1b[0m\n", "a.c:1:2: ^~~~ |\n", "a: 1\n"])
def test_wide_output_that_is_mostly_symbols_is_read(output, encoding):
    assert decode_output(output.encode(encoding)) == clean(output)


@pytest.mark.parametrize("indent", ["", " "])
def test_an_emoji_across_the_end_of_the_sample_does_not_hide_utf16(indent):
    text = indent + "🎉" * 5000
    assert decode_text(text.encode("utf-16")) == text


ERROR = "a.c:3:5: error: \u2018größe\u2019 undeclared\n"


@pytest.mark.parametrize(
    "content",
    [
        ERROR.encode(),
        b"\xff\n" + ERROR.encode(),
        ERROR.encode() + "━".encode()[:1],
        ERROR.encode("cp1252"),
        ERROR.encode("utf-16") + b"x",
        ERROR.encode("utf-16-le")[:-1],
        (ERROR + "🎉").encode("utf-16")[:-2],
    ],
)
def test_a_broken_or_cut_off_byte_keeps_the_released_signature(content):
    signed = signature(content)
    assert signed.signature == "1ec64e9ed7fdcf40"
    assert signed.summary.removesuffix("\ufffd") == "\u2018größe\u2019 undeclared"


def test_only_the_start_of_a_large_output_decides_its_encoding():
    assert encoding_of(b"building\n" * 1000 + "done\n".encode("utf-16-le") * 100_000) == "utf-8"
