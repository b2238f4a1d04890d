import json

import pytest

from tests.failures import missing
from tests.support import every_file, mem, repository, run, write

YAML = missing("yaml")


def transcript(day, *steps, cwd="/gone/shop"):
    """A step is what the user said, or a tool with its input and, if it failed, its output."""
    lines = [{"type": "summary", "summary": "Ignored."}]
    for number, step in enumerate(steps):
        where = {
            "cwd": cwd,
            "timestamp": f"2026-03-{day:02}T10:{number:02}:00.000Z",
            "isSidechain": False,
        }
        if isinstance(step, str):
            lines.append(where | {"type": "user", "message": {"content": step}})
            continue
        name, given, *error = step
        use = {"type": "tool_use", "id": f"t{number}", "name": name, "input": given}
        content = f"Exit code 1\n{error[0]}" if error else [{"type": "text", "text": "Fine."}]
        result = {
            "type": "tool_result",
            "tool_use_id": use["id"],
            "content": content,
            "is_error": bool(error),
        }
        lines.append(where | {"type": "assistant", "message": {"content": [use]}})
        lines.append(where | {"type": "user", "message": {"content": [result]}})
    return "".join(f"{json.dumps(line)}\n" for line in lines)


def bash(command, *error):
    return "Bash", {"command": command}, *error


FIXED = (
    "The nightly import is broken; my token=hunter22.",
    bash("pytest", YAML),
    bash("grep -r yaml .", ""),
    bash("pip install yaml"),
    bash("pytest", YAML),
    ("Edit", {"file_path": "/gone/shop/app.py", "old_string": "a = 1", "new_string": "a = 2"}),
    bash("pip install pyyaml"),
    bash("pytest"),
)


def counts(*paths):
    mined = mem("mine", *paths)
    return [mined[name] for name in ("failures", "repeats", "lessons", "evidence")]


@pytest.mark.slow
def test_transcripts_are_replayed_in_order_and_only_what_is_new_is_added(tmp_path, home):
    repeat = bash("python app.py", missing("yaml", "/b"))
    files = {
        "a.jsonl": transcript(9, repeat),
        "b/c.jsonl": transcript(2, *FIXED),
        "z.jsonl": transcript(1, repeat),
    }
    folder = write(tmp_path / "logs", files)
    assert counts(folder) == [4, 1, 1, 3]
    [match] = mem("lookup", input=YAML.encode())["matches"]
    assert match["fix"] == "Run `pip install pyyaml`"
    assert match["dead_ends"] == ["Run `pip install yaml`"]
    assert mem("query", "nightly import", "--level", "L0")["results"][0]["source"] == "transcript:c"
    assert [hit["level"] for hit in mem("query", "nightly import")["results"]] == ["L1"]
    assert b"hunter22" not in b"".join(every_file(home).values())

    log = every_file(home / "log")
    assert (counts(folder), every_file(home / "log")) == ([4, 1, 0, 0], log)
    write(folder, {"a.jsonl": transcript(9, repeat, bash("uv add pyyaml"), bash("python app.py"))})
    assert counts(folder) == [4, 1, 1, 0]


def test_a_torn_line_odd_lines_and_other_files_are_tolerated(tmp_path):
    odd = '[1]\n{"type": "user", "message": 3}\n{"type": "user", "message": {"content": [4, {}]}}\n'
    write(
        tmp_path / "logs",
        {"a.jsonl": odd + transcript(1, *FIXED) + '{"type": "us', "b.jsonl": b"\xff\0"},
    )
    mined = mem("mine", "logs")
    assert (mined["lessons"], len(mined["skipped"])) == (1, 1)
    assert mined["warnings"][0]["reason"] == "lines that are not JSON: 1"
    assert "no transcript" in run("mem", "mine", "logs/b.jsonl", status=2).stderr
    assert "no file or folder" in run("mem", "mine", "absent", status=2).stderr


def test_a_transcript_goes_to_the_project_where_it_took_place(tmp_path):
    blog = repository(tmp_path / "blog", {"a": ""})
    write(tmp_path, {"a.jsonl": transcript(1, *FIXED, cwd=str(blog))})
    assert mem("mine", "a.jsonl")["projects"] == ["blog"]
    assert mem("mine", "a.jsonl", "--project", "named")["projects"] == ["named"]


def test_a_fix_that_worked_in_two_transcripts_has_worked_twice_however_often_it_is_mined(tmp_path):
    write(tmp_path / "logs", {f"{day}.jsonl": transcript(day, *FIXED) for day in (1, 2)})
    assert (counts("logs")[:3], counts("logs")[:3]) == ([4, 2, 1], [4, 2, 0])
    assert [one["worked"] for one in mem("lookup", input=YAML.encode())["matches"]] == [2]


def test_work_answers_no_repeat_and_mining_ends_with_the_top_advice(tmp_path):
    red = bash("pytest", "____ test_total ____\nE   assert 1 == 2\n1 failed")
    edit = "Edit", {"file_path": "/gone/shop/app.py", "old_string": "1", "new_string": "2"}
    wrong = bash("git log --one-line", "fatal: unrecognized argument: --one-line")
    steps = (red, edit, bash("pytest"), wrong, bash("git log --oneline"))
    write(tmp_path / "logs", {f"{day}.jsonl": transcript(day, *steps) for day in (1, 2, 3)})
    assert counts("logs")[:3] == [6, 2, 2]
    said = run("mem", "mine", "logs").stdout
    assert ("seen in 3 conversations" in said, "--oneline" in said) == (True, True)
    assert "test_total" not in said
