"""Search on a server. This needs no cache, and so loads nothing of a store."""

from memory_pipeline.memory.client.connection import Server
from memory_pipeline.memory.hits import Hits
from memory_pipeline.memory.protocol import queries
from memory_pipeline.memory.queries import Query


def search_on(server: Server, project: str, query: Query) -> Hits:
    text, limit, floor, (levels, tags), mode, fusion, rerank = query
    request = queries.Query(project, text, limit, floor, levels, tags, mode, fusion, bool(rerank))
    answer = server.call(request, queries.Answered)
    return Hits(answer.results, answer.degraded)
