"""A signature survives what happens to output between one run and the next."""

import textwrap

from hypothesis import given
from hypothesis import strategies as st

from benchmarks.parsers import FAMILIES
from memory_pipeline import signature
from tests.fuzz.strategies import damaged, seeded, texts_for
from tests.support.failure_outputs import SAMPLES

samples = st.sampled_from(list(SAMPLES.values()))
names = st.from_regex(r"[a-z][a-z0-9_-]{0,11}", fullmatch=True)
folders = st.builds(
    lambda root, parts: "/".join([root, *parts]),
    st.sampled_from(["/home", "/Users", "/tmp", "/builds", "C:/work"]),
    st.lists(names, min_size=1, max_size=5),
)
prefixes = st.builds(
    lambda form, time: time.strftime(form),
    st.sampled_from(
        [
            "%Y-%m-%dT%H:%M:%S.%f0Z ",
            "[%H:%M:%S] ",
            "[%Y-%m-%dT%H:%M:%SZ] ",
            "#%d %S.%f ",
            "%b %d %H:%M:%S runner build[%j]: ",
            "web-%d  | ",
            "shop:build: ",
        ]
    ),
    st.datetimes().filter(lambda time: time.year > 1999),
)


def same(sample, text):
    assert signature(text).signature == signature(sample.text()).signature, text


@seeded
@given(samples, folders, st.integers(10, 99_999))
def test_another_path_and_line(sample, folder, line):
    same(sample, sample.text(folder, line))


@seeded
@given(samples, prefixes)
def test_another_time_in_a_prefix(sample, prefix):
    same(sample, "".join(prefix + line for line in sample.text().splitlines(keepends=True)))


@seeded
@given(samples, st.randoms(use_true_random=False), st.sampled_from(["\n", "\r\n"]))
def test_colour_and_redraws(sample, rng, line_end):
    colours = ["", "", "", "\x1b[31m", "\x1b[0m", "\x1b[1;38;5;9m", "\x1b[m\x1b[K", "\x1b(B"]
    lines = (
        rng.choice(["", "fetching 10%\rfetching 99%\r\x1b[2K"]) * bool(line)
        + "".join(rng.choice(colours) + char for char in line)
        for line in sample.text().splitlines()
    )
    same(sample, line_end.join(lines))


LONG = (
    "src/shop/index.ts(3,19): error TS2307: Cannot find module 'left-pad' or its corresponding "
    "type declarations.\n"
    "src/shop/orders.ts(9,1): error TS2345: Argument of type 'string' is not assignable to a "
    "parameter of type 'number'.\n"
)


@seeded
@given(
    st.sampled_from([*(sample.text() for sample in SAMPLES.values()), LONG]),
    st.sampled_from([60, 72, 80, 100]),
)
def test_a_terminal_s_wrapping(text, width):
    lines = (
        line[at : at + width]
        for line in text.splitlines()
        for at in range(0, len(line) or 1, width)
    )
    assert signature("\n".join(lines)).signature == signature(text).signature


@seeded
@given(st.sampled_from([60, 72, 80, 100]))
def test_wrapping_between_words(width):
    wrapped = "\n".join(textwrap.fill(line, width) for line in LONG.splitlines())
    assert signature(wrapped).signature == signature(LONG).signature


@seeded
@given(samples, st.integers(0, 200), st.sampled_from([" ", "\t"]))
def test_lines_that_a_console_has_padded(sample, width, blank):
    same(sample, "\n".join(f"{line}{blank}".ljust(width) for line in sample.text().splitlines()))


@seeded
@given(
    st.binary()
    | texts_for("signature")
    | samples.flatmap(lambda sample: damaged(sample.text(), FAMILIES["signature"].words))
)
def test_anything_gets_a_signature_or_none(output):
    signed = signature(output)
    assert signed is None or (len(signed.signature) == 16 and len(signed.excerpt) <= 2000)


def test_a_script_on_a_windows_drive():
    template = (
        "rm: cannot remove 'old': No such file\n{}/deploy.sh: line 3: jq: command not found\n"
    )
    assert (
        signature(template.format("C:/work")).signature
        == signature(template.format("/srv")).signature
    )
