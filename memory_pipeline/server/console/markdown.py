"""Users' Markdown as HTML that can do nothing: no tags of theirs, and no image is fetched."""

from collections.abc import Iterator

from markdown_it import MarkdownIt
from markdown_it.token import Token
from markupsafe import Markup

_FOLLOWED = ("http://", "https://", "mailto:")
_PARSER = MarkdownIt("commonmark", {"html": False}).enable(["table", "strikethrough"])
# A link's definition would be unseen, though agents read it, and each use would repeat it whole.
_PARSER.disable("reference")
_PLAIN_SUFFIXES = (".txt", ".text", ".log", ".out")


def is_plain(source: str, level: str | None) -> bool:
    """Whether a text is evidence or a plain file, whose lines and marks Markdown would alter."""
    return level == "L0" or source.lower().endswith(_PLAIN_SUFFIXES)


def rendered(text: str, title: str = "") -> Markup:
    """An opening heading that only repeats the end of the page's title is left out."""
    tokens = _PARSER.parse(text)
    if len(tokens) > 3 and tokens[0].type == "heading_open" and title.endswith(tokens[1].content):
        del tokens[:3]
    for token in tokens:
        token.attrs.pop("style", None)  # A column's alignment, which the page's policy forbids.
        if token.type.startswith("heading"):  # The page has the one `h1`.
            token.tag = f"h{min(int(token.tag[1]) + 1, 6)}"
        if token.children:
            token.children = list(_tamed(token.children))
    return Markup(_PARSER.renderer.render(tokens, _PARSER.options, {}))


def _tamed(tokens: list[Token]) -> Iterator[Token]:
    """A link that leads nowhere from here, such as one to another file, keeps only its words."""
    is_followed = False
    for token in tokens:
        if token.type == "image":
            yield Token("text", "", 0, content=f"[image: {token.content or token.attrs['src']}]")
        elif token.type == "link_open":
            if is_followed := str(token.attrs["href"]).lower().startswith(_FOLLOWED):
                token.attrs["rel"] = "noreferrer nofollow"
                yield token
        elif token.type != "link_close" or is_followed:
            yield token
