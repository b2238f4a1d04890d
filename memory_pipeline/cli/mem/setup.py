"""`mem setup`: install into every coding agent that the user has, and mine their histories."""

import sys
from collections.abc import Iterator
from dataclasses import dataclass, replace

from memory_pipeline.cli import output
from memory_pipeline.cli.command import command, flag
from memory_pipeline.cli.mem.install import prepare_first_hook, report_skipped_agents
from memory_pipeline.cli.mem.mine import describe_counts, describe_top, warn_of_problems
from memory_pipeline.cli.output import count, plain, styled
from memory_pipeline.config.locations import find_home, named_project, server_url
from memory_pipeline.domain.errors import InputError
from memory_pipeline.integrations import installer
from memory_pipeline.integrations.agents import AGENTS
from memory_pipeline.integrations.histories.miner import Mined, mine
from memory_pipeline.integrations.installer import AgentChange, HistoryLocation
from memory_pipeline.memory.facade import Memory
from memory_pipeline.memory.lessons.results import Brief


@dataclass(frozen=True)
class SetupResult:
    """What `mem setup` did or, in a dry run, would do."""

    dry_run: bool
    agents: list[AgentChange]
    histories: list[HistoryLocation]
    mined: Mined | None = None
    brief: Brief | None = None


@command(example="mem setup --yes")
@flag("--yes -y", "Do not ask for confirmation.")
@flag("--dry-run", "Say what would be done, and write nothing.")
@flag("--no-mine", "Install, but do not read the agents' histories.")
def setup(yes: bool, dry_run: bool, no_mine: bool, project: str | None) -> int:
    """Install into your coding agents, and learn from their past.

    This finds your agents, adds the hook and the MCP server to your user settings of each, and
    mines their histories. Running it again adds only what is new. `mem uninstall` takes Poimen out
    of the agents.
    """
    plan = _plan(project, with_histories=not no_mine)
    output.say(*_describe_plan(plan, named_project(project)))
    if dry_run or not plan.agents:
        output.result(replace(plan, dry_run=dry_run), lambda _: ())
        return report_skipped_agents(plan.agents)
    if not yes and (plan.histories or any(change.edited_paths for change in plan.agents)):
        if not (sys.stdin and sys.stdin.isatty()):
            raise InputError("There is no terminal to ask in, so nothing was changed. Add --yes.")
        output.confirm("\nGo on?", default=True)
    done = _apply(plan, project)
    output.result(done, _describe_done)
    return report_skipped_agents(done.agents)


def _plan(project: str | None, *, with_histories: bool) -> SetupResult:
    named_project(project)  # Refuse a bad name here, or it is reported for each agent.
    url, agents = server_url(find_home()), installer.present_agents()
    histories = installer.find_histories(agents) if with_histories else []
    if url and histories:
        output.note(
            f"No history is read, since all that was said in it would go to {url}. "
            "To share one, give it to `mem mine`."
        )
    changes = installer.install_all(agents, dry_run=True, project=project)
    return SetupResult(True, changes, [] if url else histories)


def _apply(plan: SetupResult, project: str | None) -> SetupResult:

    # Install first: mining may take minutes, and the user may interrupt it.
    names = [change.agent for change in plan.agents]
    changes = installer.install_all(names, dry_run=False, project=project)
    output.say(*_describe_installed(changes))
    prepare_first_hook(project, dry_run=False)
    mined = None
    if plan.histories:
        with output.progress_bars():
            mined = mine([history.path for history in plan.histories], project, adopt=False)
        warn_of_problems(mined)
    with Memory(project=project) as memory:
        return SetupResult(False, changes, plan.histories, mined, memory.brief())


def _describe_plan(plan: SetupResult, project: str | None) -> Iterator[str]:
    if not plan.agents:
        yield f"Found none of {', '.join(agent.title for agent in AGENTS.values())}."
        yield "Start your agent once and try again, or name it: `mem install AGENT --user`."
    for change in plan.agents:
        yield styled(AGENTS[change.agent].title, bold=True)
        yield from (plain(f"  edit  {path}") for path in change.edited_paths)
        if not change.edited_paths:
            yield "  its settings cannot be edited" if change.error else "  is installed already"
        for history in (history for history in plan.histories if history.agent == change.agent):
            yield plain(f"  read  {history.path} ({count(history.files, 'file')})")
    if any(change.edited_paths for change in plan.agents):
        yield "\nThe edits add `mem hook` and the MCP server `poimen`, and keep all else."
    if plan.histories:
        where = f"project {project}" if project else "each repository's project"
        yield plain(f"Lessons and messages are redacted, and kept in {find_home()}, in {where}.")


def _describe_installed(changes: list[AgentChange]) -> Iterator[str]:
    yield ""
    for change in (change for change in changes if change.edited_paths or change.obstacle):
        agent = AGENTS[change.agent]
        yield plain(f"Installed into {agent.title}. {change.obstacle or agent.after_install}")


def _describe_done(done: SetupResult) -> Iterator[str]:
    if done.mined:
        yield from describe_counts(done.mined)
    if done.brief and done.brief.text:
        yield "\nA new conversation in this folder is told:"
        yield from map(plain, done.brief.text.splitlines())
    else:
        yield "\nThis folder has no brief yet. Run `mem brief` in a repository to see its own."
    if done.mined:
        yield from describe_top(done.mined)
