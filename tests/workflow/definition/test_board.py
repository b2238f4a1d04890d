"""Reading a task board as phases and steps."""

import pytest

from memory_pipeline import InputError
from memory_pipeline.workflow.definition.board import read_board
from tests.support import write

BOARDS = {
    "list": """# Tasks
- A remark
- [x] T0.1 Parse
- [ ] **T0.2**: Sum (after T0.1)
- [ ] [T1.1](sub/report.md) Report, depends on: T0.2
- T1.2 Mail (blocked)
- T1.3 after T1.2""",
    "table": """| # | ID | Title | Status | Depends on |
|--|--|--|--|--|
| 1 | T0.1 | Parse | \u2705 | |
| 2 | T0.2 | Sum | not done | T0.1 |
| 3 | [T1.1](sub/report.md) | Report | todo | T0.1, T0.2 |""",
    "files": """```
- T9.9 An example
```
1. T0.1
2. [T0.2](T0.2-sum.md) Sum
3. [T1.1](sub/report.md)""",
}


@pytest.mark.parametrize("form", BOARDS)
def test_a_board_gives_its_open_tasks_with_their_files_and_dependencies(tmp_path, form):
    files = {"INDEX.md": BOARDS[form], "T0.2-sum.md": "Add them up.", "sub/report.md": "Print."}
    if form == "files":
        files |= {"T0.1.md": "**Status:** Done", "sub/report.md": "Print.\n## Depends on\n\n- T0.2"}
    write(tmp_path / "tasks", files)
    phases = read_board(tmp_path).phases
    assert [(phase.id, step.id, step.after) for phase in phases for step in phase.steps] == [
        ("T0", "T0.2", ()),
        ("T1", "T1.1", ("T0.2",)),
    ]
    assert ["Sum" in phases[0].steps[0].goal, "Add them up." in phases[0].steps[0].goal] == [1, 1]
    assert "Print." in phases[1].steps[0].goal


@pytest.mark.parametrize(
    ("index", "cause"),
    [
        ("Nothing here.", "no list or table"),
        ("- [x] T0.1 a", "no task that is open"),
        ("- T0.1 a\n- T0.1 b", "INDEX.md:2: Duplicate"),
        ("- T0.1 after T0.7", "not on the board"),
        ("- T0.1 after T0.2\n- T0.2 after T0.1", "cycle"),
    ],
)
def test_a_board_that_cannot_be_run_says_why(tmp_path, index, cause):
    with pytest.raises(InputError, match=cause):
        read_board(write(tmp_path, {"tasks/INDEX.md": index}))


@pytest.mark.parametrize(
    ("index", "steps"),
    [
        (
            "- [ ] A1 List (completed ones first)\n- [ ] A2 Mark \u2705 - closed",
            {"A1": "", "A2": ""},
        ),
        ("| Task | Done when |\n|-|-|\n| A1 List | Completed ones show |", {"A1": ""}),
        ("| # | Title |\n|-|-|\n| A1 | 404 page |", {"A1": ""}),
        ("| Title | Task ID | Done |\n|-|-|-|\n| 404 page | a1 | |\n| B | a2 | yes |", {"a1": ""}),
        ("- A1\n- A2\n- A3\n- A4 after A1-A3", {"A1": "", "A2": "", "A3": "", "A4": "A1 A2 A3"}),
        (
            "- A1\n- A2 Sum\n  - depends on a1\n- A3 Print after\n  A2",
            {"A1": "", "A2": "A1", "A3": "A2"},
        ),
        ("- A1\n- ~~A2~~\n<!--\n- A3\n-->\n- A4 (done)\n## Done\n- A5", {"A1": ""}),
        ("- A1\n- 2 reviewers are needed\n- v2 is out of scope", {"A1": ""}),
    ],
    ids=range(8),
)
def test_a_boards_prose_is_not_taken_for_its_marks(tmp_path, index, steps):
    [phase] = read_board(write(tmp_path, {"tasks/INDEX.md": index})).phases
    assert {step.id: " ".join(step.after) for step in phase.steps} == steps


def test_a_board_says_what_it_leaves_out(tmp_path):
    index = "- [x] A1\n- [ ] Tidy up\n- [ ] A2 (blocked: legal)\n- [ ] A3"
    left_out = read_board(write(tmp_path, {"tasks/INDEX.md": index})).left_out
    assert left_out == ["line 2 (no id)", "A1 (done)", "A2 (held)"]
