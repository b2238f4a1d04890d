"""What the owner of a run works with. This is where its ports are wired."""

import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import Any

from memory_pipeline.agents.budget import Budget
from memory_pipeline.agents.providers import ModelProvider
from memory_pipeline.agents.providers.command import CommandProvider
from memory_pipeline.agents.providers.factory import open_provider
from memory_pipeline.agents.providers.model_config import CommandModel, Model
from memory_pipeline.agents.recall import Recall
from memory_pipeline.agents.roles import WorkflowAgent
from memory_pipeline.agents.shell import Shell
from memory_pipeline.agents.tools.toolbox import SkillQueue
from memory_pipeline.agents.transcript import AgentTranscript
from memory_pipeline.config.settings import load_settings
from memory_pipeline.domain import agent_events
from memory_pipeline.domain.errors import InputError
from memory_pipeline.log import START
from memory_pipeline.prompts.registry import open_registry
from memory_pipeline.prompts.renderer import PromptFile
from memory_pipeline.skills.library import SkillLibrary
from memory_pipeline.skills.pinning import effective_skills
from memory_pipeline.skills.skill import Skill
from memory_pipeline.skills.stages import ATTEMPT_STAGES, CUSTOM, NODE_START
from memory_pipeline.system.processes import Stopped
from memory_pipeline.system.progress import repeating
from memory_pipeline.workflow.definition.schema import Prompts
from memory_pipeline.workflow.engine import Ports
from memory_pipeline.workflow.engine.checkouts import AgentSettings, Checkouts
from memory_pipeline.workflow.engine.permissions import Confinement
from memory_pipeline.workflow.git.worktree import Worktree
from memory_pipeline.workflow.state import events as e
from memory_pipeline.workflow.state.run_log import Run
from memory_pipeline.workflow.state.run_state import RunState

_WRITING = ("run_command", "write_file", "edit_file")
_RECEIPTS = (
    agent_events.CallAnswered,
    agent_events.CallFailed,
    agent_events.CallStopped,
    e.Checkpointed,
)
_BEGINNINGS = (
    agent_events.AgentStarted,
    agent_events.CallIntended,
    e.StepDispatched,
    e.AttemptStarted,
    e.RunEnded,
)
_MOST_DEGRADED, _BACKGROUND_A_STEP = 20, 4


class Engine:
    def __init__(self, run: Run, ports: Ports | None = None, worktrees: Path | None = None) -> None:
        self.run, self.ports = run, ports or Ports()
        self.settings = load_settings(run.home)
        self.prompts = open_registry(run.home, self.settings)
        self.library = SkillLibrary(run.home, run.project, self.prompts)
        self.checkouts = Checkouts(run, worktrees, lambda: self.confinement.sandbox())
        self.git = self.checkouts.git
        self.confinement: Confinement = Confinement(run, self.settings, self.git)
        self.recall = Recall()
        self.stop, self.merging = threading.Event(), threading.Lock()
        self._providers: dict[Model, ModelProvider] = {}
        self._halts = run.state.halts
        self._background: dict[str, Future[Any]] = {}
        self._pool = ThreadPoolExecutor(_BACKGROUND_A_STEP * run.state.parallel, "background")

    @property
    def state(self) -> RunState:
        return self.run.state

    def skills(self) -> list[Skill]:
        """Return the Skills that apply. One that a token has saved holds the run to its reach."""
        skills = effective_skills(self.library.read().skills.values(), self.settings.node_name())
        ours = (skill for skill in skills if skill.trigger not in (CUSTOM, NODE_START))
        with self.run.writing() if self.run.position != START else nullcontext():
            is_narrower = self.confinement.narrow(
                self.library.token_access_of(one.id) for one in ours
            )
            if is_narrower and self.recall.stores:
                wider, self.recall.stores = self.recall.stores, self.confinement.open_stores()
                for store in wider:
                    store.close()
            reach = self.confinement.reach
            if reach and reach != self.state.reach and self.run.position != START:
                self.run.record(e.RunLimited(reach))
        return skills

    def provider(self, stage: str) -> ModelProvider:
        own, models = self.ports.providers, self.state.definition.models
        if given := own.get(stage) or (stage not in models and own.get("default")):
            return given
        self.confinement.require_permissions()
        model = self.state.definition.model_of(stage)
        try:
            if isinstance(model, CommandModel):
                return self._command_provider(model.command_line())
            if model not in self._providers:
                self._providers[model] = open_provider(model, self.settings)
        except InputError as error:
            raise InputError(f"The model of the {stage} agent: {error}") from error
        return self._providers[model]

    def require_models(self, stages: list[str]) -> None:
        """Refuse now what would fail later: a missing permission, key or sandbox."""
        self.confinement.require_permissions()
        providers = [self.provider(stage) for stage in stages]
        self.confinement.sandbox(for_a_model=any(one.max_tokens for one in providers))

    @contextmanager
    def working(self) -> Iterator[None]:
        """Within the block memory is open, and a cancellation by another process stops all work."""
        self.checkouts.take_over()
        with Recall(report=self._degraded).reporting_errors():
            if self.state.started.memory:
                self.recall = Recall(self.confinement.open_stores(), self._degraded)
        with repeating(self._look_for_a_cancellation, 0.2):
            try:
                yield
                self.await_background()
            except BaseException as error:
                if not isinstance(error, Stopped):
                    self.stop.set()
                raise
            finally:
                self._pool.shutdown(cancel_futures=True)
                for store in self.recall.stores:
                    store.close()

    def is_halted(self) -> bool:
        return self.stop.is_set() or self.state.halts > self._halts

    def record(self, *events: e.Event) -> None:
        """After a pause nothing new begins, and after a cancellation nothing counts.

        A receipt is always kept, since it has been paid for.
        """
        with self.run.writing():
            if self.is_halted() and not all(isinstance(event, _RECEIPTS) for event in events):
                is_pause = self.state.status == "paused" and not self.stop.is_set()
                if not is_pause or any(isinstance(event, _BEGINNINGS) for event in events):
                    raise Stopped
            self.run.record(*events)

    def require_admitted(self, name: str, worktree: Worktree) -> None:
        """Check that work under a name is still wanted, and its checkout still the run's."""
        id, _, rest = name.partition("/")
        number, step = rest.partition("/")[0], self.run.refresh().state.steps.get(id)
        if step and number.isdigit() and worktree.path.name == id:
            is_latest = int(number) == len(step.attempts) and not step.attempt.judged
            if step.stage not in ATTEMPT_STAGES or not is_latest:
                raise Stopped
        worktree.require_intact()

    def shell(self, worktree: Worktree, *, for_a_model: bool = False) -> Shell:
        sandbox = self.confinement.sandbox(for_a_model=for_a_model)
        return Shell(worktree.path, sandbox, self.recall, self.confinement.variables)

    def agent(
        self,
        name: str,
        stage: str,
        role: str,
        worktree: Worktree,
        budget: Budget,
        *,
        step: str = "",
        attempt: int = 1,
        saves: bool = True,
        queue: SkillQueue | None = None,
    ) -> WorkflowAgent:
        """With `saves`, the worktree is checkpointed together with each call that changes it."""
        provider = self.provider(stage)
        is_writing = False

        def record(event: agent_events.CallEvent) -> None:
            nonlocal is_writing
            if isinstance(event, agent_events.CallIntended):
                self.require_admitted(name, worktree)
                is_writing = event.tool in _WRITING or not provider.max_tokens
            has_written = is_writing and isinstance(event, agent_events.CallAnswered)
            is_due = saves and (has_written or isinstance(event, agent_events.AgentEnded))
            self.record(*(self.checkouts.checkpoint(worktree.path.name) if is_due else ()), event)

        past = self.state.calls_of([name])
        prompts = self.state.definition.prompts or Prompts()
        raw = prompts.raw.get(role)
        return WorkflowAgent(
            provider,
            self.prompts,
            self.shell(worktree, for_a_model=bool(provider.max_tokens)),
            AgentTranscript(name, record, self.run.blobs, budget, past),
            variables=prompts.variables,
            system=prompts.system,
            raw=PromptFile(f"prompts.raw.{role}", raw.encode()) if raw else None,
            heartbeat=lambda _: self.run.refresh(),
            step=step,
            attempt=attempt,
            queue=queue,
        )

    def in_background(self, name: str, work: Callable[[], object]) -> None:
        if name not in self._background:
            self._background[name] = self._pool.submit(work)

    def await_background(self) -> None:
        for future in list(self._background.values()):
            future.result()

    def _command_provider(self, argv: Sequence[str]) -> CommandProvider:
        if self.confinement.reach:
            return CommandProvider(argv, self.confinement.sandbox(), self.confinement.variables)
        return CommandProvider(argv, prepared=self._with_hooks)

    @contextmanager
    def _with_hooks(self, worktree: Path) -> Iterator[dict[str, str]]:
        """Give an agent command the project's hooks and servers, and point them at our memory."""
        with AgentSettings(self.git, worktree).lent():
            yield {"POIMEN_HOME": str(self.run.home), "POIMEN_PROJECT": self.run.project}

    def _degraded(self, reason: str) -> None:
        with self.run.writing():
            if reason not in self.state.degraded and len(self.state.degraded) < _MOST_DEGRADED:
                self.run.record(e.MemoryDegraded(reason))

    def _look_for_a_cancellation(self) -> None:
        if self.run.refresh().state.status == "cancelled" and self.is_halted():
            self.stop.set()
