"""The links between the pages of the manual lead somewhere."""

import re
from functools import cache

import pytest

from tests.support import ROOT

PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md")])


def prose(page):
    return re.sub(r"(?ms)^```.*?^```", "", page.read_text())


def links(page):
    """Yield the file and the anchor, which may be empty, of each relative link in a page."""
    for target in re.findall(r"\]\(([^)\s]+)\)", re.sub(r"`[^`\n]*`", "", prose(page))):
        if "://" not in target:
            path, _, anchor = target.partition("#")
            yield (page.parent / path).resolve() if path else page, anchor


@cache
def anchors(page):
    headings = re.findall(r"(?m)^#+ (.+)", prose(page))
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_link_leads_to_a_file_and_its_heading(page):
    broken = [
        f"{file.name}#{anchor}"
        for file, anchor in links(page)
        if not file.exists() or (anchor and anchor not in anchors(file))
    ]
    assert broken == []


def test_the_readme_lists_every_page():
    assert {*ROOT.glob("docs/**/*.md")} <= {file for file, _ in links(ROOT / "README.md")}


@pytest.mark.parametrize("page", ["docs/architecture.md", "CONTRIBUTING.md"])
def test_the_source_paths_that_a_page_names_exist(page):
    paths = re.findall(r"`([\w/]+(?:/|\.py))`", prose(ROOT / page))
    library = ROOT / "memory_pipeline"
    assert paths
    assert [
        path for path in paths if not ((ROOT / path).exists() or (library / path).exists())
    ] == []
