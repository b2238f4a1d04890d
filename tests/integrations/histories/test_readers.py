"""The readers, on what the real agents wrote."""

import json
import sqlite3
from contextlib import closing

import pyarrow
import pytest

from memory_pipeline.integrations.histories.discovery import find_history_files, read_transcripts
from memory_pipeline.integrations.histories.history_file import HistoryFile
from memory_pipeline.integrations.histories.transcript import strip_host_text
from tests.integrations.recordings import COMPLETE_RECORDINGS, recording
from tests.support import write

ASK = "The report of the shop is broken."
STORY = [
    ("git log --one-line", 128),
    ("git log --oneline", 0),
    ("python3 app.py", 1),
    ("python3 app.py", 0),
]
LONG = 'python3 -c "print({}*chr(120)); {}"'
SUB_AGENT = ("git status --shrt", 129)
AFTERWARDS = {
    "claude-2.1.358": [(LONG.format(40000, "print(12345)"), 0), SUB_AGENT],
    "codex-0.177.3": [("pwd", 0), ("sleep 1; exit 3", 3), ("sleep 2", 0)],
    "codex-0.101.0": [("pwd", 0)],
    "gemini-0.72.0": [
        ("pwd", 0),
        (LONG.format(50000, "exit(3)"), 3),
        ("echo Exit Code: 4", 0),
        SUB_AGENT,
    ],
    "gemini-0.38.2": [("pwd", 0)],
    "opencode-1.19.5": [("pwd", 0), (LONG.format(60000, "exit(3)"), 3), SUB_AGENT],
}


class History:
    def __init__(self, folder):
        files = list(map(HistoryFile, find_history_files(folder)))
        transcripts = [transcript for file in files for transcript in read_transcripts(file)]
        self.damage = [reason for file in files for reason in file.damage]
        self.messages = [message for transcript in transcripts for message in transcript.messages]
        actions = (action for transcript in transcripts for action in transcript.actions)
        self.actions = sorted(actions, key=lambda action: action.time)
        self.commands = [(action.command, action.exit) for action in self.actions if action.command]

    def words(self, speaker):
        return [message.text for message in self.messages if message.speaker == speaker]


def lines(*entries):
    return "".join(f"{json.dumps(entry)}\n" for entry in entries)


@pytest.mark.parametrize("name", COMPLETE_RECORDINGS)
def test_only_commands_that_ran_to_their_end_are_read(tmp_path, name):
    history = History(recording(name, tmp_path))
    assert (history.commands, history.damage) == (STORY + AFTERWARDS[name], [])
    assert history.actions[0].output.strip() == "fatal: unrecognized argument: --one-line"
    for action in history.actions:
        assert action.cwd.rstrip("/") == "/home/dev/shop" + "/src" * (action.command == "pwd")
    assert len({action.id for action in history.actions}) == len(history.actions)


@pytest.mark.parametrize("name", [*COMPLETE_RECORDINGS, "opencode-1.19.5-patch"])
def test_the_edits_that_were_made_are_read(tmp_path, name):
    actions = History(recording(name, tmp_path)).actions
    changed, created = (edit for action in actions for edit in action.edits)
    assert changed.path.endswith("app.py")
    assert changed.old.replace('.toml")', '.toml", "rb")') == changed.new != changed.old
    assert (created.path[-6:], created.old, created.new.strip()) == ("new.py", None, "a = 1")


@pytest.mark.parametrize("name", COMPLETE_RECORDINGS)
def test_only_what_the_user_typed_is_the_users(tmp_path, name):
    history = History(recording(name, tmp_path))
    typed = {
        "gemini-0.72.0": [f"{ASK} See @app.toml", "And again"],
        "gemini-0.38.2": [f"{ASK} See @app.toml"],
        "opencode-1.19.5": [f'"{ASK}"'],
    }
    assert history.words("user") == typed.get(name, [ASK])
    assert history.words("assistant").count("It works now.") == 1


@pytest.mark.parametrize("name", ["claude-2.1.358", "gemini-0.72.0", "opencode-1.19.5"])
def test_a_sub_agent_is_another_actor_of_the_same_conversation(tmp_path, name):
    first, *_, last = History(recording(name, tmp_path)).actions
    assert last.actor.startswith(first.actor)
    assert last.actor != first.actor


def test_a_fork_of_codex_repeats_nothing_of_its_parent(tmp_path):
    history = History(recording("codex-0.177.3-fork", tmp_path))
    assert (history.commands, history.words("user")) == (STORY[:1], ["Ask"])


@pytest.mark.parametrize(
    ("text", "own"),
    [
        ("<system-reminder>No.</system-reminder>\nYes.", "Yes."),
        ("Yes.\n<hook_context>No.</hook_context>", "Yes."),
        ('<ide_selection file="a">No.</ide_selection><bash-input>no</bash-input>', ""),
        ("<command-name>/fix</command-name>\n<command-args>the menu</command-args>", "the menu"),
        ("<div>Why is this red?</div>", None),
        ("Rename <my-button>Save</my-button>.", None),
        ("<my-button> is never closed", None),
    ],
)
def test_the_hosts_elements_are_taken_out_and_the_users_are_kept(text, own):
    assert strip_host_text(text) == (text if own is None else own)


@pytest.mark.parametrize(
    ("text", "is_error", "more"),
    [
        ("The user doesn't want to proceed with this tool use.", True, {}),
        ("This command requires approval", True, {}),
        ("cd to '/tmp' was blocked.", True, {}),
        ("Use make instead.", True, {"toolDenialKind": "user-rejected"}),
        ("Words of next year.", True, {"version": "2.10.1"}),
        ("Exit code 137\n[Request interrupted by user for tool use]", True, {}),
        ("Exit code 1\nCommand timed out after 2m 0s", True, {}),
        ("Command running in background with ID: b1", False, {}),
        ("Building", False, {"toolUseResult": {"interrupted": True}}),
    ],
)
def test_a_call_of_claude_code_that_did_not_run_or_end_is_no_command(
    tmp_path, text, is_error, more
):
    call = {"type": "tool_use", "id": "1", "name": "Bash", "input": {"command": "make"}}

    def commands(text, is_error, more):
        result = {"tool_use_id": "1", "content": text, "is_error": is_error}
        asked = {"type": "assistant", "message": {"content": [call]}}
        answered = {"type": "user", "message": {"content": [result]}} | more
        return History(write(tmp_path, {"a.jsonl": lines(asked, answered)})).commands

    assert commands(text, is_error, more) == []
    assert commands("make: *** No targets.  Stop.", True, {"version": "1.0.51"}) == [("make", 1)]


def test_a_long_output_is_read_whole_but_only_from_the_conversations_folder(tmp_path):
    def output():
        return next(a for a in History(tmp_path).actions if "40000" in a.command).output

    talk = recording("claude-2.1.358", tmp_path) / "talk.jsonl"
    assert output().endswith("12345\n")
    [saved] = tmp_path.glob("talk/tool-results/*")
    decoy = saved.rename(tmp_path / saved.name)
    entries = list(map(json.loads, talk.read_text().splitlines()))
    for entry in (entry for entry in entries if "persistedOutputPath" in json.dumps(entry)):
        entry["toolUseResult"]["persistedOutputPath"] = str(decoy)
    talk.write_text(lines(*entries))
    assert output() == "x" * 20


def test_a_command_that_codex_waited_for_has_its_last_status_and_all_its_output(tmp_path):
    def call(id, name, given, output):
        asked = {"type": "function_call", "name": name, "arguments": json.dumps(given)}
        for payload in (asked, {"type": "function_call_output", "output": output}):
            yield {"type": "response_item", "payload": payload | {"call_id": id}}

    running = "Process running with session ID 7\nOutput:\n"
    rollout = lines(
        *call("a", "exec_command", {"cmd": "make"}, f"{running}one\n"),
        *call("b", "write_stdin", {"session_id": 7}, f"{running}Process exited with code 0\n"),
        *call("c", "write_stdin", {"session_id": 7}, "Process exited with code 2\nOutput:\ntwo"),
    )
    [action] = History(write(tmp_path, {"a.jsonl": rollout})).actions
    assert (action.exit, action.output) == (2, "one\nProcess exited with code 0\ntwo")


@pytest.mark.parametrize("name", ["claude-2.1.358", "codex-0.177.3", "gemini-0.72.0"])
def test_a_torn_line_costs_no_other_line_wherever_it_is(tmp_path, name):
    file = max(find_history_files(recording(name, tmp_path)), key=lambda path: path.stat().st_size)
    whole, content = History(tmp_path), file.read_bytes().splitlines(keepends=True)
    for place in range(len(content) + 1):
        torn = b'{"type":"user","message":{"content":"caf\xc3\0\0'
        file.write_bytes(b"".join([*content[:place], torn, *content[place:]]))
        history = History(tmp_path)
        assert (history.actions, history.messages) == (whole.actions, whole.messages)
        assert history.damage == ["lines that are not JSON: 1"]


@pytest.mark.parametrize("name", ["codex-0.177.3", "codex-0.101.0", "gemini-0.72.0"])
def test_a_history_without_its_first_line_is_still_read(tmp_path, name):
    file = max(find_history_files(recording(name, tmp_path)), key=lambda path: path.stat().st_size)
    file.write_text(file.read_text()[40:])
    history = History(tmp_path)
    assert (history.commands[:4], history.actions[0].cwd.rstrip("/")) == (STORY, "/home/dev/shop")


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
@pytest.mark.parametrize("name", ["codex-0.177.3", "gemini-0.38.2"])
def test_a_history_that_was_saved_on_windows_reads_the_same(tmp_path, name, encoding):
    [file], whole = find_history_files(recording(name, tmp_path)), History(tmp_path)
    file.write_text(file.read_text(), encoding, newline="\r\n")
    assert (History(tmp_path).actions, History(tmp_path).damage) == (whole.actions, [])


def test_a_document_of_gemini_that_was_cut_short_gives_its_whole_messages(tmp_path):
    [file] = find_history_files(recording("gemini-0.38.2", tmp_path))
    file.write_text(file.read_text().partition("touch refused")[0])
    history = History(tmp_path)
    assert (history.commands, history.damage) == (STORY, ["it is not whole JSON"])
    assert history.messages[0].cwd == "/home/dev/shop"


def test_a_compressed_rollout_is_read_and_a_cut_one_is_reported(tmp_path):
    plain = recording("codex-0.177.3", tmp_path / "plain")
    packed = pyarrow.compress((plain / "rollout.jsonl").read_bytes(), "zstd", asbytes=True)
    folder = write(tmp_path / "packed", {"rollout.jsonl.zst": packed})
    assert History(folder).actions == History(plain).actions
    cut = History(write(folder, {"rollout.jsonl.zst": packed + packed[:-50]}))
    assert cut.commands[:4] == STORY
    assert cut.damage[0].startswith("its end cannot be read")


def test_a_database_is_read_while_it_is_being_written_and_a_bad_row_is_reported(tmp_path):
    path = recording("opencode-1.19.5", tmp_path) / "opencode.db"
    with closing(sqlite3.connect(path, isolation_level=None)) as writer:
        writer.execute("PRAGMA journal_mode = WAL")
        writer.execute("UPDATE part SET data = x'7bff' WHERE data LIKE '%git log --oneline%'")
        writer.executescript("BEGIN; DELETE FROM part;")
        history = History(tmp_path)
    assert history.commands[:3] == [STORY[0], *STORY[2:]]
    assert history.damage == ["rows that are not JSON: 1"]


def test_a_database_that_was_cut_short_gives_what_is_left(tmp_path):
    path = recording("opencode-1.19.5", tmp_path) / "opencode.db"
    path.write_bytes(path.read_bytes()[:-4096])
    history = History(tmp_path)
    assert history.commands[:2] == STORY[:2]
    assert "not all of the database can be read" in history.damage[0]
