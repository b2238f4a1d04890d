from pathlib import Path

from tests.compatibility.interface import promises

PINNED = set(Path(__file__).with_name("interface.txt").read_text().splitlines())


def test_all_that_was_released_is_still_offered():
    assert sorted(PINNED.difference(promises())) == []


def test_nothing_is_offered_by_accident():
    """If it is meant, add it to interface.txt and to the docs. It can never be taken back."""
    assert [line for line in promises() if line not in PINNED] == []
