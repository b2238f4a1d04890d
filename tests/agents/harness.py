"""An agent on a real repository, whose events a test can inspect."""

import json
import os

from memory_pipeline.agents.budget import Budget
from memory_pipeline.agents.providers.factory import open_provider
from memory_pipeline.agents.providers.model_config import AnthropicModel
from memory_pipeline.agents.recall import Recall
from memory_pipeline.agents.roles import WorkflowAgent
from memory_pipeline.agents.sandbox.sandbox import Sandbox
from memory_pipeline.agents.shell import Shell
from memory_pipeline.agents.transcript import AgentTranscript
from memory_pipeline.log.blobs import FileBlobs
from tests.support.messages_api import last_result, report


class AgentHarness:
    def __init__(self, worktree, home, api, prompts):
        self.worktree, self.api, self.prompts = worktree, api, prompts
        self.blobs = FileBlobs(home / "blobs")
        self.events, self.beats = [], []
        self.model, self.provider, self.limits = AnthropicModel(), None, {}
        self.sandbox, self.recall, self.env = Sandbox(), Recall(), ()

    def record(self, event):
        self.events.append(event)

    def agent(self, **more):
        """Return an agent that resumes from `events`, as after a restart."""
        self.budget = Budget(**self.limits)
        for event in self.events:
            self.budget.apply(event)
        return WorkflowAgent(
            self.provider or open_provider(self.model),
            self.prompts,
            Shell(self.worktree, self.sandbox, self.recall, self.env),
            AgentTranscript("T1/1/agent", self.record, self.blobs, self.budget, self.events),
            step="T1",
            heartbeat=self.beats.append,
            **more,
        )

    def play(self, *script):
        """Run the implementer with the model following the script, and return its decision."""
        self.api.script += script
        return self.agent().run("implementer", goal="Mend the shop.")

    def results(self, *calls):
        """Run each tool call in turn, and return the result that the model gets for each."""
        self.events.clear()
        assert self.play(*calls, report()).outcome == "success"
        return [last_result(request) for request in self.api.requests[-len(calls) :]]

    def result(self, call):
        return self.results(call)[0]

    def of(self, kind):
        return [event for event in self.events if isinstance(event, kind)]

    def blob(self, reference):
        with self.blobs.open(reference) as file:
            return json.load(file)


def is_alive(pid_file):
    """Return whether the process in a PID file is running. A zombie counts as ended."""
    with os.popen(f"ps -o stat= -p {int(pid_file.read_text())}") as listing:
        return listing.read().strip()[:1] not in ("", "Z")
