"""The same piece of work gives the same events, whichever agent does it."""

import os

import pytest

from memory_pipeline.integrations.agents import detect_agent
from memory_pipeline.integrations.json_fields import JsonFields
from memory_pipeline.memory.capture.spool import Edit
from tests.real_agents.programs import PROGRAMS
from tests.real_agents.recording import ERROR, RECORDED, record, replay
from tests.support import write


def assert_is_understood(name, payloads, shop):
    events = [detect_agent(payload, name).read(payload) for payload in map(JsonFields, payloads)]
    start, *others = filter(None, events)
    assert (start.kind, os.path.realpath(start.action.cwd)) == ("start", str(shop))
    assert {event.action.actor for event in others} == {start.action.actor} != {"/"}

    begun = [event.action.command for event in others if event.kind == "before_command"]
    *ended, long, edit, creation = [event.action for event in others if event.kind == "after_tool"]
    assert [(action.command, action.exit, action.output.strip()) for action in ended] == [
        ("git log --one-line", 128, "fatal: unrecognized argument: --one-line"),
        ("git log --format=%s", 0, "First"),
        ("exit 3", 3, ""),
        ("echo 'Exit Code: 7'", 0, "Exit Code: 7"),
    ]
    assert (long.exit, ERROR in long.output) == (0, True)
    assert edit.edits == (Edit(f"{shop}/app.py", "colour = 1", "color = 1"),)
    assert creation.edits == (Edit(f"{shop}/new.py", None, "size = 2"),)
    unfinished = ["sh -c 'sleep 12'", "sh -c 'sleep 13'"]
    assert begun == [*(action.command for action in (*ended, long)), *unfinished]


@pytest.mark.parametrize("name", PROGRAMS)
def test_what_an_agent_sends_is_understood(real_agent, shop, tmp_path, name):
    recording = record(real_agent(name), shop)
    if os.environ.get("RECORD_PAYLOADS"):
        write(RECORDED, {f"{name}.json": recording})
    assert_is_understood(name, replay(recording, tmp_path / "again"), tmp_path / "again/shop")


@pytest.mark.parametrize("name", PROGRAMS)
def test_what_an_agent_was_recorded_sending_is_understood(tmp_path, name):
    payloads = replay((RECORDED / f"{name}.json").read_text(), tmp_path)
    assert_is_understood(name, payloads, tmp_path / "shop")


@pytest.mark.parametrize("name", PROGRAMS)
def test_the_sender_of_a_result_is_told_from_its_payload_alone(tmp_path, name):
    payloads = map(JsonFields, replay((RECORDED / f"{name}.json").read_text(), tmp_path))
    results = [
        payload for payload in payloads if {"tool_response", "result"} & payload.values.keys()
    ]
    assert {detect_agent(payload).name for payload in results} == {name}
