import pytest

from memory_pipeline.domain.records import passage
from memory_pipeline.sources.chunker import ChunkLimits, chunk, estimate_tokens


def cut(text, size=2000, **options):
    return chunk(text, ChunkLimits(size, 10_000, estimate_tokens), **options)


def test_chunks_carry_their_heading_path_and_lines():
    text = "Intro.\n\n# Deploy\n\n## Staging\n\nUse 8081.\n\n"
    text += "### Notes\nSlow.\n\n## *Live* `v2`\n\nAsk.\n"
    assert [(c.headings, c.lines, c.text) for c in cut(text, name="file")] == [
        (("file",), (1, 1), "Intro."),
        (("Deploy", "Staging"), (5, 7), "## Staging\n\nUse 8081."),
        (("Deploy", "Staging", "Notes"), (9, 10), "### Notes\nSlow."),
        (("Deploy", "Live v2"), (12, 14), "## *Live* `v2`\n\nAsk."),
    ]


@pytest.mark.parametrize(
    "body",
    [
        "```sh\n# comment\n```",
        "~~~\n# comment\n~~~",
        "    # code",
        "#hashtag",
        "> # quoted",
        "<div>\n# html\n</div>",
    ],
)
def test_only_real_headings_start_a_section(body):
    assert [c.text for c in cut(f"# Title\n\n{body}\n")] == [f"# Title\n\n{body}"]


def test_underlined_headings_give_the_same_chunks():
    underlined = cut("Deploy\n======\n\nFirst.\n\nStaging\n---\nSecond.")
    hashed = cut("# Deploy\n\nFirst.\n\n## Staging\nSecond.")
    assert [(c.headings, c.text) for c in underlined] == [(c.headings, c.text) for c in hashed]


def test_a_heading_with_nothing_under_it_is_kept():
    assert [c.text for c in cut("# Never deploy on Friday")] == ["# Never deploy on Friday"]


def test_a_title_leads_the_path_unless_the_first_heading_repeats_it():
    assert cut("# Steps\nGo.", title="Deploy")[0].headings == ("Deploy", "Steps")
    assert cut("# KubeAPIDown\nGo.", title="Kube API Down")[0].headings == ("KubeAPIDown",)


@pytest.mark.parametrize("indent", ["", "   "])
def test_a_fence_that_fits_stays_whole(indent):
    fence = "\n".join(indent + line for line in ("```", "first = 1", "", "second = 2", "```"))
    opening = "1. " if indent else ""
    text = f"{opening}{'Some words. ' * 5}\n\n{fence}\n\n{indent}{'More words. ' * 5}"
    assert any(fence in piece.text for piece in cut(text, 80))


def test_a_long_paragraph_is_cut_between_sentences_and_a_long_fence_between_lines():
    assert {c.text for c in cut("This is one sentence. " * 6, 50)} == {
        "This is one sentence. This is one sentence."
    }
    pieces = cut("```\n" + "x = call(a. b)\n" * 20 + "```", 50)
    assert {line for c in pieces for line in c.text.split("\n")} == {"```", "x = call(a. b)"}


def test_plain_text_has_no_headings():
    assert [c.headings for c in cut("# one\na\n\n# two\nb", markdown=False)] == [()]


@pytest.mark.parametrize(
    "unit", ["plain words here. ", "a.b(c[0]);", "端口被占用", "0f3a ", "- item\n"]
)
def test_chunks_fit_the_window_with_their_title(model, unit):
    limits = ChunkLimits(5000, model.window(), model.count_tokens)
    pieces = chunk(f"# A rather long title of a note\n\n{unit * 400}", limits)
    counts = [model.count_tokens(passage(" > ".join(c.headings), c.text)) for c in pieces]
    assert model.window() * 0.8 < max(counts) <= model.window()
