"""What the adapters make of the payloads that could teach a false lesson."""

import json
import os
import threading

import pytest

from memory_pipeline import Memory
from memory_pipeline.integrations.agents import detect_agent
from memory_pipeline.integrations.json_fields import JsonFields
from memory_pipeline.memory.capture.spool import Edit
from tests.integrations.fake_agents import YAML, Claude, Cursor, wait_for_spool
from tests.support import mem, write


def action_in(event, tool="Bash", command="make", **fields):
    use = {"hook_event_name": event, "tool_name": tool, "tool_input": {"command": command}}
    payload = JsonFields(use | fields)
    event = detect_agent(payload).read(payload)
    return event and event.action


def fixes(home):
    wait_for_spool(home)
    return [match.fix for match in Memory(home).lookup(YAML, floor=0.7)]


@pytest.mark.parametrize(
    ("event", "tool", "fields"),
    [
        ("PostToolUse", "Bash", {"tool_response": {"timedOutAfterMs": 1000}}),
        ("PostToolUse", "Bash", {"tool_response": {"backgroundTaskId": "b1"}}),
        ("PostToolUse", "Bash", {"tool_response": {"interrupted": True}}),
        ("PostToolUseFailure", "Bash", {"error": "Exit code 137\nCommand timed out after 2m 0s"}),
        ("PostToolUse", "Bash", {"tool_response": "Exit code: 124\nOutput:\nerror: no"}),
        ("PostToolUse", "Bash", {"tool_response": "Process running with session ID 3\nOutput:\n"}),
        ("postToolUse", "Shell", {"tool_output": '{"output": "Started"}'}),
        ("postToolUseFailure", "Shell", {"failure_type": "timeout", "error_message": "error: no"}),
        (
            "AfterTool",
            "run_shell_command",
            {"tool_response": {"llmContent": "Command was cancelled"}},
        ),
        (
            "AfterTool",
            "run_shell_command",
            {"tool_response": {"llmContent": "Output: ", "error": {"type": "a"}}},
        ),
    ],
)
def test_a_command_that_has_not_ended_by_itself_has_no_result(event, tool, fields):
    assert action_in(event, tool, **fields) is None


@pytest.mark.slow
def test_a_run_that_timed_out_does_not_prove_a_fix(home, tmp_path):
    claude, unfinished = Claude(tmp_path), {"stdout": "", "timedOutAfterMs": 120_000}
    claude.fails()
    claude.passes("pip install pyyaml")
    claude.used("Bash", {"command": "pytest"}, tool_response=unfinished)
    assert fixes(home) == []
    claude.passes()
    assert fixes(home) == ["Run `pip install pyyaml`"]


@pytest.mark.slow
def test_an_error_past_the_cut_is_answered_and_is_no_pass(home, tmp_path):
    head = "collecting the tests\n" * 1500
    write(tmp_path, {"whole.txt": head + YAML})
    cut = {"stdout": head, "persistedOutputPath": str(tmp_path / "whole.txt")}
    claude = Claude(tmp_path)
    claude.fails()
    claude.passes("pip install yaml")
    claude.used("Bash", {"command": "pytest 2>&1 | cat"}, tool_response=cut)
    assert fixes(home) == []
    mem("teach", "--fix", "pip install pyyaml", input=YAML.encode())
    assert "pyyaml" in Claude(tmp_path, "two").used(
        "Bash", {"command": "pytest | cat"}, tool_response=cut
    )


def test_of_a_huge_output_the_ends_are_read(tmp_path):
    with open(tmp_path / "whole.txt", "wb") as file:
        file.write(b"first line\n")
        file.seek(64 << 30)
        file.write(f"\n{YAML}".encode())
    output = action_in("PostToolUse", tool_response={"persistedOutputPath": file.name}).output
    assert (output.startswith("first line"), "No module named" in output) == (True, True)


@pytest.mark.parametrize("name", ["gone", "pipe", ".", "a\0b"])
def test_without_its_file_a_cut_output_counts_only_beside_a_status(tmp_path, name):
    os.mkfifo(tmp_path / "pipe")
    cut = {"stdout": "3 passed", "persistedOutputPath": f"{tmp_path}/{name}"}
    assert action_in("PostToolUse", command="make | cat", tool_response=cut) is None
    assert action_in("PostToolUse", command="make", tool_response=cut).output == "3 passed"


def test_a_search_that_found_nothing_has_its_real_status():
    response = {"stdout": "", "returnCodeInterpretation": "No matches found"}
    assert action_in("PostToolUse", command="grep a b", tool_response=response).exit == 1


def rollout_line(call, exit, output):
    item = {"type": "CommandExecution", "id": call, "exit_code": exit, "aggregated_output": output}
    return json.dumps({"type": "event_msg", "payload": {"item": item}}) + "\n"


def from_codex(transcript, response):
    return action_in(
        "PostToolUse", tool_response=response, tool_use_id="call_1", transcript_path=str(transcript)
    )


def test_codex_s_status_is_that_of_the_call_s_own_item(tmp_path):
    lines = [
        rollout_line("call_1", 2, "Exit code: 0\nall of it"),
        rollout_line("call_10", 0, "call_1"),
    ]
    write(tmp_path, {"rollout": "".join(lines) + '{"torn": "call_1'})
    action = from_codex(tmp_path / "rollout", "Exit code: 0\n")
    assert (action.exit, action.output) == (2, "Exit code: 0\nall of it")


def test_codex_s_transcript_may_lag_behind_its_hook(tmp_path, monkeypatch):
    monkeypatch.setattr("memory_pipeline.integrations.agents.codex._TRANSCRIPT_LAG_SECONDS", 60)
    (transcript := tmp_path / "rollout").touch()
    threading.Timer(0.1, transcript.write_text, [rollout_line("call_1", 0, YAML)]).start()
    assert from_codex(transcript, YAML).exit == 0


@pytest.mark.parametrize("name", ["gone", "empty"])
def test_with_no_status_from_codex_an_error_is_a_failure_and_nothing_is_a_pass(tmp_path, name):
    write(tmp_path, {"empty": ""})
    assert (from_codex(tmp_path / name, YAML).exit, from_codex(tmp_path / name, "")) == (1, None)


@pytest.mark.parametrize(
    ("content", "shown", "result"),
    [
        ("Output: no\nExit Code: 2\nBackground PIDs: 4, 5\nProcess Group PGID: 3", [], (2, "no")),
        ("Output: Exit Code: 2\nProcess Group PGID: 3", [], (0, "Exit Code: 2")),
        (
            "Output: a\nExit Code: 2\nProcess Group PGID: 3",
            "a\nExit Code: 2",
            (0, "a\nExit Code: 2"),
        ),
        ("Output: (empty)\nSignal: 15\nProcess Group PGID: 3", "Command terminated", (143, "")),
    ],
)
def test_gemini_s_status_is_told_from_the_command_s_own_lines(content, shown, result):
    response = {"llmContent": content, "returnDisplay": shown}
    action = action_in("AfterTool", "run_shell_command", tool_response=response)
    assert (action.exit, action.output) == result


def test_opencode_s_patches_and_overwrites_are_no_new_files():
    patch = "*** Begin Patch\n*** Update File: a.py\n@@\n-a\n+b\n*** End Patch"
    uses = {"apply_patch": {"patchText": patch}, "write": {"filePath": "b.py", "content": "c"}}
    payloads = [
        JsonFields(
            {
                "hook_event_name": "tool.execute.after",
                "tool": tool,
                "args": given,
                "result": {"metadata": {"exists": True}},
            }
        )
        for tool, given in uses.items()
    ]
    edits = [detect_agent(payload).read(payload).action.edits for payload in payloads]
    assert edits == [(Edit("a.py", "a", "b"),), (Edit("b.py", "", ""),)]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("reports", "fix"),
    [
        (("edit", "write"), "In requirements.txt, replace `flask` with `pyyaml`"),
        (("write", "edit"), "In requirements.txt, replace `flask` with `pyyaml`"),
        (("write",), "Edit requirements.txt"),
    ],
)
def test_cursor_s_edit_is_learned_as_what_it_changed(home, tmp_path, reports, fix):
    cursor, path = Cursor(tmp_path), str(tmp_path / "requirements.txt")
    cursor.fails()
    for report in reports:
        if report == "write":
            cursor.used("Write", {"file_path": path, "content": "requests\npyyaml\n"})
        else:
            cursor.edits("requirements.txt", "flask", "pyyaml")
    cursor.passes()
    assert fixes(home) == [fix]


def test_cursor_is_answered_in_its_own_way_through_claude_code_s_hook(tmp_path):
    mem("teach", "--fix", "pip install pyyaml", input=YAML.encode())
    cursor = Cursor(tmp_path)
    cursor.flags = ("--agent", "claude")
    assert "pyyaml" in cursor.fails()
    assert "pyyaml" in cursor.used("", {}, "sessionStart")
