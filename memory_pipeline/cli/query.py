"""`mem query`."""

from typing import Any

import click

from memory_pipeline.cli.app import SearchCommand, command, given_text
from memory_pipeline.cli.finding import find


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
    find(given_text(words), project, **options)
