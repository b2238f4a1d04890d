from memory_pipeline.memory.capture.changes import Changes
from memory_pipeline.memory.capture.diffs import as_diff, changed_lines
from memory_pipeline.memory.capture.hunks import hunks_between
from memory_pipeline.records.lessons import Lesson

UNCOMMENTED = hunks_between("init.sql", "-- CREATE EXTENSION vector;", "CREATE EXTENSION vector;")


def test_a_removed_sql_comment_is_a_changed_line_and_a_header_is_not():
    assert changed_lines(as_diff(UNCOMMENTED)) == [
        "--- CREATE EXTENSION vector;",
        "+CREATE EXTENSION vector;",
    ]


def test_a_fix_that_removes_a_comment_is_not_confirmed_by_any_other_edit():
    fix = hunks_between("up.sql", "-- migrate:skip\nBEGIN;", "BEGIN;")
    lesson = Lesson("0" * 16, "error", "A fix.", None, diff=as_diff(fix), runs=("a", "b"))
    assert Changes(edits=tuple(fix)).are(lesson)
    assert not Changes(edits=tuple(UNCOMMENTED)).are(lesson)
