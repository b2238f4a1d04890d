from memory_pipeline.domain.capture_events import Hunk
from memory_pipeline.memory.capture.diffs import (
    changed_lines,
    format_diff,
    hunks_between,
    parse_diff,
)

UNCOMMENTED = hunks_between("init.sql", "-- CREATE EXTENSION vector;", "CREATE EXTENSION vector;")


def test_a_removed_sql_comment_is_a_changed_line_and_a_header_is_not():
    assert changed_lines(format_diff(UNCOMMENTED)) == [
        "--- CREATE EXTENSION vector;",
        "+CREATE EXTENSION vector;",
    ]


def test_hunks_come_back_from_their_diff():
    hunks = [*UNCOMMENTED, *hunks_between("a.py", "x\ny\nz", "x\n@@\n--- b\nz")]
    assert parse_diff(format_diff(hunks), ["a.py", ".env"]) == [*hunks, Hunk(".env", "edit")]
