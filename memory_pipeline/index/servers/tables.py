"""One index in PostgreSQL: a schema, and the position that its rows have reached."""

from typing import NamedTuple

from memory_pipeline.index import Size
from memory_pipeline.index.servers import registry
from memory_pipeline.index.servers.session import Session
from memory_pipeline.log import Position


class Tables(NamedTuple):
    """Until the session ends, its statements name these tables."""

    session: Session
    schema: str
    installation: str
    """Sets this database's indexes in OpenSearch apart from those of another."""
    position: Position
    stamp: str
    size: Size
    model: tuple[str, int] | None


def open_tables(session: Session, project: str, role: registry.Role) -> Tables | None:
    schema = registry.find(session, project, role)
    if not schema or not enter(session, schema):
        return None
    rows = session.run(
        """SELECT id, seq, chain, stamp, passages, terms, pending, model, dimension
        FROM state, poimen.installation"""
    )
    for id, seq, chain, stamp, *size, name, dimension in rows:
        model = (name, dimension) if name else None
        return Tables(session, schema, id, Position(seq, chain), stamp, Size(*size), model)
    return None


def enter(session: Session, schema: str) -> bool:
    """Look for tables in this schema, and for pgvector in its own. True if there is an index."""
    return bool(
        session.value(
            """SELECT to_regclass(?1 || '.state') IS NOT NULL,
            set_config('search_path', ?1 || ',' || extnamespace::regnamespace, true)
            FROM pg_extension WHERE extname = 'vector'""",
            schema,
        )
    )
