"""The arguments that each tool takes. The model is told of them by `poml/tools.json`."""

from typing import Annotated

from msgspec import Meta, Struct

from memory_pipeline.domain.agent_events import AgentOutcome, Dispatch

REPORT = "report"

_Text = Annotated[str, Meta(min_length=1)]
_Count = Annotated[int, Meta(ge=1)]


class Arguments(Struct, frozen=True, forbid_unknown_fields=True):
    pass


class RunCommand(Arguments, frozen=True):
    command: _Text
    timeout_seconds: _Count = 120


class ReadFile(Arguments, frozen=True):
    path: _Text
    start_line: _Count = 1
    lines: _Count = 500


class WriteFile(Arguments, frozen=True):
    path: _Text
    content: str


class EditFile(Arguments, frozen=True):
    path: _Text
    old: _Text
    new: str
    replace_all: bool = False


class SearchFiles(Arguments, frozen=True):
    pattern: _Text
    path: str = ""


class SearchMemory(Arguments, frozen=True):
    query: _Text


class QueueSkill(Arguments, frozen=True):
    id: _Text
    parameters: dict[str, str | float | bool] = {}


class Report(Arguments, frozen=True):
    outcome: AgentOutcome
    summary: str = ""
    tasks: tuple[Dispatch, ...] = ()


TOOLS: dict[str, type[Arguments]] = {
    "run_command": RunCommand,
    "read_file": ReadFile,
    "write_file": WriteFile,
    "edit_file": EditFile,
    "search_files": SearchFiles,
    "search_memory": SearchMemory,
    "queue_skill": QueueSkill,
    REPORT: Report,
}
