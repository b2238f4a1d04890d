"""Fake coding agents, which send payloads to the real `mem hook` and read its replies."""

import json

from tests.support import eventually, run
from tests.support.failure_outputs import missing

YAML = missing("yaml")


class Claude:
    """Sends one conversation's payloads to the real `mem hook`."""

    flags = ()

    def __init__(self, folder, conversation="one", **fields):
        self.folder, self.conversation, self.fields = folder, conversation, fields

    def send(self, payload):
        done = run("mem", "hook", *self.flags, input=json.dumps(payload | self.fields).encode())
        assert done.stderr == ""
        return self.context_in(json.loads(done.stdout), payload) if done.stdout else ""

    def context_in(self, reply, payload):
        assert reply["hookSpecificOutput"]["hookEventName"] == payload["hook_event_name"]
        specific = reply["hookSpecificOutput"]
        if payload["hook_event_name"] == "PreToolUse":
            assert specific.keys() == {
                "hookEventName",
                "permissionDecision",
                "permissionDecisionReason",
            }
            assert specific["permissionDecision"] == "deny"
            return specific["permissionDecisionReason"]
        return specific["additionalContext"]

    def starts(self, event="SessionStart", **more):
        who = {"session_id": self.conversation, "cwd": str(self.folder)}
        return self.send(who | {"hook_event_name": event} | more)

    def is_about_to(self, command):
        return self.used("Bash", {"command": command}, "PreToolUse")

    def used(self, tool, tool_input, event="PostToolUse", **more):
        who = {"session_id": self.conversation, "cwd": str(self.folder), "of_next_year": [{}]}
        return self.send(
            who | {"hook_event_name": event, "tool_name": tool, "tool_input": tool_input} | more
        )

    def fails(self, command="pytest", output=YAML, exit=1, **more):
        error = f"Exit code {exit}\n{output}"
        return self.used("Bash", {"command": command}, "PostToolUseFailure", error=error, **more)

    def passes(self, command="pytest", output="3 passed"):
        response = {"stdout": output, "stderr": "", "interrupted": False}
        return self.used("Bash", {"command": command}, tool_response=response)

    def edits(self, name, old, new):
        return self.used(
            "Edit", {"file_path": f"{self.folder}/{name}", "old_string": old, "new_string": new}
        )


class Cursor(Claude):
    flags = ("--agent", "cursor")

    def context_in(self, reply, payload):
        return reply["additional_context"]

    def used(self, tool, tool_input, event="postToolUse", **more):
        who = {
            "conversation_id": self.conversation,
            "cwd": "",
            "workspace_roots": [str(self.folder)],
        }
        return self.send(
            who | {"hook_event_name": event, "tool_name": tool, "tool_input": tool_input} | more
        )

    def fails(self, command="pytest", output=YAML):
        return self.used("Shell", {"command": command}, "postToolUseFailure", error_message=output)

    def passes(self, command="pytest", output="3 passed"):
        return self.used(
            "Shell", {"command": command}, tool_output=json.dumps({"output": output, "exitCode": 0})
        )

    def edits(self, name, old, new):
        edit = {
            "file_path": f"{self.folder}/{name}",
            "edits": [{"old_string": old, "new_string": new}],
        }
        return self.used("", {}, "afterFileEdit", **edit)


class Codex(Claude):
    flags = ("--agent", "codex")

    def fails(self, command="pytest", output=YAML, exit=1):
        response = f"Wall time: 0.1 seconds\nProcess exited with code {exit}\nOutput:\n{output}"
        return self.used("Bash", {"command": command}, tool_response=response)

    def passes(self, command="pytest", output="3 passed"):
        return self.used(
            "shell", {"command": ["bash", "-lc", command]}, tool_response=f"Exit code: 0\n{output}"
        )

    def edits(self, name, old, new):
        patch = f"*** Begin Patch\n*** Update File: {name}\n@@\n-{old}\n+{new}\n*** End Patch"
        return self.used("apply_patch", {"command": patch}, tool_response="Done")


def wait_for_spool(home):
    """Wait until the resident process has emptied the spool, with no fault logged."""
    eventually(lambda: not list(home.glob("spool/*.json")))
    assert not (home / "hook.log").exists(), (home / "hook.log").read_text()
