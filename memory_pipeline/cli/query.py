"""`mem query`."""

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any

import click

from memory_pipeline.cli import output
from memory_pipeline.cli.app import SearchCommand, command, given_text
from memory_pipeline.cli.output import count, plain, styled
from memory_pipeline.locations import find_home, find_project, server_url
from memory_pipeline.memory.hits import Hit, Hits

if TYPE_CHECKING:
    from memory_pipeline.memory.facade import Memory


@command(example='mem query "port already in use" --tag ci --floor 0.6', kind=SearchCommand)
@click.argument("words", metavar="TEXT", nargs=-1, required=True)
@click.option("--limit", default=10, show_default=True, help="The most results.")
@click.option("--floor", type=float, help="The least score, from 0 to 1; 0.6 drops the off-topic.")
@click.option(
    "--level", "levels", multiple=True, metavar="LEVEL", help="Any of these. Default: all but L0."
)
@click.option("--tag", "tags", multiple=True, metavar="TAG", help="All of these.")
@click.option(
    "--mode",
    type=click.Choice(["hybrid", "semantic", "lexical"]),
    default="hybrid",
    help="By meaning, by words, or both.",
)
@click.option(
    "--fusion",
    type=click.Choice(["score", "rrf"]),
    default="score",
    help="How a hybrid search orders.",
)
@click.option(
    "--rerank", is_flag=True, help="Reorder the top 20 with a cross-encoder (extra `torch`)."
)
def query(words: tuple[str, ...], project: str | None, **options: Any) -> None:
    """Search this project and `global`. TEXT `-` is read from stdin."""
    project = find_project(project)
    search = _search_on_server if server_url(find_home()) else _search_here
    hits = search(project, given_text(words), options)
    output.warn(hits.degraded, "Degraded")
    if not hits:
        with _memory(project) as memory:
            output.note(output.nothing_found(project, memory.projects()))
    answer = {"project": project, "results": hits.results, "degraded": hits.degraded}
    output.result(answer, lambda _: describe(hits, project))


def _search_here(project: str, text: str, options: dict[str, Any]) -> Hits:
    with _memory(project) as memory:
        return memory.query(text, **options)


def _search_on_server(project: str, text: str, options: dict[str, Any]) -> Hits:
    """`Memory` would do the same, but to import it and its caches takes longer than the search."""
    from memory_pipeline.memory.client.connection import Server
    from memory_pipeline.memory.client.searching import search_on
    from memory_pipeline.memory.queries import parse_query
    from memory_pipeline.settings import load_settings

    home = find_home()
    return search_on(Server(home, load_settings(home)), project, parse_query(text, **options))


def _memory(project: str) -> "Memory":
    from memory_pipeline.memory.facade import Memory

    return Memory(project=project)


def describe(hits: Sequence[Hit], project: str) -> Iterator[str]:
    for number, hit in enumerate(hits, 1):
        labels = [f"score {hit.score:.2f}", hit.level, *(f"#{tag}" for tag in hit.tags), hit.id]
        if hit.project != project:
            labels.insert(0, f"[{hit.project}]")
        if number > 1:
            yield ""
        title = f"{styled(hit.title, bold=True)}  " if hit.title else ""
        yield f"{number}. {title}{styled('  '.join(labels), dim=True)}"
        if hit.source:
            others = len(hit.sources) - 1
            more = f" and {count(others, 'other source')}" if others else ""
            yield f"   {styled(f'{hit.source}:{hit.lines[0]}-{hit.lines[1]}', fg='cyan')}{more}"
        yield f"   {_highlighted(hit)}"


def _highlighted(hit: Hit) -> str:
    pieces, done = [], 0
    for start, end in hit.highlights:
        pieces += [
            plain(hit.snippet[done:start]),
            styled(hit.snippet[start:end], fg="yellow", bold=True),
        ]
        done = end
    return "".join([*pieces, plain(hit.snippet[done:])])
