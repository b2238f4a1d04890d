"""Do the chunker's headings agree with the examples of the CommonMark specification?"""

import json
from html.parser import HTMLParser
from pathlib import Path

import click

from memory_pipeline.sources.chunker import markdown_sections


class Headings(HTMLParser):
    """The headings of an example's HTML, apart from those inside a quote or a list."""

    def __init__(self, html: str) -> None:
        super().__init__()
        self.outline: list[tuple[int, str]] = []
        self.nested = 0
        self._containers = 0
        self._text: list[str] = []
        self.feed(html)

    def handle_starttag(self, tag: str, attrs: object) -> None:
        self._containers += tag in ("blockquote", "li")
        if _is_heading(tag):
            self._text = []

    def handle_data(self, data: str) -> None:
        self._text.append(data)

    def handle_endtag(self, tag: str) -> None:
        self._containers -= tag in ("blockquote", "li")
        if _is_heading(tag) and self._containers:
            self.nested += 1
        elif _is_heading(tag):
            self.outline.append((int(tag[1]), " ".join("".join(self._text).split())))


def _is_heading(tag: str) -> bool:
    return len(tag) == 2 and tag[0] == "h" and tag[1].isdigit()


@click.command(help=__doc__)
@click.argument("spec", type=click.Path(exists=True, dir_okay=False, path_type=Path))
def main(spec: Path) -> None:
    examples = json.loads(spec.read_bytes())
    agreeing = headings = nested = 0
    for example in examples:
        expected = Headings(example["html"])
        sections = markdown_sections(example["markdown"])[1:]
        found = [(section.depth, section.headings[-1]) for section in sections]
        agreeing += found == expected.outline
        headings, nested = headings + len(expected.outline), nested + expected.nested
        if found != expected.outline:
            print(f"Example {example['example']}: found {found}, expected {expected.outline}")
    print(f"{agreeing} of {len(examples)} examples agree, over {headings} headings.")
    print(f"{nested} more headings stand inside a quote or a list, and start no section.")


if __name__ == "__main__":
    main()
