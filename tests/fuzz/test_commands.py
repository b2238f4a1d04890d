"""Command lines, and what agents report of them."""

import json
import shlex

from hypothesis import given
from hypothesis import strategies as st

from benchmarks.parsers import FAMILIES
from memory_pipeline.integrations.agents import detect_agent
from memory_pipeline.integrations.histories.discovery import read_transcripts
from memory_pipeline.integrations.histories.history_file import HistoryFile
from memory_pipeline.integrations.json_fields import JsonFields
from memory_pipeline.memory.capture.agent_actions import sanitize_action
from memory_pipeline.signatures.command_line_parser import parse_command_line
from tests.fuzz.strategies import mistyped, seeded, soup

WORDS = [word for word in FAMILIES["command"].words if "\n" not in word]
arguments = st.lists(soup(WORDS, 4).filter(lambda word: "\n" not in word), max_size=5)
COMMON = {"session_id": "1", "cwd": "/shop", "tool_input": {"command": "make", "file_path": "a"}}
PAYLOADS = [
    {"hook_event_name": event, "tool_name": tool} | fields
    for event, tool, fields in [
        ("PostToolUse", "Bash", {"tool_response": {"stderr": "no", "persistedOutputPath": "a"}}),
        ("PostToolUse", "Write", {"tool_response": {"type": "update", "originalFile": "b"}}),
        ("PostToolUseFailure", "Bash", {"error": "Exit code 2\nno"}),
        (
            "PostToolUse",
            "Bash",
            {"tool_response": "error: no", "tool_use_id": "1", "transcript_path": "a"},
        ),
        ("postToolUse", "Shell", {"tool_output": {"exitCode": 2, "output": "no"}}),
        (
            "afterFileEdit",
            "",
            {"file_path": "a", "edits": [{"new_string": "c"}], "workspace_roots": ["/"]},
        ),
        (
            "AfterTool",
            "run_shell_command",
            {"tool_response": {"llmContent": "Output: no\nExit Code: 2", "returnDisplay": "no"}},
        ),
        (
            "tool.execute.after",
            "",
            {
                "tool": "bash",
                "args": {"command": "make"},
                "result": {"metadata": {"exit": 2, "outputPath": "a"}},
            },
        ),
    ]
]
CALL = {"type": "tool_use", "id": "1", "name": "Bash", "input": {"command": "make"}}
RESULT = {"type": "tool_result", "tool_use_id": "1", "is_error": True, "content": "Exit code 2"}
TRANSCRIPT = [
    {"type": "assistant", "timestamp": "2026-01-01T00:00:00Z", "message": {"content": [CALL]}},
    {"type": "user", "cwd": "/shop", "message": {"content": [RESULT]}},
]


@seeded
@given(arguments, arguments, st.sampled_from(["&&", "||", ";", "|"]), st.booleans())
def test_quoted_words_come_back_as_they_were(first, second, operator, is_in_a_shell):
    line = f"{shlex.join(['make', *first])} {operator} {shlex.join(['go', *second])}"
    parsed = parse_command_line(shlex.join(["bash", "-c", line]) if is_in_a_shell else line)
    assert [(simple.after, simple.words) for simple in parsed] == [
        ("", ("make", *first)),
        (operator, ("go", *second)),
    ]


@seeded
@given(soup(FAMILIES["command"].words))
def test_nothing_in_a_here_document_is_a_command(text):
    first, second = parse_command_line(f"cat <<'THE_END'\n.{text}.\nTHE_END\nmake")
    assert (first.words, first.document, second.words) == (("cat",), f".{text}.", ("make",))


@seeded
@given(st.sampled_from(PAYLOADS).flatmap(lambda payload: mistyped(COMMON | payload)))
def test_any_payload_is_no_action_or_one_that_can_be_spooled(payload):
    agent = detect_agent(JsonFields(payload))
    event = agent and agent.read(JsonFields(payload))
    if kept := event and sanitize_action(event.action, ["vault *"]):
        assert bool(kept.command) != bool(kept.edits)
        assert json.dumps(kept, ensure_ascii=False).encode()


@seeded
@given(st.tuples(mistyped(TRANSCRIPT[0]), mistyped(TRANSCRIPT[1])))
def test_odd_lines_of_a_transcript_do_not_hide_the_others(tmp_path, odd):
    (path := tmp_path / "talk.jsonl").write_text("\n".join(map(json.dumps, [*odd, *TRANSCRIPT])))
    [transcript] = read_transcripts(HistoryFile(path))
    assert transcript.actions[-1].exit == 2
