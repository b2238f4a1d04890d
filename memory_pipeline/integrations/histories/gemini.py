"""Read a Gemini CLI chat: JSON Lines, or one JSON document in older versions.

A message is written again each time it changes. Lines that rewind or compress the chat are ignored,
since the turns that they hide from the model still happened.
"""

import json
import os
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from hashlib import sha256
from pathlib import Path, PurePath

from memory_pipeline.integrations.agents.gemini import edits_of
from memory_pipeline.integrations.histories.history_file import HistoryFile
from memory_pipeline.integrations.histories.transcript import HistoryTranscript, parse_timestamp
from memory_pipeline.integrations.json_fields import JsonFields
from memory_pipeline.memory.capture.spool import Action
from memory_pipeline.system.text import clean

_HOST_SENTENCE = re.compile(
    r"System: |Please continue\.$|I ran the following shell command:|This is the Gemini CLI\."
    r"|Got it\. Thanks for the (?:additional )?context!$|(?s:.*)<state_snapshot>"
)
_ATTACHMENTS = "--- Content from referenced files ---"
_RESULT = re.compile(
    r"(?s)(?:Output too large\.[^\n]*\n+)?(?:<untrusted_context[^>\n]*>\n)?"
    r"(?:Command: .*?\nDirectory: [^\n]*\n)?Output: (.*)"
)
_TRAILER = re.compile(r"(Exit Code|Signal|Background PIDs|Process Group PGID): (.*)")


def is_entry(entry: JsonFields) -> bool:
    return "projectHash" in entry or _is_message(entry)


def entries_of_document(file: HistoryFile) -> list[JsonFields]:
    """Return an old one-document chat as a list of entries, salvaging what it can if damaged."""
    text = "".join(file.lines())
    if (document := JsonFields.parse(text)).values:
        return [document, *document.parts("messages")]
    file.damage.append("it is not whole JSON")
    entries = [JsonFields(dict(re.findall(r'"(sessionId|projectHash)": *"([^"]*)"', text)))]
    for start in re.finditer(r'\{\s*"id":', text):
        with suppress(ValueError, RecursionError):
            entries.append(JsonFields(json.JSONDecoder().raw_decode(text, start.start())[0]))
    return entries


def read(path: Path, entries: Iterable[JsonFields]) -> HistoryTranscript:
    header, messages = JsonFields(None), {}
    for entry in filter(is_entry, entries):
        if _is_message(entry):
            messages[entry.text("id")] = entry
        else:
            header = entry
    folder = _project_folder(path, header.text("projectHash"), messages.values())
    session, is_sub_agent = header.text("sessionId") or path.stem, header.get("kind") == "subagent"
    actor = f"{path.parent.name}/{session}" if is_sub_agent else f"{session}/"
    transcript, start = HistoryTranscript(clean(path.stem), folder), Action(actor, folder, 0.0)
    for message in messages.values():
        start = start._replace(time=parse_timestamp(message.get("timestamp"), start.time))
        for text in _message_texts(message):
            if message.text("type") == "gemini":
                transcript.add_message(folder, "assistant", text)
            elif not is_sub_agent:
                transcript.add_message(folder, "user", text)
        for call in message.parts("toolCalls"):
            start = start._replace(time=parse_timestamp(call.get("timestamp"), start.time))
            transcript.add_action(_action(start, call), message.get("id"), call.get("id"))
    return transcript


def _is_message(entry: JsonFields) -> bool:
    return entry.text("type") in ("user", "gemini") and "id" in entry and "content" in entry


def _project_folder(path: Path, project_hash: str, messages: Iterable[JsonFields]) -> str:
    """Return a chat's folder: from `.project_root`, or a quoted path with its hash, or a dummy."""
    for folder in path.parents[1:3]:
        if os.path.isfile(marker := folder / ".project_root"):
            with suppress(OSError):
                return marker.read_text("utf-8", "surrogateescape").strip()
    text = json.dumps([message.values for message in messages], ensure_ascii=False)
    for shown in map(PurePath, dict.fromkeys(re.findall(r'/[^"\\\n]{1,300}', text))):
        for candidate in map(str, (shown, *shown.parents)):
            if sha256(candidate.encode(errors="replace")).hexdigest() == project_hash:
                return candidate
    return f"/unknown-{project_hash[:8]}".rstrip("-")


def _message_texts(message: JsonFields) -> Iterator[str]:
    if any("functionResponse" in part for part in message.parts("content")):
        return
    parts = [part.text("text") for part in message.parts("content") if not part.get("thought")]
    for text in message.texts("displayContent") or parts or message.texts("content"):
        own, attachments, _ = text.partition(_ATTACHMENTS)
        if not _HOST_SENTENCE.match(own.strip()):
            yield own
        if attachments:
            return


def _action(start: Action, call: JsonFields) -> Action | None:
    """Return the command or edits of a tool call. `success` only means that the tool ran."""
    tool_input = call.part("args")
    if call.text("status") != "success":
        return None
    if (tool := call.text("name")) != "run_shell_command":
        return start._replace(edits=tuple(edits_of(tool, tool_input, call.part("resultDisplay"))))
    folder = os.path.join(start.cwd, tool_input.text("dir_path", "directory"))
    return _command_action(start._replace(cwd=folder, command=tool_input.text("command")), call)


def _command_action(start: Action, call: JsonFields) -> Action | None:
    """Return a shell call's result, or `None` if it was cancelled or went to the background."""
    responses = (part.part("functionResponse") for part in call.parts("result"))
    own = (response for response in responses if response.text("id") in ("", call.text("id")))
    text = next(filter(None, (response.part("response").text("output") for response in own)), "")
    if not (result := _RESULT.match(text)):
        return None
    body = result[1].partition("\n</untrusted_context>")[0].partition("\n\n<hook_context>")[0]
    lines, trailer = body.split("\n"), dict[str, str]()
    while lines[1:] and (field := _TRAILER.fullmatch(lines[-1])) and field[1] not in trailer:
        trailer[field[1]] = field[2]
        lines.pop()
    status = trailer.get("Exit Code", "0")
    if trailer.get("Signal", "(none)") != "(none)" or not re.fullmatch(r"-?\d{1,10}", status):
        return None
    output = "\n".join(lines).removesuffix("\nError: (none)")
    return start._replace(exit=int(status), output="" if output == "(empty)" else output)
