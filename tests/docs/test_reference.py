"""The generated reference matches the code."""

from scripts.reference import FOLDER, pages


def test_the_reference_is_up_to_date():
    written = {path: path.read_text() for path in FOLDER.iterdir()}
    stale = sorted({path.name for path, _ in written.items() ^ pages().items()})
    assert stale == [], "Run `make reference`."
