"""Faults in what the servers search by, which a comparison of records would not show."""

from collections.abc import Iterator

from memory_pipeline.index.servers import vectors
from memory_pipeline.index.servers.replica import Replica
from memory_pipeline.index.servers.tables import Tables
from memory_pipeline.index.servers.words import document
from memory_pipeline.index.sqlite.changes import record_of

_COUNTS = {
    "passages are filed under other levels or tags than they have": """
        SELECT count(*) FROM passages AS p, LATERAL (
            SELECT jsonb_agg(jsonb_build_object('level', level, 'tags', tags::jsonb)) AS stated
            FROM occurrences AS o WHERE o.record = p.record AND o.title = p.title
        ) AS places WHERE NOT (labels @> stated AND stated @> labels)""",
    "terms are miscounted": """
        SELECT count(*) FROM vocabulary FULL JOIN (
            SELECT term, count(*) FROM passages,
            LATERAL (SELECT DISTINCT unnest(string_to_array(terms, ' ')) AS term) AS own
            GROUP BY term
        ) AS counted USING (term) WHERE coalesce(passages, 0) <> coalesce(count, 0)""",
    "passages have lost their vectors": """
        SELECT count(*) FROM passages LEFT JOIN vectors USING (key)
        WHERE embedding IS NULL AND NOT pending""",
}


def in_postgres(held: Tables) -> Iterator[str]:
    held.session.be_patient()
    for fault, statement in _COUNTS.items():
        if count := held.session.value(statement):
            yield f"{count} {fault} in PostgreSQL"
    is_indexed = held.model and held.model[1] <= vectors.MOST_INDEXED_DIMENSIONS
    if is_indexed and held.session.value("SELECT to_regclass('nearest') IS NULL"):
        yield "the vectors in PostgreSQL have lost their HNSW index"


def in_opensearch(held: Tables, replica: Replica) -> Iterator[str]:
    """It is held to PostgreSQL, which parity holds to the log."""
    found = dict(replica.words(held).documents())
    rows = held.session.stream("SELECT id, terms, labels FROM passages")
    wrong = {id for id, terms, labels in rows if found.pop(id, None) != document(terms, labels)}
    with replica.original.reading() as local:
        written_meanwhile = local.changes.since(held.position, "passage")
    if records := sorted({*map(record_of, wrong.union(found).difference(written_meanwhile))}):
        yield f"{len(records)} records differ in OpenSearch ({', '.join(records[:5])})"
